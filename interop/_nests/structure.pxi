# The part of nests.pyx that finds the `Structure` of a bridge's arguments.
#
# It comes from the same walk, with one difference: an array that occurs twice is listed twice, since each place has a
# gradient of its own. So a container that occurs twice is *unfolded*, which means taken apart twice.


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

    cdef list known_paths  # the value of `paths`, once that has been asked for
    cdef list slots  # for each array, its index among the leaves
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
            if node.state_depth or index >= node.item_count:
                link = self.item_seen_in_state(node, index)
                if link is not None:
                    return link
                if self.unfolds and self.lies_before_owner(found):
                    self.forget(child)
            elif type(found) is not Node or (self.unfolds and (<Node>found).height):
                self.forget(child)
        elif not node.state_depth and index >= node.item_count:
            self.enter_state(node)
        return self.visit(child, node, index, depth + 1, True)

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
        for index, link in enumerate(node.links):
            if link is None:
                continue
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

    cdef object rebuilt_with(self, object arrays):
        """Return the tuple of the nests, with one of `arrays` in each slot."""
        cdef list by_leaf = [self] * len(self.leaves)
        for leaf, array in zip(self.slots, arrays):
            by_leaf[leaf] = array
        return self.rebuilt(by_leaf)

    @property
    def paths(self):
        """For each array, the Python expression that reaches it."""
        if self.known_paths is None:
            self.known_paths = [self.name_of_leaf(leaf) for leaf in self.slots]
        return self.known_paths

    def join(self, arrays):
        """Return the list of the nests, with `arrays` in them."""
        return list(self.rebuilt_with(arrays))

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
            for index in range(0 if node.state_depth else node.item_count):
                link = node.links[index]
                if node.children[index] is not None and type(link) is not Node and link not in slots:
                    found.append((self.name_at(node, index), node.children[index]))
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
            parts.append((type(node.original), node.item_count, len(node.children)))
            if node.keys is not None:
                parts.append((tuple(node.keys), repr(node.keys)))
            for index, child in enumerate(node.children):
                link = node.links[index]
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
            empty = walk(self.rebuilt_with(placeholders), self.root_names, Slot, self.unfolds)
        except (TypeError, _TooLarge):  # Some classes hold nothing but arrays.
            pass
        else:
            found = {(<Slot>x).position: index for index, x in enumerate(empty.leaves) if type(x) is Slot}
            if len(found) == len(self.slots) == sum([type(x) is Slot for x in empty.leaves]):
                empty.slots, empty.known_paths = [found[position] for position in range(len(found))], self.paths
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
    structure.visit(nests, None, 0, 0, True)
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
    return structure, [structure.leaves[index] for index in structure.slots]
