"""CUDA streams, the events that are recorded on them, and the parsing of `stream=` arguments.

`Stream` is the public class, which creates a stream and owns it. Inside the package every stream, whoever made it, is a
`StreamRef`. The cdef functions and methods that work with events need a device to be current.
"""
cimport cython
from libc.stdint cimport UINT64_MAX, uint64_t

from interop._device cimport DEVICE_GUARD, LEGACY_STREAM, PER_THREAD_STREAM, Target, name_publicly

from .devices cimport (CAPTURE_IMPLICIT, NOT_READY, Device, Handle, OnDevice, call_keeping_context, check, cu,
                       current_device, device_of_context, get_device, parse_device, start_driver, synchronize_device)

import operator
import sys
from collections import deque
from contextlib import suppress

from .errors import CudaError

cdef enum:
    DISABLE_TIMING = 2  # CU_EVENT_DISABLE_TIMING

    NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
    CAPTURE_UNSUPPORTED = 900  # CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

cdef dict held = {}  # This maps each stream to its (event, value) pairs, in the order in which they will finish.


@cython.no_gc
cdef class Event:
    """A CUDA event, which marks the end of some queued work.

    An Event is not made directly. It comes from `CudaBuffer.ready_event` or `CudaBuffer.to_host(wait=False)`.

    Example:
        >>> event = interop_cuda.to_cuda_buffer(np.ones(4)).ready_event
        >>> event.synchronize()
        >>> event.is_ready()
        True
    """

    def __init__(self):
        raise TypeError("an Event comes from CudaBuffer.ready_event or CudaBuffer.to_host(wait=False)")

    def __dealloc__(self):
        if self.event:
            with cython.critical_section(DEVICE_GUARD):
                self.device.spare_events.append(self.event)

    def __reduce__(self):
        raise TypeError("an Event cannot be copied or pickled")

    @property
    def handle(self):
        """The driver's CUevent as an integer. It is valid while this object lives."""
        return self.event

    def is_ready(self):
        """Return whether the work has finished, without blocking."""
        with OnDevice(self.device):
            self.has_finished()
            release_finished()
        return self.done

    def synchronize(self):
        """Block until the work has finished."""
        with OnDevice(self.device):
            self.wait_on_host()
            release_finished()

    cdef bint has_finished(self) except -1:
        """Ask the driver whether the work has finished, unless that is known already."""
        cdef int status
        if not self.done:
            status = cu.cuEventQuery(self.event)
            if status != NOT_READY:
                check(status, "cuEventQuery")
                self.done = True
        return self.done

    cdef int wait_on_host(self) except -1:
        """Block this thread, without the GIL, until the work has finished."""
        cdef int status
        if not self.done:
            with nogil:
                status = cu.cuEventSynchronize(self.event)
            check(status, "cuEventSynchronize")
            self.done = True
        return 0


name_publicly(Event, "interop_cuda.Event")


cdef Event new_event(Device device):
    """Return an Event that has not been recorded yet. It reuses the handle of a dropped one if it can."""
    cdef Event event = Event.__new__(Event)
    cdef Handle made = 0
    event.device = device
    if device.spare_events:
        made = device.spare_events.pop()
    else:
        check(cu.cuEventCreate(&made, DISABLE_TIMING), "cuEventCreate")
    event.event = made
    return event


cdef Event fence_context(Device device):
    """Return a *fence*: an event that follows all the work now queued on the device, whoever queued it.

    Recording one invalidates any graph capture that is under way on the device. A driver older than CUDA 12.5 has no
    such events, so there the host waits for the device instead.
    """
    cdef Event event = new_event(device)
    cdef int status
    if not cu.cuCtxRecordEvent:
        synchronize_device(device)
        event.done = True
        return event
    with nogil:
        status = cu.cuCtxRecordEvent(device.context, event.event)
    check(status, "cuCtxRecordEvent")
    return event


cdef int hold_until(object stream_key, Event event, object value) except -1:
    """Keep `value` alive until `event` has finished. `stream_key` identifies the stream on which it was recorded."""
    held.setdefault(stream_key, deque()).append((event, value))
    return 0


