"""`to_cuda_buffer`, and the Backend on which it and every other operation on a GPU runs."""
cimport cython
from interop._device cimport (HOST, OUT, SOURCE, Axes, Backend, BlockWork, DType, Target, Tensor, TransferResult,
                              checked_nbytes, conversion_options, copy_job, flip_backward_axes, nbytes_of, new_tensor,
                              note_copy, read_unless_lazy, result_of_transfer, set_row_major, simplify_axes)
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from ._buffer cimport CudaBuffer
from ._jit.launch cimport Constants, KernelAttempt, launch_job
from ._memory.device cimport RECORD_EVENT, ForeignMemory, allocate_from_pool, memory_of, move_to_stream
from ._quantizing cimport find_ranges, run_block_codec
from ._resizing cimport resize_for_device
from ._runtime.devices cimport Device, OnDevice, Scope, enter_device, leave_device, parse_device
from ._runtime.streams cimport StreamRef, parse_stream, parse_stream_on
from ._transfer.copies cimport copy_within, place_inputs, table_on, upload_in_bundles, upload_job

from ._jit.formulas import HOST_ONLY


def to_cuda_buffer(
    x, dtype=None, *, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False, resize=None,
    rounding="nearest", seed=None, device=None, stream=None, non_blocking=False, out=None,
):
    """Copy an array to a GPU, and cast, permute, normalise or resize it on the way.

    The values are those that `interop.convert` gives. The transfer may still be under way when this returns, but later
    operations on the result wait for it, and you may change or drop `x` at once.

    Args:
        x: Any framework's array, on the host or on any GPU.
        dtype: The result's dtype. The default is that of `out`, or else of `x`.
        layout: A permutation of the axes by label, such as "NHWC->NCHW".
        channels: The indices of the entries to take along `axis`, in order, such as [2, 1, 0].
        subtract, scale: They give `(x - subtract) * scale`. Each is a number, a sequence along `axis`, or an array of
            the rank of `x` that broadcasts to it.
        axis: An index or a label of `x`. The default is its "C" axis.
        saturate: Whether a float that overflows becomes the largest finite value, rather than infinity or NaN.
        resize: An `interop.Resize`, or `(height, width)`. Resizing comes before the other steps.
        rounding: "nearest", with ties to even, or "stochastic".
        seed: An integer that makes stochastic rounding repeatable.
        device: An index, or a name such as "cuda:1". The default is the device of `out`, of `stream`, of `x` or of
            this thread's current context, and then 0.
        stream: The stream to work on: a `Stream`, a stream of torch or CuPy, or an integer handle. The default is the
            stream of `out` or of a device `x`, and otherwise the legacy default stream.
        non_blocking: Whether a pinned `x` may be read after this returns, which saves a copy or a wait. You must then
            leave `x` unchanged until the result `is_ready()`.
        out: Any framework's device array of the result's shape, to write to.

    Returns:
        A new row-major `CudaBuffer`. With `out`, it is `out` itself if that is a CudaBuffer, or else a view of it.

    Raises:
        CudaError: There is no usable GPU, or its memory has run out.

    Example:
        >>> photos = np.full((8, 32, 32, 3), 255, np.uint8)
        >>> batch = interop_cuda.to_cuda_buffer(photos, "float16", layout="NHWC->NCHW", scale=1 / 255)
        >>> batch.shape, str(batch.device)
        ((8, 3, 32, 32), 'cuda:0')
        >>> batch[0, :, 0, 0].to_host().tolist()
        [1.0, 1.0, 1.0]
    """
    cdef Device wanted = parse_device(device)
    cdef Tensor source = read_unless_lazy(x, "x", stream)
    cdef TransferResult result = result_of_transfer(out, "tensor", stream)
    options = conversion_options(
        layout=layout, channels=channels, subtract=subtract, scale=scale, axis=axis, saturate=saturate, resize=resize,
        rounding=rounding, seed=seed,
    )
    cdef Target allocator = result.allocator if stream is None else None
    cdef CudaBackend backend = backend_on(choose_stream(source, result.given, wanted, stream), allocator)
    backend.uploads, backend.non_blocking = True, non_blocking
    cdef Tensor written = result.convert(x, source, dtype, options, backend)
    result.finish()
    note_copy(nbytes_of(written), "upload")
    if out is None:
        return written
    memory = memory_of(result.given)
    if type(memory) is ForeignMemory:
        (<ForeignMemory>memory).host_waits = False  # The caller now has the means to wait.
    return result.given


cdef StreamRef choose_stream(Tensor source, Tensor out, Device device, object stream):
    """Return the stream on which `to_cuda_buffer` works. Any of the arguments may be None."""
    cdef StreamRef of_array
    if out is not None:
        if out.device_index == HOST:
            raise ValueError("out is in host memory; pass a device array, such as one from interop_cuda.empty")
        of_array = memory_of(out).work_stream()
        if device is not None and device is not of_array.device:
            raise ValueError(f"device is {device}, but out is on {of_array.device}; leave device out")
        return of_array if stream is None else parse_stream_on(stream, of_array.device)
    if source is not None and source.device_index != HOST and device is None:
        of_array = memory_of(source).work_stream()
        return of_array if stream is None else parse_stream(stream, of_array.device)
    return parse_stream_on(stream, device)


