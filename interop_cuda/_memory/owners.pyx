"""The owners of device memory, ours or another library's, and `Workspace`, which supplies temporary memory."""
cimport cython

from interop._device cimport (DEVICE_GUARD, LEGACY_STREAM, PER_THREAD_STREAM, UINT8, checked_nbytes, new_tensor,
                              read_array, set_row_major)

from .._runtime.devices cimport OnDevice, Scope, enter_device, leave_device
from .._runtime.streams cimport make_queue, this_thread
from .pool cimport take_block, take_own_block


@cython.no_gc
@cython.freelist(8)
cdef class Memory:
    cdef void note_export(self) noexcept:
        """Record that others may queue work on it, of which we will not learn."""
        self.needs_fence, self.is_temporary = True, False

    cdef Queue queue(self):
        """`home`, as this thread can name it."""
        with cython.critical_section(DEVICE_GUARD):
            if self.home.thread and self.home.thread != this_thread():
                return make_queue(self.home.device, PER_THREAD_STREAM)
            return self.home

    cdef Event pending(self):
        cdef int64_t stamp = self.stamp
        cdef Event event = self.event
        cdef Queue last = self.last
        if event is None:
            with OnDevice(last.device):
                event = last.record()
            if self.stamp == stamp and self.event is None:
                self.event = event
        return event

    cdef bint concerns_others(self, Queue queue) noexcept:
        """Whether work on `queue` must be followed by `tell_others`. A fence covers only its own device."""
        return queue.device is not self.home.device

    cdef int tell_others(self, Queue queue, Event event) except -1:
        return queue.hold(event, self)


@cython.no_gc
cdef class PooledMemory(Memory):
    def __dealloc__(self):
        if self.block is not None:
            with cython.critical_section(DEVICE_GUARD):
                if self.needs_fence:
                    self.block.user = 0
                if self.is_temporary and self.event is not None:
                    self.block.fence = self.event
                    self.block.shelf.fenced.append(self.block)
                else:
                    self.block.shelf.unfenced.append(self.block)


@cython.no_gc
cdef class ForeignMemory(Memory):
    """Another library's memory. Its producer knows nothing of our work, and may reuse the memory once we let go."""

    cdef bint concerns_others(self, Queue queue) noexcept:
        return not (self.reused_in_order and queue.is_same(self.producer))

    cdef int tell_others(self, Queue queue, Event event) except -1:
        if self.host_waits:
            return event.wait_on_host()
        queue.hold(event, self.keep)
        if self.producer is not None and not queue.is_same(self.producer):
            with OnDevice(self.producer.device):
                self.producer.wait(event)
        return 0


cdef int allocate_from_pool(Tensor tensor, Queue queue, bint is_temporary) except -1:
    """Give row-major strides and new memory to a Tensor that has only its shape and dtype.

    Temporary memory is had without a fence, and reused without one.
    """
    cdef int64_t nbytes = checked_nbytes(&tensor.axes, tensor.dtype.itemsize, "the result")
    cdef PooledMemory memory = PooledMemory.__new__(PooledMemory)
    cdef Scope scope
    memory.home = memory.last = queue
    memory.is_temporary = is_temporary
    if nbytes:
        if queue.stream == LEGACY_STREAM:  # which is never captured
            memory.block = take_own_block(queue, nbytes)
        if memory.block is None:
            enter_device(queue.device, &scope)
            try:
                memory.block = take_block(queue, nbytes, not is_temporary)
            finally:
                leave_device(&scope)
        tensor.data = memory.block.address
    if queue.thread:
        memory.pending()
    set_row_major(&tensor.axes, tensor.dtype.itemsize)
    tensor.owner, tensor.device_index = memory, queue.device.ordinal
    return 0


cdef list kept_for_graphs = []


@cython.no_gc
cdef class Workspace(Backend):
    cdef Tensor scratch(self, int64_t nbytes):
        """Return temporary bytes for work on this queue. Getting them never takes a fence."""
        if self.allocator is not None:
            made = self.allocator.empty_on_device((nbytes,), UINT8, self.device_index)
            if not self.allocator.has_graph_pools and self.queue.is_capturing():
                keep_for_graphs(made)
            return read_array(made, "working memory", None)
        cdef Tensor tensor = new_tensor(Tensor, 1, UINT8, None)
        tensor.axes.shape[0] = nbytes
        allocate_from_pool(tensor, self.queue, True)
        return tensor


cdef int keep_for_graphs(object memory) except -1:
    """Keep memory for good. A graph may be replayed at any time, and would touch whatever got that memory next."""
    kept_for_graphs.append(memory)
    return 0


cdef Workspace workspace_on(Queue queue):
    """Return a Workspace whose memory comes from our own pool."""
    cdef Workspace space = Workspace.__new__(Workspace)
    space.queue, space.device_index = queue, queue.device.ordinal
    return space
