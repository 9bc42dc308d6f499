"""A cache of device memory, reused in stream order. Most of the functions need the device to be entered.

The GIL, or DEVICE_GUARD, guards the lists, so none is left halfway through a change while the driver is called without
it.
"""
cimport cython
from libc.stdint cimport INT64_MAX

from interop._device cimport DEVICE_GUARD

from .._runtime.devices cimport synchronize_device
from .._runtime.driver cimport OUT_OF_MEMORY, check, cu, start_driver
from .._runtime.events cimport fence_context, release_finished

from .._runtime.driver import call
from .._runtime.errors import CudaError

cdef enum:
    SMALLEST_STEP = 512
    LARGEST_STEP = 64 << 20
    # Waiting for a fence ties a stream to all the others, so this many blocks may sit behind theirs before one is
    # taken.
    BLOCKS_LEFT_PENDING = 2
    # Where blocks keep needing fences, up to this much may gather, so that one fence serves them all.
    GATHERED_BLOCKS = 16
    GATHERED_BYTES = 2 << 20
    # The cache is trimmed once it is this part of the device. Waiting for an allocation to fail would starve other
    # libraries, and on Windows the driver spills to host memory and never fails.
    CACHED_PART = 4

cdef dict pools = {}


@cython.no_gc
cdef class Shelf:
    """The idle blocks of one size."""


@cython.no_gc
cdef class Block:
    pass


@cython.final
@cython.internal
cdef class Pool:
    cdef dict shelves
    cdef int64_t allocated


cdef Pool pool_of(Device device):
    cdef Pool pool = pools.get(device)
    if pool is None:
        pool = Pool.__new__(Pool)
        pool.shelves = {}
        pool = pools.setdefault(device, pool)
    return pool


cdef inline int64_t round_up(int64_t nbytes) noexcept:
    """Eight sizes for each power of two, so that similar requests share blocks and at most an eighth is wasted."""
    cdef int64_t step = SMALLEST_STEP
    while step < LARGEST_STEP and step * 16 <= nbytes:
        step *= 2
    return (min(nbytes, INT64_MAX - step) + step - 1) & -step


cdef Block take_own_block(Queue queue, int64_t nbytes):
    """Return an idle block that `queue` has just used, or None. It calls no driver, so it needs no entered device."""
    cdef Shelf shelf
    start_driver()
    with cython.critical_section(DEVICE_GUARD):
        shelf = pool_of(queue.device).shelves.get(round_up(nbytes))
        return None if shelf is None or not queue.identity else take_own(shelf.unfenced, queue.identity)


cdef Block take_block(Queue queue, int64_t nbytes, bint may_fence):
    """A block that `queue` may use at once."""
    cdef Pool pool = pool_of(queue.device)
    cdef int64_t size = round_up(nbytes)
    queue.refuse_capture("an allocation by interop_cuda; pass out=, or give it torch or CuPy arrays")
    cdef uint64_t user = queue.identify()
    release_finished()
    cdef Shelf shelf = pool.shelves.get(size)
    if shelf is None:
        shelf = Shelf.__new__(Shelf)
        shelf.unfenced, shelf.fenced = [], []
        shelf = pool.shelves.setdefault(size, shelf)
    cdef Block block = take_own(shelf.unfenced, user) or take_own(shelf.fenced, user) or take_fenced(shelf, queue)
    if block is None and may_fence and is_worth_a_fence(shelf, size):
        fence_shelf(shelf, queue.device)
        block = take_fenced(shelf, queue)
    if block is None:
        trim_cache(queue, may_fence)
        block = allocate_block(pool, queue.device, size)
    block.shelf, block.user, block.fence = shelf, user, None
    return block


cdef inline Block take_own(list blocks, uint64_t user):
    cdef Py_ssize_t index
    for index in range(len(blocks) - 1, -1, -1):
        if (<Block>blocks[index]).user == user:
            return <Block>blocks.pop(index)
    return None


