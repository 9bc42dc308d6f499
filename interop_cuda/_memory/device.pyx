"""Allocates device memory, and keeps the work on it in order, so that it is neither read nor reused too early.

Every device tensor's owner is a `Memory`: a `PooledMemory` if it is from our pool, or a `ForeignMemory` if it is
another library's. Most of the functions need the device to be current.

A memory's *pending work* is what this package has queued on it, or knows to be queued. New work must follow that. On
the stream that last used the memory it does so anyway; any other stream waits for an event. That event is recorded only
when another stream needs it, unless that would be too late: a per-thread stream cannot be named from another thread,
and a stream that only read the memory may be gone by then. Once others know the memory's address, they may queue work
on its stream, its producer's or its consumers' at any time. An old event would miss that work, so each wait for such a
stream records a new one.
"""
cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

from interop._device cimport (DEVICE_GUARD, HOST, LEGACY_STREAM, PER_THREAD_STREAM, UINT8, Backend, Job, Tensor,
                              checked_nbytes, is_output, new_tensor, read_array, set_row_major, start_job)

from .._runtime.devices cimport (NOT_READY, OUT_OF_MEMORY, Device, OnDevice, Scope, check, cu, enter_device,
                                 leave_device, start_driver, synchronize_device)
from .._runtime.streams cimport Event, StreamRef, fence_context, release_finished, stream_from_handle, this_thread

from contextlib import suppress

from .._runtime.devices import call
from .._runtime.errors import CudaError

cdef enum:
    MAX_CONSUMERS = 8  # A program may make a new stream for each use of one buffer.

cdef list kept_for_graphs = []
cdef int64_t clock = 0  # This counts the calls of `note_work`, so that a thread can tell if another has got in between.


include "pool.pxi"


@cython.no_gc
@cython.freelist(8)
cdef class Memory:
    """One allocation of device memory, and the state of the work that is pending on it. All its views share this."""

    cdef int check_present(self) except -1:
        """Raise BufferError if the memory's owner has moved or freed it."""
        if self.presence_check is not None:
            self.presence_check()
        return 0

    cdef int note_consumer(self, StreamRef stream) except -1:
        """Keep later work in order with `stream`, which has just waited for the earlier consumers, and will last."""
        cdef tuple known = self.consumers or ()
        for consumer in known:
            if stream.is_same(<StreamRef>consumer):
                return 0
        self.consumers = (stream, *known[:MAX_CONSUMERS - 1])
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
        """Return whether work on `stream` needs `protect_until` afterwards, to keep the memory from early reuse.

        Our own memory needs that only for work on another device, which the pool's fences do not cover.
        """
        return stream.device is not self.write_stream.device

    cdef int protect_until(self, StreamRef stream, Event event) except -1:
        """Keep the memory from being reused until `event`, which was recorded on `stream`, has finished."""
        return stream.hold(event, self)


@cython.final
@cython.internal
@cython.no_gc
cdef class PooledMemory(Memory):
    """Memory from our pool, to which its block returns when the last view is dropped."""

    cdef DeviceBlock block  # It is None if the array is empty.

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
        if stream.handle == LEGACY_STREAM:  # The legacy stream is never captured.
            memory.block = take_own_block(stream, nbytes)
        if memory.block is None:
            enter_device(stream.device, &scope)
            try:
                memory.block = take_block(stream, nbytes, may_fence=not is_temporary)
            finally:
                leave_device(&scope)
        tensor.data = memory.block.address
    if stream.thread:  # No other thread could record the event later.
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
    """Keep memory forever. A graph may be replayed at any time, and would touch whatever got that memory next."""
    kept_for_graphs.append(memory)
    return 0


cdef int submit(StreamRef stream, Job* job, Work work, void* context, int flags) except -1:
    """Queue some work after all that is pending on the job's memory, and make it that memory's pending work.

    The device must be current. `work` may be NULL, to count whatever `stream` holds already. The .pxd lists the flags.
    """
    if stream.handle == LEGACY_STREAM and not flags & CAPTURE_CHECKED:
        stream.is_capturing()  # This raises if using the stream would invalidate a capture.
    cdef int64_t since = await_job(stream, job)
    try:
        return work(stream, job, context) if work else 0
    finally:
        note_job(stream, job, since, flags)


