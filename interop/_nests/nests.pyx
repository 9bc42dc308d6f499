"""Walks a nest to find its leaves, and rebuilds it around new ones, for `to`, `pack` and `bridge`.

A *nest* is a tree of containers, which may share parts, and a *leaf* is anything in it that is not a container. Plain
dicts, OrderedDicts, lists, tuples and records are handled here. All others are handled by `containers.py`, which also
explains a container's *items* and its *state*, and which records are plain.
"""
cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject_GenericGetAttr, PyObject_GenericSetAttr
from cpython.ref cimport PyObject, Py_INCREF
from cpython.tuple cimport PyTuple_SET_ITEM

from .._array.tensor cimport Tensor
from .._exchange.reading cimport has_own_reader, reader_of

from collections import OrderedDict, deque
from types import MethodType
from weakref import WeakKeyDictionary

from numpy import generic

from .containers import container_kind, plain_fields
from .fields import TupleField
from .packed import Packed


cdef extern from *:
    """
    #define version_of(cls) (((PyTypeObject *)(cls))->tp_version_tag)
    #define has_instance_dict(cls) (((PyTypeObject *)(cls))->tp_dictoffset != 0)
    #define bare_tuple(cls, size) ((PyTypeObject *)(cls))->tp_alloc((PyTypeObject *)(cls), size)
    #define bare_object(cls, nothing) PyBaseObject_Type.tp_new((PyTypeObject *)(cls), nothing, NULL)
    """
    unsigned int version_of(object cls)  # changes whenever the class or a base of it does; 0 if Python has none for it
    bint has_instance_dict(object cls)
    object bare_tuple(object cls, Py_ssize_t size)  # the caller sets its items
    object bare_object(object cls, tuple nothing)  # object.__new__(cls)
    dict PyObject_GenericGetDict(object self, void* context)
    bint PyCFunction_Check(object x)
    Py_ssize_t Py_REFCNT(PyObject* item)

cdef object learned = WeakKeyDictionary()  # for each class that has been met: its version, and its `plain_fields`
cdef object Ordered = OrderedDict, BoundMethod = MethodType

cdef enum:
    MAX_DEPTH = 200
    REFERENCES_OF_ONE_PLACE = 2  # to a child that only one container holds: that container's, and its Node's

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
            return f".{key}" if self.is_record or index >= self.item_count else f"[{key!r}]"
        cdef list items = self.container.items
        accessor, _ = items[index] if index < len(items) else self.container.state[index - len(items)]
        return accessor

    cdef list item_keys(self):
        """Return the key, attribute name or index of each item, by which `fields` names it."""
        if self.container is not None:
            return self.container.item_keys()
        if self.is_record and isinstance(self.original, tuple):
            return [TupleField(name, position) for position, name in enumerate(self.keys)]
        return list(range(len(self.children))) if self.keys is None else self.keys[:self.item_count]

    cdef bint is_current(self) except -1:
        """Say whether the original still has the very children that it had when it was taken apart."""
        cdef Node now = make_node(self.original, self.keys if self.is_record else None)
        if now.keys != self.keys or now.item_count != self.item_count or len(now.children) != len(self.children):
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
        if index < self.item_count:
            return 0
        if self.container is None:
            setattr(rebuilt, self.keys[index], outer)
            return 1
        return self.container.set_state(rebuilt, index - self.item_count, outer)

    cdef object rebuild_plain(self, list values):
        """Return a plain container like the original, with `values` as its children. None of its class's code runs."""
        cls = type(self.original)
        cdef Py_ssize_t index
        if cls is dict:
            rebuilt = {}
            for index, value in enumerate(values):
                (<dict>rebuilt)[self.keys[index]] = value
        elif cls is Ordered:
            rebuilt = Ordered()
            for index, value in enumerate(values):
                (rebuilt if index < self.item_count else vars(rebuilt))[self.keys[index]] = value
        elif not self.is_record:
            rebuilt = values if cls is list else tuple(values)
        elif isinstance(self.original, tuple):
            rebuilt = bare_tuple(cls, len(values))
            for index, value in enumerate(values):
                Py_INCREF(value)  # The next call steals this reference.
                PyTuple_SET_ITEM(rebuilt, index, value)
        else:
            rebuilt = bare_object(cls, ())
            for index, value in enumerate(values):
                PyObject_GenericSetAttr(rebuilt, self.keys[index], value)
        return rebuilt


