"""Walks a nest to find its leaves, and rebuilds it around new ones, for `to`, `pack` and `bridge`.

A *nest* is a tree of containers, which may share parts, and a *leaf* is anything in it that is not a container. Plain
dicts, lists and tuples are handled here. All other containers are handled by `containers.py`, which also explains a
container's *items* and its *state*.

A bridge's `Structure` comes from the same walk, with one difference: an array that occurs twice is listed twice, since
each place has a gradient of its own. So a container that occurs twice is *unfolded*, which means taken apart twice.
"""
cimport cython

from .._array.tensor cimport Tensor
from .._exchange.reading cimport has_own_reader

from collections import deque

from numpy import generic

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


# Unfolding could take exponential time. If it lists more objects than these allow, containers stay shared instead.
# Their arrays then get the sum of the gradients of all their places, which is just as right.
cdef enum:
    FREE_VISITS = 16384
    VISITS_PER_OBJECT = 16


class _TooLarge(Exception):
    """Ends a walk that unfolds too much."""


@cython.final
@cython.internal
cdef class Slot:
    """Stands in a nest for the array that has this position in the list."""

    cdef Py_ssize_t position


@cython.final
cdef class Structure(Nest):
    """All of some nests but their arrays, as they were when they were split. The root is the tuple of those nests."""

    cdef readonly list paths  # for each array, the Python expression that reaches it
    cdef list slots  # for each array, its index among the leaves
    cdef list root_names
    cdef bint unfolds
    cdef bint is_emptied
    # These three serve the walk through the state of the container `owner`, where its items turn up again.
    cdef Node owner
    cdef dict item_by_accessor  # the link of an item, by its id and its accessor
    cdef dict items_by_id  # the links of all the places of an item, in a deque

    cdef object visit_child(self, Node node, Py_ssize_t index, int depth):
        child = node.children[index]
        found = self.visited.get(id(child))
        if found is not None:
            if node.state_depth or index >= node.count_items():
                link = self.item_seen_in_state(node, index)
                if link is not None:
                    return link
                if self.unfolds and self.lies_before_owner(found):
                    self.forget(child)
            elif type(found) is not Node or (self.unfolds and (<Node>found).height):
                self.forget(child)
        elif not node.state_depth and index >= node.count_items():
            self.enter_state(node)
        if depth == 0:
            return self.visit(child, self.root_names[index], 1, 0)
        return Nest.visit_child(self, node, index, depth)

    cdef int forget(self, object x) except -1:
        """Have the next visit of `x` list it again."""
        if self.unfolds and len(self.leaves) + len(self.nodes) > FREE_VISITS + VISITS_PER_OBJECT * len(self.visited):
            raise _TooLarge
        del self.visited[id(x)]
        return 0

    cdef int enter_state(self, Node node) except -1:
        """Make `node` the owner, and index its items."""
        if self.owner is node:
            return 0
        self.owner, self.item_by_accessor, self.items_by_id = node, {}, {}
        for index, link in node.links.items():
            self.item_by_accessor[id(node.children[index]), node.accessor_of(index)] = link
            self.items_by_id.setdefault(id(node.children[index]), deque()).append(link)
        return 0

    cdef object item_seen_in_state(self, Node node, Py_ssize_t index):
        """Return the link of the owner's item that a value of its state stores, or None if it is not an item.

        Of an item with several places, that with the same accessor is meant, or else each in turn.
        """
        if not node.state_depth:
            self.enter_state(node)
        identity = id(node.children[index])
        link = self.item_by_accessor.get((identity, node.accessor_of(index)))
        if link is None and identity in self.items_by_id:
            link = self.items_by_id[identity][0]
            self.items_by_id[identity].rotate(-1)
        return link

    cdef bint lies_before_owner(self, object link) except -1:
        """Say whether a leaf or a container was recorded for an earlier place than the owner's."""
        if type(link) is Node:
            return (<Node>link).height and (<Node>link).number < self.owner.first_node
        return link < self.owner.first_leaf

    def join(self, arrays):
        """Return the list of the nests, with `arrays` in them."""
        return list(self.rebuilt(dict(zip(self.slots, arrays))))

    @property
    def objects(self):
        """The leaves that are not arrays, apart from None, Python's and NumPy's scalars, strings and bytes."""
        if len(self.slots) == len(self.leaves):
            return []
        cdef set slots = set(self.slots)
        return [x for index, x in enumerate(self.leaves) if index not in slots and not isinstance(x, generic)]

    def other_items(self):
        """Return the path and the value of each leaf but the arrays and None. Containers' state is left out."""
        cdef set slots = set(self.slots)
        cdef list found = []
        cdef Node node
        cdef Py_ssize_t index
        for node in self.nodes:
            for index in range(0 if node.state_depth else node.count_items()):
                link = node.links.get(index)
                if node.children[index] is not None and type(link) is not Node and link not in slots:
                    path = self.root_names[index] if node is self.nodes[-1] else node.name + node.accessor_of(index)
                    found.append((path, node.children[index]))
        return found

    @property
    def key(self):
        """A value that is equal for structures that are, with `objects` compared by `==`; None if there is none."""
        cdef set slots = set(self.slots)
        cdef list parts = [tuple(self.root_names)]
        cdef Node node
        for node in self.nodes:
            if node.container is not None:
                parts.append(node.container.key())
                if parts[-1] is None:
                    return None
            parts.append((type(node.original), len(node.children)))
            if node.keys is not None:
                parts.append((tuple(node.keys), repr(node.keys)))
            for index, child in enumerate(node.children):
                link = node.links.get(index)
                if type(link) is Node:
                    parts.append(-1 - (<Node>link).number)
                elif link in slots:
                    parts.append(link)
                else:  # the text tells apart values that are equal, such as 0.0 and -0.0
                    text = repr(child) if isinstance(child, (float, complex, generic)) else None
                    parts.append((type(child), child, text))
        key = tuple(parts)
        try:
            hash(key)
        except TypeError:
            return None
        return key

    def emptied(self):
        """Return the same structure for keeping: it holds no array, and later changes to the nests do not reach it."""
        if self.is_emptied:
            return self
        cdef list placeholders = [Slot.__new__(Slot) for _ in self.slots]
        cdef Py_ssize_t position
        for position in range(len(placeholders)):
            (<Slot>placeholders[position]).position = position
        cdef Structure empty = self
        cdef dict found
        try:
            empty = walk(self.rebuilt(dict(zip(self.slots, placeholders))), self.root_names, Slot, self.unfolds)
        except (TypeError, _TooLarge):  # Some classes hold nothing but arrays.
            pass
        else:
            found = {(<Slot>x).position: index for index, x in enumerate(empty.leaves) if type(x) is Slot}
            if len(found) == len(self.slots) == sum([type(x) is Slot for x in empty.leaves]):
                empty.slots, empty.paths = [found[position] for position in range(len(found))], self.paths
            else:
                empty = self
        empty.is_emptied = empty.is_kept = True
        return empty


cdef Structure walk(tuple nests, list names, object leaf_type, bint unfolds):
    """Return the Structure of `nests`, with no leaf marked as an array yet."""
    cdef Structure structure = Structure.__new__(Structure)
    structure.start()
    structure.passes_settings = True
    structure.root_names, structure.leaf_type, structure.unfolds = names, leaf_type, unfolds
    structure.visit(nests, "", 0, 0)
    structure.visited = structure.owner = structure.item_by_accessor = structure.items_by_id = None
    return structure


def split(nests, names, is_array, leaf_type=None):
    """Return the Structure of `nests`, which errors call `names`, and the leaves for which `is_array` is true.

    An instance of `leaf_type` is a leaf even if it looks like a container.
    """
    cdef Structure structure
    nests, names = tuple(list(nests)), list(names)  # None of the nests can hold a new tuple.
    try:
        structure = walk(nests, names, leaf_type, True)
    except _TooLarge:
        structure = walk(nests, names, leaf_type, False)
    structure.slots = [index for index, leaf in enumerate(structure.leaves) if is_array(leaf)]
    structure.paths = [structure.names[index] for index in structure.slots]
    return structure, [structure.leaves[index] for index in structure.slots]
