"""An array's axes: the arithmetic on their extents and strides, and their labels, such as "NHWC"."""
cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.stdint cimport INT64_MAX, INT64_MIN

from .naming cimport name_publicly

from collections import OrderedDict

from numpy.exceptions import AxisError

from . import hooks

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


cdef enum:
    MAX_CACHED = 1024  # entries in each cache below. Most programs use a handful, again and again.

# These are read as plain dicts, since a call of an `lru_cache` would show in the time of a small conversion.
cdef object layouts = OrderedDict()  # each Layout by its labels
cdef object changes = OrderedDict()  # each LayoutChange by its text and the array's labels


cdef class Layout:
    """Layout(labels)

    The labels of an array's axes, such as "NHWC".

    N is the batch, C the channel, and D, H and W the depth, height and width. Other labels carry no meaning. A layout
    with a W is an image, and the properties about channels and order are all false for any other.

    A Layout equals its string and hashes as it. Like a string, it has a length, and can be indexed, sliced and iterated
    over.

    Args:
        labels: One character for each axis, outermost first, or another Layout.

    Raises:
        ValueError: A label is repeated, or there are more than 15.

    Example:
        >>> layout = interop.Layout("NHWC")
        >>> layout.channel_axis, layout.is_channel_last
        (3, True)
        >>> layout[1:]
        Layout('HWC')
    """

    def __cinit__(self, labels):
        self.labels = labels_of(labels, "layout")
        if len(self.labels) > MAX_LABELS:
            raise ValueError(f"layout {self.labels!r} has {len(self.labels)} labels; the limit is {<int>MAX_LABELS}")
        if "->" in self.labels:
            raise ValueError(f"layout {self.labels!r} is a change of layout; give one set of labels, such as 'NHWC'")
        for index, label in enumerate(self.labels):
            if self.labels.find(label) != index:
                raise ValueError(f"layout {self.labels!r} repeats {label!r}; each axis needs a label of its own")

    def __len__(self):
        return len(self.labels)

    def __iter__(self):
        return iter(self.labels)

    def __getitem__(self, index):
        return Layout(self.labels[index]) if isinstance(index, slice) else self.labels[index]

    def __eq__(self, other):
        return self.labels == str(other) if isinstance(other, (str, Layout)) else NotImplemented

    def __hash__(self):
        return hash(self.labels)

    def __str__(self):
        return self.labels

    def __repr__(self):
        return f"Layout({self.labels!r})"

    def __reduce__(self):
        return hooks.load_layout, (self.labels,)

    def find(self, label, start=0):
        """Return the axis that has a label, or -1 if there is none, as `str.find` does.

        Args:
            label: The label to look for, or several in a row.
            start: The first axis to look at.
        """
        return self.labels.find(labels_of(label, "label"), start)

    def startswith(self, prefix):
        """Return whether the layout starts with the given labels.

        Args:
            prefix: The outermost labels, as a string or a Layout.
        """
        return self.labels.startswith(labels_of(prefix, "prefix"))

    def endswith(self, suffix):
        """Return whether the layout ends with the given labels.

        Args:
            suffix: The innermost labels, as a string or a Layout.
        """
        return self.labels.endswith(labels_of(suffix, "suffix"))

    @property
    def is_batch(self):
        """Whether the first label is N."""
        return self.labels.startswith("N")

    @property
    def is_image(self):
        """Whether one of the labels is W."""
        return "W" in self.labels

    @property
    def is_channel_first(self):
        """Whether this is an image whose C comes first, or directly after a leading N."""
        return self.is_image and self.labels.removeprefix("N").startswith("C")

    @property
    def is_channel_last(self):
        """Whether this is an image whose C comes last or is absent."""
        return self.is_image and "C" not in self.labels[:-1]

    @property
    def has_row_major_order(self):
        """Whether the labels end in W or WC. This says nothing of strides; for those, see `is_row_major`."""
        return self.labels.endswith(("W", "WC"))

    @property
    def is_planar(self):
        """Whether this is an image of whole rows, in one interleaved plane (HWC) or one for each channel (CHW)."""
        if not (self.has_row_major_order and (self.is_channel_first or self.is_channel_last)):
            return False
        plane = "HW" if "H" in self.labels else "W"
        return (plane if self.is_channel_last else "C" + plane) in self.labels

    @property
    def channel_axis(self):
        """The index of the axis labelled C, or None if there is none."""
        return optional_axis(self, "C")

    @property
    def depth_axis(self):
        """The index of the axis labelled D, or None if there is none."""
        return optional_axis(self, "D")

    @property
    def height_axis(self):
        """The index of the axis labelled H, or None if there is none."""
        return optional_axis(self, "H")

    @property
    def width_axis(self):
        """The index of the axis labelled W, or None if there is none."""
        return optional_axis(self, "W")