cdef inline bint may_hold_unseen_work(StreamRef stream, Memory memory) noexcept:
    """Return whether others may have queued work for the memory on one of its streams, for which we can wait."""
    if stream is None or not memory.is_exposed or stream.is_private:
        return False
    return not stream.thread or stream.thread == this_thread()


cdef inline bint must_catch_up(StreamRef stream, StreamRef other, Memory memory) noexcept:
    """Return whether `stream` must wait for all that `other`, a stream of the memory's, holds now."""
    return may_hold_unseen_work(other, memory) and not stream.is_same(other)


cdef bint has_other_consumers(StreamRef stream, Memory memory) noexcept:
    """Return whether the memory has been exported to a stream besides `stream`, which may be None."""
    if memory.consumers is not None:
        for consumer in memory.consumers:
            if stream is None or not stream.is_same(<StreamRef>consumer):
                return True
    return False


cdef bint is_in_order(StreamRef stream, Memory memory) noexcept:
    """Return whether new work on `stream` would follow the memory's pending work without any wait."""
    with cython.critical_section(DEVICE_GUARD):
        return stream.is_same(memory.last_stream) and not (
            must_catch_up(stream, memory.write_stream, memory) or must_catch_up(stream, memory.producer, memory)
            or has_other_consumers(stream, memory)
        )


cdef list running_consumers(StreamRef stream, Memory memory):
    """List the memory's consumers besides `stream`, without those that a graph capture has taken over."""
    cdef StreamRef consumer
    cdef list running = []
    for consumer in memory.consumers:
        if must_catch_up(stream, consumer, memory):
            with OnDevice(consumer.device):
                if consumer.is_running():
                    running.append(consumer)
    return running


cdef bint catch_up(StreamRef stream, StreamRef other, Memory memory) except -1:
    """Make `stream` wait for all that `other` holds now, if it must, and return whether it has."""
    if not must_catch_up(stream, other, memory):
        return False
    with OnDevice(other.device):
        if memory.event is not None and other.is_capturing():  # Work that is being captured is not running.
            return False
        event = other.record()
    stream.wait(event)
    return True


cdef int await_memory(StreamRef stream, Memory memory) except -1:
    """Make later work on `stream` wait for the memory's pending work."""
    cdef StreamRef writer = memory.write_stream, producer = memory.producer
    cdef int64_t stamp = memory.stamp
    cdef bint covers_last = catch_up(stream, writer, memory) and writer.is_same(memory.last_stream)
    if producer is not None and not producer.is_same(writer):
        catch_up(stream, producer, memory)
    if has_other_consumers(stream, memory):
        for consumer in running_consumers(stream, memory):
            if not writer.is_same(consumer):
                catch_up(stream, consumer, memory)
    if not (stream.is_same(memory.last_stream) or (covers_last and memory.stamp == stamp)):
        stream.wait(memory.pending_event())
    return 0


cdef int await_for_work(StreamRef stream, Memory memory) except -1:
    """Make `stream` wait for the memory, but refuse to capture work that would need `protect_until` afterwards."""
    memory.check_present()
    if memory.needs_protection(stream):
        stream.refuse_capture("work on an array of another stream; use torch or CuPy arrays on their current stream")
    return await_memory(stream, memory)


cdef int note_work(StreamRef stream, Memory memory, int64_t since, int flags) except -1:
    """Make what `stream` now holds the memory's pending work. `since` is the clock when the memory was awaited."""
    global clock
    cdef bint is_other_stream = not stream.is_same(memory.write_stream)
    cdef bint must_protect = memory.needs_protection(stream)
    cdef bint is_consumed = has_other_consumers(stream, memory)
    cdef bint needs_event = must_protect or is_consumed or stream.thread != 0 or (flags & RECORD_EVENT) != 0
    cdef Event event = None
    if is_other_stream:
        memory.needs_fence = True
        if not flags & WRITES:  # A stream that only reads may be gone by the time an event is wanted.
            needs_event = True
    # With an event, any stream can reuse temporary memory. Only the legacy stream is sure to come back for its own.
    if memory.is_temporary and (memory.needs_fence or stream.handle != LEGACY_STREAM):
        needs_event = True
    if needs_event and stream.is_capturing():
        needs_event = False

    # Waiting and recording release the GIL. If another thread notes work meanwhile, ours must follow that too.
    while memory.stamp > since or (needs_event and event is None):
        if memory.stamp > since:
            since = clock
            await_memory(stream, memory)
        if needs_event:
            event = stream.record()
    clock += 1
    memory.last_stream, memory.event, memory.stamp = stream, event, clock
    if flags & WRITES:
        memory.write_stream = stream
    if must_protect:
        memory.protect_until(stream, event)
    if is_consumed and event is not None:
        for consumer in running_consumers(stream, memory):
            with OnDevice((<StreamRef>consumer).device):
                (<StreamRef>consumer).wait(event)
    return 0


