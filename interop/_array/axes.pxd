# axes.pyx documents each function.
cimport cython
from libc.stdint cimport int64_t

# Each stores its result, and returns whether that has overflowed.
cdef extern from * nogil:
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* product)
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t* total)

cdef enum:
    MAX_RANK = 64

# An array's shape and strides. The Tensor that holds this struct owns the two arrays.
cdef struct Axes:
    int ndim  # the number of axes
    int64_t* shape  # the extent of each axis
    int64_t* strides  # the step along each axis, in bytes

# The bytes that an array's elements lie in, as offsets from its first element.
cdef struct Span:
    int64_t low  # the lowest byte, which is below 0 if a stride is negative
    int64_t high  # one past the highest byte


cdef inline int64_t magnitude(int64_t stride) noexcept nogil:
    """Return the absolute value of a stride."""
    return -stride if stride < 0 else stride


cdef inline size_t stride_key(int64_t stride) noexcept nogil:
    """Return a key that sorts axes from the smallest stride to the largest, with a broadcast axis last.

    A broadcast axis has stride 0, which the unsigned subtraction turns into the largest key.
    """
    return <size_t>magnitude(stride) - 1


cdef inline int64_t count_elements(const Axes* axes) noexcept nogil:
    """Return the product of the extents."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(axes.ndim):
        count *= axes.shape[axis]
    return count


cdef inline bint is_dense(const Axes* axes, int64_t itemsize, bint row_major) noexcept nogil:
    """Say whether the elements have no gaps, in row-major order or else in column-major order.

    This is NumPy's C or F flag: an axis of extent 1 may have any stride, and an empty array is always dense.
    """
    cdef int64_t expected = itemsize
    cdef bint dense = True
    cdef int axis, step
    for step in range(axes.ndim):
        axis = axes.ndim - 1 - step if row_major else step
        dense &= axes.shape[axis] == 1 or axes.strides[axis] == expected
        expected *= axes.shape[axis]
    return dense or expected == 0


cdef inline void set_row_major(Axes* axes, int64_t itemsize) noexcept nogil:
    """Set the strides to those of a dense, row-major array of this shape."""
    cdef int axis
    for axis in range(axes.ndim - 1, -1, -1):
        axes.strides[axis] = itemsize
        itemsize *= max(axes.shape[axis], 1)


cdef tuple to_tuple(const int64_t* values, int count)
cdef tuple as_integers(object values, str name)
cdef int64_t checked_nbytes(const Axes* axes, int64_t itemsize, str name) except -1
cdef int check_span(const Axes* axes, int64_t itemsize, str name) except -1
cdef Span span_of(const Axes* axes, int64_t itemsize) noexcept nogil
cdef bint has_negative_stride(const Axes* axes) noexcept nogil
cdef bint strides_divide_by(const Axes* axes, int64_t itemsize) noexcept nogil
cdef bint is_dense_in_some_order(const Axes* axes, int64_t itemsize) noexcept nogil
cdef bint may_overlap_itself(const Axes* axes, int64_t itemsize) noexcept nogil
cdef int order_by_stride(const Axes* axes, int* order) noexcept nogil
cdef bint same_shape(const Axes* a, const Axes* b) noexcept nogil
cdef bint same_strides(const Axes* a, const Axes* b) noexcept nogil
cdef bint broadcast_strides(const Axes* source, Axes* result) noexcept nogil
cdef bint reshape_strides(const Axes* source, Axes* result, int64_t itemsize) noexcept nogil
cdef tuple resolve_unknown_extent(tuple shape, object size)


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
