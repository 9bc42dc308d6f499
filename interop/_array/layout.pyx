"""Axis labels such as "NHWC", and changes from one set of labels to another."""
from cpython.number cimport PyNumber_Index

from .naming cimport name_publicly

from functools import lru_cache

from numpy.exceptions import AxisError

from . import hooks

cdef enum:
    MAX_CACHED = 1024  # entries in each cache below. Most programs use a handful, again and again.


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
    return <Layout>cached_layout(labels) if labels else None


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
    return <LayoutChange>(cached_change(text) if current is None else cached_change(text, current.labels))


def parse_change(str text, str current=None):
    """Build the LayoutChange for `change_of`. Without an arrow, the change starts from the `current` labels."""
    cdef LayoutChange change = LayoutChange.__new__(LayoutChange)
    before, arrow, after = text.rpartition("->")
    if arrow:
        before, after = before.strip(), after.strip()
        if current is not None and current != before:
            raise ValueError(f"layout {text!r} does not start from {current!r}, the layout of x")
    elif current is not None:
        before = current
    change.before = make_layout(before)
    change.after = make_layout(after)
    change.source_rank = len(before)
    change.rank = len(after)
    change.channel_axis = before.find("C")
    for place, label in enumerate(after):
        change.origins[place] = before.find(label)
    change.dropped = sum([1 << axis for axis, label in enumerate(before) if label not in after])
    return change


cdef object cached_layout = lru_cache(MAX_CACHED)(Layout)
cdef object cached_change = lru_cache(MAX_CACHED)(parse_change)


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
