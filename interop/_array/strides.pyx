"""Shape and stride arithmetic that is too long to inline."""
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.stdint cimport INT64_MAX, INT64_MIN

cdef int64_t ADDRESS_SPACE = 1LL << 57  # the widest virtual addresses of any 64-bit processor


cdef tuple to_tuple(const int64_t* values, int count):
    """Return `count` C integers as a tuple."""
    return tuple([values[index] for index in range(count)])


cdef inline bint are_plain_integers(tuple values) except -1:
    """Say whether `as_integers` can return this tuple as it is, which is the common case."""
    cdef int overflow = 0
    for value in values:
        if type(value) is not int or PyLong_AsLongLongAndOverflow(value, &overflow) == INT64_MIN or overflow:
            return False
    return len(values) <= MAX_RANK


cdef tuple as_integers(object values, str name):
    """Check a shape or strides argument, which is a sequence of integers or one alone, and return a tuple."""
    if type(values) is tuple and are_plain_integers(<tuple>values):
        return <tuple>values
    if PyIndex_Check(values) and not getattr(values, "ndim", 0):
        values = (values,)
    try:
        integers = tuple([PyNumber_Index(value) for value in values])
    except TypeError:
        raise TypeError(f"{name} must be a sequence of integers, got {values!r}") from None
    if len(integers) > MAX_RANK:
        raise ValueError(f"{name} has {len(integers)} axes; the limit is {<int>MAX_RANK}")
    if any([not INT64_MIN < integer <= INT64_MAX for integer in integers]):
        raise OverflowError(f"{name} {integers} does not fit in 64 bits")
    return integers


cdef int64_t checked_nbytes(const Axes* axes, int64_t itemsize, str name) except -1:
    """Return the size of a dense array of this shape, or raise if an extent is negative or the size overflows.

    After this check no product of extents can overflow, even where one of them is zero.
    """
    cdef int64_t product = itemsize
    cdef bint empty = False
    cdef int axis
    for axis in range(axes.ndim):
        if axes.shape[axis] < 0:
            raise ValueError(f"{name} has a negative extent in shape {to_tuple(axes.shape, axes.ndim)}")
        if axes.shape[axis] == 0:
            empty = True
        elif multiply_overflows(product, axes.shape[axis], &product):
            raise OverflowError(f"{name} has shape {to_tuple(axes.shape, axes.ndim)}, whose size overflows 64 bits")
    return 0 if empty else product


cdef int check_span(const Axes* axes, int64_t itemsize, str name) except -1:
    """Raise OverflowError if the elements lie further apart than any address space allows.

    After this check no element's offset can overflow.
    """
    cdef int64_t total = itemsize, axis_bytes = 0
    cdef int axis
    for axis in range(axes.ndim):
        if axes.shape[axis] > 1 and (
            axes.strides[axis] == INT64_MIN
            or multiply_overflows(magnitude(axes.strides[axis]), axes.shape[axis] - 1, &axis_bytes)
            or add_overflows(total, axis_bytes, &total)
            or total > ADDRESS_SPACE
        ):
            raise OverflowError(
                f"{name} has shape {to_tuple(axes.shape, axes.ndim)} and byte strides "
                f"{to_tuple(axes.strides, axes.ndim)}, which overflow the address space"
            )
    return 0


cdef Span span_of(const Axes* axes, int64_t itemsize) noexcept nogil:
    """Return the range of bytes that the elements lie in. That of an empty array is (0, 0)."""
    cdef Span span = Span(0, itemsize)
    cdef int axis
    if count_elements(axes) == 0:
        return Span(0, 0)
    for axis in range(axes.ndim):
        if axes.strides[axis] < 0:
            span.low += axes.strides[axis] * (axes.shape[axis] - 1)
        else:
            span.high += axes.strides[axis] * (axes.shape[axis] - 1)
    return span


cdef bint has_negative_stride(const Axes* axes) noexcept nogil:
    """Say whether any axis longer than 1 runs backwards."""
    cdef int axis
    for axis in range(axes.ndim):
        if axes.shape[axis] > 1 and axes.strides[axis] < 0:
            return True
    return False


cdef bint strides_divide_by(const Axes* axes, int64_t itemsize) noexcept nogil:
    """Say whether each axis longer than 1 has a stride that is a multiple of `itemsize`, a power of two."""
    cdef int axis
    for axis in range(axes.ndim):
        if axes.shape[axis] > 1 and axes.strides[axis] & (itemsize - 1):
            return False
    return True