cdef Block take_fenced(Shelf shelf, Queue queue):
    if not shelf.fenced:
        return None
    cdef Block block = <Block>shelf.fenced[0]
    if len(shelf.fenced) + len(shelf.unfenced) <= BLOCKS_LEFT_PENDING and not block.fence.has_finished():
        return None
    del shelf.fenced[0]
    try:
        queue.wait(block.fence)
    except BaseException:
        shelf.fenced.insert(0, block)
        raise
    return block


cdef inline bint is_worth_a_fence(Shelf shelf, int64_t size) except -1:
    return len(shelf.unfenced) > (min(<int64_t>GATHERED_BLOCKS, GATHERED_BYTES // size) if shelf.was_fenced else 0)


cdef int fence_shelf(Shelf shelf, Device device) except -1:
    blocks, shelf.unfenced = shelf.unfenced, []
    try:
        event = fence_context(device)
    except BaseException:
        shelf.unfenced += blocks
        raise
    for block in blocks:
        (<Block>block).fence = event
    shelf.fenced += blocks
    shelf.was_fenced = True
    return 0


cdef Block allocate_block(Pool pool, Device device, int64_t size):
    cdef Block block = Block.__new__(Block)
    cdef int status
    with nogil:
        status = cu.cuMemAlloc(&block.address, size)
    if status == OUT_OF_MEMORY:
        release_idle(device)
        with nogil:
            status = cu.cuMemAlloc(&block.address, size)
    try:
        check(status, "cuMemAlloc")
    except CudaError as error:
        message = f"{error}; {size:,} bytes were wanted on {device}, where live buffers hold {pool.allocated:,}"
        raise CudaError(message, error.code, error.name) from None
    block.size = size
    pool.allocated += size
    return block


cdef int trim_cache(Queue queue, bint may_fence) except -1:
    """Free idle blocks if there are too many: all of them, or without a fence those whose work has finished."""
    cdef Device device = queue.device
    cdef Shelf shelf
    cdef Block block
    cached = pool_usage(device)[1]
    if not cached or cached * CACHED_PART <= call("cuDeviceTotalMem", call("cuDeviceGet", device.ordinal)):
        return 0
    if may_fence:
        return release_idle(device)
    cdef list finished = []
    event = queue.record()
    for shelf in list(pool_of(device).shelves.values()):
        while (block := take_own(shelf.unfenced, queue.identify())) is not None:
            block.fence = event
            shelf.fenced.append(block)
    try:
        for shelf in list(pool_of(device).shelves.values()):
            while shelf.fenced and (<Block>shelf.fenced[0]).fence.has_finished():
                finished.append(shelf.fenced.pop(0))
        return free_blocks(device, finished)
    finally:
        put_back(finished)


cdef int release_idle(Device device) except -1:
    """Wait for the device, and free the blocks that were idle before that."""
    cdef Shelf shelf
    cdef list idle = []
    for shelf in list(pool_of(device).shelves.values()):
        idle += shelf.fenced
        idle += shelf.unfenced
        shelf.fenced, shelf.unfenced, shelf.was_fenced = [], [], False
    try:
        synchronize_device(device)
        return free_blocks(device, idle)
    finally:
        put_back(idle)


cdef int free_blocks(Device device, list blocks) except -1:
    """Give blocks back to the driver. After a failure, the list holds those that are left."""
    cdef Pool pool = pool_of(device)
    cdef Block block
    cdef int status
    while blocks:
        block = blocks[-1]
        with nogil:
            status = cu.cuMemFree(block.address)
        check(status, "cuMemFree")
        pool.allocated -= block.size
        blocks.pop()
    return 0


cdef int put_back(list blocks) except -1:
    for block in blocks:
        (<Block>block).shelf.unfenced.append(block)
    return 0


cdef tuple pool_usage(Device device):
    """The bytes in use and the bytes cached."""
    cdef Pool pool = pool_of(device)
    cdef Shelf shelf
    cached = 0
    for size, shelf in list(pool.shelves.items()):
        cached += size * (len(shelf.fenced) + len(shelf.unfenced))
    return pool.allocated - cached, cached
