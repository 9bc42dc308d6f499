# Shape and stride arithmetic. It knows no pointers to elements.
from libc.stdint cimport int64_t


cdef extern from * nogil:
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* product)
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t* total)

cdef enum:
    MAX_RANK = 64

cdef struct Axes:
    int ndim
    int64_t* shape
    int64_t* strides  # in bytes

cdef struct Span:  # byte offsets from the first element; `high` is past the end
    int64_t low
    int64_t high


cdef inline int64_t magnitude(int64_t stride) noexcept nogil:
    return -stride if stride < 0 else stride


cdef inline size_t slowness(int64_t stride) noexcept nogil:
    """Orders axes by the size of their strides, with a broadcast as the slowest of all."""
    return <size_t>magnitude(stride) - 1


cdef inline int64_t count_elements(const Axes* axes) noexcept nogil:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(axes.ndim):
        count *= axes.shape[axis]
    return count


cdef inline bint is_dense(const Axes* axes, int64_t itemsize, bint row_major) noexcept nogil:
    """NumPy's C or F flag: axes of extent 1 may have any stride, and an empty array always counts."""
    cdef int64_t expected = itemsize
    cdef bint dense = True
    cdef int axis, step
    for step in range(axes.ndim):
        axis = axes.ndim - 1 - step if row_major else step
        dense &= axes.shape[axis] == 1 or axes.strides[axis] == expected
        expected *= axes.shape[axis]
    return dense or expected == 0


cdef inline void set_row_major(Axes* axes, int64_t itemsize) noexcept nogil:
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
