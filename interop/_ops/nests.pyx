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

cdef enum:  # what a rebuilt container holds, at any depth
    HOLDS_ARRAYS = 1
    HAS_NEW_ARRAYS = 2
    IS_OUTDATED = 4  # the user has changed the original since it was taken apart


@cython.final
cdef class Node:
    """One container of a nest. The .pxd file explains each field."""

    cdef str accessor_of(self, Py_ssize_t index):
        """Return how Python reaches child number `index` from the container, such as "['ids']"."""
        if self.container is None:
            key = index if self.keys is None else self.keys[index]
            return f"[{key!r}]"
        cdef list items = self.container.items
        accessor, _ = items[index] if index < len(items) else self.container.state[index - len(items)]
        return accessor

    cdef Py_ssize_t count_items(self):
        """Return how many of the children are items. The rest are state."""
        return len(self.children if self.container is None else self.container.items)

    cdef bint is_current(self) except -1:
        """Say whether the original still has the very children that it had when it was taken apart."""
        cdef Node now = make_node(self.original, self.name)
        if now.keys != self.keys or len(now.children) != len(self.children):
            return False
        return all([child is before for child, before in zip(now.children, self.children)])

    cdef int restore_back_reference(self, object rebuilt, Py_ssize_t index, object outer) except -1:
        """Point child number `index` of the `rebuilt` container at the rebuilt `outer`. Return 0 if that cannot be.

        Such a reference, as to a parent, cannot be set at first, because inner containers are rebuilt before outer
        ones.
        """
        if rebuilt is self.original:
            return 1
        if type(self.original) in (dict, list):
            rebuilt[index if self.keys is None else self.keys[index]] = outer
            return 1
        if self.container is None or index < self.count_items():
            return 0
        return self.container.set_state(rebuilt, index - self.count_items(), outer)

    cdef object rebuild(self, list values, set converted, int flags):
        """Return a container like the original, with `values` as its children. `converted` has the new arrays' ids."""
        if self.container is not None:
            if not (flags or self.container.is_always_rebuilt):
                return self.original
            return self.container.rebuild(values, converted, bool(flags & HAS_NEW_ARRAYS), self.name)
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


def inner_containers(x):
    """Return the containers that lie among the items of a nest, at any depth, each after those that it holds."""
    cdef Nest nest = take_apart(x)
    cdef Node node
    return [] if nest is None else [node.original for node in nest.nodes[:-1] if not node.state_depth]


cdef Nest take_apart(object x):
    """Return the Nest for a container, or None for anything else. Time is linear in the distinct objects."""
    if is_python_value(x):
        return None
    cdef Nest nest = Nest.__new__(Nest)
    nest.start()
    root = nest.visit(x, "x", 1, 0)
    return nest if type(root) is Node else None


cdef object depth_error(str name):
    root = name.partition("[")[0].partition(".")[0]
    return ValueError(f"{root} is a nest that is over {<int>MAX_DEPTH} containers deep; pass a flatter one")


cdef object cycle_error(str name, Node outer):
    return ValueError(f"a nest holds itself: {name} is {outer.name}")


cdef class Nest:
    """The distinct leaves and containers of a nest. It keeps them all alive, so that their ids stay distinct."""

    cdef int start(self) except -1:
        """Get ready for a walk."""
        self.leaves, self.names, self.nodes, self.visited = [], [], [], {}
        return 0

    cdef object visit(self, object x, str name, int depth, int state_depth):
        """Record `x` and all that it holds, depth first. Return its Node, or its index among the leaves."""
        found = self.visited.get(id(x))
        # A Node with no height is still being visited, so meeting it again closes a cycle. That is refused, unless the
        # cycle passes through some container's state, as a link to a parent does.
        if type(found) is Node and not (<Node>found).height and (<Node>found).state_depth == state_depth:
            raise cycle_error(name, found)
        if found is not None:
            return found
        cdef Node node = None if self.leaf_type is not None and isinstance(x, self.leaf_type) else make_node(x, name)
        if node is None:
            self.visited[id(x)] = leaf_index = len(self.leaves)
            self.leaves.append(x)
            self.names.append(name)
            return leaf_index
        if depth > 2 * MAX_DEPTH:  # Each container may keep its items in another, which its height leaves out.
            raise depth_error(name)

        self.visited[id(x)] = node
        node.state_depth, node.first_leaf, node.first_node = state_depth, len(self.leaves), len(self.nodes)
        cdef Py_ssize_t index, item_count = node.count_items()
        cdef int tallest = 0
        for index, child in enumerate(node.children):
            if is_python_value(child):
                continue
            node.links[index] = link = self.visit_child(node, index, depth)
            if index < item_count and type(link) is Node:
                tallest = max(tallest, (<Node>link).height)
        if tallest >= MAX_DEPTH and depth == 1:
            raise depth_error(name)
        node.height, node.number = tallest + 1, len(self.nodes)
        self.nodes.append(node)
        return node

    cdef object visit_child(self, Node node, Py_ssize_t index, int depth):
        """Visit child number `index` of a container that lies at `depth`."""
        cdef int state_depth = node.state_depth + (index >= node.count_items())
        return self.visit(node.children[index], node.name + node.accessor_of(index), depth + 1, state_depth)

    cdef object rebuilt(self, dict arrays):
        """Return the nest with new leaves. `arrays` has the result for each leaf that is an array, by its index.

        This changes nothing in the Nest, so it may be called again, and from several threads.
        """
        cdef set converted = {id(array) for leaf, array in arrays.items() if array is not self.leaves[leaf]}
        cdef list values, results = [], back_references = []
        cdef bytearray all_flags = bytearray(len(self.nodes))
        cdef Node node, inner
        cdef int flags
        for node in self.nodes:
            values, flags = node.children.copy(), 0
            for index, link in node.links.items():
                if type(link) is not Node:
                    if link in arrays:
                        values[index] = arrays[link]
                        flags |= HOLDS_ARRAYS if values[index] is self.leaves[link] else HOLDS_ARRAYS | HAS_NEW_ARRAYS
                    continue
                inner = link
                if inner.number >= node.number:  # It encloses this one, and is rebuilt later.
                    back_references.append((node, index, inner))
                else:
                    values[index] = results[inner.number]
                    flags |= all_flags[inner.number]
            if self.is_kept and not flags and not node.is_current():
                flags = IS_OUTDATED
            all_flags[node.number] = flags
            is_left_alone = self.passes_settings and not flags and node.container is not None
            results.append(node.original if is_left_alone else node.rebuild(values, converted, flags))
        for node, index, inner in back_references:
            if all_flags[inner.number] & HAS_NEW_ARRAYS:
                if not node.restore_back_reference(results[node.number], index, results[inner.number]):
                    raise cycle_error(node.name + node.accessor_of(index), inner)
        return results[-1]  # The last node is the root.
