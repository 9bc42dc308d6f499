"""Calls, transfers and kernels on a GPU, beside torch, CuPy and a plain copy. Each case is one table.

Every timing queues ten calls and waits for the last, so a small case shows the host's work and a large one the GPU's.
"""

import os
from functools import cache, partial

import numpy as np
import pytest

import interop
import interop_cuda

pytestmark = pytest.mark.skipif(os.environ.get("INTEROP_TEST_GPU") != "1", reason="needs a GPU and INTEROP_TEST_GPU=1")
RNG = np.random.default_rng(0)
MEAN, SCALE = np.float32([123.7, 116.3, 103.5]), 1 / np.float32([58.4, 57.1, 57.4])
SIZES = {"4 KiB": 2**10, "1 MiB": 2**18, "16 MiB": 2**22, "256 MiB": 2**26}


def normalise(convert, photos):
    return convert(photos, "float16", layout="NHWC->NCHW", subtract=MEAN, scale=SCALE)


def normalise_in(torch):
    mean, scale = (torch.tensor(values).view(3, 1, 1).cuda() for values in (MEAN, SCALE))
    return lambda x: ((x.permute(0, 3, 1, 2) - mean) * scale).to(torch.float16, memory_format=torch.contiguous_format)


def small_calls(torch, cupy):
    a = RNG.standard_normal(1024, np.float32)
    t, c, b = torch.from_numpy(a).cuda(), cupy.asarray(a), interop_cuda.to_cuda_buffer(a)
    narrow, their_narrow = interop_cuda.empty(a.shape, "bfloat16"), t.bfloat16()
    photo = torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8, device="cuda")
    return {
        "empty": (
            lambda: interop_cuda.empty((1024,), "float32"),
            lambda: torch.empty(1024, device="cuda"),
            lambda: cupy.empty(1024, "float32"),
        ),
        "upload into": (
            lambda: interop_cuda.to_cuda_buffer(a, out=b),
            lambda: t.copy_(torch.from_numpy(a), non_blocking=True),
            lambda: c.set(a),
        ),
        "upload to torch": (
            lambda: interop.to_torch(interop_cuda.to_cuda_buffer(a)),
            lambda: torch.from_numpy(a).cuda(non_blocking=True),
        ),
        "view": (lambda: interop.view(t), None, lambda: cupy.from_dlpack(t)),
        "cupy to torch": (lambda: interop.to_torch(c), lambda: torch.from_dlpack(c)),
        "torch to cupy": (lambda: interop.to_cupy(t), None, lambda: cupy.from_dlpack(t)),
        "buffer to torch": (lambda: interop.to_torch(b), lambda: torch.from_dlpack(c)),
        "cast a buffer": (lambda: interop.convert(b, "float16"), t.half, lambda: c.astype("float16")),
        "cast into": (lambda: interop.convert(b, out=narrow), lambda: their_narrow.copy_(t)),
        "cast a tensor": (lambda: interop.convert(t, "float16"), t.half),
        "normalise a photo": (partial(normalise, interop.convert, photo), partial(normalise_in(torch), photo)),
    }


def small_call(name, torch, cupy):
    return dict(zip(("interop", "torch", "cupy"), small_calls(torch, cupy)[name], strict=False))


def upload(size, dtype, torch, cupy):
    a = RNG.standard_normal(size, np.float32)
    pinned, there = torch.from_numpy(a).pin_memory(), torch.empty(size, device="cuda")
    return {
        "interop": lambda: interop_cuda.to_cuda_buffer(a, dtype),
        "torch": lambda: torch.from_numpy(a).to("cuda", getattr(torch, dtype)),
        "cupy": lambda: cupy.asarray(a),
        "limit": lambda: there.copy_(pinned, non_blocking=True),
    }


def download(size, torch, cupy):
    t, c, b = torch.zeros(size, device="cuda"), cupy.zeros(size, "float32"), interop_cuda.empty(size, "float32")
    return {"interop": b.to_host, "torch": lambda: t.cpu().numpy(), "cupy": c.get}


def upload_photos(count, torch, cupy):
    photos, theirs = RNG.integers(0, 256, (count, 224, 224, 3), np.uint8), normalise_in(torch)
    return {
        "interop": partial(normalise, interop_cuda.to_cuda_buffer, photos),
        "torch": lambda: theirs(torch.from_numpy(photos).cuda(non_blocking=True)),
    }