cdef int release_finished() except -1:
    """Drop the objects that `hold_until` has kept for work that has now finished."""
    cdef Event event
    if not held:
        return 0
    finished = []  # These are dropped last, since a deleter can run any code.
    for stream_key, entries in list(held.items()):
        while entries:
            event = entries[0][0]
            try:
                if not event.has_finished():
                    break
            except BaseException:
                # An event that cannot be asked would fail every later call too.
                finished.append(entries.popleft())
                event.wait_on_host()
                raise
            finished.append(entries.popleft())
        if not entries and held.get(stream_key) is entries:
            del held[stream_key]
    return 0


cdef int destroy_spare_events(Device device) except -1:
    """Destroy the event handles that were kept for reuse."""
    while device.spare_events:
        check(cu.cuEventDestroy(device.spare_events[-1]), "cuEventDestroy")
        device.spare_events.pop()
    return 0


@cython.no_gc
@cython.freelist(8)
cdef class StreamRef:
    """A reference to any library's CUDA stream, with its device. The methods need that device to be current."""

    cdef bint is_same(self, StreamRef other) noexcept:
        """Return whether both refer to the same stream. A default stream's handle alone does not tell."""
        return self.handle == other.handle and self.device is other.device and self.thread == other.thread

    cdef bint is_capturing(self) except -1:
        """Return whether the stream is being captured in a CUDA graph.

        Raise CudaError if it is the legacy stream and using it would invalidate the capture of another stream.
        """
        cdef int state = 0
        cdef int status = cu.cuStreamIsCapturing(self.handle, &state)
        if status == CAPTURE_IMPLICIT:
            raise CudaError(
                "the default stream cannot be used while a blocking stream is captured in a CUDA graph; work on "
                "another stream, as prefetch does, or capture one that is made with non_blocking=True",
                status, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
            )
        check(status, "cuStreamIsCapturing")
        return state != 0

    cdef bint is_running(self) noexcept:
        """Return whether work on the stream would run, and would neither go into a CUDA graph nor invalidate one."""
        cdef int state = 0
        return not (cu.cuStreamIsCapturing(self.handle, &state) or state)

    cdef int refuse_capture(self, str work) except -1:
        """Raise CudaError if the stream is being captured. `work` describes what a graph cannot hold."""
        if self.is_capturing():
            raise CudaError(
                f"the stream is being captured in a CUDA graph, which cannot hold {work}",
                CAPTURE_UNSUPPORTED, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
            )
        return 0

    cdef uint64_t identify(self) except 0:
        """Return a nonzero number that, unlike the handle, no other stream will ever have. Do not call it in a capture.
        """
        cdef uint64_t number = 0
        if not self.identity:
            check(cu.cuStreamGetId(self.handle, &number), "cuStreamGetId")
            self.identity = number + 1
        return self.identity

    cdef int wait(self, Event event) except -1:
        """Make later work on this stream wait for `event`.

        The host waits instead in two cases: a graph cannot wait for work outside it, and one thread cannot name
        another's per-thread stream.
        """
        cdef int status
        if event.done:
            return 0
        if self.is_capturing() or (self.thread and self.thread != this_thread()):
            return event.wait_on_host()
        with nogil:
            status = cu.cuStreamWaitEvent(self.handle, event.event, 0)
        return check(status, "cuStreamWaitEvent")

    cdef Event record(self):
        """Return a new event that follows all the work now on this stream. Raise CudaError during a capture."""
        cdef int status
        self.refuse_capture("a wait by another stream or by the host; give every array and call the captured stream")
        cdef Event event = new_event(self.device)
        with nogil:
            status = cu.cuEventRecord(event.event, self.handle)
        check(status, "cuEventRecord")
        return event

    cdef int synchronize(self) except -1:
        """Block this thread, without the GIL, until all the work on this stream has finished."""
        cdef int status
        with nogil:
            status = cu.cuStreamSynchronize(self.handle)
        return check(status, "cuStreamSynchronize")

    cdef Event keep_until_done(self, object value, bint wait):
        """Keep `value`, the owner of host memory that a queued copy uses, alive until that copy has finished.

        With `wait`, block until then and return None. Otherwise return the copy's event at once.
        """
        cdef Event event = None
        try:
            if wait:
                self.synchronize()
            else:
                event = self.record()
                self.hold(event, value)
        except BaseException:
            with suppress(CudaError):
                self.synchronize()
            raise
        return event

    cdef int hold(self, Event event, object value) except -1:
        """Keep `value` alive until `event`, which was recorded on this stream, has finished."""
        return hold_until((self.device.ordinal, self.handle, self.thread), event, value)


