"""Streams: ours, and anyone else's."""
cimport cython
from libc.stdint cimport UINT64_MAX

from interop._device cimport DEVICE_GUARD, LEGACY_STREAM, PER_THREAD_STREAM, name_publicly

from .devices cimport OnDevice, current_device, device_of_context, get_device, parse_device
from .driver cimport CAPTURE_IMPLICIT, check, cu, start_driver
from .events cimport hold_until, new_event, release_finished

import operator
import sys
from contextlib import suppress

from .errors import CudaError

cdef enum:
    NON_BLOCKING = 1
    CAPTURE_UNSUPPORTED = 900


@cython.no_gc
@cython.freelist(8)
cdef class Queue:
    """Anyone's stream, with its device. The methods need that device to be entered."""

    cdef bint is_same(self, Queue other) noexcept:
        return self.stream == other.stream and self.device is other.device and self.thread == other.thread

    cdef bint is_capturing(self) except -1:
        """Say whether work on it goes into a graph. Raise if any use of it would spoil another stream's capture."""
        cdef int state = 0, status = cu.cuStreamIsCapturing(self.stream, &state)
        if status == CAPTURE_IMPLICIT:
            raise CudaError(
                "the default stream cannot be used while a blocking stream is captured in a CUDA graph; work on "
                "another stream, as prefetch does, or capture one that is made with non_blocking=True",
                status, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
            )
        check(status, "cuStreamIsCapturing")
        return state != 0

    cdef int refuse_capture(self, str work) except -1:
        if self.is_capturing():
            raise CudaError(
                f"the stream is being captured in a CUDA graph, which cannot hold {work}",
                CAPTURE_UNSUPPORTED, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
            )
        return 0

    cdef uint64_t identify(self) except 0:
        """Not during a capture."""
        cdef uint64_t number = 0
        if not self.identity:
            check(cu.cuStreamGetId(self.stream, &number), "cuStreamGetId")
            self.identity = number + 1
        return self.identity

    cdef int wait(self, Event event) except -1:
        """A graph cannot wait for work outside it, nor one thread's stream be named on another. Then the host waits."""
        cdef int status
        if event.done:
            return 0
        if self.is_capturing() or (self.thread and self.thread != this_thread()):
            return event.wait_on_host()
        with nogil:
            status = cu.cuStreamWaitEvent(self.stream, event.event, 0)
        return check(status, "cuStreamWaitEvent")

    cdef Event record(self):
        cdef int status
        self.refuse_capture("a wait by another stream or by the host; give every array and call the captured stream")
        cdef Event event = new_event(self.device)
        with nogil:
            status = cu.cuEventRecord(event.event, self.stream)
        check(status, "cuEventRecord")
        return event

    cdef int drain(self) except -1:
        cdef int status
        with nogil:
            status = cu.cuStreamSynchronize(self.stream)
        return check(status, "cuStreamSynchronize")

    cdef Event keep_until_done(self, object value, bint wait):
        """For host memory that a queued copy uses. Waits for the copy, or else holds `value` and gives the event."""
        cdef Event event = None
        try:
            if wait:
                self.drain()
            else:
                event = self.record()
                self.hold(event, value)
        except BaseException:
            with suppress(CudaError):
                self.drain()
            raise
        return event

    cdef int hold(self, Event event, object value) except -1:
        return hold_until((self.device.ordinal, self.stream, self.thread), event, value)


@cython.final
@cython.internal
@cython.no_gc
cdef class OwnedStream:
    cdef Device device
    cdef Handle stream

    def __dealloc__(self):
        if self.stream:
            with cython.critical_section(DEVICE_GUARD):
                self.device.dropped_streams.append(self.stream)


cdef class Stream:
    """Stream(device=None)

    A CUDA stream that does not wait for the default stream. Any `stream=` takes it.
    """

    def __init__(self, device=None):
        cdef OwnedStream owned = OwnedStream.__new__(OwnedStream)
        cdef Handle made = 0
        owned.device = parse_device(device) or current_device()
        with OnDevice(owned.device):
            destroy_dropped_streams(owned.device)
            check(cu.cuStreamCreate(&made, NON_BLOCKING), "cuStreamCreate")
            owned.stream = made
        self.queue = make_queue(owned.device, made)
        self.queue.keep = owned

    def __reduce__(self):
        raise TypeError("a Stream cannot be copied or pickled; make a new one")

    def __repr__(self):
        return f"<Stream {self.handle:#x} on {queue_of(self).device}>"

    def __cuda_stream__(self):
        return 0, self.handle

    @property
    def handle(self):
        """The driver's CUstream, valid while this object lives."""
        return queue_of(self).stream

    def synchronize(self):
        """Block until all work on this stream has finished."""
        with OnDevice(queue_of(self).device):
            self.queue.refuse_capture("a wait by the host")
            self.queue.drain()
            release_finished()


