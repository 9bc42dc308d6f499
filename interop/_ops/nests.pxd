cimport cython


@cython.final
cdef class Nest:
    cdef object container
    cdef int kind
    cdef list keys  # None for a sequence
    cdef list children  # Nests, and places in the list of leaves

    cdef object rebuilt(self, list leaves)
    cdef str path_to(self, Py_ssize_t leaf)


cdef Nest take_apart(object x, list leaves, list enclosing)