@cython.final
@cython.internal
@cython.no_gc
cdef class OwnedStream:
    """Owns a stream that this package created. Once dropped, the stream waits for `destroy_dropped_streams`."""

    cdef Device device
    cdef Handle handle

    def __dealloc__(self):
        if self.handle:
            with cython.critical_section(DEVICE_GUARD):
                self.device.dropped_streams.append(self.handle)


cdef class Stream:
    """Stream(device=None)

    A new CUDA stream, whose work does not wait for the default stream.

    Every `stream=` argument takes one, as does any library that knows the `__cuda_stream__` protocol.

    Args:
        device: An index, or a name such as "cuda:1". The default is the device of this thread's current context,
            or else 0.

    Example:
        >>> stream = interop_cuda.Stream()
        >>> buffer = interop_cuda.to_cuda_buffer(np.ones(4), stream=stream)
        >>> stream.synchronize()
        >>> buffer.is_ready()
        True
    """

    def __init__(self, device=None):
        cdef OwnedStream owned = OwnedStream.__new__(OwnedStream)
        cdef Handle made = 0
        owned.device = parse_device(device) or current_device()
        with OnDevice(owned.device):
            destroy_dropped_streams(owned.device)
            check(cu.cuStreamCreate(&made, NON_BLOCKING), "cuStreamCreate")
            owned.handle = made
        self.ref = stream_from_handle(owned.device, made)
        self.ref.keep_alive = owned

    def __reduce__(self):
        raise TypeError("a Stream cannot be copied or pickled; make a new one")

    def __repr__(self):
        return f"<Stream {self.handle:#x} on {ref_of(self).device}>"

    def __cuda_stream__(self):
        """Return the version of this protocol and the stream's handle."""
        return 0, self.handle

    @property
    def handle(self):
        """The driver's CUstream as an integer. It is valid while this object lives."""
        return ref_of(self).handle

    def synchronize(self):
        """Block until all work on this stream has finished."""
        with OnDevice(ref_of(self).device):
            self.ref.refuse_capture("a wait by the host")
            self.ref.synchronize()
            release_finished()


name_publicly(Stream, "interop_cuda.Stream")


cdef inline StreamRef ref_of(Stream stream):
    """Return the StreamRef of a Stream. Raise ValueError if its `__init__` never ran."""
    if stream.ref is None:
        raise ValueError("this Stream has not been initialised")
    return stream.ref


cdef StreamRef stream_from_handle(Device device, Handle handle):
    """Return a StreamRef for a handle on `device`. The legacy stream's is made once for each device."""
    if handle == LEGACY_STREAM and device.legacy_stream is not None:
        return <StreamRef>device.legacy_stream
    cdef StreamRef stream = StreamRef.__new__(StreamRef)
    stream.device, stream.handle = device, handle
    if handle == PER_THREAD_STREAM:
        stream.thread = this_thread()
    elif handle == LEGACY_STREAM:
        with cython.critical_section(DEVICE_GUARD):
            if device.legacy_stream is None:
                device.legacy_stream = stream
    return stream


cdef StreamRef current_stream_of(Target framework, Device device):
    """Return a framework's current stream on `device`."""
    handle, owner = framework.current_stream(device.ordinal)
    cdef StreamRef stream = stream_from_handle(device, <Handle>handle or LEGACY_STREAM)
    if stream.handle > PER_THREAD_STREAM:
        stream.keep_alive = owner
    return stream


