"""CUDA events, and the objects that are kept alive until an event has finished.

The cdef functions and methods need a device to be current.
"""
cimport cython

from interop._device cimport DEVICE_GUARD, name_publicly

from .devices cimport OnDevice, synchronize_device
from .driver cimport NOT_READY, check, cu

from collections import deque

cdef enum:
    DISABLE_TIMING = 2  # CU_EVENT_DISABLE_TIMING

cdef dict held = {}  # for each stream, the (event, value) pairs in the order in which they will finish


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
    finished = []  # dropped last, since a deleter can run any code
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