@cython.no_gc
cdef class CudaBackend(Workspace):
    """The Backend for one stream of one GPU. The base class `Backend` documents the methods that it overrides."""

    cdef Tensor allocate(self, const Axes* axes, DType dtype):
        cdef Tensor buffer = new_tensor(CudaBuffer, axes.ndim, dtype, None)
        memcpy(buffer.axes.shape, axes.shape, axes.ndim * sizeof(int64_t))
        allocate_from_pool(buffer, self.stream, is_temporary=self.stream.is_for_staging)
        return buffer

    cdef Tensor allocate_temporary(self, const Axes* axes, DType dtype):
        cdef Tensor memory, buffer = new_tensor(CudaBuffer, axes.ndim, dtype, None)
        memcpy(buffer.axes.shape, axes.shape, axes.ndim * sizeof(int64_t))
        with OnDevice(self.stream.device):
            memory = self.scratch(checked_nbytes(axes, dtype.itemsize, "the result"))
        set_row_major(&buffer.axes, dtype.itemsize)
        buffer.data, buffer.owner, buffer.device_index = memory.data, memory.owner, memory.device_index
        return buffer

    cdef int check_runs(self, Program program) except -1:
        for step in program.steps:
            if type(step) in HOST_ONLY:
                raise host_only(HOST_ONLY[type(step)], self.device_index)
        return 0

    cdef uint64_t draw_seed(self) except? 0:
        with OnDevice(self.stream.device):
            self.stream.refuse_capture("stochastic rounding without a seed, since every replay would use the same one")
        return Backend.draw_seed(self)

    cdef int run(self, Program program, Job* job) except -1:
        cdef Scope scope
        enter_device(self.stream.device, &scope)
        try:
            return self.dispatch(program, job)
        finally:
            leave_device(&scope)

    cdef int run_copies(self, list pairs) except -1:
        with OnDevice(self.stream.device):
            left = upload_in_bundles(self, pairs, RECORD_EVENT if self.records_events else 0)
        Backend.run_copies(self, left)
        for pair in left:
            self.end_upload(pair[0])
        return 0

    def read_pinned_later(self):
        self.non_blocking = True

    def end_upload(self, Tensor tensor not None):
        if self.records_events:
            move_to_stream(tensor, self.stream)

    cdef int run_blocks(self, Program program, Job* job, const BlockWork* work) except -1:
        with OnDevice(self.stream.device):
            run_block_codec(self, program, job, work)
        return 0

    cdef int run_resized(self, list jobs) except -1:
        with OnDevice(self.stream.device):
            resize_for_device(self, jobs, self.non_blocking)
        return 0

    cpdef Tensor find_range(self, Program program, tuple inputs, tuple axes, bytes numbers):
        with OnDevice(self.stream.device):
            ranges = find_ranges(self, program, inputs[0], axes)
        return ranges

    cdef int dispatch(self, Program program, Job* job) except -1:
        """Run a job by a kernel, or on the host as part of an upload.

        An upload sends the narrower of its two dtypes across the bus: the host narrows, and a kernel widens.
        """
        cdef Job attempt
        simplify_axes(job, OUT)
        flip_backward_axes(job, OUT)
        if not (self.uploads and all_inputs_on_host(job)):
            return self.run_kernel(program, job)
        if widens(job):
            with KernelAttempt(self.stream.device) as may_try:
                if may_try:
                    copy_job(&attempt, job)
                    return self.run_kernel(program, &attempt)
        return upload_job(self, program, job, self.non_blocking)

    cdef int run_kernel(self, Program program, Job* job) except -1:
        """Bring the job's inputs to the device and launch its kernel. A job with no steps is just a copy."""
        cdef Constants constants
        cdef Tensor table = None
        cdef list brought = place_inputs(self, job, &constants, self.uploads, self.non_blocking)
        if brought is not None:
            simplify_axes(job, OUT)
        if not (program.steps or constants.mask):
            return copy_within(self.stream, job)
        if job.table:
            table = table_on(self.stream.device, <Tensor>job.table)
        cdef int flags = RECORD_EVENT if self.non_blocking else 0
        return launch_job(self.stream, program, job, NULL if table is None else table.data, &constants, flags)


cdef object host_only(str operation, int device):
    """Return the error for an operation that a GPU lacks."""
    return TypeError(
        f"{operation} needs host memory, but the array is on cuda:{device}; "
        "call to_host() first, or interop.to_numpy for another library's array"
    )


cdef inline bint all_inputs_on_host(const Job* job) noexcept:
    cdef int operand
    for operand in range(SOURCE, job.operands):
        if (<Tensor>job.tensors[operand]).device_index != HOST:
            return False
    return True


cdef inline bint widens(const Job* job) noexcept:
    """Return whether the output's elements are larger than the source's."""
    return job.itemsize[SOURCE] < job.itemsize[OUT]


cdef CudaBackend backend_on(StreamRef stream, Target allocator):
    """Return a backend on `stream`. Its working memory comes from `allocator`, or if that is None from our pool."""
    cdef CudaBackend backend = CudaBackend.__new__(CudaBackend)
    backend.stream = stream
    backend.allocator = allocator
    backend.device_index = stream.device.ordinal
    return backend
