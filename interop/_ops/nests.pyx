"""Walks a nest to find its leaves, and rebuilds it around new ones.

Plain dicts, lists and tuples are handled here, and all other containers by `containers`.
"""
cimport cython

from .._array.tensor cimport Tensor
from .._exchange.lookup cimport has_own_reader

from .containers import container_kind
from .packed import Packed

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
    cdef int state_links  # how many links on the first path to it lead into a container's state, not to an item
    cdef bint holds_arrays
    cdef bint has_changed
    cdef object result

    cdef str path_to(self, Py_ssize_t index):
        if self.container is None:
            return f"{self.name}[{index if self.keys is None else self.keys[index]!r}]"
        cdef list items = self.container.items
        return self.name + (items[index] if index < len(items) else self.container.state[index - len(items)])[0]

    cdef Py_ssize_t count_items(self):
        return len(self.children if self.container is None else self.container.items)

    cdef int link_back(self, Py_ssize_t index, Node outer) except -1:
        """Make the twin's child number `index` the twin of a container around it."""
        if self.result is self.original:
            return 0
        if type(self.original) in (dict, list):
            self.result[index if self.keys is None else self.keys[index]] = outer.result
        elif self.container is None or index < self.count_items() or not self.container.set_state(
            self.result, index - self.count_items(), outer.result
        ):
            raise holds_itself(self.path_to(index), outer)
        return 0

    cdef object rebuild(self, list values, set converted):
        if self.container is not None:
            if not (self.holds_arrays or self.container.is_always_rebuilt):
                return self.original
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
        try:
            node.container = kind(x)
        except Exception as error:
            error.add_note(f"interop.to was reading {name}")
            raise
        node.children = [child for _, child in node.container.items + node.container.state]
    return node


def is_nest(x):
    """Say whether `interop.to` would take `x` for a container, or for a packed one."""
    return type(x) is Packed or (not is_python_value(x) and container_kind(x) is not None)


cdef Nest take_apart(object x):
    """Return the Nest for a container, or None for anything else. Time is linear in the distinct objects."""
    if is_python_value(x):
        return None
    cdef Nest nest = Nest.__new__(Nest)
    nest.leaves, nest.names, nest.nodes, nest.visited = [], [], [], {}
    return nest if type(nest.visit(x, "x", 1, 0)) is Node else None


cdef object too_deep():
    return ValueError(f"x is a nest that is over {<int>MAX_DEPTH} containers deep; pass a flatter one")


cdef object holds_itself(str name, Node outer):
    return ValueError(f"x is a nest that holds itself: {name} is {outer.name}")


cdef class Nest:
    """The distinct leaves and containers of a nest. It holds them all, so that no id is used twice."""

    cdef object visit(self, object x, str name, int depth, int state_links):
        """Record `x` and all that it holds. Return its Node, or its place among the leaves."""
        found = self.visited.get(id(x))
        # A loop through some container's state, such as a link to a parent, is not one that its items show.
        if type(found) is Node and not (<Node>found).height and (<Node>found).state_links == state_links:
            raise holds_itself(name, found)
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

        self.visited[id(x)], node.state_links = node, state_links
        cdef Py_ssize_t index, item_count = node.count_items()
        cdef int tallest = 0
        for index, child in enumerate(node.children):
            if not is_python_value(child):
                link = self.visit(child, node.path_to(index), depth + 1, state_links + (index >= item_count))
                node.links[index] = link
                if type(link) is Node and index < item_count:
                    tallest = max(tallest, (<Node>link).height)
        if tallest >= MAX_DEPTH and depth == 1:
            raise too_deep()
        node.height = tallest + 1
        self.nodes.append(node)
        return node

    cdef object rebuilt(self, dict arrays):
        """Return the nest with new leaves. `arrays` has the result for each leaf that is an array, by its place."""
        cdef set converted = {id(array) for place, array in arrays.items() if array is not self.leaves[place]}
        cdef list values, links_back = []
        cdef Node node = None, inner
        for node in self.nodes:
            values = node.children.copy()
            for index, link in node.links.items():
                if type(link) is not Node:
                    if link in arrays:
                        values[index], node.holds_arrays = arrays[link], True
                        node.has_changed |= values[index] is not self.leaves[link]
                    continue
                inner = link
                if inner.result is None:  # it lies around this one, and is rebuilt later
                    links_back.append((node, index, inner))
                else:
                    values[index] = inner.result
                    node.holds_arrays |= inner.holds_arrays
                    node.has_changed |= inner.has_changed
            node.result = node.rebuild(values, converted)
        for source, index, inner in links_back:
            if inner.has_changed:
                (<Node>source).link_back(index, inner)
        return node.result
