"""Walks a nest to find its leaves, and rebuilds it around new ones.

A *nest* is a tree of containers, which may share parts, and a *leaf* is anything in it that is not a container. Plain
dicts, lists and tuples are handled here. All other containers are handled by `containers.py`, which also explains a
container's *items* and its *state*.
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

    cdef object original  # the user's container
    cdef str name  # the first path to it, such as "x['ids']"
    cdef object container  # its Container; None for a plain dict, list or tuple
    cdef list keys  # of a plain dict; else None
    cdef list children  # the values of its items, and then those of its state
    cdef dict links  # by a child's index: its index among the leaves, or its Node. Python's own values have none.
    cdef int height  # how many containers deep its items go, counting itself; 0 until all children have been visited
    cdef int state_depth  # how many steps of the first path to it go into a container's state, not to an item
    cdef bint holds_arrays  # at any depth
    cdef bint has_changed  # one of those arrays has been replaced
    cdef object result  # the rebuilt container; None until it has been made

    cdef str path_to(self, Py_ssize_t index):
        """Return the Python expression for child number `index`, which errors use as its name."""
        if self.container is None:
            key = index if self.keys is None else self.keys[index]
            return f"{self.name}[{key!r}]"
        cdef list items = self.container.items
        accessor, _ = items[index] if index < len(items) else self.container.state[index - len(items)]
        return self.name + accessor

    cdef Py_ssize_t count_items(self):
        """Return how many of the children are items. The rest are state."""
        return len(self.children if self.container is None else self.container.items)

    cdef int restore_back_reference(self, Py_ssize_t index, Node outer) except -1:
        """Point child number `index` of the rebuilt container at the rebuilt `outer`, which encloses this one.

        Such a reference, as to a parent, cannot be set at first, because inner containers are rebuilt before outer
        ones.
        """
        if self.result is self.original:
            return 0
        if type(self.original) in (dict, list):
            self.result[index if self.keys is None else self.keys[index]] = outer.result
            return 0
        if self.container is not None and index >= self.count_items():
            if self.container.set_state(self.result, index - self.count_items(), outer.result):
                return 0
        raise cycle_error(self.path_to(index), outer)

    cdef object rebuild(self, list values, set converted):
        """Return a container like the original, with `values` as its children. `converted` has the new arrays' ids."""
        if self.container is not None:
            if not (self.holds_arrays or self.container.is_always_rebuilt):
                return self.original
            return self.container.rebuild(values, converted, self.has_changed, self.name)
        if self.keys is not None:
            return dict(zip(self.keys, values))
        return values if type(self.original) is list else tuple(values)


cdef inline bint is_python_value(object x) noexcept:
    """Say whether `x` is None, a number, a str or bytes, which always pass through a nest unchanged."""
    return x is None or type(x) in (int, float, bool, complex, str, bytes)


cdef Node make_node(object x, str name):
    """Return the Node for a container, with its children not yet visited, or None for a leaf."""
    cdef bint is_plain = type(x) in (dict, list, tuple)
    kind = None
    if not is_plain:
        if isinstance(x, Tensor) or has_own_reader(x):
            return None
        kind = container_kind(x)
        if kind is None:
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
    root = nest.visit(x, "x", 1, 0)
    return nest if type(root) is Node else None


cdef object depth_error():
    return ValueError(f"x is a nest that is over {<int>MAX_DEPTH} containers deep; pass a flatter one")


cdef object cycle_error(str name, Node outer):
    return ValueError(f"x is a nest that holds itself: {name} is {outer.name}")


cdef class Nest:
    """The distinct leaves and containers of a nest. It keeps them all alive, so that their ids stay distinct."""

    cdef object visit(self, object x, str name, int depth, int state_depth):
        """Record `x` and all that it holds, depth first. Return its Node, or its index among the leaves."""
        found = self.visited.get(id(x))
        # A Node with no height is still being visited, so meeting it again closes a cycle. That is refused, unless the
        # cycle passes through some container's state, as a link to a parent does.
        if type(found) is Node and not (<Node>found).height and (<Node>found).state_depth == state_depth:
            raise cycle_error(name, found)
        if found is not None:
            return found
        cdef Node node = make_node(x, name)
        if node is None:
            self.visited[id(x)] = leaf_index = len(self.leaves)
            self.leaves.append(x)
            self.names.append(name)
            return leaf_index
        if depth > 2 * MAX_DEPTH:  # each container may keep its items in another, which its height leaves out
            raise depth_error()

        self.visited[id(x)] = node
        node.state_depth = state_depth
        cdef Py_ssize_t index, item_count = node.count_items()
        cdef int tallest = 0
        cdef bint is_item
        for index, child in enumerate(node.children):
            if is_python_value(child):
                continue
            is_item = index < item_count
            link = self.visit(child, node.path_to(index), depth + 1, state_depth if is_item else state_depth + 1)
            node.links[index] = link
            if is_item and type(link) is Node:
                tallest = max(tallest, (<Node>link).height)
        if tallest >= MAX_DEPTH and depth == 1:
            raise depth_error()
        node.height = tallest + 1
        self.nodes.append(node)
        return node

    cdef object rebuilt(self, dict arrays):
        """Return the nest with new leaves. `arrays` has the result for each leaf that is an array, by its index."""
        cdef set converted = {id(array) for leaf, array in arrays.items() if array is not self.leaves[leaf]}
        cdef list values, back_references = []
        cdef Node node = None, inner
        for node in self.nodes:
            values = node.children.copy()
            for index, link in node.links.items():
                if type(link) is not Node:
                    if link in arrays:
                        values[index] = arrays[link]
                        node.holds_arrays = True
                        node.has_changed |= values[index] is not self.leaves[link]
                    continue
                inner = link
                if inner.result is None:  # it encloses this one, and is rebuilt later
                    back_references.append((node, index, inner))
                else:
                    values[index] = inner.result
                    node.holds_arrays |= inner.holds_arrays
                    node.has_changed |= inner.has_changed
            node.result = node.rebuild(values, converted)
        for holder, index, outer in back_references:
            if (<Node>outer).has_changed:
                (<Node>holder).restore_back_reference(index, outer)
        return node.result  # the last node is the root
