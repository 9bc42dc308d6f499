"""Streams and events, and objects that must outlive queued work."""

import contextlib
import operator
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol, SupportsIndex

from .devices import Device, current_device, device_of_context, parse_device
from .driver import NOT_READY, CudaError, call

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2
_NON_BLOCKING = 1
_DISABLE_TIMING = 2
_FIRST_DRIVER_WITH_CONTEXT_EVENTS = 12050


class _HasCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


StreamLike = _HasCudaStream | SupportsIndex | None
QueueKey = tuple[int, int]

_held: dict[QueueKey, deque[tuple["Event", object]]] = {}
_held_lock = threading.RLock()


class Stream:
    """A CUDA stream that does not wait for the default stream. Any `stream=` takes it."""

    __module__ = "interop_cuda"
    __slots__ = ("__weakref__", "_device", "_handle")

    def __init__(self, device: object = None) -> None:
        self._device = parse_device(device) or current_device()
        with self._device.current():
            destroy_dropped_streams(self._device)
            self._handle = int(call("cuStreamCreate", _NON_BLOCKING))

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._device.dropped_streams.append(self._handle)

    def __reduce__(self) -> str:
        raise TypeError("a Stream cannot be copied or pickled; make a new one")

    def __repr__(self) -> str:
        return f"<Stream {self._handle:#x} on {self._device}>"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle

    @property
    def handle(self) -> int:
        """The driver's CUstream, valid while this object lives."""
        return self._handle

    def synchronize(self) -> None:
        """Block until all work on this stream has finished."""
        with self._device.current():
            call("cuStreamSynchronize", self._handle)
            release_finished()


class Event:
    """The end of some queued work, from `CudaBuffer.ready_event` or `to_host(wait=False)`."""

    __module__ = "interop_cuda"
    __slots__ = ("__weakref__", "_device", "_done", "_handle")
    _device: Device
    _done: bool
    _handle: Any

    def __init__(self) -> None:
        raise TypeError("an Event comes from CudaBuffer.ready_event or CudaBuffer.to_host(wait=False)")

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._device.spare_events.append(self._handle)

    def __reduce__(self) -> str:
        raise TypeError("an Event cannot be copied or pickled")

    @property
    def handle(self) -> int:
        """The driver's CUevent, valid while this object lives."""
        return int(self._handle)

    def is_ready(self) -> bool:
        """Whether the work has finished. Never blocks."""
        with self._device.current():
            ready = has_finished(self)
            release_finished()
        return ready

    def synchronize(self) -> None:
        """Block until the work has finished."""
        with self._device.current():
            if not self._done:
                call("cuEventSynchronize", self._handle)
                self._done = True
            release_finished()


class Queue:
    """Anyone's stream, with its device. The methods need that device to be current."""

    __slots__ = ("device", "handle", "key", "stream")

    def __init__(self, device: Device, handle: int, stream: object = None) -> None:
        self.device = device
        self.handle = handle
        self.stream = stream  # a handle alone does not keep its stream alive
        self.key = (device.ordinal, -threading.get_ident() if handle == PER_THREAD_STREAM else handle)

    def wait(self, event: Event | None) -> None:
        if event is not None and not event._done:
            call("cuStreamWaitEvent", self.handle, event._handle, 0)

    def record(self) -> Event:
        event = _new_event(self.device)
        call("cuEventRecord", event._handle, self.handle)
        return event

    def hold(self, event: Event, value: object) -> None:
        """Keep `value` alive until `event`, which was recorded on this stream, has finished."""
        with _held_lock:
            _held.setdefault(self.key, deque()).append((event, value))

    @contextlib.contextmanager
    def drained_on_error(self) -> Iterator[None]:
        """After an error no event may cover what was queued, so let it finish before its memory is given up."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(CudaError):
                call("cuStreamSynchronize", self.handle)
            raise


def queue_for(stream: StreamLike, device: Device | None) -> Queue:
    """The queue of a `stream=` argument. `device` matters only for the default streams, which every device has."""
    handle = _handle_of(stream)
    if handle <= PER_THREAD_STREAM:
        return Queue(device or current_device(), handle)
    owner = stream._device if isinstance(stream, Stream) else device_of_context(call("cuStreamGetCtx", handle))
    return Queue(owner, handle, stream)


def queue_on(stream: StreamLike, device: Device | None) -> Queue:
    """Like `queue_for`, but the stream must belong to `device`, if there is one."""
    queue = queue_for(stream, device)
    if device not in (None, queue.device):
        raise ValueError(f"stream belongs to {queue.device}, but the work is on {device}; pass a stream of {device}")
    return queue


def _handle_of(stream: StreamLike) -> int:
    if stream is None:
        return LEGACY_STREAM
    if hasattr(stream, "__cuda_stream__"):
        _, handle = stream.__cuda_stream__()
    elif hasattr(stream, "__index__") and not isinstance(stream, bool):
        handle = operator.index(stream)
    else:
        raise TypeError(f"stream is {stream!r}; pass an object with __cuda_stream__, or an integer handle")
    if not 0 <= handle < 1 << 64:
        raise ValueError(f"stream is {handle}, which is no stream handle; pass None for the default stream")
    # The meaning of 0 depends on a setting of cuda.bindings.
    return handle or LEGACY_STREAM


def _new_event(device: Device) -> Event:
    event = Event.__new__(Event)
    event._device = device
    event._done = False
    try:
        event._handle = device.spare_events.pop()
    except IndexError:
        event._handle = call("cuEventCreate", _DISABLE_TIMING)
    return event


def fence(device: Device) -> Event:
    """An event after all work now queued on the current device, whoever queued it."""
    event = _new_event(device)
    if call("cuDriverGetVersion") >= _FIRST_DRIVER_WITH_CONTEXT_EVENTS:
        call("cuCtxRecordEvent", device.context, event._handle)
    else:
        call("cuCtxSynchronize")
    return event


def has_finished(event: Event | None) -> bool:
    if event is None or event._done:
        return True
    try:
        call("cuEventQuery", event._handle)
    except CudaError as error:
        if error.code != NOT_READY:
            raise
        return False
    event._done = True
    return True


def release_finished() -> None:
    """Drop what was held for work that has finished since."""
    if not _held:
        return
    finished = []  # dropped on return, outside the lock, since a deleter can run any code
    with _held_lock:
        for key, entries in list(_held.items()):
            while entries and has_finished(entries[0][0]):
                finished.append(entries.popleft())
            if not entries:
                del _held[key]


def destroy_dropped_streams(device: Device) -> None:
    for handle in _drain(device.dropped_streams):
        call("cuStreamDestroy", handle)


def destroy_spare_events(device: Device) -> None:
    for handle in _drain(device.spare_events):
        call("cuEventDestroy", handle)


def _drain(handles: deque[Any]) -> Iterator[Any]:
    with contextlib.suppress(IndexError):
        while True:
            yield handles.pop()
