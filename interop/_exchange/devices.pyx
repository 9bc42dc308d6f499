"""Finds the Backend for some arrays, so that no operation asks where they live. Only this module loads interop_cuda."""
from .._array.axes cimport to_tuple
from .._array.tensor cimport HOST, check_on_host
from .._cpu.backend cimport CPU
from .dlpack cimport UNKNOWN_DEVICE
from .interface cimport ON_DEVICE, ON_HOST

from importlib import import_module

cdef Platform loaded = None  # the result of `cuda`, after its first call


cdef class Platform:
    """The interface through which interop uses CUDA. interop_cuda implements it."""

    cdef Backend backend_for(self, Tensor tensor, Target allocator):
        """Return a Backend on the tensor's stream, whose working memory comes from `allocator`, if there is one."""
        raise NotImplementedError

    cdef Tensor import_memory(self, Tensor raw, uintptr_t stream, Target producer, Reading how):
        """Return a CudaBuffer for `raw`, a plain Tensor over another library's device memory.

        Work on that memory may be pending on the current stream of `producer`, or if that is None, on `stream`.
        """
        raise NotImplementedError

    cdef uintptr_t import_stream(self, int device, object stream) except 0:
        """Return the stream to pass to a producer's `__dlpack__`, given the user's `stream` argument or None."""
        raise NotImplementedError

    cdef int export_to(self, Tensor tensor, uintptr_t stream) except -1:
        """Record that `tensor` is exported, and make the consumer's stream, if known, wait for its pending work."""
        raise NotImplementedError

    cdef int export_to_legacy_stream(self, Tensor tensor) except -1:
        """Prepare `tensor` for a consumer that names no stream, and is taken to work on the legacy one."""
        raise NotImplementedError

    cdef Backend uploader(self, object device, Target target, object stream):
        """Return a Backend that brings arrays from anywhere to `device`, for use by `target`.

        A `device` or a `stream` of None means the one that `target` would use now.
        """
        raise NotImplementedError

    cdef int allow_uploads(self, Backend backend) except -1:
        """Let a Backend from `backend_for` take sources on the host."""
        raise NotImplementedError

    cdef object allocate_with(self, int device, object allocate, tuple arguments):
        """Return `allocate(*arguments)`, a call of a framework that takes memory on `device`.

        If that fails, we free the memory that we keep for reuse, and try again. The current GPU does not change.
        """
        raise NotImplementedError

    cdef int watch(self, Tensor tensor, object check) except -1:
        """Call `check()`, which may raise, before each later use of the memory that `tensor` has imported."""
        raise NotImplementedError

    cdef object call_framework(self, object function, tuple arguments):
        """Return `function(*arguments)`, and then restore the thread's current GPU."""
        raise NotImplementedError

    cdef Tensor download(self, Tensor tensor):
        """Return a copy of a device Tensor in new, row-major host memory."""
        raise NotImplementedError

    def status(self):
        """Return the state of CUDA, as `show_config` prints it."""
        raise NotImplementedError

    def check(self):
        """Compare the GPU's results with the CPU's, print the findings, and return whether all were right."""
        raise NotImplementedError


cpdef Platform cuda():
    """Return the Platform of interop_cuda, which is imported on the first call."""
    global loaded
    if loaded is None:
        loaded = import_module("interop_cuda._platform").PLATFORM
    return loaded


def call_on_gpu(function, *arguments):
    """Return the result of a function that makes a framework work on a GPU, and keep the thread's current GPU.

    JAX, TensorFlow and ONNX Runtime leave the last one that they have used current, and torch and CuPy would follow.
    """
    return cuda().call_framework(function, arguments)


def on_host(Tensor tensor not None):
    """Return `tensor` if it is on the host, and otherwise a download of it with the same labels."""
    if tensor.device_index == HOST:
        return tensor
    cdef Tensor downloaded = cuda().download(tensor)
    downloaded.layout = tensor.layout
    return downloaded


cdef str name_of_device(object device):
    """Return a `device` argument as text, which for any framework's object for a GPU is a name such as "cuda:1"."""
    if type(device) is not str and hasattr(device, "compute_capability"):
        for attribute in ("local_hardware_id", "device_id", "id"):  # JAX, cuda.core, and CuPy or Numba use these.
            if hasattr(device, attribute):
                return f"cuda:{getattr(device, attribute)}"
    return str(device)


