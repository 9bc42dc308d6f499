"""Walks a nest to find its leaves, and rebuilds it around new ones.

Plain dicts, lists and tuples are handled here, and all other containers by `containers`.
"""
cimport cython

from .._array.tensor cimport Tensor
from .._exchange.lookup cimport has_own_reader

from .containers import container_kind

cdef enum:
    MAX_DEPTH = 200


@cython.final
@cython.internal
cdef class Node:
    """One container of a nest."""

    cdef object original
    cdef str name
    cdef object container  # its Container; None for a plain dict, list or tuple
    cdef list keys  # of a plain dict
    cdef list children
    cdef dict links  # by a child's index: its place among the leaves, or its Node
    cdef int height  # in containers; 0 until all its children have been visited
    cdef bint has_changed
    cdef object result

    cdef str path_to(self, Py_ssize_t index):
        if self.container is None:
            return f"{self.name}[{index if self.keys is None else self.keys[index]!r}]"
        cdef list items = self.container.items
        return self.name + (items[index] if index < len(items) else self.container.state[index - len(items)])[0]

    cdef object rebuild(self, list values, set converted):
        if self.container is not None:
            return self.container.rebuild(values, converted, self.has_changed, self.name)
        if self.keys is not None:
            return dict(zip(self.keys, values))
        return values if type(self.original) is list else tuple(values)


cdef inline bint is_python_value(object x) noexcept:
    return x is None or type(x) in (int, float, bool, complex, str, bytes)


cdef Node open_node(object x, str name):
    """Return the Node for a container, with its children not yet visited, or None for a leaf."""
    cdef bint is_plain = type(x) in (dict, list, tuple)
    if not is_plain and (isinstance(x, Tensor) or has_own_reader(x) or (kind := container_kind(x)) is None):
        return None
    cdef Node node = Node.__new__(Node)
    node.original, node.name, node.links = x, name, {}
    if type(x) is dict:
        node.keys, node.children = list(x), list((<dict>x).values())
    elif is_plain:
        node.children = list(x)
    else:
        node.container = kind(x)
        node.children = [child for _, child in node.container.items + node.container.state]
    return node


def is_nest(x):
    """Say whether `interop.to` would take `x` for a container."""
    return not is_python_value(x) and container_kind(x) is not None


cdef Nest take_apart(object x):
    """Return the Nest for a container, or None for anything else. Time is linear in the distinct objects."""
    if is_python_value(x):
        return None
    cdef Nest nest = Nest.__new__(Nest)
    nest.leaves, nest.names, nest.nodes, nest.visited = [], [], [], {}
    return nest if type(nest.visit(x, "x", 1)) is Node else None


cdef object too_deep():
    return ValueError(f"x is a nest that is over {<int>MAX_DEPTH} containers deep; pass a flatter one")


cdef class Nest:
    """The distinct leaves and containers of a nest. It holds them all, so that no id is used twice."""

    cdef object visit(self, object x, str name, int depth):
        """Record `x` and all that it holds. Return its Node, or its place among the leaves."""
        found = self.visited.get(id(x))
        if type(found) is Node and not (<Node>found).height:
            raise ValueError(f"x is a nest that holds itself: {name} is {(<Node>found).name}")
        if found is not None:
            return found
        cdef Node node = open_node(x, name)
        if node is None:
            self.visited[id(x)] = place = len(self.leaves)
            self.leaves.append(x)
            self.names.append(name)
            return place
        if depth > 2 * MAX_DEPTH:  # each container may keep its items in another, which its height leaves out
            raise too_deep()

        self.visited[id(x)] = node
        cdef Py_ssize_t index, item_count = len(node.children if node.container is None else node.container.items)
        cdef int tallest = 0
        for index, child in enumerate(node.children):
            if not is_python_value(child):
                node.links[index] = link = self.visit(child, node.path_to(index), depth + 1)
                if type(link) is Node and index < item_count:
                    tallest = max(tallest, (<Node>link).height)
        if tallest >= MAX_DEPTH and depth == 1:
            raise too_deep()
        node.height = tallest + 1
        self.nodes.append(node)
        return node

    cdef object rebuilt(self, list results):
        """Return the nest with each leaf replaced by its entry in `results`."""
        cdef set converted = {id(result) for result, leaf in zip(results, self.leaves) if result is not leaf}
        cdef Node node = None
        cdef list values
        for node in self.nodes:
            values = node.children.copy()
            for index, link in node.links.items():
                if type(link) is Node:
                    values[index] = (<Node>link).result
                    node.has_changed |= (<Node>link).has_changed
                else:
                    values[index] = results[link]
                    node.has_changed |= results[link] is not self.leaves[link]
            node.result = node.rebuild(values, converted)
        return node.result
