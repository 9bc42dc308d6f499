# The part of device.pyx that keeps idle blocks of device memory for reuse.
#
# A block may still have pending work when it is dropped. If only one stream has used it, that stream may reuse it at
# once, since the new work runs after the old. Any other reuse waits for an event: a temporary block's own, or else a
# fence on the whole context (see `fence_context`). The GIL, or DEVICE_GUARD, guards the pool's lists. Driver calls may
# release it, so no list is left half changed during one.

cdef enum:
    # These bound the difference between neighbouring block sizes.
    SMALLEST_STEP = 512
    LARGEST_STEP = 64 << 20
    # Waiting for a fence ties a stream to all the others, so with no more idle blocks than this, a new block is
    # allocated rather than wait for one.
    BLOCKS_LEFT_PENDING = 2
    # Where blocks keep needing fences, up to this much may gather, so that one fence serves them all.
    GATHERED_BLOCKS = 16
    GATHERED_BYTES = 2 << 20
    # The cache is trimmed once it passes the device's memory divided by this. Waiting for an allocation to fail would
    # starve other libraries, and on Windows the driver spills to host memory and never fails.
    CACHED_PART = 4

cdef dict pools = {}  # This maps each Device to its Pool.


@cython.final
@cython.internal
@cython.no_gc
cdef class SizeClass:
    """The idle blocks of one size."""

    cdef list unfenced  # Each may be reused only by its `user`, if it has one.
    cdef list fenced  # The oldest comes first. Each has an event after which any stream may use it.
    cdef bint was_fenced  # Blocks of this size have needed a fence since the cache was last emptied.


@cython.final
@cython.internal
@cython.no_gc
cdef class DeviceBlock:
    """One allocation from cuMemAlloc. It is never split, and serves one array at a time."""

    cdef char* address
    cdef int64_t size
    cdef SizeClass size_class  # It goes here when it is idle.
    cdef uint64_t user  # This identifies the only stream that has used it, or is 0.
    cdef Event fence  # While it is in `fenced`, this event ends all work on it.


@cython.final
@cython.internal
cdef class Pool:
    """The blocks of one device."""

    cdef dict size_classes  # This maps each block size to its SizeClass.
    cdef int64_t allocated  # This counts the bytes of all blocks, whether in use or idle.


cdef Pool pool_of(Device device):
    """Return the device's Pool, which is made on first use."""
    cdef Pool pool = pools.get(device)
    if pool is None:
        pool = Pool.__new__(Pool)
        pool.size_classes = {}
        pool = pools.setdefault(device, pool)
    return pool


cdef inline int64_t block_size_for(int64_t nbytes) noexcept:
    """Return the size of the block that serves a request.

    There are eight sizes for each power of two, within the limits on the step, so that similar requests share blocks
    and little is wasted.
    """
    cdef int64_t step = SMALLEST_STEP
    while step < LARGEST_STEP and step * 16 <= nbytes:
        step *= 2
    return (min(nbytes, INT64_MAX - step) + step - 1) & -step


cdef DeviceBlock take_own_block(StreamRef stream, int64_t nbytes):
    """Take an idle block that only `stream` has used, or return None. The device need not be current."""
    cdef SizeClass size_class
    start_driver()
    with cython.critical_section(DEVICE_GUARD):
        size_class = pool_of(stream.device).size_classes.get(block_size_for(nbytes))
        if size_class is None or not stream.identity:
            return None
        return take_own(size_class.unfenced, stream.identity)


cdef DeviceBlock take_block(StreamRef stream, int64_t nbytes, bint may_fence):
    """Return a block that `stream` may use at once: an idle one if possible, and otherwise a new one.

    `may_fence` allows a fence or a wait for the whole device, either of which invalidates any graph capture on it.
    """
    cdef Pool pool = pool_of(stream.device)
    cdef int64_t size = block_size_for(nbytes)
    stream.refuse_capture("an allocation by interop_cuda; pass out=, or give it torch or CuPy arrays")
    cdef uint64_t user = stream.identify()
    release_finished()
    cdef SizeClass size_class = pool.size_classes.get(size)
    if size_class is None:
        size_class = SizeClass.__new__(SizeClass)
        size_class.unfenced, size_class.fenced = [], []
        size_class = pool.size_classes.setdefault(size, size_class)
    cdef DeviceBlock block = take_own(size_class.unfenced, user) or take_own(size_class.fenced, user)
    if block is None:
        block = take_fenced(size_class, stream)
    if block is None and may_fence and is_worth_a_fence(size_class, size):
        fence_size_class(size_class, stream.device)
        block = take_fenced(size_class, stream)
    if block is None:
        trim_cache(stream, may_fence)
        block = allocate_block(pool, stream.device, size)
    block.size_class, block.user, block.fence = size_class, user, None
    return block


