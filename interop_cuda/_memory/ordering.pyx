"""Keeps the work on each piece of memory in order, across streams and threads.

A memory's *pending work* is what this package has queued on it, or knows to be queued. New work must follow that. On
the stream that last used the memory it does so anyway; any other stream waits for an event.

That event is recorded only when another stream needs it, unless that would be too late: a per-thread stream cannot be
named from another thread, and a stream that only read the memory may be gone by then.

Once others know the memory's address, they may queue work on its stream, or on its producer's, at any time. An old
event would miss that work, so each wait for such a stream records a new one.
"""
cimport cython
from libc.stdint cimport int64_t

from interop._device cimport DEVICE_GUARD, HOST, LEGACY_STREAM, is_output, start_job

from .._runtime.devices cimport OnDevice
from .._runtime.driver cimport NOT_READY, check, cu
from .._runtime.events cimport release_finished
from .._runtime.streams cimport this_thread
from .owners cimport memory_of

from contextlib import suppress

from .._runtime.errors import CudaError

cdef int64_t clock = 0  # counts the calls of `note_work`, so that a thread can tell if another has got in between


cdef int submit(StreamRef stream, Job* job, Work work, void* context, int flags) except -1:
    """Queue some work after all that is pending on the job's memory, and make it that memory's pending work.

    The device must be current. `work` may be NULL, to count whatever `stream` holds already. The .pxd lists the flags.
    """
    if stream.handle == LEGACY_STREAM and not flags & CAPTURE_CHECKED:
        stream.is_capturing()  # which raises if using it would invalidate a capture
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


cdef bint is_in_order(StreamRef stream, Memory memory) noexcept:
    """Return whether new work on `stream` would follow the memory's pending work without any wait."""
    with cython.critical_section(DEVICE_GUARD):
        return stream.is_same(memory.last_stream) and not (
            must_catch_up(stream, memory.write_stream, memory) or must_catch_up(stream, memory.producer, memory)
        )


cdef bint catch_up(StreamRef stream, StreamRef other, Memory memory) except -1:
    """Make `stream` wait for all that `other` holds now, if it must, and return whether it has."""
    if not must_catch_up(stream, other, memory):
        return False
    with OnDevice(other.device):
        if memory.event is not None and other.is_capturing():  # work that is being captured is not running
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
    if not (stream.is_same(memory.last_stream) or (covers_last and memory.stamp == stamp)):
        stream.wait(memory.pending_event())
    return 0


cdef int await_for_work(StreamRef stream, Memory memory) except -1:
    """Do `await_memory`, but first refuse to capture work that would need `protect_until` afterwards."""
    memory.check_present()
    if memory.needs_protection(stream):
        stream.refuse_capture("work on an array of another stream; use torch or CuPy arrays on their current stream")
    return await_memory(stream, memory)


cdef int note_work(StreamRef stream, Memory memory, int64_t since, int flags) except -1:
    """Make what `stream` now holds the memory's pending work. `since` is the clock when the memory was awaited."""
    global clock
    cdef bint is_other_stream = not stream.is_same(memory.write_stream)
    cdef bint must_protect = memory.needs_protection(stream)
    cdef bint needs_event = must_protect or stream.thread != 0 or (flags & RECORD_EVENT) != 0
    cdef Event event = None
    if is_other_stream:
        memory.needs_fence = True
        if not flags & WRITES:  # a stream that only reads may be gone by the time an event is wanted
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
    """Call `note_work` for each device operand. Do so after a failure too, since some work may have been queued."""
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
        )
        last, stamp = memory.work_stream() if is_open_ended else memory.last_stream, memory.stamp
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
