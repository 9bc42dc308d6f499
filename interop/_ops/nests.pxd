cimport cython


@cython.final
cdef class Nest:
    cdef list leaves  # each distinct one, apart from Python's numbers, strings and None
    cdef list names  # for each leaf, the first path to it
    cdef list nodes  # each distinct container, after those that it holds
    cdef dict visited  # by id: the place of a leaf, or the Node of a container

    cdef object visit(self, object x, str name, int depth, int state_links)
    cdef object rebuilt(self, dict arrays)


cdef Nest take_apart(object x)
