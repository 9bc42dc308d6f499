# nests.pyx documents each function.
cimport cython


@cython.final
cdef class Node:
    cdef object original  # the user's container
    cdef str name  # the first path to it, such as "x['ids']"
    cdef object container  # its Container; None for a plain dict, list or tuple
    cdef list keys  # of a plain dict; else None
    cdef list children  # the values of its items, and then those of its state
    cdef dict links  # by a child's index: its index among the leaves, or its Node. Python's own values have none.
    cdef int height  # how many containers deep its items go, counting itself; 0 until all children have been visited
    cdef int state_depth  # how many steps of the first path to it go into a container's state, not to an item
    cdef Py_ssize_t number  # its index among the nodes, once all children have been visited
    cdef Py_ssize_t first_leaf, first_node  # how many leaves and nodes had been recorded before it was met

    cdef str accessor_of(self, Py_ssize_t index)
    cdef Py_ssize_t count_items(self)
    cdef bint is_current(self) except -1
    cdef int restore_back_reference(self, object rebuilt, Py_ssize_t index, object outer) except -1
    cdef object rebuild(self, list values, set converted, int flags)


cdef class Nest:
    cdef list leaves  # each distinct one, apart from Python's numbers, strings and None
    cdef list names  # for each leaf, the first path to it
    cdef list nodes  # each distinct container, after those that it holds
    cdef dict visited  # by an object's id: its index in `leaves`, or its Node if it is a container
    cdef object leaf_type  # a class whose instances are leaves though they look like containers, or None
    cdef bint passes_settings  # whether an uncommon container without arrays is left as it is, even a dict's subclass
    cdef bint is_kept  # whether it is rebuilt later, when the user's containers may have been changed

    cdef int start(self) except -1
    cdef object visit(self, object x, str name, int depth, int state_depth)
    cdef object visit_child(self, Node node, Py_ssize_t index, int depth)
    cdef object rebuilt(self, dict arrays)


# Return the Nest for a container, or None for anything else.
cdef Nest take_apart(object x)