name_publicly(Layout, "interop.Layout")


cdef str labels_of(object layout, str name):
    """Return a string or a Layout as a string. Anything else is a TypeError about the argument `name`."""
    if type(layout) is str:
        return <str>layout
    if not isinstance(layout, (str, Layout)):
        raise TypeError(f"{name} must be a string of axis labels or a Layout, got {type(layout).__name__}")
    return str(layout)


cdef object optional_axis(Layout layout, str label):
    """Return the axis that has this label, or None."""
    return layout.labels.index(label) if label in layout.labels else None


cdef Layout make_layout(str labels):
    """Return the cached Layout for `labels`. An empty string means unlabelled, and gives None."""
    found = (<dict>layouts).get(labels)
    if found is None and labels:
        found = remember(layouts, labels, Layout(labels))
    return <Layout>found


cdef object remember(object cache, object key, object value):
    """Enter `value` in a cache, which drops its oldest entry if it is full. Return the cache's value for `key`."""
    pop, enter = cache.popitem, cache.setdefault
    with cython.critical_section(cache):
        if len(cache) >= MAX_CACHED:
            pop(last=False)
        return enter(key, value)


cdef Layout as_layout(object layout, int ndim):
    """Check the `layout` argument of an array of rank `ndim`, and return its Layout or None."""
    if layout is None:
        return None
    cdef Layout checked = make_layout(labels_of(layout, "layout"))
    if checked is not None and len(checked.labels) != ndim:
        raise ValueError(
            f"layout {checked.labels!r} has {len(checked.labels)} labels, but the array has rank {ndim}; "
            "give one label for each axis"
        )
    return checked


cdef LayoutChange change_of(Layout current, object layout):
    """Return the cached change that `layout` asks for, as in "NCHW" or "NHWC->NCHW".

    `current` is the array's own layout, or None if it is unlabelled.
    """
    cdef str text = labels_of(layout, "layout")
    key = text if current is None else (text, current.labels)
    found = (<dict>changes).get(key)
    if found is None:
        found = remember(changes, key, parse_change(current, text))
    return <LayoutChange>found


cdef LayoutChange parse_change(Layout current, str text):
    """Build the LayoutChange for `change_of`. Without an arrow, the change starts from the `current` labels."""
    cdef LayoutChange change = LayoutChange.__new__(LayoutChange)
    before, arrow, after = text.rpartition("->")
    if arrow:
        before, after = before.strip(), after.strip()
        if current is not None and current.labels != before:
            raise ValueError(f"layout {text!r} does not start from {current.labels!r}, the layout of x")
    elif current is not None:
        before = current.labels
    change.before = make_layout(before)
    change.after = make_layout(after)
    change.source_rank = len(before)
    change.rank = len(after)
    change.channel_axis = before.find("C")
    for place, label in enumerate(after):
        change.origins[place] = before.find(label)
    change.dropped = sum([1 << axis for axis, label in enumerate(before) if label not in after])
    return change


cdef int check_rank(LayoutChange change, int ndim) except -1:
    """Raise ValueError unless `change` starts from an array of rank `ndim`."""
    if change.source_rank == ndim:
        return 0
    as_layout(change.before, ndim)  # This raises if there are labels, since their number is wrong.
    raise ValueError(
        f"layout {str(change.after or '')!r} gives the new order, but the array has no labels to reorder; label it "
        "with view(x, layout=...), or give convert both orders, as in 'NHWC->NCHW'"
    )


cpdef int find_axis(object axis, Layout layout, int ndim, str name) except -1:
    """Return the index of an axis that is given by its label, or by an index that may count from the end."""
    if isinstance(axis, str):
        if layout is None:
            raise ValueError(f"{name} is the label {axis!r}, but the array has no layout; give it one, or use an index")
        if len(axis) != 1 or axis not in layout.labels:
            raise ValueError(f"{name} is {axis!r}, which is not a label of layout {layout.labels!r}")
        return layout.labels.index(axis)
    try:
        index = PyNumber_Index(axis)
    except TypeError:
        index = None
    if index is None or isinstance(axis, bool):
        raise TypeError(f"{name} must be an integer or an axis label, got {type(axis).__name__}")
    if not -ndim <= index < ndim:
        # NumPy's error is both a ValueError and an IndexError, so either habit catches it.
        raise AxisError(f"{name} {index} is out of range for an array of rank {ndim}")
    return index % ndim
