"""`Result`, which holds the rules that all operations share: for `out=`, overlap, labels and the framework."""
cimport cython

from .._array.allocation cimport describe_new, note_copy
from .._array.reach cimport ranges_overlap
from .._array.strides cimport checked_nbytes, may_overlap_itself, same_shape, same_strides, to_tuple
from .._array.tensor cimport nbytes_of
from .._exchange.devices cimport allocate_result, backend_for_work
from .._exchange.handover cimport view_of_new, wrap_new
from .._exchange.lookup cimport reader_of, target_named
from .._exchange.reader cimport WORKING
from .._plan.backend cimport run_into, run_unary
from .._plan.program cimport Program, casting, copying

from .._exchange.reader import CopyNeeded


@cython.no_gc
@cython.freelist(4)
cdef class Result:
    """Where one operation's result goes: into the user's `out`, or into a new array.

    The new array is of the framework that `to` names, or else that of `like`. To use a Result:

    1. Call `prepare` once the shape and the dtype are known.
    2. Write its `tensor`, with `write` or directly on its `backend`.
    3. Return `finish()` to the user.
    """

    def __init__(self, like, out, to=None):
        start_result_for(self, like, to, out)

    def prepare(self, shape, DType dtype not None, Layout layout, tuple inputs not None, bint is_elementwise=False):
        """Check `out` or allocate the result, and return the Tensor to write.

        `inputs` are all the Tensors that the operation reads, and the work runs where the first is. If `out` overlaps
        one, the Tensor is a temporary, which `finish` copies to `out`.

        `is_elementwise` says that each element of the result reads only the same element of each input. Then `out` may
        be one of the inputs without a temporary.
        """
        cdef Tensor prototype = describe_new(Tensor, shape, dtype, None)
        return self.prepare_for(&prototype.axes, dtype, layout, inputs, is_elementwise)

    def write(self, Program program not None, tuple inputs not None, Tensor table=None, Tensor part=None):
        """Run `program` into the result, or into the view `part` of it. The inputs broadcast.

        `table` is the table of the Program's LookUp step, if it has one.
        """
        cdef bint is_new = self.tensor is not self.given
        run_into(self.backend, program, self.tensor if part is None else part, inputs, table, is_new)

    def write_cast(self, Tensor source not None, Tensor part not None):
        """Cast `source` into the view `part` of the result."""
        run_unary(self.backend, casting(source.dtype, part.dtype, False), part, source, self.tensor is not self.given)

    cdef int check_given(self, const Axes* axes, DType dtype, Layout layout) except -1:
        """Raise ValueError unless `out` has this shape and dtype, and these labels if both have any."""
        cdef Tensor out = self.given
        if out.dtype is not dtype:
            raise ValueError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
        if not same_shape(&out.axes, axes):
            raise ValueError(f"out has shape {out.shape}, but the result has shape {to_tuple(axes.shape, axes.ndim)}")
        if out.layout is not None and layout is not None and out.layout.labels != layout.labels:
            raise ValueError(f"out has layout {out.layout}, but the result has layout {layout}")
        return 0

    cdef Tensor prepare_for(self, const Axes* axes, DType dtype, Layout layout, tuple inputs, bint is_elementwise):
        """Check `out` or allocate the result, and return the Tensor to write. This is `prepare` for C axes."""
        checked_nbytes(axes, dtype.itemsize, "the result")
        if self.given is None:
            self.target.check_dtype(dtype, "the result")
        else:
            self.check_given(axes, dtype, layout)
        if self.backend is None:
            self.backend = backend_for_work(inputs, self.given, self.target)
        if self.given is None:
            self.array = allocate_result(self.target, self.backend, axes, dtype)
            self.tensor = view_of_new(self.array, layout)
        elif would_overwrite_input(self.given, inputs, is_elementwise):
            self.tensor = self.backend.allocate_temporary(axes, dtype)
            self.tensor.layout = layout
        else:
            self.tensor = self.given
        return self.tensor

    cpdef object finish(self):
        """Return the array for the user: `out`, with any temporary copied into it, or the new array."""
        if self.given is None:
            return wrap_new(self.tensor, self.target, self.like) if self.array is self.tensor else self.array
        if self.tensor is not self.given:
            run_unary(self.backend, copying(self.given.dtype), self.given, self.tensor, False)
            note_copy(nbytes_of(self.tensor), "out overlaps an input")
        self.out_reader.mark_written(self.array)
        return self.array


cdef Result open_result(Target target, object like, object out, Reading how):
    """Return the Result that fills `out`, or else makes an array of `target`'s framework on the device of `like`."""
    cdef Result result = Result.__new__(Result)
    start_result(result, target, like, out, how)
    return result


cdef Result result_for(object x, object to, object out):
    """Return the Result of an operation on `x`, given the user's `to` and `out` arguments."""
    cdef Result result = Result.__new__(Result)
    start_result_for(result, x, to, out)
    return result


cdef inline int start_result_for(Result result, object x, object to, object out) except -1:
    """Initialise `result` from the user's `to` and `out` arguments. Without either, it follows the framework of `x`."""
    cdef Target own_target = reader_of(x).results
    if to is None:
        return start_result(result, own_target, x, out, WORKING)
    cdef Target target = target_named(to, "to")
    if out is not None:
        raise ValueError(f"to is {to!r}, but out is what is returned; give only one of them")
    return start_result(result, target, x if target is own_target else None, None, WORKING)


cdef inline int start_result(Result result, Target target, object like, object out, Reading how) except -1:
    """Initialise `result`. If there is an `out`, its framework takes the place of `target`."""
    if out is None:
        result.target, result.like = target, like
    else:
        result.out_reader = reader_of(out)
        result.target, result.array = result.out_reader.results, out
        result.given = writable_view(result.out_reader, out, how)
    return 0


cdef Tensor writable_view(Reader reader, object out, Reading how):
    """Return the Tensor for `out`, or raise ValueError if a result cannot be written straight into it."""
    cdef Tensor tensor
    try:
        tensor = reader.read(out, "out", how)
    except CopyNeeded as need:
        raise ValueError(
            f"out cannot be written in place, because {need.reason}; give a plain array, or leave it out"
        ) from None
    if tensor.swapped:
        raise ValueError("out is in foreign byte order, but results are in native order; give a native array")
    if tensor.readonly:
        raise ValueError("out is read-only; give a writable array, or leave it out to get a new one")
    if may_overlap_itself(&tensor.axes, tensor.dtype.itemsize):
        raise ValueError(
            f"out has shape {tensor.shape} and strides {tensor.strides}, so its elements may overlap one another; "
            "give an array in which each has its own place"
        )
    return tensor


cdef bint would_overwrite_input(Tensor out, tuple inputs, bint is_elementwise) noexcept:
    """Say whether writing `out` could change an element of an input before it is read."""
    cdef Tensor source
    for item in inputs:
        source = <Tensor>item
        if ranges_overlap(out, source) and not (is_elementwise and is_same_memory(out, source)):
            return True
    return False


cdef inline bint is_same_memory(Tensor a, Tensor b) noexcept:
    """Say whether each element of `a` takes exactly the bytes of the same element of `b`."""
    return (
        a.data == b.data and a.dtype.itemsize == b.dtype.itemsize
        and same_shape(&a.axes, &b.axes) and same_strides(&a.axes, &b.axes)
    )
