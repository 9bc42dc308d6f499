"""Checks of the transfers, of a kernel of each loop shape, and of every dtype's codec."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy

import interop
from interop._device import DTYPE_NAMES, as_dtype

from .._backend import to_cuda_buffer
from .._buffer import CudaBuffer, empty
from .samples import ROW_BYTES, compare, noise

_Operation = Callable[[Any], Any]

_SMALL_ROWS, _LARGE_ROWS = 64, 32 * 1024
_TIMED_SECONDS = 0.05
_MEAN, _SCALE = (123.7, 116.3, 103.5), (0.0171, 0.0175, 0.0174)


@interop.half.fuse(rounding="stochastic")
def _gated_step(weight: Any, gate: Any, rate: Any) -> Any:
    return weight - rate * interop.half.silu(gate) / (interop.half.sqrt(abs(weight)) + 1e-8)


# Each operation takes rows of bytes.
_LOOP_SHAPES: dict[str, _Operation] = {
    "rows: float32 to bfloat16": lambda x: interop.convert(x.reinterpret("float32"), "bfloat16"),
    "rows: a crop at an odd offset": lambda x: interop.convert(x.reinterpret("float16")[:, 3:-2]),
    "rows: half.gelu": lambda x: interop.half.gelu(x.reinterpret("bfloat16")),
    "rows: half.add": lambda x: interop.half.add(x.reinterpret("bfloat16"), x.reinterpret("bfloat16")[::-1]),
    "rows: a fused formula": lambda x: _gated_step(
        x.reinterpret("bfloat16"), x.reinterpret("bfloat16")[::-1], 0.001, seed=1
    ),
    "rows: quantize to fp8": lambda x: interop.quantize(x.reinterpret("bfloat16"), "float8_e4m3fn", 0.01),
    "tiles: float32": lambda x: interop.convert(x.reinterpret("float32").transpose()),
    "tiles: bfloat16": lambda x: interop.convert(x.reinterpret("bfloat16").transpose()),
    "pixels: to normalised planes": lambda x: interop.convert(
        x.reshape((2, -1, 3)), "float16", layout="NWC->NCW", subtract=_MEAN, scale=_SCALE
    ),
    "pixels: from planes": lambda x: interop.convert(
        x.reinterpret("float16").reshape((2, 3, -1)), "uint8", layout="NCW->NWC", scale=255
    ),
    "blocks: encode mxfp4": lambda x: interop.blocks.encode(x.reinterpret("int16"), "mxfp4")[0],
    "blocks: encode nvfp4": lambda x: interop.blocks.encode(x.reinterpret("int16"), "nvfp4")[0],
    "blocks: encode q4_0": lambda x: interop.blocks.encode(x.reinterpret("int16"), "q4_0")[0],
    "blocks: encode q8_0": lambda x: interop.blocks.encode(x.reinterpret("int16"), "q8_0")[0],
    "blocks: decode q4_k": lambda x: interop.blocks.decode([x[:, : 21 * 144]], "q4_k", "bfloat16"),
    "resize: as Pillow": lambda x: interop.convert(x.reshape((len(x), -1, 3)), resize=(len(x) // 3, 300)),
    "resize: as OpenCV": lambda x: interop.convert(
        x.reshape((len(x), -1, 3)), resize=interop.Resize((len(x) // 3, 300), match="opencv")
    ),
    "ranges: of everything": lambda x: interop.quantization_scale(x.reinterpret("int16"), "int8"),
    "ranges: of rows": lambda x: interop.quantization_scale(x.reinterpret("int16"), "int8", axis=0),
    "ranges: of columns": lambda x: interop.quantization_scale(x.reinterpret("int16"), "int8", axis=1),
}


def kernel_checks() -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield each check with its name. A check raises if it fails, and otherwise returns a remark."""
    yield "upload", _check_upload
    yield "download", _check_download
    yield "a plain copy", partial(_check_loop, interop.convert)
    for name, work in _LOOP_SHAPES.items():
        yield name, partial(_check_loop, work)
    for name in DTYPE_NAMES:
        if name != "float32" and as_dtype(name)._kind not in ("complex", "opaque"):
            yield f"codec: {name}", partial(_check_codec, name)


def _bandwidth(make: Callable[[int], Any], work: Callable[[Any], int]) -> str:
    """Return the bandwidth of `work` as text, on an array that grows until a call takes long enough to time.

    `make` takes a number of rows. `work` waits for the GPU, and returns the bytes that it moved.
    """
    rows = _SMALL_ROWS
    while True:
        x = make(rows)
        work(x)
        start = time.perf_counter()
        nbytes = work(x)
        seconds = time.perf_counter() - start
        if seconds > _TIMED_SECONDS or rows >= _LARGE_ROWS:
            return f"{nbytes / seconds / 1e9:7.1f} GB/s"
        rows *= 8


def _check_upload() -> str:
    """Check a small and a large upload, and return the bandwidth."""

    def upload(x: interop.Tensor) -> int:
        to_cuda_buffer(x).synchronize()
        return x.nbytes

    for rows in (2, 2048):
        compare(to_cuda_buffer(noise(rows)[:, ::-1]), noise(rows)[:, ::-1])
    return _bandwidth(noise, upload)


def _check_download() -> str:
    """Check a small and a large download, and return the bandwidth."""
    for rows in (2, 2048):
        compare(to_cuda_buffer(noise(rows))[::-1].to_host(), noise(rows)[::-1])
    return _bandwidth(_blank, lambda x: int(x.to_host().nbytes))


def _blank(rows: int) -> CudaBuffer:
    return empty((rows, ROW_BYTES), "uint8")


def _check_loop(work: _Operation) -> str:
    """Check that `work` gives the same bits on the GPU as on the CPU, and return its bandwidth."""

    def repeated(x: CudaBuffer, times: int = 4) -> int:
        for _ in range(times):
            result = work(x)
        result.synchronize()
        return int(times * (x.nbytes + result.nbytes))

    host = noise(2 * _SMALL_ROWS)
    compare(work(to_cuda_buffer(host)), work(host))
    return _bandwidth(_blank, repeated)


def _check_codec(name: str) -> str:
    """Check the casts between a dtype and float32.

    The float32 inputs are every high half, with low halves that make it exact, inexact, and a tie in each 16-bit
    format.
    """
    highs = numpy.arange(2**16, dtype=numpy.uint32)[:, None] << 16
    wide = interop.view(highs | numpy.array([0, 1, 0x1000, 0x8000], numpy.uint32)).reinterpret("float32")
    narrow = noise(_SMALL_ROWS).reinterpret(name)
    compare(interop.convert(to_cuda_buffer(wide), name), interop.convert(wide, name), "from float32, ")
    compare(interop.convert(to_cuda_buffer(narrow), "float32"), interop.convert(narrow, "float32"), "to float32, ")
    return ""
