cimport cython


cdef enum:
    MAX_LABELS = 15


@cython.final
cdef class Layout:
    cdef str labels


@cython.final
cdef class LayoutChange:
    cdef Layout before
    cdef Layout after
    cdef int source_rank
    cdef int rank
    cdef int channel_axis  # before the change, or -1
    cdef int origins[MAX_LABELS]  # where each axis comes from; -1 for a new one
    cdef int dropped  # a mask of the axes before the change


cdef Layout make_layout(str labels)
cdef Layout as_layout(object layout, int ndim)
cdef LayoutChange change_of(Layout current, object layout)
cdef int check_rank(LayoutChange change, int ndim) except -1
cpdef int find_axis(object axis, Layout layout, int ndim, str name) except -1