cdef inline DeviceBlock take_own(list blocks, uint64_t user):
    """Remove and return the most recent of `blocks` that only the stream `user` has used, or return None."""
    cdef Py_ssize_t index
    for index in range(len(blocks) - 1, -1, -1):
        if (<DeviceBlock>blocks[index]).user == user:
            return <DeviceBlock>blocks.pop(index)
    return None


cdef DeviceBlock take_fenced(SizeClass size_class, StreamRef stream):
    """Take the oldest fenced block and make `stream` wait for its fence. Return None if a new block would be better."""
    if not size_class.fenced:
        return None
    cdef DeviceBlock block = <DeviceBlock>size_class.fenced[0]
    if len(size_class.fenced) + len(size_class.unfenced) <= BLOCKS_LEFT_PENDING and not block.fence.has_finished():
        return None
    del size_class.fenced[0]
    try:
        stream.wait(block.fence)
    except BaseException:
        size_class.fenced.insert(0, block)
        raise
    return block


cdef inline bint is_worth_a_fence(SizeClass size_class, int64_t size) except -1:
    """Return whether enough unfenced blocks have gathered. The first fence for a size needs only one."""
    cdef int64_t may_gather = 0
    if size_class.was_fenced:
        may_gather = min(<int64_t>GATHERED_BLOCKS, GATHERED_BYTES // size)
    return len(size_class.unfenced) > may_gather


cdef int fence_size_class(SizeClass size_class, Device device) except -1:
    """Record one fence for all the unfenced blocks of a size, after which any stream may use them."""
    blocks, size_class.unfenced = size_class.unfenced, []
    try:
        event = fence_context(device)
    except BaseException:
        size_class.unfenced += blocks
        raise
    for block in blocks:
        (<DeviceBlock>block).fence = event
    size_class.fenced += blocks
    size_class.was_fenced = True
    return 0


cdef DeviceBlock allocate_block(Pool pool, Device device, int64_t size):
    """Get a new block from the driver. If memory has run out, empty the cache and try once more."""
    cdef DeviceBlock block = DeviceBlock.__new__(DeviceBlock)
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


cdef int trim_cache(StreamRef stream, bint may_fence) except -1:
    """Free idle blocks if there are too many: all of them, or without a fence those whose work has finished."""
    cdef Device device = stream.device
    cdef SizeClass size_class
    cdef DeviceBlock block
    cached = pool_usage(device)[1]
    if not cached or cached * CACHED_PART <= call("cuDeviceTotalMem", call("cuDeviceGet", device.ordinal)):
        return 0
    if may_fence:
        return release_idle(device)
    cdef list finished = []
    event = stream.record()
    for size_class in list(pool_of(device).size_classes.values()):
        while True:  # This stream's own blocks need no fence: an event on it ends their work.
            block = take_own(size_class.unfenced, stream.identify())
            if block is None:
                break
            block.fence = event
            size_class.fenced.append(block)
    try:
        for size_class in list(pool_of(device).size_classes.values()):
            while size_class.fenced and (<DeviceBlock>size_class.fenced[0]).fence.has_finished():
                finished.append(size_class.fenced.pop(0))
        return free_blocks(device, finished)
    finally:
        put_back(finished)


cdef int release_idle(Device device) except -1:
    """Wait for the device, and free the blocks that were idle before that."""
    cdef SizeClass size_class
    cdef list idle = []
    for size_class in list(pool_of(device).size_classes.values()):
        idle += size_class.fenced
        idle += size_class.unfenced
        size_class.fenced, size_class.unfenced, size_class.was_fenced = [], [], False
    try:
        synchronize_device(device)
        return free_blocks(device, idle)
    finally:
        put_back(idle)


cdef int free_blocks(Device device, list blocks) except -1:
    """Give blocks back to the driver. After a failure, the list holds those that are left."""
    cdef Pool pool = pool_of(device)
    cdef DeviceBlock block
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
    """Return to the cache the blocks that could not be freed."""
    for block in blocks:
        (<DeviceBlock>block).size_class.unfenced.append(block)
    return 0


cdef tuple pool_usage(Device device):
    """Return the bytes in use and the bytes cached on a device."""
    cdef Pool pool = pool_of(device)
    cdef SizeClass size_class
    cached = 0
    for size, size_class in list(pool.size_classes.items()):
        cached += size * (len(size_class.fenced) + len(size_class.unfenced))
    return pool.allocated - cached, cached
