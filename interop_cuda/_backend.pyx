"""The Backend for one stream of one GPU, and `to_cuda_buffer`, which is `convert` on such a Backend."""
cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from interop._device cimport (HOST, OUT, SOURCE, Axes, Backend, BlockWork, DType, Destination, Target, Tensor,
                              checked_nbytes, conversion_options, copy_job, destination_for, face_forwards, nbytes_of,
                              new_tensor, note_copy, read_unless_lazy, set_row_major, simplify_axes)

from ._blocks cimport code_on_device
from ._buffer cimport CudaBuffer
from ._jit.kernels cimport KernelAttempt
from ._jit.launch cimport launch_job
from ._jit.launches cimport Constants
from ._memory.ordering cimport MARKS_END, move_home
from ._memory.owners cimport ForeignMemory, allocate_from_pool, memory_of
from ._ranges cimport find_ranges
from ._resizing cimport resize_for_device
from ._runtime.devices cimport Device, OnDevice, Scope, enter_device, leave_device, parse_device
from ._runtime.streams cimport Queue, queue_for, queue_on
from ._transfer.bundles cimport send_in_bundles
from ._transfer.operands cimport place_inputs, table_on
from ._transfer.upload cimport send_job
from ._transfer.within cimport copy_within

from ._jit.formulas import HOST_ONLY


@cython.no_gc
cdef class CudaBackend(Workspace):
    cdef Tensor allocate(self, const Axes* axes, DType dtype):
        cdef Tensor buffer = new_tensor(CudaBuffer, axes.ndim, dtype, None)
        memcpy(buffer.axes.shape, axes.shape, axes.ndim * sizeof(int64_t))
        allocate_from_pool(buffer, self.queue, self.queue.is_for_staging)
        return buffer

    cdef Tensor allocate_temporary(self, const Axes* axes, DType dtype):
        cdef Tensor memory, buffer = new_tensor(CudaBuffer, axes.ndim, dtype, None)
        memcpy(buffer.axes.shape, axes.shape, axes.ndim * sizeof(int64_t))
        with OnDevice(self.queue.device):
            memory = self.scratch(checked_nbytes(axes, dtype.itemsize, "the result"))
        set_row_major(&buffer.axes, dtype.itemsize)
        buffer.data, buffer.owner, buffer.device_index = memory.data, memory.owner, memory.device_index
        return buffer

    cdef int check_runs(self, Program program) except -1:
        for step in program.steps:
            if type(step) in HOST_ONLY:
                raise host_only(HOST_ONLY[type(step)], self.device_index)
        return 0

    cpdef int check_reduces(self, str operation) except -1:
        raise host_only(operation, self.device_index)

    cdef uint64_t draw_seed(self) except? 0:
        with OnDevice(self.queue.device):
            self.queue.refuse_capture("stochastic rounding without a seed, since every replay would use the same one")
        return Backend.draw_seed(self)

    cdef int run(self, Program program, Job* job) except -1:
        cdef Scope scope
        enter_device(self.queue.device, &scope)
        try:
            return self.route(program, job)
        finally:
            leave_device(&scope)

    cdef int run_copies(self, list pairs) except -1:
        with OnDevice(self.queue.device):
            left = send_in_bundles(self, pairs, MARKS_END if self.marks_end else 0)
        Backend.run_copies(self, left)
        for pair in left if self.marks_end else ():
            move_home(pair[0], self.queue)
        return 0

    cdef int run_blocks(self, Program program, Job* job, const BlockWork* work) except -1:
        with OnDevice(self.queue.device):
            code_on_device(self, program, job, work)
        return 0

    cdef int run_resized(self, list jobs) except -1:
        with OnDevice(self.queue.device):
            resize_for_device(self, jobs, self.non_blocking)
        return 0

    cpdef Tensor find_range(self, Program program, tuple inputs, tuple axes, bytes numbers):
        with OnDevice(self.queue.device):
            ranges = find_ranges(self, program, inputs[0], axes)
        return ranges

    cdef int route(self, Program program, Job* job) except -1:
        """The narrower of an upload's two dtypes crosses the bus."""
        cdef Job attempt
        simplify_axes(job, OUT)
        face_forwards(job, OUT)
        if not (self.uploads and all_inputs_on_host(job)):
            return self.run_kernel(program, job)
        if widens(job):
            with KernelAttempt(self.queue.device) as may_try:
                if may_try:
                    copy_job(&attempt, job)
                    return self.run_kernel(program, &attempt)
        return send_job(self, program, job, self.non_blocking)

    cdef int run_kernel(self, Program program, Job* job) except -1:
        cdef Constants constants
        cdef Tensor table = None
        cdef list brought = place_inputs(self, job, &constants, self.uploads, self.non_blocking)
        if brought is not None:
            simplify_axes(job, OUT)
        if not (program.steps or constants.mask):
            return copy_within(self.queue, job)
        if job.table:
            table = table_on(self.queue.device, <Tensor>job.table)
        cdef int flags = MARKS_END if self.non_blocking else 0
        return launch_job(self.queue, program, job, NULL if table is None else table.data, &constants, flags)