cdef int order_by_stride(const Axes* axes, int* order) noexcept nogil:
    """Fill `order` with the axes longer than 1, smallest stride first, and return how many there are.

    This is an insertion sort. Of two axes with equal strides, the later one comes first.
    """
    cdef int count = 0, axis, place
    for axis in range(axes.ndim - 1, -1, -1):
        if axes.shape[axis] > 1:
            place = count
            while place > 0 and stride_key(axes.strides[order[place - 1]]) > stride_key(axes.strides[axis]):
                order[place] = order[place - 1]
                place -= 1
            order[place] = axis
            count += 1
    return count


cdef bint is_dense_in_some_order(const Axes* axes, int64_t itemsize) noexcept nogil:
    """Say whether some order of the axes leaves no gaps and no repeats. Their directions are ignored."""
    cdef int order[MAX_RANK]
    cdef int place
    for place in range(order_by_stride(axes, order)):
        if magnitude(axes.strides[order[place]]) != itemsize:
            return False
        itemsize *= axes.shape[order[place]]
    return True


cdef bint may_overlap_itself(const Axes* axes, int64_t itemsize) noexcept nogil:
    """Say whether two elements might share a byte.

    They cannot if each axis steps over everything that the axes with smaller strides cover.
    """
    cdef int order[MAX_RANK]
    cdef int64_t covered = itemsize, stride
    cdef int place
    if count_elements(axes) == 0:
        return False
    for place in range(order_by_stride(axes, order)):
        stride = magnitude(axes.strides[order[place]])
        if stride < covered:
            return True
        covered += stride * (axes.shape[order[place]] - 1)
    return False


cdef bint same_shape(const Axes* a, const Axes* b) noexcept nogil:
    """Say whether two arrays have the same rank and extents."""
    cdef int axis
    if a.ndim != b.ndim:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] != b.shape[axis]:
            return False
    return True


cdef bint same_strides(const Axes* a, const Axes* b) noexcept nogil:
    """Say whether two arrays of one shape have the same strides. Axes of extent 1 do not count."""
    cdef int axis
    for axis in range(a.ndim):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True


cdef bint broadcast_strides(const Axes* source, Axes* result) noexcept nogil:
    """Fill in the strides that stretch `source` to the shape of `result`. Return False if there are none."""
    cdef int added = result.ndim - source.ndim, axis
    if added < 0:
        return False
    for axis in range(result.ndim):
        if axis >= added and source.shape[axis - added] == result.shape[axis]:
            result.strides[axis] = source.strides[axis - added]
        elif axis < added or source.shape[axis - added] == 1:
            result.strides[axis] = 0
        else:
            return False
    return True


cdef bint reshape_strides(const Axes* source, Axes* result, int64_t itemsize) noexcept nogil:
    """Fill in the strides that give `source` the shape of `result`. Return False if that needs a copy.

    The two must have equally many elements. Working from the last axis, this joins source axes into an evenly spaced
    run until the run's length is a multiple of the next new extent, and then splits that extent off.
    """
    cdef int next_source = source.ndim - 1, axis
    cdef int64_t run_length = 1  # the length of the run that no new axis has taken yet
    cdef int64_t stride = itemsize  # the spacing of that run
    if count_elements(source) == 0:
        set_row_major(result, itemsize)
        return True
    for axis in range(result.ndim - 1, -1, -1):
        while run_length % result.shape[axis]:
            if source.shape[next_source] > 1:
                if run_length == 1:
                    stride = source.strides[next_source]
                elif source.strides[next_source] != stride * run_length:
                    return False
                run_length *= source.shape[next_source]
            next_source -= 1
        result.strides[axis] = stride
        stride *= result.shape[axis]
        run_length //= result.shape[axis]
    return True


cdef tuple resolve_unknown_extent(tuple shape, object size):
    """Replace a single -1 in `shape` by the extent that gives `size` elements in all."""
    if shape.count(-1) != 1:
        return shape
    known = 1
    for extent in shape:
        known *= abs(extent)
    if known == 0 or size % known:
        raise ValueError(f"shape {shape} cannot hold exactly {size} elements")
    return tuple([size // known if extent == -1 else extent for extent in shape])