def private_stream(Device device not None):
    """Return a new Stream that no user will see, so that all the work on it is this package's."""
    cdef Stream stream = Stream(device.ordinal)
    stream.ref.is_private = True
    return stream


def for_staging(stream, Device device not None):
    """Return a Stream for the same CUDA stream as `stream`, on which every new buffer is temporary memory.

    `prefetch` uses it for uploads that are copied into a framework's memory, and that no user sees.
    """
    cdef StreamRef given = parse_stream_on(stream, device)
    cdef StreamRef ref = StreamRef.__new__(StreamRef)
    ref.device, ref.handle = given.device, given.handle
    ref.thread, ref.keep_alive = given.thread, given.keep_alive
    ref.is_for_staging = True
    cdef Stream staging = Stream.__new__(Stream)
    staging.ref = ref
    return staging


cdef StreamRef parse_stream(object stream, Device device):
    """Return the stream that a `stream=` argument names. None is the legacy default stream.

    A default stream that does not name its device is taken to be on `device`, or if that is None on the current one.
    """
    cdef Handle context = 0
    if stream is None:
        return stream_from_handle(device or current_device(), LEGACY_STREAM)
    if isinstance(stream, Stream):
        return ref_of(<Stream>stream)
    cdef Handle handle = handle_of(stream)
    cdef Device named = None if type(stream) is int else device_named_by(stream)
    cdef StreamRef ref = stream_from_handle(named or device or current_device(), handle)
    if ref.handle > PER_THREAD_STREAM:  # The driver knows the device of any stream but the default ones.
        start_driver()
        ref.keep_alive = stream
        if not ref.is_capturing():  # Asking would invalidate the capture, which is on the current device.
            check(cu.cuStreamGetCtx(ref.handle, &context), "cuStreamGetCtx")
            ref.device = device_of_context(context)
    return ref


cpdef StreamRef parse_stream_on(object stream, Device device):
    """Return the stream that a `stream=` argument names. Raise ValueError unless it is on `device`, if given."""
    cdef StreamRef ref = parse_stream(stream, device)
    if device is not None and device is not ref.device:
        raise ValueError(f"stream belongs to {ref.device}, but the work is on {device}; pass a stream of {device}")
    return ref


cpdef Device device_for(Target target, object device, object stream):
    """Return the GPU that `device` names, or else that of `stream`, or else the one that `target` would pick itself."""
    cdef Device chosen = parse_device(device)
    if chosen is not None:
        return parse_stream_on(stream, chosen).device
    start_driver()  # If this fails, its error says more than a framework's would.
    ordinal = call_keeping_context((<object>target).default_device, ())
    return parse_stream(stream, None if ordinal is None else get_device(ordinal)).device


cdef Device device_named_by(object stream):
    """Return the device that a framework's stream object says it is on, or None. CuPy's default streams say -1."""
    for holder in (stream, getattr(stream, "device", None)):
        ordinal = getattr(holder, "device_index", getattr(holder, "device_id", None))
        if isinstance(ordinal, int) and ordinal >= 0:
            return get_device(ordinal)
    return None


cdef Handle handle_of(object stream) except 0:
    """Return the nonzero handle for an integer or a framework's stream object."""
    if hasattr(stream, "__index__") and not isinstance(stream, bool) and not hasattr(stream, "__cuda_stream__"):
        handle = operator.index(stream)
    else:
        handle = handle_in(stream)
    if not 0 <= handle <= UINT64_MAX:
        raise ValueError(f"stream is {handle}, which is no stream handle; pass None for the default stream")
    return handle or LEGACY_STREAM  # The meaning of 0 depends on a setting of cuda.bindings.


cdef object handle_in(object stream):
    """Return the handle that a framework's stream object holds.

    torch before 2.10, CuPy before 14 and `torch.Stream` have no `__cuda_stream__`, so each needs a case of its own.
    """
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
    """Destroy this package's streams that nothing refers to any more. The device must be current."""
    while device.dropped_streams:
        check(cu.cuStreamDestroy(device.dropped_streams[-1]), "cuStreamDestroy")
        device.dropped_streams.pop()
    return 0
