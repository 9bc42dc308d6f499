"""Finds the Backend for some arrays, so that no operation asks where they live. It alone reaches interop_cuda."""
from .._array.strides cimport to_tuple
from .._array.tensor cimport HOST, check_on_host
from .._cpu.backend cimport CPU
from .dlpack cimport UNKNOWN_DEVICE
from .target cimport ON_DEVICE, ON_HOST

from importlib import import_module

cdef Platform loaded = None


cdef class Platform:
    """What interop asks of interop_cuda."""

    cdef Backend backend_for(self, Tensor tensor, Target allocator):
        """Return a Backend on the tensor's stream, whose working memory comes from `allocator`, if there is one."""
        raise NotImplementedError

    cdef Tensor take_in(self, Tensor raw, uintptr_t stream, Target producer, Reading how):
        """Return the buffer for another library's memory. Its work is pending on `stream`, or on that of `producer`."""
        raise NotImplementedError

    cdef uintptr_t import_stream(self, int device, object stream) except 0:
        """The stream that a DLPack producer must order after its work."""
        raise NotImplementedError

    cdef int export_to(self, Tensor tensor, uintptr_t stream) except -1:
        """Orders a consumer's stream, if it is known, after the pending work."""
        raise NotImplementedError

    cdef int export_through_table(self, Tensor tensor) except -1:
        raise NotImplementedError

    cdef Backend uploader(self, object device, Target target, object stream):
        """It brings arrays from anywhere to that device, or to the current one, for use by `target`."""
        raise NotImplementedError

    cdef Tensor download(self, Tensor tensor):
        raise NotImplementedError

    def status(self):
        raise NotImplementedError

    def check(self):
        """Compares the GPU with the CPU, prints what it finds, and returns whether all was right."""
        raise NotImplementedError


cpdef Platform cuda():
    global loaded
    if loaded is None:
        loaded = import_module("interop_cuda._platform").PLATFORM
    return loaded


cpdef Backend backend_of(Tensor tensor, Target allocator):
    """Return the Backend for one array. Its working memory comes from `allocator`, if that has any to give."""
    if tensor.device_index == HOST:
        return CPU
    return cuda().backend_for(tensor, allocator if allocator is not None and allocator.has_streams else None)


cdef Backend backend_to_fill(Tensor out, Target target):
    """Return the Backend that writes `out`, which is `target`'s kind of array, from sources on the host."""
    return CPU if out.device_index == HOST else cuda().uploader(out.device_index, target, None)


cdef Backend backend_for_work(tuple inputs, Tensor out, Target target):
    """Return the Backend that makes a result of `target`'s kind, or fills `out`. It is that of the first input.

    The other inputs must be on the same device or on the host.
    """
    cdef Tensor leader = <Tensor>inputs[0], tensor
    for tensor in inputs:
        if not can_reach(leader, tensor):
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
    """Return the index of the operand that says where a function of equal partners runs: the first on a GPU, or 0.

    Only single numbers may join that one from the host. `names` are the operands' names, or None not to check.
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
    return a.device_index == b.device_index


cpdef bint can_reach(Tensor leader, Tensor number) noexcept:
    """Say whether work on `leader` can take a coefficient from where `number` is."""
    return number.device_index == leader.device_index or number.device_index == HOST


cdef object own_allocation(Target target, Backend backend, const Axes* axes, DType dtype):
    """Return a new array from the target's own allocator, or None if the memory is to come from `backend`."""
    if backend.device_index == HOST or not target.has_streams:
        return None
    return target.empty_on_device(to_tuple(axes.shape, axes.ndim), dtype, backend.device_index)


cdef Tensor allocate_result(Target target, Backend backend, const Axes* axes, DType dtype):
    """Return memory of ours for a result. It is only temporary if the target will copy it or have it downloaded."""
    if target.copies_results or target.refuses & ON_DEVICE:
        return backend.allocate_temporary(axes, dtype)
    return backend.allocate(axes, dtype)


cdef Tensor adopt(Tensor raw, uintptr_t stream, Target producer, Reading how):
    """Makes device memory a CudaBuffer, which knows that work may be pending on the producer's `stream`."""
    if raw.device_index == HOST or (how.describes and raw.device_index != UNKNOWN_DEVICE):
        return raw
    return cuda().take_in(raw, stream, producer, how)


cpdef Tensor adopt_from(Target producer, Tensor raw, Reading how):
    """`adopt`, for a device array of a framework that has a current stream."""
    if how.describes:
        return raw
    return cuda().take_in(raw, UNKNOWN_STREAM, producer, how)
