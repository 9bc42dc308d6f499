"""CudaBuffer, and the ways to get one without an upload."""

from typing import Any, Self

import interop
from interop import Layout, Tensor
from interop._device import Conversion, Reading, mark_written, note_copy, release, view_array

from ._memory.arrays import describe
from ._memory.owners import memory_of, order_on, pending_event
from ._memory.pinned import is_pinned
from ._runtime.devices import parse_device
from ._runtime.driver import bindings
from ._runtime.streams import Event, StreamLike, queue_on
from ._transfer.chunks import receive, receive_pinned
from ._transfer.copy import allocate


class CudaBuffer(Tensor):
    """A Tensor in device memory. Its views share the memory, its stream and its pending work."""

    __module__ = "interop_cuda"
    __slots__ = ()

    @property
    def ready_event(self) -> Event:
        """The end of the work that this package has queued on the memory so far."""
        return pending_event(self)

    def is_ready(self) -> bool:
        """Whether that work has finished. Never blocks."""
        return self.ready_event.is_ready()

    def synchronize(self) -> None:
        """Block until that work has finished."""
        self.ready_event.synchronize()

    def to_host(self, *, out: Any = None, wait: bool = True) -> Any:
        """Download, on the buffer's stream, to a new NumPy array or to `out`, and return that.

        With `wait=False`, `out` must be pinned and row-major, and the result is an Event to wait for before reading it.
        """
        queue = memory_of(self).queue
        if out is None and wait:
            out = interop.to_numpy(interop.empty(self.shape, self.dtype))
        target = None if out is None else Conversion(self, self.dtype, out=out).out
        if isinstance(target, CudaBuffer):
            raise ValueError(f"out is on {target.device}; to_host fills host arrays, and interop.convert device arrays")
        if target is None or not (wait or not target.size or (target.is_row_major and is_pinned(target))):
            raise ValueError("wait=False needs an out that is pinned and row-major; get one from pinned_empty")
        note_copy(self.nbytes, "download")
        mark_written(out)
        with queue.device.current():
            if not wait:
                return receive_pinned(queue, self, target)
            if target.size:
                receive(queue, self, target)
        return out

    def close(self) -> None:
        """Drop this object's reference to the memory. Views and exported arrays keep theirs."""
        release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3. Waits on the host, because some consumers ignore the stream entry."""
        # NumPy's own types are built in; those of ml_dtypes have no type string.
        if self.dtype.numpy.isbuiltin != 1:
            raise AttributeError(f"the CUDA Array Interface cannot name {self.dtype}; use DLPack")
        export_on_host(self)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.numpy.str,
            "data": (self.data_ptr if self.size else 0, self.readonly),
            "strides": None if self.is_row_major else self.strides,
            "stream": None,
        }


def export_on_host(buffer: Tensor) -> None:
    """Prepare for a consumer whose stream is unknown."""
    memory_of(buffer).needs_fence = True
    pending_event(buffer).synchronize()


def empty(
    shape: Any, dtype: Any, *, layout: Layout | str | None = None, device: object = None, stream: StreamLike = None
) -> CudaBuffer:
    """An uninitialised row-major buffer that work on `stream` may use at once."""
    wanted = describe(shape, dtype, layout)
    queue = queue_on(stream, parse_device(device))
    with queue.device.current():
        buffer = allocate(CudaBuffer, queue, wanted.shape, wanted.dtype, wanted.layout)
        order_on(queue, buffer)
    return buffer


def as_cuda_buffer(x: Any, *, stream: StreamLike = None) -> CudaBuffer:
    """View any framework's device array without a copy. `stream` becomes its stream, ordered after pending work."""
    bindings()
    buffer = view_array(x, "x", Reading(lasts=True, stream=stream))
    if not isinstance(buffer, CudaBuffer):
        raise TypeError(f"x is a {type(x).__name__} in host memory; upload it with to_cuda_buffer")
    if stream is not None:
        queue = queue_on(stream, memory_of(buffer).queue.device)
        with queue.device.current():
            order_on(queue, buffer)
    return buffer