cdef object host_only(str operation, int device):
    """Return the error for an operation that a GPU lacks."""
    return TypeError(f"{operation} needs host memory, but the array is on cuda:{device}; call to_host() first")


cdef inline bint all_inputs_on_host(const Job* job) noexcept:
    cdef int operand
    for operand in range(SOURCE, job.operands):
        if (<Tensor>job.tensors[operand]).device_index != HOST:
            return False
    return True


cdef inline bint widens(const Job* job) noexcept:
    return job.itemsize[SOURCE] < job.itemsize[OUT]


cdef CudaBackend backend_on(Queue queue, Target allocator):
    cdef CudaBackend backend = CudaBackend.__new__(CudaBackend)
    backend.queue, backend.allocator, backend.device_index = queue, allocator, queue.device.ordinal
    return backend


def to_cuda_buffer(
    x, dtype=None, *, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False, resize=None,
    rounding="nearest", seed=None, device=None, stream=None, non_blocking=False, out=None,
):
    """Copy `x` to a GPU, converting it as `interop.convert` would, in the order of `stream`.

    On return the transfer may be under way, but `x` may be changed or dropped. Only with `non_blocking=True` is a
    pinned `x` read later; it must then stay unchanged until the result `is_ready()`. `out` is any framework's device
    array; it is returned if it is a CudaBuffer, and otherwise a view of it is.
    """
    cdef Device wanted = parse_device(device)
    cdef Tensor source = read_unless_lazy(x, "x", stream)
    cdef Destination result = destination_for(out, "tensor", stream)
    options = conversion_options(dtype, layout, channels, subtract, scale, axis, saturate, resize, rounding, seed)
    cdef Target allocator = result.allocator if stream is None else None
    cdef CudaBackend backend = backend_on(choose_queue(source, result.given, wanted, stream), allocator)
    backend.uploads, backend.non_blocking = True, non_blocking
    cdef Tensor written = result.convert(x, source, options, backend)
    result.finish()
    note_copy(nbytes_of(written), "upload")
    if out is None:
        return written
    memory = memory_of(result.given)
    if type(memory) is ForeignMemory:
        (<ForeignMemory>memory).host_waits = False  # the caller now has the means to wait
    return result.given


cdef Queue choose_queue(Tensor source, Tensor out, Device device, object stream):
    cdef Queue own
    if out is not None:
        if out.device_index == HOST:
            raise ValueError("out is in host memory; pass a device array, such as one from interop_cuda.empty")
        own = memory_of(out).queue()
        if device is not None and device is not own.device:
            raise ValueError(f"device is {device}, but out is on {own.device}; leave device out")
        return own if stream is None else queue_on(stream, own.device)
    if source is not None and source.device_index != HOST and device is None:
        own = memory_of(source).queue()
        return own if stream is None else queue_for(stream, own.device)
    return queue_on(stream, device)
