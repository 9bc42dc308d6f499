"""The services that the host offers to a package for a device. `_device.pxd` declares the whole interface."""
cimport cython

from ._cpu cimport runtime
from ._cpu.backend cimport CPU
from ._cpu.engine cimport run_without_gil
from ._cpu.tiles cimport Stages, stages_for
from ._exchange cimport reading
from ._exchange.interface cimport ON_DEVICE, WORKING, Reading
from ._exchange.reading cimport target_named
from ._ops.convert cimport convert_into, options_of
from ._ops.operands cimport Result, open_result
from ._plan.work cimport casting, run_unary

HOST_BACKEND = CPU
cdef Reading VIEWING_ON_DEVICE = Reading(outlives_call=True, prefers_device=True)
cdef Reading WORKING_ON_DEVICE = Reading(prefers_device=True)
cdef Reading DEFERRING_ON_DEVICE = Reading(prefers_device=True, defers=True)


cdef HostCode code_for_host(Program program) except NULL:
    """Prepare a Program for `run_on_host`. The result is valid for as long as the Program lives."""
    return stages_for(program)


cdef bint run_on_host(HostCode code, Job* job) noexcept nogil:
    """Run an element-wise job without the GIL, also from a Task. Return False if there was no memory to work in."""
    return run_without_gil(<const Stages*>code, job)


cdef bint run_on_threads(Task task, const void* context, int64_t count) noexcept nogil:
    """Run a task once for each index below `count` on the thread pool, and wait for them all.

    Return False if there was no memory to work in.
    """
    return runtime.run_tasks(task, context, count)


cdef int count_threads() noexcept nogil:
    """Return the number of threads that share a job, counting the caller's."""
    return runtime.thread_count()


cdef int64_t take_next(int64_t* counter) noexcept nogil:
    """Return a counter's value and raise it by one, atomically."""
    return runtime.take_next(counter)


cdef int cast_on_host(Tensor out, Tensor source) except -1:
    """Cast a host Tensor into a new one of its shape."""
    return run_unary(CPU, casting(source.dtype, out.dtype, False), out, source, True)


cdef Tensor read_array(object x, str name, object stream):
    """Read any array for the length of a call. A device array is wanted on `stream`, unless that is None."""
    return reading.read_array(x, name, working_on(stream))


cdef Tensor read_unless_lazy(object x, str name, object stream):
    """Read `x` as `read_array` does, but return None for a lazy array, which is read while it is converted."""
    how = DEFERRING_ON_DEVICE if stream is None else Reading(prefers_device=True, defers=True, stream=stream)
    return reading.read_array(x, name, how)


cdef inline Reading working_on(object stream):
    """Return the Reading for an operation's input, on `stream` unless that is None."""
    return WORKING_ON_DEVICE if stream is None else Reading(prefers_device=True, stream=stream)


cdef Tensor view_array(object x, str name, object stream):
    """Read `x` without a copy, as a Tensor that may outlive the call. `stream` is as for `read_array`."""
    how = VIEWING_ON_DEVICE if stream is None else Reading(outlives_call=True, prefers_device=True, stream=stream)
    return reading.view_array(x, name, how)


cdef object conversion_options(layout, channels, subtract, scale, axis, bint saturate, resize, rounding, seed):
    """Gather the options of `interop.convert`, for `TransferResult.convert`."""
    return options_of(
        layout=layout, channels=channels, subtract=subtract, scale=scale, axis=axis, saturate=saturate, resize=resize,
        rounding=rounding, seed=seed,
    )


@cython.no_gc
@cython.freelist(2)
cdef class TransferResult:
    """Where an upload or a download goes: into the user's `out`, by the rules of `Result`, or into a new array."""

    cdef Tensor convert(self, object x, Tensor source, object dtype, object options, Backend backend):
        """Convert `x`, as `read_unless_lazy` gave it, and return the Tensor that was written. Call `finish` next."""
        cdef Result result = <Result>self.result
        result.backend = backend
        convert_into(result, x, source, dtype, options)
        return result.tensor

    cdef Tensor prepare_on_host(self, Tensor like):
        """Return the host Tensor to write, of the shape, dtype and labels of `like`. Call `finish` afterwards."""
        cdef Result result = <Result>self.result
        result.backend = CPU
        return result.prepare_for(&like.axes, like.dtype, like.layout, (), True)

    cdef object finish(self):
        """Return `out`, or the new array."""
        return (<Result>self.result).finish()


cdef TransferResult result_of_transfer(object out, str kind, object stream):
    """Return the TransferResult that fills `out`, or else makes an array for the target named `kind`."""
    cdef Target target = target_named(kind, "target")
    cdef Result result = open_result(target, None, out, WORKING if target.refuses & ON_DEVICE else working_on(stream))
    cdef TransferResult transfer = TransferResult.__new__(TransferResult)
    transfer.result = result
    transfer.given = result.given
    transfer.allocator = result.target if result.target.has_streams else None
    return transfer