cpdef Backend backend_of(Tensor tensor, Target allocator):
    """Return the Backend for one array. Its working memory comes from `allocator`, if that has any to give."""
    if tensor.device_index == HOST:
        return CPU
    if allocator is not None and allocator.has_streams:
        return cuda().backend_for(tensor, allocator)
    return cuda().backend_for(tensor, None)


cdef Backend backend_to_fill(Tensor out, Target target):
    """Return the Backend that writes `out`, which is `target`'s kind of array, from sources on the host."""
    cdef Backend backend = backend_of(out, target)
    if out.device_index != HOST:
        cuda().allow_uploads(backend)
    return backend


cdef Backend backend_for_work(tuple inputs, Tensor out, Target target):
    """Return the Backend that makes a result of `target`'s kind, or fills `out`. It is that of the first input.

    The other inputs must be on the same device or on the host.
    """
    cdef Tensor leader = <Tensor>inputs[0], tensor
    for tensor in inputs:
        if not can_read_from(leader, tensor):
            if leader.device_index == HOST:
                check_on_host(tensor, "work on a host array")
            raise ValueError(f"the arrays are on {leader.device} and {tensor.device}; move them to one device")
    if out is not None:
        if out.device_index != leader.device_index:
            raise ValueError(
                f"out is on {out.device}, but the input is on {leader.device}; "
                "interop_cuda.to_cuda_buffer uploads, and to_host downloads"
            )
        if target.has_streams:
            leader = out
    if leader.device_index == HOST and target.refuses & ON_HOST:
        return cuda().uploader(None, target, None)
    return backend_of(leader, target)


cpdef int leading_operand(tuple tensors, names) except -1:
    """Return the index of the operand that decides where a function runs: the first on a GPU, or else 0.

    This is for functions in which any operand may be the array. Only single numbers may join that operand from the
    host; any other host array is a TypeError. `names` are the operands' names, or None to skip that check.
    """
    cdef Tensor tensor, other
    cdef int leader
    for leader, tensor in enumerate(tensors):
        if tensor.device_index != HOST:
            for name, other in zip(names or (), tensors):
                if other.axes.ndim and other.device_index == HOST:
                    raise TypeError(
                        f"{list(names)[leader]} is on {tensor.device}, but {name} is on the host; "
                        "move one with to_cuda_buffer or to_host()"
                    )
            return leader
    return 0


cpdef bint share_device(Tensor a, Tensor b) noexcept:
    """Say whether two Tensors are on the same device."""
    return a.device_index == b.device_index


cpdef bint can_read_from(Tensor leader, Tensor number) noexcept:
    """Say whether work on the device of `leader` can read `number`, which must be there too or on the host."""
    return number.device_index == leader.device_index or number.device_index == HOST


cdef object allocate_result(Target target, Backend backend, const Axes* axes, DType dtype):
    """Return an uninitialised result: the target's own array if it has an allocator on that device, or else a Tensor.

    The Tensor is in temporary memory if the target will copy it or have it downloaded.
    """
    if backend.device_index != HOST and target.has_streams:
        arguments = to_tuple(axes.shape, axes.ndim), dtype, backend.device_index
        return cuda().allocate_with(backend.device_index, (<object>target).empty_on_device, arguments)
    if target.copies_results or target.refuses & ON_DEVICE:
        return backend.allocate_temporary(axes, dtype)
    return backend.allocate(axes, dtype)


cdef Tensor import_if_on_device(Tensor raw, uintptr_t stream, Target producer, Reading how):
    """Return a CudaBuffer for `raw` if it is in device memory, and otherwise `raw` itself.

    The CudaBuffer knows that work may be pending on the producer's `stream`. None is made for a mere description.
    """
    if raw.device_index == HOST or (how.describes_only and raw.device_index != UNKNOWN_DEVICE):
        return raw
    return cuda().import_memory(raw, stream, producer, how)


cpdef Tensor import_from_framework(Target producer, Tensor raw, Reading how):
    """Return a CudaBuffer for device memory whose work may be pending on the current stream of `producer`.

    For a mere description, `raw` itself is returned.
    """
    if how.describes_only:
        return raw
    return cuda().import_memory(raw, UNKNOWN_STREAM, producer, how)
