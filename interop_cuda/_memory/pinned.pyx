"""Pinned (page-locked) host memory, which a GPU can read and write while the host does other work.

Pinning is slow, so dropped blocks are cached. Each is reused only after a fence on every device in use.
"""
cimport cython
from libc.stdint cimport uintptr_t

from interop._device cimport DEVICE_GUARD, Tensor, checked_nbytes, describe_new, set_row_major

from .._runtime.devices cimport OnDevice, Pointer, current_device, describe_pointer, started_devices
from .._runtime.driver cimport check, cu
from .._runtime.events cimport Event, fence_context, release_finished

cdef enum:
    PORTABLE = 1  # CU_MEMHOSTALLOC_PORTABLE: pinned for every context
    MAX_CACHED_BYTES = 256 << 20

cdef list dropped = []  # the cached PinnedBlocks, oldest first
cdef int64_t total = 0  # the bytes of all PinnedBlocks, whether in use or cached


@cython.no_gc
cdef class PinnedBlock:
    """One allocation of pinned memory. Only `unpin` frees it."""


@cython.final
@cython.internal
@cython.no_gc
cdef class PinnedMemory:
    """The owner of a tensor from `pinned_empty`. Its block goes to the cache when the last view is dropped."""

    cdef PinnedBlock block

    def __dealloc__(self):
        if self.block is not None and dropped is not None:
            with cython.critical_section(DEVICE_GUARD):
                self.block.fences = None
                dropped.append(self.block)


cdef PinnedBlock pin(Device device, int64_t nbytes):
    """Allocate pinned memory. The device must be current."""
    global total
    cdef PinnedBlock block = PinnedBlock.__new__(PinnedBlock)
    cdef int status
    with nogil:
        status = cu.cuMemHostAlloc(&block.address, nbytes, PORTABLE)
    check(status, "cuMemHostAlloc")
    block.device, block.size = device, nbytes
    total += nbytes
    return block


cdef int unpin(PinnedBlock block) except -1:
    """Free a block's memory. It does nothing the second time, so a caller may try again after any failure."""
    global total
    cdef int status
    if block.address:
        with OnDevice(block.device):
            with nogil:
                status = cu.cuMemFreeHost(block.address)
            check(status, "cuMemFreeHost")
            total -= block.size
            block.address, block.size = NULL, 0
    return 0


cdef int64_t pinned_bytes() noexcept:
    """Return how much pinned memory this package holds."""
    return total


cdef int fence_dropped() except -1:
    """Give fences to the cached blocks that have none. Another library may still be copying them, on any device."""
    blocks = [block for block in dropped if (<PinnedBlock>block).fences is None]
    fences = []
    if blocks:
        for device in started_devices():
            with OnDevice(device):
                fences.append(fence_context(device))
    for block in blocks:
        (<PinnedBlock>block).fences = fences
    return 0


cdef PinnedBlock take_dropped(int64_t nbytes):
    """Take a cached block whose fences have passed, and which is at most a quarter too large. Return it, or None."""
    cdef PinnedBlock block
    for block in dropped.copy():
        if nbytes <= block.size <= nbytes + nbytes // 4 and block.fences is not None:
            if all([(<Event>event).has_finished() for event in block.fences]) and block in dropped:
                dropped.remove(block)
                return block
    return None


cdef int free_dropped(int64_t kept_bytes) except -1:
    """Wait for the oldest cached blocks and free them, until no more than `kept_bytes` are cached."""
    cdef PinnedBlock block
    while sum([(<PinnedBlock>each).size for each in dropped]) > kept_bytes:
        fence_dropped()
        if dropped and (<PinnedBlock>dropped[0]).fences is not None:
            block = dropped.pop(0)
            try:
                for event in block.fences:
                    event.synchronize()
                unpin(block)
            except BaseException:
                if block.address:
                    dropped.insert(0, block)
                raise
    return 0


def pinned_empty(shape, dtype, *, layout=None):
    """Return an uninitialised host tensor in pinned (page-locked) memory.

    A GPU copies from and to such memory directly, while the host goes on. Use it with `to_cuda_buffer(x,
    non_blocking=True)` and `CudaBuffer.to_host(out=x, wait=False)`. Pinning is slow, so a dropped tensor's memory is
    kept for the next one of about its size.

    Args:
        shape: An integer or a sequence of them.
        dtype: A dtype's name, or any framework's dtype.
        layout: Labels for the axes, such as "NHWC".

    Returns:
        A row-major `interop.Tensor`.

    Example:
        >>> frames = interop_cuda.pinned_empty(3, "uint8")
        >>> interop.to_numpy(frames)[:] = [1, 2, 3]
        >>> interop_cuda.to_cuda_buffer(frames, non_blocking=True).to_host().tolist()
        [1, 2, 3]
    """
    cdef Tensor tensor = describe_new(Tensor, shape, dtype, layout)
    cdef int64_t nbytes = max(checked_nbytes(&tensor.axes, tensor.dtype.itemsize, "the result"), 1)
    cdef PinnedMemory memory = PinnedMemory.__new__(PinnedMemory)
    device = current_device()
    with OnDevice(device):
        release_finished()
        fence_dropped()
        memory.block = take_dropped(nbytes)
        free_dropped(MAX_CACHED_BYTES)
        if memory.block is None:
            memory.block = pin(device, nbytes)
    set_row_major(&tensor.axes, tensor.dtype.itemsize)
    tensor.data, tensor.owner = memory.block.address, memory
    return tensor


cdef bint is_pinned(const char* address, int64_t nbytes) except -1:
    """Return whether these bytes all lie in one pinned allocation, of any library."""
    cdef Pointer pointer
    describe_pointer(address, &pointer)
    return pointer.is_pinned and <uintptr_t>address + nbytes <= pointer.allocation_end
