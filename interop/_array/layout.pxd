# Axis labels. layout.pyx documents each function.
cimport cython


cdef enum:
    MAX_LABELS = 15


@cython.final
cdef class Layout:
    cdef str labels  # one character for each axis, outermost first


# A parsed change of layout, such as "NHWC->NCHW".
@cython.final
cdef class LayoutChange:
    cdef Layout before  # None if there are no labels
    cdef Layout after  # None if there are no labels
    cdef int source_rank  # the number of axes before the change
    cdef int rank  # the number of axes after it
    cdef int channel_axis  # the axis of C before the change, or -1
    cdef int origins[MAX_LABELS]  # for each axis after the change, the axis that it comes from, or -1 if it is new
    cdef int dropped  # bit k is set if the change drops axis k


cdef Layout make_layout(str labels)
cdef Layout as_layout(object layout, int ndim)
cdef LayoutChange change_of(Layout current, object layout)
cdef int check_rank(LayoutChange change, int ndim) except -1
cpdef int find_axis(object axis, Layout layout, int ndim, str name) except -1
