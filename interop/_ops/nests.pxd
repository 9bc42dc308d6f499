cimport cython


@cython.final
cdef class Nest:
    cdef list leaves  # each distinct one, apart from Python's numbers, strings and None
    cdef list names  # for each leaf, the first path to it
    cdef list nodes  # each distinct container, after those that it holds
    cdef dict visited  # by an object's id: its index in `leaves`, or its Node if it is a container

    cdef object visit(self, object x, str name, int depth, int state_depth)
    cdef object rebuilt(self, dict arrays)


# Return the Nest for a container, or None for anything else.
cdef Nest take_apart(object x)
