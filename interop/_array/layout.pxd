cimport cython


@cython.final
cdef class Layout:
    cdef str labels


cdef Layout make_layout(str labels)
cdef Layout as_layout(object layout, int ndim)
cdef tuple split_layout_change(object layout)
cpdef int find_axis(object axis, Layout layout, int ndim, str name) except -1
