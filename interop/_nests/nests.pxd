# nests.pyx documents each function.
cimport cython


@cython.final
cdef class Node:
    cdef object original  # the user's container
    cdef object container  # its Container; None for a plain dict, OrderedDict, list, tuple or record
    cdef bint is_record  # it is a plain record
    cdef list keys  # for each child of a plain mapping or record: its key, or the name of its attribute; else None
    cdef list children  # the values of its items, and then those of its state
    cdef Py_ssize_t item_count  # how many of the children are items
    cdef list links  # for each child: its index among the leaves, or its Node. Python's own values have None.
    cdef Py_ssize_t holder, position  # it was first met as child `position` of `Nest.met[holder]`
    cdef Py_ssize_t turn  # its index in `Nest.met`
    cdef int height  # how many containers deep its items go, counting itself; 0 until all children have been visited
    cdef int state_depth  # how many steps of the first path to it go into a container's state, not to an item
    cdef Py_ssize_t number  # its index among the nodes, once all children have been visited
    cdef Py_ssize_t first_leaf, first_node  # how many leaves and nodes had been recorded before it was met

    cdef str accessor_of(self, Py_ssize_t index)
    cdef list item_keys(self)
    cdef bint is_current(self) except -1
    cdef int restore_back_reference(self, object rebuilt, Py_ssize_t index, object outer) except -1
    cdef object rebuild_plain(self, list values)


cdef class Nest:
    cdef list leaves  # each distinct one, apart from Python's numbers, strings and None
    cdef list holders, positions  # for each leaf, the Node in which it was first met, and which child of that it is
    cdef list nodes  # each distinct container, after those that it holds
    cdef list met  # the same, in the order in which they were met
    cdef dict visited  # by an object's id: its index in `leaves`, or its Node if it is a container
    cdef list root_names  # what errors call the root's children, if the root is only a tuple of several nests; or None
    cdef object leaf_type  # a class whose instances are leaves though they look like containers, or None
    cdef bint passes_settings  # whether an uncommon container without arrays is left as it is, even a dict's subclass
    cdef bint is_kept  # whether it is rebuilt later, when the user's containers may have been changed
    cdef object last_array_type  # the class of the last array that the walk has met
    cdef object last_type  # the class of the last other object that was not a plain dict, list or tuple
    cdef list last_fields  # the `plain_fields` of that class

    cdef int start(self) except -1
    cdef str name_at(self, Node holder, Py_ssize_t position)
    cdef str name_of_node(self, Node node)
    cdef str name_of_leaf(self, Py_ssize_t leaf)
    cdef Node open(self, object x, Node holder, Py_ssize_t position)
    cdef object visit(self, object x, Node holder, Py_ssize_t position, int depth, bint may_recur)
    cdef object visit_child(self, Node node, Py_ssize_t index, int depth)
    cdef int list_items(self, Node node, tuple path, list paths, list links) except -1
    cdef object rebuilt(self, list arrays)


# Return the Nest for a container, or None for anything else.
cdef Nest take_apart(object x, bint unfolds=*)