def kernel(shape, dtype, work, torch, cupy):
    """The limit is a plain copy of as many bytes as the work reads and writes."""
    x = torch.randn(shape, device="cuda").to(getattr(torch, dtype))
    source, sink = (torch.empty((x.nbytes + work(x).nbytes) // 32 * 16, dtype=torch.uint8, device="cuda") for _ in "ab")
    return {"interop": partial(work, x), "limit": lambda: sink.copy_(source)}


MATRIX = (16384, 8192)
CASTS = [
    *[("float32", "bfloat16"), ("float32", "float16"), ("bfloat16", "float32"), ("float16", "bfloat16")],
    *[("bfloat16", "float8_e4m3fn"), ("float8_e4m3fn", "bfloat16"), ("float64", "float32")],
]
KERNELS = {
    **{f"{a} to {b}": (MATRIX, a, partial(interop.convert, dtype=b)) for a, b in CASTS},
    "transpose float32": (MATRIX, "float32", lambda x: interop.contiguous(x.T)),
    "transpose bfloat16": (MATRIX, "bfloat16", lambda x: interop.contiguous(x.T)),
    "transpose to bfloat16": (MATRIX, "float32", lambda x: interop.convert(x.T, "bfloat16")),
    "crop": (MATRIX, "bfloat16", lambda x: interop.contiguous(x[:, 3:-2])),
    "swap heads": ((16, 2048, 32, 128), "bfloat16", partial(interop.convert, layout="BSHD->BHSD")),
    "to channels last": ((256, 128, 56, 56), "float16", partial(interop.convert, layout="NCHW->NHWC")),
    "normalise frames": ((32, 1080, 1920, 3), "uint8", partial(normalise, interop.convert)),
    "to frames": (
        (32, 3, 1080, 1920),
        "float16",
        lambda x: interop.convert(x, "uint8", layout="NCHW->NHWC", scale=255),
    ),
    "quantise to fp8": (MATRIX, "bfloat16", lambda x: interop.quantize(x, "float8_e4m3fn", 0.01)),
    **{
        f"encode {name}": (MATRIX, "bfloat16", lambda x, name=name: interop.blocks.encode(x, name)[0])
        for name in ("mxfp4", "nvfp4", "q4_0")
    },
    "decode q4_k": ((16384, 32 * 144), "uint8", lambda x: interop.blocks.decode([x], "q4_k", "bfloat16")),
    "resize frames": ((32, 1080, 1920, 3), "uint8", partial(interop.convert, resize=(360, 640))),
    "gelu": (MATRIX, "bfloat16", interop.half.gelu),
    "add": (MATRIX, "bfloat16", lambda x: interop.half.add(x, x)),
}
SMALL_CALLS = [
    *["empty", "upload into", "upload to torch", "view", "cupy to torch", "torch to cupy", "buffer to torch"],
    *["cast a buffer", "cast into", "cast a tensor", "normalise a photo"],
]
CASES = {
    **{name: partial(small_call, name) for name in SMALL_CALLS},
    **{f"upload {label}": partial(upload, size, "float32") for label, size in SIZES.items()},
    **{f"download {label}": partial(download, size) for label, size in SIZES.items()},
    "upload 256 MiB as bfloat16": partial(upload, SIZES["256 MiB"], "bfloat16"),
    **{f"upload and normalise {count} photos": partial(upload_photos, count) for count in (1, 256)},
    **{name: partial(kernel, *parts) for name, parts in KERNELS.items()},
}


@cache
def frameworks():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch was built without CUDA")
    return torch, pytest.importorskip("cupy")


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return request.param, CASES[request.param](*frameworks())


@pytest.mark.parametrize("runner", ["interop", "torch", "cupy", "limit"])
def test_speed(benchmark, case, runner):
    benchmark.group, runners = case
    if runners.get(runner) is None:
        pytest.skip("not in this case")

    def ten_calls():
        for _ in range(10):
            runners[runner]()
        frameworks()[0].cuda.synchronize()

    ten_calls()
    benchmark(ten_calls)
