# The part of tensor.pyx that makes views: relabelled, permuted, broadcast or indexed.


cdef Tensor new_view(Tensor source, int ndim):
    """Return an unlabelled view at the address of `source`. The caller fills in the shape and strides."""
    cdef Tensor view = allocate_tensor(type(source), ndim)
    view.data = source.data
    view.dtype = source.dtype
    view.owner = owner_of_open(source)
    view.device_index = source.device_index
    view.readonly = source.readonly
    view.constant = source.constant
    view.swapped = source.swapped
    return view


cdef Tensor same_view(Tensor source):
    """Return a new Tensor that describes just what `source` does, for the caller to change."""
    cdef Tensor view = new_view(source, source.axes.ndim)
    copy_axes(view, 0, source, 0, source.axes.ndim)
    view.layout = source.layout
    return view


cdef Tensor relabelled(Tensor source, object layout):
    """Return a view of `source` with the labels `layout`, or with none."""
    cdef Tensor view = same_view(source)
    view.layout = as_layout(layout, source.axes.ndim)
    return view


cdef bint has_repeats(list axes) except -1:
    """Say whether a list of the indices of axes holds one twice."""
    cdef uint64_t seen = 0
    cdef int axis
    for axis in axes:
        if seen >> axis & 1:
            return True
        seen |= <uint64_t>1 << axis
    return False


cdef Tensor with_axes(Tensor source, list order):
    """Return a view of the axes that `order` lists, in which None is a new axis of extent 1."""
    cdef Tensor view = new_view(source, len(order))
    cdef int place
    for place in range(view.axes.ndim):
        if order[place] is None:
            view.axes.shape[place], view.axes.strides[place] = 1, 0
        else:
            copy_axes(view, place, source, order[place], 1)
    if source.layout is not None and None not in order:
        view.layout = make_layout("".join([source.layout.labels[axis] for axis in order]))
    return view


cdef Tensor rearranged(Tensor source, LayoutChange change):
    """Return the view that `change` makes of `source`. The caller has checked the rank with `check_rank`."""
    cdef Tensor view = new_view(source, change.rank)
    cdef int axis
    for axis in range(source.axes.ndim):
        if change.dropped & (1 << axis) and source.axes.shape[axis] != 1:
            raise ValueError(
                f"layout {str(change.after or '')!r} drops axis {change.before[axis]!r} of {change.before.labels!r}, "
                f"whose extent is {source.axes.shape[axis]}; only an axis of extent 1 may be dropped"
            )
    for axis in range(change.rank):
        if change.origins[axis] < 0:
            view.axes.shape[axis], view.axes.strides[axis] = 1, 0
        else:
            copy_axes(view, axis, source, change.origins[axis], 1)
    view.layout = change.after
    return view


cdef Tensor broadcast(Tensor source, tuple shape, str name):
    """Return a read-only view of `source` that is stretched to `shape`. Errors call the array `name`."""
    cdef Tensor view = new_view(source, len(shape))
    set_shape(view, shape)
    checked_nbytes(&view.axes, view.dtype.itemsize, "the result")
    if not broadcast_strides(&source.axes, &view.axes):
        raise ValueError(f"{name} has shape {source.shape}, which does not broadcast to shape {shape}")
    view.readonly = True
    if view.axes.ndim == source.axes.ndim:
        view.layout = source.layout
    return view


cdef Tensor indexed(Tensor source, tuple key):
    """Return the view `source[key]`, by the rules of NumPy's basic indexing.

    A first pass counts the kinds of item in the key, which gives the view's rank. A second fills in its axes.
    """
    cdef Py_ssize_t integers = 0, slices = 0, added = 0, ellipses = 0, start, stop, step, extent
    for item in key:
        if type(item) is slice:
            slices += 1
        elif item is None:
            added += 1
        elif item is Ellipsis:
            ellipses += 1
        elif type(item) is int or (PyIndex_Check(item) and is_integer_scalar(item)):
            integers += 1
        else:
            raise IndexError(f"a Tensor index must be an integer, a slice, None or ..., got {type(item).__name__}")
    cdef Py_ssize_t unnamed = source.axes.ndim - integers - slices  # the axes that are taken whole
    if unnamed < 0:
        raise IndexError(f"{integers + slices} indices are too many for a Tensor of rank {source.axes.ndim}")
    if ellipses > 1:
        raise IndexError("an index may hold only one ...")
    if slices + added + unnamed > MAX_RANK:
        raise IndexError(f"the index would give rank {slices + added + unnamed}; the limit is {<int>MAX_RANK}")

    cdef Tensor view = new_view(source, slices + added + unnamed)
    cdef int axis = 0  # the next axis of the source
    cdef int to = 0  # the next axis of the view
    cdef size_t offset = 0  # unsigned, as the strides of an empty array are arbitrary
    cdef str labels = None  # set only if some labels are to be removed. A new axis removes them all.
    if integers and not added and source.layout is not None:
        labels = source.layout.labels
    for item in key:
        if type(item) is slice:
            PySlice_Unpack(item, &start, &stop, &step)
            extent = PySlice_AdjustIndices(source.axes.shape[axis], &start, &stop, step)
            if extent:
                offset += <size_t>start * <size_t>source.axes.strides[axis]
            view.axes.shape[to] = extent
            if extent <= 1:
                step = 1
            view.axes.strides[to] = <int64_t>(<size_t>source.axes.strides[axis] * <size_t>step)
            axis += 1
            to += 1
        elif item is None:
            view.axes.shape[to], view.axes.strides[to] = 1, 0
            to += 1
        elif item is Ellipsis:
            copy_axes(view, to, source, axis, unnamed)
            axis += unnamed
            to += unnamed
        else:
            start = PyNumber_AsSsize_t(item, IndexError)
            extent = source.axes.shape[axis]
            if not -extent <= start < extent:
                raise IndexError(f"index {start} is out of range for axis {axis} of extent {extent}")
            if start < 0:
                start += extent
            offset += <size_t>start * <size_t>source.axes.strides[axis]
            if labels is not None:
                labels = labels[:to] + labels[to + 1:]
            axis += 1
    copy_axes(view, to, source, axis, source.axes.ndim - axis)
    view.data = <char*>(<uintptr_t>view.data + offset)
    if labels is not None:
        view.layout = make_layout(labels)
    elif not added:
        view.layout = source.layout
    return view


cdef bint is_integer_scalar(object item) except -1:
    """Say whether an index is a single integer. NumPy reads a bool or an array as an advanced index, which copies."""
    if isinstance(item, Integral):  # This spares NumPy's integers the naming of their dtype, which is slow.
        return not isinstance(item, bool)
    return not getattr(item, "ndim", 0) and "bool" not in str(getattr(item, "dtype", type(item)))
