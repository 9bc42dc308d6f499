"""Pinned (page-locked) host memory, which a GPU can read and write while the host does other work.

Pinning is slow, so the dropped blocks of `pinned_empty` are cached. Each is reused only after a fence on every device
in use. Pageable memory crosses the bus through a bounded set of pinned buffers, called *slots*, which all threads and
devices share.
"""
cimport cython
from libc.stdint cimport int64_t, uintptr_t

from interop._device cimport DEVICE_GUARD, Tensor, checked_nbytes, describe_new, set_row_major

from .._runtime.devices cimport Device, OnDevice, Pointer, check, cu, current_device, describe_pointer, started_devices
from .._runtime.streams cimport Event, fence_context, new_event, release_finished

cdef enum:
    PORTABLE = 1  # CU_MEMHOSTALLOC_PORTABLE pins the memory for every context.
    MAX_CACHED_BYTES = 256 << 20

cdef list dropped_blocks = []  # These are the cached PinnedBlocks, oldest first.
cdef int64_t total_bytes = 0  # This counts all PinnedBlocks, whether in use or cached.

cdef list idle_slots = []  # The oldest comes first. Their last copies may still be under way.
cdef int slot_count = 0  # This counts the pinned slots, whether idle or taken.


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
        if self.block is not None and dropped_blocks is not None:
            with cython.critical_section(DEVICE_GUARD):
                self.block.fences = None
                dropped_blocks.append(self.block)


cdef PinnedBlock pin(Device device, int64_t nbytes):
    """Allocate pinned memory. The device must be current."""
    global total_bytes
    cdef PinnedBlock block = PinnedBlock.__new__(PinnedBlock)
    cdef int status
    with nogil:
        status = cu.cuMemHostAlloc(&block.address, nbytes, PORTABLE)
    check(status, "cuMemHostAlloc")
    block.device, block.size = device, nbytes
    total_bytes += nbytes
    return block


cdef int unpin(PinnedBlock block) except -1:
    """Free a block's memory. It does nothing the second time, so a caller may try again after any failure."""
    global total_bytes
    cdef int status
    if block.address:
        with OnDevice(block.device):
            with nogil:
                status = cu.cuMemFreeHost(block.address)
            check(status, "cuMemFreeHost")
            total_bytes -= block.size
            block.address, block.size = NULL, 0
    return 0


cdef int64_t pinned_bytes() noexcept:
    """Return how much pinned memory this package holds."""
    return total_bytes


cdef int fence_dropped() except -1:
    """Give fences to the cached blocks that have none. Another library may still be copying them, on any device."""
    blocks = [block for block in dropped_blocks if (<PinnedBlock>block).fences is None]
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
    for block in dropped_blocks.copy():
        if nbytes <= block.size <= nbytes + nbytes // 4 and block.fences is not None:
            if all([(<Event>event).has_finished() for event in block.fences]) and block in dropped_blocks:
                dropped_blocks.remove(block)
                return block
    return None


cdef int free_dropped_blocks(int64_t kept_bytes) except -1:
    """Wait for the oldest cached blocks and free them, until no more than `kept_bytes` are cached."""
    cdef PinnedBlock block
    while sum([(<PinnedBlock>each).size for each in dropped_blocks]) > kept_bytes:
        fence_dropped()
        if dropped_blocks and (<PinnedBlock>dropped_blocks[0]).fences is not None:
            block = dropped_blocks.pop(0)
            try:
                for event in block.fences:
                    event.synchronize()
                unpin(block)
            except BaseException:
                if block.address:
                    dropped_blocks.insert(0, block)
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
        free_dropped_blocks(MAX_CACHED_BYTES)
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


@cython.no_gc
cdef class Slot:
    """One staging buffer."""


cdef int take_slots(list slots, Device device, int wanted, int needed) except -1:
    """Append up to `wanted` slots to `slots`, and at least `needed`. Give them back afterwards, even after an error.

    It never waits for another thread's slots: if too few pinned ones are free, the rest are in pageable memory.
    """
    cdef Slot slot
    # Finished slots come first and then new ones, so that one stalled stream does not hold up the others.
    for slot in idle_slots.copy():
        if len(slots) < wanted and slot.event.has_finished() and slot in idle_slots:
            idle_slots.remove(slot)
            slots.append(slot)
    while len(slots) < wanted and slot_count < MAX_SLOTS:
        slots.append(new_slot(device, pinned=True))
    while len(slots) < wanted and idle_slots:
        slots.append(idle_slots.pop(0))
    while len(slots) < needed:
        slots.append(new_slot(device, pinned=False))
    for slot in slots:
        if slot.event.device is not device:  # An event can only be recorded on its own device.
            slot.event.wait_on_host()
            slot.event = finished_event(device)
    return 0


cdef Event finished_event(Device device):
    """Return a new event that counts as done."""
    cdef Event event = new_event(device)
    event.done = True
    return event


cdef Slot new_slot(Device device, bint pinned):
    """Allocate a slot, in pinned or in pageable memory."""
    global slot_count
    cdef Slot slot = Slot.__new__(Slot)
    slot.event = finished_event(device)
    if not pinned:
        slot.pageable = bytearray(SLOT_BYTES)
        slot.address = slot.pageable
        return slot
    slot_count += 1
    try:
        slot.block = pin(device, SLOT_BYTES)
    except BaseException:
        slot_count -= 1
        raise
    slot.address = slot.block.address
    return slot


cdef int give_back_slots(list slots) except -1:
    """Make the pinned ones among `slots` idle again."""
    idle_slots.extend([slot for slot in slots if (<Slot>slot).block is not None])
    return 0


cdef int free_idle_slots() except -1:
    """Wait for the last copy of each idle slot, and free it."""
    global slot_count
    cdef Slot slot
    while idle_slots:
        slot = idle_slots.pop()
        try:
            slot.event.synchronize()
            unpin(slot.block)
        finally:
            if slot.block.address:
                idle_slots.append(slot)
            else:
                slot_count -= 1
    return 0
