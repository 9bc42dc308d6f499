"""Everything that the core package calls here."""

from typing import Any

from interop import Tensor
from interop._device import Conversion, wrap_memory

from ._buffer import CudaBuffer, export_on_host
from ._memory.owners import ForeignMemory, memory_of
from ._runtime.devices import Device, current_device, describe_pointer, device_count, get_device
from ._runtime.driver import CudaError, call
from ._runtime.streams import LEGACY_STREAM, Queue, queue_for
from ._upload import run_conversion, to_cuda_buffer

_NO_ORDERING = -1


def import_stream(device: int, stream: Any) -> int:
    """The stream that a DLPack producer must order after its work. `device` is -1 for managed memory."""
    return _import_queue(current_device() if device < 0 else get_device(device), stream).handle


def adopt(raw: Tensor, device: int | None, producer_stream: int | None, stream: Any) -> CudaBuffer:
    """Wrap foreign device memory, which `raw` describes and keeps alive."""
    home = _device_holding(raw, stream) if device is None else get_device(device)
    if producer_stream == 0:
        raise ValueError("x's __cuda_array_interface__ names stream 0, which is forbidden; it must say 1, 2 or None")
    producer = _import_queue(home, stream) if producer_stream is None else queue_for(producer_stream, home)
    memory = ForeignMemory(producer if producer.device is home else _import_queue(home, stream), producer, raw)
    with producer.device.current():
        memory.event = producer.record()
    return wrap_memory(
        CudaBuffer,
        raw.data_ptr,
        raw.shape,
        raw.strides,
        raw.dtype,
        readonly=raw.readonly,
        device=home.ordinal,
        owner=memory,
    )


def before_export(buffer: CudaBuffer, stream: int | None) -> None:
    """Order a DLPack consumer's stream after the pending work, without blocking the host."""
    if stream is not None and not (stream == _NO_ORDERING or 0 < stream < 1 << 64):
        raise ValueError(f"stream is {stream}; DLPack takes a stream handle, 1 or 2 for a default stream, or -1")
    memory = memory_of(buffer)
    memory.needs_fence = True
    with memory.queue.device.current():
        if stream != _NO_ORDERING:
            Queue(memory.queue.device, stream or LEGACY_STREAM).wait(memory.event)


def before_unordered_export(buffer: CudaBuffer) -> None:
    export_on_host(buffer)


def convert(conversion: Conversion) -> CudaBuffer:
    return run_conversion(memory_of(conversion.source).queue, conversion)


def upload(tensor: Tensor) -> CudaBuffer:
    return to_cuda_buffer(tensor)


def download(buffer: CudaBuffer) -> Any:
    return buffer.to_host()


def status() -> str:
    try:
        # Asking by handle starts no context, which would take memory on every GPU.
        handles = [call("cuDeviceGet", ordinal) for ordinal in range(device_count())]
        names = [call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode() for handle in handles]
        version = call("cuDriverGetVersion")
    except CudaError as error:
        return f"not available: {error}"
    return f"driver {version // 1000}.{version % 1000 // 10}; {', '.join(names)}"


def _import_queue(device: Device, stream: Any) -> Queue:
    queue = queue_for(stream, device)
    return queue if queue.device is device else Queue(device, LEGACY_STREAM)


def _device_holding(raw: Tensor, stream: Any) -> Device:
    if not raw.size:
        return queue_for(stream, None).device
    pointer = describe_pointer(raw.data_ptr)
    if pointer is None:
        raise BufferError(f"x claims to be on a GPU, but CUDA does not know its address {raw.data_ptr:#x}")
    return get_device(pointer.ordinal)
