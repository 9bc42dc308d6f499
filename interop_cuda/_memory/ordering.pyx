"""Keeps the work on each piece of memory in order, across streams and threads.

Work on the stream that last used the memory needs nothing. An event is recorded only when another stream asks, unless
that would be too late: a per-thread stream cannot be named from elsewhere, and a stream that is not home may be gone.
"""
cimport cython
from libc.stdint cimport int64_t

from interop._device cimport DEVICE_GUARD, HOST, LEGACY_STREAM, is_output, start_job

from .._runtime.devices cimport OnDevice
from .._runtime.driver cimport NOT_READY, check, cu
from .._runtime.events cimport release_finished
from .owners cimport memory_of

from contextlib import suppress

from .._runtime.errors import CudaError

cdef int64_t clock = 0  # counts the pieces of work noted


cdef int submit(Queue queue, Job* job, Work work, void* context, int flags) except -1:
    """Queue some work after all that is pending on the job's memory, and make it that memory's pending work.

    The device must be entered. `work` may be NULL, to count whatever `queue` holds already.
    """
    if queue.stream == LEGACY_STREAM and not flags & ASKED_ABOUT_CAPTURE:
        queue.is_capturing()  # which raises if using it would spoil a capture
    cdef int64_t since = await_job(queue, job)
    try:
        return work(queue, job, context) if work else 0
    finally:
        note_job(queue, job, since, flags)


cdef int await_memory(Queue queue, Memory memory) except -1:
    if not queue.is_same(memory.last):
        queue.wait(memory.pending())
    return 0


cdef int await_for_work(Queue queue, Memory memory) except -1:
    if memory.concerns_others(queue):
        queue.refuse_capture("work on an array of another stream; use torch or CuPy arrays on their current stream")
    return await_memory(queue, memory)


cdef int note_work(Queue queue, Memory memory, int64_t since, int flags) except -1:
    """Makes what `queue` now holds the memory's pending work. `since` is the clock when it was awaited."""
    global clock
    cdef bint visiting = not queue.is_same(memory.home), tells = memory.concerns_others(queue)
    cdef bint marks = tells or queue.thread != 0 or (flags & MARKS_END) != 0 or (visiting and not flags & WRITES)
    cdef Event event = None
    memory.needs_fence |= visiting
    # Another stream can reuse a temporary after its event. The legacy stream alone is sure to come back for its own.
    marks |= memory.is_temporary and (memory.needs_fence or queue.stream != LEGACY_STREAM)
    marks = marks and not queue.is_capturing()
    while memory.stamp > since or (marks and event is None):
        if memory.stamp > since:  # another thread has got in between
            since = clock
            await_memory(queue, memory)
        if marks:
            event = queue.record()
    clock += 1
    memory.last, memory.event, memory.stamp = queue, event, clock
    if flags & WRITES:
        memory.home = queue
    return memory.tell_others(queue, event) if tells else 0


cdef int64_t await_job(Queue queue, const Job* job) except -1:
    """Orders `queue` after the work on the job's device operands. Give the result to `note_job`."""
    cdef int64_t since = clock
    cdef int operand
    release_finished()
    for operand in range(job.operands):
        if is_on_device(job, operand):
            await_for_work(queue, memory_of(<Tensor>job.tensors[operand]))
    if has_device_members(job):
        for member in <list>job.members:
            await_for_work(queue, memory_of(<Tensor>member))
    return since


cdef int note_job(Queue queue, const Job* job, int64_t since, int flags) except -1:
    """Call it after a failure too, since part of the work may have been queued."""
    cdef int operand
    try:
        for operand in range(job.operands):
            if is_on_device(job, operand):
                memory = memory_of(<Tensor>job.tensors[operand])
                note_work(queue, memory, since, flags | WRITES if is_output(job, operand) else 0)
        if has_device_members(job):
            for member in <list>job.members:
                note_work(queue, memory_of(<Tensor>member), since, flags)
    except BaseException:
        # No event covers what was queued, so let it finish before its memory is given up.
        with suppress(CudaError):
            if not queue.is_capturing():
                queue.drain()
        raise
    return 0


cdef inline bint is_on_device(const Job* job, int operand) noexcept:
    return job.tensors[operand] != NULL and (<Tensor>job.tensors[operand]).device_index != HOST


cdef inline bint has_device_members(const Job* job) except -1:
    """The members of a job are all on the host, or all on its device."""
    return job.members != NULL and len(<list>job.members) and (<Tensor>(<list>job.members)[0]).device_index != HOST


cdef int move_home(Tensor tensor, Queue queue) except -1:
    """Makes `queue` the tensor's stream, and whatever is queued there now part of its pending work."""
    cdef Job job
    start_job(&job, tensor)
    with OnDevice(queue.device):
        submit(queue, &job, NULL, NULL, MARKS_END)
    return 0


cdef Event ready_event_of(Tensor tensor):
    """An event recorded on an idle stream takes a while to finish, so the stream is asked first."""
    cdef Memory memory = memory_of(tensor)
    cdef Queue last
    cdef int64_t stamp
    cdef int status
    with cython.critical_section(DEVICE_GUARD):
        last, stamp = memory.last, memory.stamp
        if memory.event is not None:
            return memory.event
    with OnDevice(last.device):
        last.refuse_capture("a wait by the host")
        status = cu.cuStreamQuery(last.stream)
        if status != NOT_READY:
            check(status, "cuStreamQuery")
        event = memory.pending()
        event.done |= status == 0 and memory.stamp == stamp
    return event