cdef int64_t await_job(StreamRef stream, const Job* job) except -1:
    """Make `stream` wait for the pending work of the job's device operands. Return the clock, for `note_job`."""
    cdef int64_t since = clock
    cdef int operand
    release_finished()
    for operand in range(job.operands):
        if is_on_device(job, operand):
            await_for_work(stream, memory_of(<Tensor>job.tensors[operand]))
    if has_device_members(job):
        for member in <list>job.members:
            await_for_work(stream, memory_of(<Tensor>member))
    return since


cdef int note_job(StreamRef stream, const Job* job, int64_t since, int flags) except -1:
    """Make the job the pending work of its device operands. A failed job may have queued some work too."""
    cdef int operand
    try:
        for operand in range(job.operands):
            if is_on_device(job, operand):
                memory = memory_of(<Tensor>job.tensors[operand])
                note_work(stream, memory, since, (flags | WRITES) if is_output(job, operand) else 0)
        if has_device_members(job):
            for member in <list>job.members:
                note_work(stream, memory_of(<Tensor>member), since, flags)
    except BaseException:
        # No event covers what was queued, so let it finish before its memory is given up.
        with suppress(CudaError):
            if not stream.is_capturing():
                stream.synchronize()
        raise
    return 0


cdef inline bint is_on_device(const Job* job, int operand) noexcept:
    return job.tensors[operand] != NULL and (<Tensor>job.tensors[operand]).device_index != HOST


cdef inline bint has_device_members(const Job* job) except -1:
    """Return whether `job.members` holds device arrays. They are all on the host, or all on the job's device."""
    return job.members != NULL and len(<list>job.members) and (<Tensor>(<list>job.members)[0]).device_index != HOST


cdef int move_to_stream(Tensor tensor, StreamRef stream) except -1:
    """Make `stream` the tensor's stream, and count whatever is queued there now as part of its pending work."""
    cdef Job job
    start_job(&job, tensor)
    with OnDevice(stream.device):
        submit(stream, &job, work=NULL, context=NULL, flags=RECORD_EVENT)
    return 0


cdef Event ready_event_of(Tensor tensor):
    """Return the event that ends the tensor's pending work.

    Even on an idle stream a new event takes a while to finish. So the stream is asked first, and if it is idle the
    event is marked as done.
    """
    cdef Memory memory = memory_of(tensor)
    cdef StreamRef last
    cdef bint is_open_ended
    cdef int64_t stamp
    cdef int status
    with cython.critical_section(DEVICE_GUARD):
        is_open_ended = (
            may_hold_unseen_work(memory.write_stream, memory) or may_hold_unseen_work(memory.producer, memory)
            or has_other_consumers(None, memory)
        )
        last, stamp = memory.work_stream() if is_open_ended else memory.last_stream, memory.stamp
        if is_open_ended and last.is_private and memory.consumers is not None:  # It is busy with later uploads.
            last = memory.consumers[0]
        if memory.event is not None and not is_open_ended:
            return memory.event
    with OnDevice(last.device):
        last.refuse_capture("a wait by the host")
        await_memory(last, memory)
        status = cu.cuStreamQuery(last.handle)
        if status != NOT_READY:
            check(status, "cuStreamQuery")
        event = last.record() if is_open_ended else memory.pending_event()
        if status == 0 and memory.stamp == stamp:
            event.done = True
    return event