name_publicly(Stream, "interop_cuda.Stream")


cdef inline Queue queue_of(Stream stream):
    if stream.queue is None:
        raise ValueError("this Stream has not been initialised")
    return stream.queue


cdef Queue make_queue(Device device, Handle stream):
    if stream == LEGACY_STREAM and device.legacy_queue is not None:
        return <Queue>device.legacy_queue
    cdef Queue queue = Queue.__new__(Queue)
    queue.device, queue.stream = device, stream
    if stream == PER_THREAD_STREAM:
        queue.thread = this_thread()
    elif stream == LEGACY_STREAM:
        with cython.critical_section(DEVICE_GUARD):
            if device.legacy_queue is None:
                device.legacy_queue = queue
    return queue


cdef Queue current_queue(Target framework, Device device):
    """Return the queue of a framework's current stream."""
    handle, owner = framework.current_stream(device.ordinal)
    cdef Queue queue = make_queue(device, <Handle>handle or LEGACY_STREAM)
    if queue.stream > PER_THREAD_STREAM:
        queue.keep = owner
    return queue


def for_staging(stream, Device device not None):
    """Return a Stream for the same work as `stream`, on which every new buffer is temporary memory."""
    cdef Queue given = queue_on(stream, device), queue = Queue.__new__(Queue)
    cdef Stream staging = Stream.__new__(Stream)
    queue.device, queue.stream, queue.thread, queue.keep = given.device, given.stream, given.thread, given.keep
    queue.is_for_staging, staging.queue = True, queue
    return staging


cdef Queue queue_for(object stream, Device device):
    """Return the queue of a `stream=` argument. `device` is for a default stream that does not say whose it is."""
    cdef Handle context = 0
    if stream is None:
        return make_queue(device or current_device(), LEGACY_STREAM)
    if isinstance(stream, Stream):
        return queue_of(<Stream>stream)
    cdef Handle handle = handle_of(stream)
    cdef Device named = None if type(stream) is int else device_named_by(stream)
    cdef Queue queue = make_queue(named or device or current_device(), handle)
    if queue.stream > PER_THREAD_STREAM:
        start_driver()
        queue.keep = stream
        if not queue.is_capturing():  # asking would spoil the capture, which is on the current device
            check(cu.cuStreamGetCtx(queue.stream, &context), "cuStreamGetCtx")
            queue.device = device_of_context(context)
    return queue


cpdef Queue queue_on(object stream, Device device):
    """Like `queue_for`, but the stream must belong to `device`, if there is one."""
    cdef Queue queue = queue_for(stream, device)
    if device is not None and device is not queue.device:
        raise ValueError(f"stream belongs to {queue.device}, but the work is on {device}; pass a stream of {device}")
    return queue


cdef Device device_named_by(object stream):
    """Return the device that a framework's stream object says it is on, or None. CuPy's default streams say -1."""
    for holder in (stream, getattr(stream, "device", None)):
        ordinal = getattr(holder, "device_index", getattr(holder, "device_id", None))
        if isinstance(ordinal, int) and ordinal >= 0:
            return get_device(ordinal)
    return None


cdef Handle handle_of(object stream) except 0:
    if hasattr(stream, "__index__") and not isinstance(stream, bool) and not hasattr(stream, "__cuda_stream__"):
        handle = operator.index(stream)
    else:
        handle = handle_in(stream)
    if not 0 <= handle <= UINT64_MAX:
        raise ValueError(f"stream is {handle}, which is no stream handle; pass None for the default stream")
    return handle or LEGACY_STREAM  # the meaning of 0 depends on a setting of cuda.bindings


cdef object handle_in(object stream):
    """torch before 2.10, CuPy before 14 and `torch.Stream` have no `__cuda_stream__`."""
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    if hasattr(stream, "cuda_stream"):
        return stream.cuda_stream
    if hasattr(stream, "ptr") and hasattr(stream, "wait_event"):
        return stream.ptr
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(stream, torch.Stream) and stream.device.type == "cuda":
        fields = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        return torch.cuda.Stream(**fields).cuda_stream
    raise TypeError(f"stream is {stream!r}; pass a CUDA stream of any framework, or an integer handle")


cdef int destroy_dropped_streams(Device device) except -1:
    while device.dropped_streams:
        check(cu.cuStreamDestroy(device.dropped_streams[-1]), "cuStreamDestroy")
        device.dropped_streams.pop()
    return 0