cdef inline bint is_python_value(object x) noexcept:
    """Say whether `x` is None, a number, a str or bytes, which always pass through a nest unchanged."""
    cls = type(x)  # `in` would call `==` for each class.
    return x is None or cls is int or cls is float or cls is bool or cls is complex or cls is str or cls is bytes


cdef inline bint is_built_in(object x) noexcept:
    """Say whether `x` is exactly a dict, a list or a tuple."""
    return type(x) is dict or type(x) is list or type(x) is tuple


cdef inline bint is_array_of_library(object x) except -1:
    """Say whether `x` is a Tensor, or an array of a library in the registry. Arrow's Reader also claims its tables."""
    if isinstance(x, Tensor):
        return True
    return has_own_reader(x) and (reader_of(x).library != "arrow" or container_kind(x) is None)


cdef list fields_of(object x):
    """Return the `plain_fields` of the class of `x`. A class is examined once, and again only if it is changed."""
    cls = type(x)
    cdef tuple known = learned.get(cls)
    if known is None or known[0] != version_of(cls) or not version_of(cls):
        fields = plain_fields(x)
        learned[cls] = known = version_of(cls), fields
    return known[1]


cdef list values_of_record(object x, list fields):
    """Return the values of the `fields` of a record of a plain class, or None if this instance has any other state."""
    cdef dict attributes = PyObject_GenericGetDict(x, NULL) if has_instance_dict(type(x)) else None
    cdef list values
    if isinstance(x, tuple):
        values = [value for value in <tuple>x]
        return values if len(values) == len(fields) and not attributes else None
    if attributes is None:
        try:
            values = [PyObject_GenericGetAttr(x, name) for name in fields]
        except AttributeError:  # A slot is empty.
            return None
    elif len(attributes) != len(fields):
        return None
    else:
        values = []
        for name, value in attributes.items():
            if name is not fields[len(values)]:
                return None
            values.append(value)
    return None if has_method(values) else values


cdef inline bint has_method(list attributes) except -1:
    """Say whether any of a container's attributes is a bound method, which may have to be bound anew."""
    for value in attributes:
        if type(value) is BoundMethod or PyCFunction_Check(value):
            return True
    return False


cdef Node make_node(object x, list fields):
    """Return the Node for a container, with its children not yet visited, or None for a leaf.

    `fields` are the `plain_fields` of its class.
    """
    cdef list keys = None, children = None if fields is None else values_of_record(x, fields)
    cdef Py_ssize_t state_count = 0
    container = None
    if children is not None:
        keys = fields
    elif type(x) is dict:
        keys, children = list(<dict>x), [value for value in (<dict>x).values()]
    elif type(x) is list or type(x) is tuple:
        children = list(x)
    elif type(x) is Ordered and vars(x) is not x and not has_method(list(vars(x).values())):  # A state_dict is one.
        keys, children, state_count = [*x, *vars(x)], [*Ordered.values(x), *vars(x).values()], len(vars(x))
    else:
        kind = container_kind(x)
        if kind is None:
            return None
        container = kind(x)
        children = [child for _, child in container.items + container.state]
        state_count = len(container.state)
    cdef Node node = Node.__new__(Node)
    node.original, node.container, node.keys, node.children = x, container, keys, children
    node.is_record = container is None and fields is not None
    node.links, node.item_count = [None] * len(children), len(children) - state_count
    return node


def is_nest(x):
    """Say whether `interop.to` would take `x` for a container, or for a packed one."""
    return type(x) is Packed or (not is_python_value(x) and container_kind(x) is not None)


def inner_containers(x):
    """Return the containers that lie among the items of a nest, at any depth, each after those that it holds."""
    cdef Nest nest = take_apart(x)
    cdef Node node
    return [] if nest is None else [node.original for node in nest.nodes[:-1] if not node.state_depth]


