"""The owners of device memory, and the ways to allocate it.

Every device tensor's owner is a `Memory`: a `PooledMemory` if it is from our pool, or a `ForeignMemory` if it is
another library's. `allocate_from_pool` gives a tensor new memory, and a `Workspace` gives an operation temporary
memory.
"""
cimport cython

from interop._device cimport (DEVICE_GUARD, LEGACY_STREAM, PER_THREAD_STREAM, UINT8, checked_nbytes, new_tensor,
                              read_array, set_row_major)

from .._runtime.devices cimport OnDevice, Scope, enter_device, leave_device
from .._runtime.streams cimport stream_from_handle, this_thread
from .pool cimport take_block, take_own_block

cdef list kept_for_graphs = []  # see `keep_for_graphs`


@cython.no_gc
@cython.freelist(8)
cdef class Memory:
    """One allocation of device memory, and the state of the work that is pending on it. All its views share this."""

    cdef int check_present(self) except -1:
        """Raise BufferError if the memory's owner has moved or freed it."""
        if self.check is not None:
            self.check()
        return 0

    cdef void note_export(self) noexcept:
        """Record that others may queue work on it, of which we will not learn."""
        self.needs_fence, self.is_exposed, self.is_temporary = True, True, False

    cdef StreamRef work_stream(self):
        """Return `write_stream`, or this thread's per-thread stream if that is another thread's."""
        with cython.critical_section(DEVICE_GUARD):
            if self.write_stream.thread and self.write_stream.thread != this_thread():
                return stream_from_handle(self.write_stream.device, PER_THREAD_STREAM)
            return self.write_stream

    cdef Event pending_event(self):
        """Return the event that ends the pending work, and record it now if there is none yet."""
        cdef int64_t stamp = self.stamp
        cdef Event event = self.event
        cdef StreamRef last = self.last_stream
        if event is None:
            with OnDevice(last.device):
                event = last.record()
            if self.stamp == stamp and self.event is None:
                self.event = event
        return event

    cdef bint needs_protection(self, StreamRef stream) noexcept:
        """Return whether work on `stream` must be followed by `protect_until`, lest the memory be reused too early.

        Our own memory needs that only for work on another device, which the pool's fences do not cover.
        """
        return stream.device is not self.write_stream.device

    cdef int protect_until(self, StreamRef stream, Event event) except -1:
        """Keep the memory from being reused until `event`, which was recorded on `stream`, has finished."""
        return stream.hold(event, self)


@cython.no_gc
cdef class PooledMemory(Memory):
    """Memory from our pool, to which its block returns when the last view is dropped."""

    def __dealloc__(self):
        if self.block is not None:
            with cython.critical_section(DEVICE_GUARD):
                if self.needs_fence:
                    self.block.user = 0
                if self.is_temporary and self.event is not None:
                    self.block.fence = self.event
                    self.block.size_class.fenced.append(self.block)
                else:
                    self.block.size_class.unfenced.append(self.block)


@cython.no_gc
cdef class ForeignMemory(Memory):
    """Another library's memory. Its producer knows nothing of our work, and may reuse the memory once we let go."""

    cdef bint needs_protection(self, StreamRef stream) noexcept:
        """Return True, unless the work is on the producer's stream and its allocator respects that stream's order."""
        return not (self.reused_in_order and stream.is_same(self.producer))

    cdef int protect_until(self, StreamRef stream, Event event) except -1:
        """Wait for `event` on the host, or else hold the memory until then and make the producer's stream wait."""
        if self.host_waits:
            return event.wait_on_host()
        stream.hold(event, self.keep_alive)
        if self.producer is not None and not stream.is_same(self.producer):
            with OnDevice(self.producer.device):
                self.producer.wait(event)
        return 0


cdef int allocate_from_pool(Tensor tensor, StreamRef stream, bint is_temporary) except -1:
    """Give row-major strides and new memory to a Tensor that has only its shape and dtype.

    `is_temporary` says that no user will see the memory. It is then allocated without a fence, and reused without one.
    """
    cdef int64_t nbytes = checked_nbytes(&tensor.axes, tensor.dtype.itemsize, "the result")
    cdef PooledMemory memory = PooledMemory.__new__(PooledMemory)
    cdef Scope scope
    memory.write_stream = memory.last_stream = stream
    memory.is_temporary = is_temporary
    if nbytes:
        if stream.handle == LEGACY_STREAM:  # which is never captured
            memory.block = take_own_block(stream, nbytes)
        if memory.block is None:
            enter_device(stream.device, &scope)
            try:
                memory.block = take_block(stream, nbytes, may_fence=not is_temporary)
            finally:
                leave_device(&scope)
        tensor.data = memory.block.address
    if stream.thread:  # no other thread could record the event later
        memory.pending_event()
    set_row_major(&tensor.axes, tensor.dtype.itemsize)
    tensor.owner, tensor.device_index = memory, stream.device.ordinal
    return 0


@cython.no_gc
cdef class Workspace(Backend):
    """A stream, and a source of temporary memory for work on it. It is the part of a backend that transfers need."""

    cdef Tensor scratch(self, int64_t nbytes):
        """Return a uint8 tensor of temporary memory for work on this stream. Getting it never takes a fence."""
        if self.allocator is not None:
            made = self.allocator.empty_on_device((nbytes,), UINT8, self.device_index)
            if not self.allocator.has_graph_pools and self.stream.is_capturing():
                keep_for_graphs(made)
            return read_array(made, "working memory", None)
        cdef Tensor tensor = new_tensor(Tensor, 1, UINT8, None)
        tensor.axes.shape[0] = nbytes
        allocate_from_pool(tensor, self.stream, is_temporary=True)
        return tensor


cdef Workspace workspace_on(StreamRef stream):
    """Return a Workspace whose memory comes from our own pool."""
    cdef Workspace space = Workspace.__new__(Workspace)
    space.stream, space.device_index = stream, stream.device.ordinal
    return space


cdef int keep_for_graphs(object memory) except -1:
    """Keep memory for good. A graph may be replayed at any time, and would touch whatever got that memory next."""
    kept_for_graphs.append(memory)
    return 0
