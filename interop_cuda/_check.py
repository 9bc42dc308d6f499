"""`python -m interop --check`: does this machine's GPU give the CPU's bits, and how fast?"""

import importlib
import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy

import interop
from interop._device import DTYPE_NAMES, describe_dtype

from ._buffer import CudaBuffer, empty
from ._upload import to_cuda_buffer

Work = Callable[[Any], Any]

_WIDTH = 1024
_SMALL_ROWS, _LARGE_ROWS = 64, 32 * 1024
_TIMED_SECONDS = 0.05
_MEAN, _SCALE = (123.7, 116.3, 103.5), (0.0171, 0.0175, 0.0174)

# Each takes rows of bytes.
_LOOP_SHAPES: dict[str, Work] = {
    "rows: float32 to bfloat16": lambda x: interop.convert(x.reinterpret("float32"), "bfloat16"),
    "rows: a crop at an odd offset": lambda x: interop.convert(x.reinterpret("float16")[:, 3:-2]),
    "rows: half.gelu": lambda x: interop.half.gelu(x.reinterpret("bfloat16")),
    "rows: half.add": lambda x: interop.half.add(x.reinterpret("bfloat16"), x.reinterpret("bfloat16")[::-1]),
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
    "blocks: decode q4_k": lambda x: interop.blocks.decode([x[:, : 21 * 144]], "q4_k", "bfloat16"),
    "resize: as Pillow": lambda x: interop.convert(x.reshape((len(x), -1, 3)), resize=(len(x) // 3, 300)),
    "resize: as OpenCV": lambda x: interop.convert(
        x.reshape((len(x), -1, 3)), resize=interop.Resize((len(x) // 3, 300), match="opencv")
    ),
    "ranges: quantization_scale": lambda x: interop.quantization_scale(x.reinterpret("int16"), "int8", axis=0),
}


def run_checks() -> bool:
    """Checks the current GPU. Returns whether all was right."""
    outcomes = [_report(name, check) for name, check in _checks()]
    print(f"{sum(outcomes)} of {len(outcomes)} checks gave the CPU's bits")
    return all(outcomes)


def _report(name: str, check: Callable[[], str]) -> bool:
    try:
        verdict, right = f"ok  {check()}", True
    except Exception as error:  # the other checks may still tell something
        verdict, right = f"FAILED  {type(error).__name__}: {error}", False
    print(f"{name:32} {verdict}".rstrip(), flush=True)
    return right


def _checks() -> Iterator[tuple[str, Callable[[], str]]]:
    yield "upload", _check_upload
    yield "download", _check_download
    yield "a plain copy", partial(_check_loop, interop.convert)
    for name, work in _LOOP_SHAPES.items():
        yield name, partial(_check_loop, work)
    for name in DTYPE_NAMES:
        if name != "float32" and describe_dtype(name).kind not in ("complex", "opaque"):
            yield f"codec: {name}", partial(_check_codec, name)
    for name in ("torch", "cupy", "jax"):
        if importlib.util.find_spec(name):
            yield f"exchange: {name}", partial(_check_exchange, name)


def _noise(rows: int) -> interop.Tensor:
    words = numpy.random.default_rng(0).integers(0, 2**64, (rows, 3 * _WIDTH // 8), numpy.uint64)
    return interop.view(words).reinterpret("uint8")


def _compare(got: Any, expected: Any, what: str = "") -> None:
    first, second = (numpy.ascontiguousarray(interop.to_numpy(each)).ravel() for each in (got, expected))
    codes = f"u{first.itemsize}"
    (wrong,) = (first.view(codes) != second.view(codes)).nonzero()
    if wrong.size:
        raise ValueError(
            f"{what}{wrong.size} of {first.size} elements differ; element {wrong[0]} has the bits "
            f"{first.view(codes)[wrong[0]]:#x}, and on the CPU {second.view(codes)[wrong[0]]:#x}"
        )


def _bandwidth(make: Callable[[int], Any], work: Callable[[Any], int]) -> str:
    """Grows the array until a call takes long enough to time. `work` waits, and gives the bytes that it moved."""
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
    def upload(x: interop.Tensor) -> int:
        to_cuda_buffer(x).synchronize()
        return x.nbytes

    for rows in (2, 2048):
        _compare(to_cuda_buffer(_noise(rows)[:, ::-1]), _noise(rows)[:, ::-1])
    return _bandwidth(_noise, upload)


def _check_download() -> str:
    for rows in (2, 2048):
        _compare(to_cuda_buffer(_noise(rows))[::-1].to_host(), _noise(rows)[::-1])
    return _bandwidth(_blank, lambda x: int(x.to_host().nbytes))


def _blank(rows: int) -> CudaBuffer:
    return empty((rows, 3 * _WIDTH), "uint8")


def _check_loop(work: Work) -> str:
    def repeated(x: CudaBuffer, times: int = 4) -> int:
        for _ in range(times):
            result = work(x)
        result.synchronize()
        return int(times * (x.nbytes + result.nbytes))

    host = _noise(2 * _SMALL_ROWS)
    _compare(work(to_cuda_buffer(host)), work(host))
    return _bandwidth(_blank, repeated)


def _check_codec(name: str) -> str:
    """Every high half of a float32, with low halves that make it exact, inexact, and a tie in 16 bits."""
    highs = numpy.arange(2**16, dtype=numpy.uint32)[:, None] << 16
    wide = interop.view(highs | numpy.array([0, 1, 0x1000, 0x8000], numpy.uint32)).reinterpret("float32")
    narrow = _noise(_SMALL_ROWS).reinterpret(name)
    _compare(interop.convert(to_cuda_buffer(wide), name), interop.convert(wide, name), "from float32, ")
    _compare(interop.convert(to_cuda_buffer(narrow), "float32"), interop.convert(narrow, "float32"), "to float32, ")
    return ""


def _check_exchange(name: str) -> str:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    framework = importlib.import_module(name)
    if (name == "torch" and not framework.cuda.is_available()) or (
        name == "jax" and framework.default_backend() != "gpu"
    ):
        return "(not tried: this build has no CUDA)"
    host = _noise(_SMALL_ROWS).reinterpret("float32")
    buffer = to_cuda_buffer(host)
    theirs = getattr(interop, f"to_{name}")(buffer)
    if interop.view(theirs).data_ptr != buffer.data_ptr:
        raise ValueError("the memory was copied")
    _compare(interop.convert(theirs, "float16"), interop.convert(host, "float16"))
    return ""