cdef Nest take_apart(object x, bint unfolds=False):
    """Return the Nest for a container, or None for anything else. Time is linear in the distinct objects.

    With `unfolds`, each place in the nest has a leaf of its own, even if another holds the same object.
    """
    if is_python_value(x) or (not is_built_in(x) and is_array_of_library(x)):
        return None
    cdef Nest nest = Structure.__new__(Structure) if unfolds else Nest.__new__(Nest)
    nest.start()
    if unfolds:
        (<Structure>nest).unfolds = True
    try:
        root = nest.visit(x, None, 0, 1, True)
    except _TooLarge:
        raise ValueError("x holds the same containers in too many places to tell its fields apart") from None
    return nest if type(root) is Node else None


cdef object depth_error(str name):
    root = name.partition("[")[0].partition(".")[0]
    return ValueError(f"{root} is a nest that is over {<int>MAX_DEPTH} containers deep; pass a flatter one")


cdef object cycle_error(str name, str outer_name):
    return ValueError(f"a nest holds itself: {name} is {outer_name}")


cdef class Nest:
    """The distinct leaves and containers of a nest. It keeps them all alive, so that their ids stay distinct.

    A *name* is the Python expression that reaches a part of the nest, such as "x['ids']". It is made only when needed.
    """

    cdef int start(self) except -1:
        """Get ready for a walk."""
        self.leaves, self.holders, self.positions, self.nodes, self.met, self.visited = [], [], [], [], [], {}
        return 0

    cdef str name_at(self, Node holder, Py_ssize_t position):
        """Return the name of child number `position` of `holder`, or that of the root if `holder` is None."""
        if holder is None:
            return "x"
        if self.root_names is not None and not holder.turn:
            return self.root_names[position]
        return self.name_of_node(holder) + holder.accessor_of(position)

    cdef str name_of_node(self, Node node):
        """Return the name of the place where a container was first met."""
        return self.name_at(self.met[node.holder] if node.turn else None, node.position)

    cdef str name_of_leaf(self, Py_ssize_t leaf):
        """Return the name of the place where a leaf was first met."""
        return self.name_at(self.holders[leaf], self.positions[leaf])

    cdef Node open(self, object x, Node holder, Py_ssize_t position):
        """Return the Node for `x`, which is child number `position` of `holder`, or None if it is a leaf."""
        cls = type(x)
        if cls is self.last_array_type or (self.leaf_type is not None and isinstance(x, self.leaf_type)):
            return None
        if is_built_in(x):
            return make_node(x, None)
        if cls is not self.last_type and is_array_of_library(x):
            self.last_array_type = cls
            return None
        try:
            if cls is not self.last_type:
                self.last_type, self.last_fields = cls, fields_of(x)
            return make_node(x, self.last_fields)
        except Exception as error:
            error.add_note(f"interop.to was reading {self.name_at(holder, position)}")
            raise

    cdef object visit(self, object x, Node holder, Py_ssize_t position, int depth, bint may_recur):
        """Record `x` and all that it holds, depth first. Return its Node, or its index among the leaves.

        `x` is child number `position` of `holder`. Unless it `may_recur` in the nest, it is not entered in `visited`.
        """
        cdef int state_depth = 0 if holder is None else holder.state_depth + (position >= holder.item_count)
        if may_recur:
            found = self.visited.get(<size_t><PyObject*>x)
            # A Node with no height is still being visited, so meeting it again closes a cycle. That is refused, unless
            # the cycle passes through some container's state, as a link to a parent does.
            if type(found) is Node and not (<Node>found).height and (<Node>found).state_depth == state_depth:
                raise cycle_error(self.name_at(holder, position), self.name_of_node(found))
            if found is not None:
                return found
        cdef Node node = self.open(x, holder, position)
        link = len(self.leaves) if node is None else <object>node
        if may_recur:
            self.visited[<size_t><PyObject*>x] = link
        if node is None:
            self.leaves.append(x)
            self.holders.append(holder)
            self.positions.append(position)
            return link
        if depth > 2 * MAX_DEPTH:  # Each container may keep its items in another, which its height leaves out.
            raise depth_error(self.name_at(holder, position))

        node.holder, node.position, node.turn = 0 if holder is None else holder.turn, position, len(self.met)
        node.state_depth, node.first_leaf, node.first_node = state_depth, len(self.leaves), len(self.nodes)
        self.met.append(node)
        cdef Py_ssize_t index
        cdef int tallest = 0
        for index in range(len(node.children)):
            if is_python_value(node.children[index]):
                continue
            node.links[index] = link = self.visit_child(node, index, depth)
            if index < node.item_count and type(link) is Node:
                tallest = max(tallest, (<Node>link).height)
        if tallest >= MAX_DEPTH and depth == 1:
            raise depth_error(self.name_of_node(node))
        node.height, node.number = tallest + 1, len(self.nodes)
        self.nodes.append(node)
        return node

    cdef object visit_child(self, Node node, Py_ssize_t index, int depth):
        """Visit child number `index` of a container that lies at `depth`."""
        cdef bint may_recur = Py_REFCNT(PyList_GET_ITEM(node.children, index)) > REFERENCES_OF_ONE_PLACE
        return self.visit(node.children[index], node, index, depth + 1, may_recur)

    cdef int list_items(self, Node node, tuple path, list paths, list links) except -1:
        """Add the path and the link of each item below `node`, which lies at `path`, that is not a container.

        A list or a tuple of Python's own values counts as one such item, whose link is None.
        """
        cdef Node inner
        for key, link in zip(node.item_keys(), node.links):
            inner = link if type(link) is Node else None
            if inner is None:
                paths.append((*path, key))
                links.append(link)
            elif inner.keys is None and inner.container is None and inner.links.count(None) == len(inner.links):
                paths.append((*path, key))
                links.append(None)
            elif inner.number < node.number:
                self.list_items(inner, (*path, key), paths, links)
        return 0

    cdef object rebuilt(self, list arrays):
        """Return the nest with new leaves. `arrays` has the result for each leaf, which may be None.

        For a leaf that is not an array, it has this Nest instead. Nothing in the Nest is changed, so this may be called
        again, and from several threads.
        """
        cdef set converted = None  # the ids of the new arrays, once a Container needs them
        cdef list values, results = [], back_references = []
        cdef bytearray flag_bytes = bytearray(len(self.nodes))
        cdef char* all_flags = flag_bytes
        cdef Node node, inner
        cdef Py_ssize_t index, leaf
        cdef int flags
        cdef bint is_left_alone
        for node in self.nodes:
            values, flags = node.children[:], 0
            for index, link in enumerate(node.links):
                if link is None:
                    continue
                if type(link) is not Node:
                    leaf = link
                    if arrays[leaf] is not self:
                        values[index] = arrays[leaf]
                        flags |= HOLDS_ARRAYS if arrays[leaf] is self.leaves[leaf] else HOLDS_ARRAYS | HAS_NEW_ARRAYS
                    continue
                inner = <Node>link
                if inner.number >= node.number:  # It encloses this one, and is rebuilt later.
                    back_references.append((node, index, inner))
                else:
                    values[index] = results[inner.number]
                    flags |= all_flags[inner.number]
            if self.is_kept and not flags and not node.is_current():
                flags = IS_OUTDATED
            all_flags[node.number] = flags
            if node.container is None:
                is_left_alone = node.is_record or (self.passes_settings and not is_built_in(node.original))
                results.append(node.original if is_left_alone and not flags else node.rebuild_plain(values))
            elif not flags and (self.passes_settings or not node.container.is_always_rebuilt):
                results.append(node.original)
            else:
                if converted is None:
                    converted = {id(new) for new, old in zip(arrays, self.leaves) if new is not old and new is not self}
                has_changed = bool(flags & HAS_NEW_ARRAYS)
                results.append(node.container.rebuild(values, converted, has_changed, self.name_of_node(node)))
        for node, index, inner in back_references:
            if all_flags[inner.number] & HAS_NEW_ARRAYS:
                if not node.restore_back_reference(results[node.number], index, results[inner.number]):
                    raise cycle_error(self.name_at(node, index), self.name_of_node(inner))
        return results[len(results) - 1]  # The last node is the root.


include "structure.pxi"
