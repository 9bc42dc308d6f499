"""The CPU benchmarks. Each peer gets its input already in its own array type, and all the cores."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import jax
import jax.numpy as jnp
import numkong
import numpy as np
import torch
import tvm_ffi

import interop
from interop import half
from support import HALVES, numpy_dtype

CORES = interop.get_num_threads()
for set_threads in (torch.set_num_threads, cv2.setNumThreads):
    set_threads(CORES)

NUMKONG_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float8_e4m3fn": "e4m3", "uint8": "u8"}
BFLOAT16 = numpy_dtype("bfloat16")


@dataclass(frozen=True)
class Case:
    section: str
    name: str
    peers: tuple[str, ...]
    prepare: Callable[[], dict]  # gives a call for interop and for each peer


CASES = []
largest_extent = 2**62  # lowered where the cases are only checked


def add(section, name, peers, prepare, *arguments):
    CASES.append(Case(section, name, tuple(peers.split()), partial(prepare, *arguments)))


def random(shape, dtype, seed=0):
    rng, shape = np.random.default_rng(seed), np.minimum(shape, largest_extent)
    if "int" in dtype:
        return rng.integers(0, 256, shape, dtype=dtype)
    return rng.standard_normal(shape, np.float32).astype(numpy_dtype(dtype))


def as_torch(x):
    """In torch's own memory."""
    return interop.to_torch(x).clone()


def compiled(function, *arrays):
    jitted, arguments = jax.jit(function), [jnp.array(x) for x in arrays]
    return lambda: jitted(*arguments).block_until_ready()


def torch_compiled(function):
    """Return `function` under torch.compile. Where the cases are only checked, no C++ is built: that takes long."""
    torch.compiler.reset()
    is_timed = largest_extent > 2**32
    return torch.compile(function, dynamic=False, backend="inductor" if is_timed else "eager")


def with_memcpy(x, calls):
    """Adds a one-thread copy, between existing buffers, that reads and writes as many bytes in all."""
    result = calls["interop"]()
    source = np.ones((x.nbytes + result.nbytes) // 2, np.uint8)
    return calls | {"memcpy": partial(np.copyto, source.copy(), source)}


def call(name):
    a, b, batch, row = (
        random((8, 8), "float32"),
        random((8, 8), "bfloat16"),
        random((256, 3, 8, 8), "float32"),
        random(256, "float32"),
    )
    t, tb, tbatch, trow = map(as_torch, (a, b, batch, row))
    v, vbatch = interop.view(a), interop.view(batch)
    return {
        "view a NumPy array": {
            "interop": lambda: interop.view(a),
            "NumPy": lambda: np.from_dlpack(a),
            "tvm-ffi": lambda: tvm_ffi.from_dlpack(a),
        },
        "view a torch tensor": {
            "interop": lambda: interop.view(t),
            "NumPy": lambda: np.from_dlpack(t),
            "tvm-ffi": lambda: tvm_ffi.from_dlpack(t),
        },
        "torch to NumPy, float32": {"interop": lambda: interop.to_numpy(t), "torch": lambda: t.numpy()},
        "torch to NumPy, bfloat16": {
            "interop": lambda: interop.to_numpy(tb),
            "torch": lambda: tb.view(torch.int16).numpy().view(BFLOAT16),
        },
        "NumPy to torch, float32": {"interop": lambda: interop.to_torch(a), "torch": lambda: torch.from_numpy(a)},
        "NumPy to torch, bfloat16": {
            "interop": lambda: interop.to_torch(b),
            "torch": lambda: torch.from_numpy(b.view(np.int16)).view(torch.bfloat16),
        },
        "row-major check": {"interop": lambda: interop.is_row_major(a), "NumPy": lambda: a.flags.c_contiguous},
        "slice": {"interop": lambda: v[2:6, ::2], "NumPy": lambda: a[2:6, ::2], "torch": lambda: t[2:6, ::2]},
        "split 256 samples": {
            "interop": lambda: interop.split(vbatch),
            "NumPy": lambda: list(batch),
            "torch": lambda: tbatch.unbind(),
        },
        "cast 256 elements": {
            "interop": lambda: interop.convert(row, "bfloat16"),
            "NumPy": lambda: row.astype(BFLOAT16),
            "torch": lambda: trow.bfloat16(),
            "NumKong": lambda: numkong.astype(row, "bf16"),
        },
    }[name]


for name, peers in {
    "view a NumPy array": "NumPy tvm-ffi",
    "view a torch tensor": "NumPy tvm-ffi",
    "torch to NumPy, float32": "torch",
    "torch to NumPy, bfloat16": "torch",
    "NumPy to torch, float32": "torch",
    "NumPy to torch, bfloat16": "torch",
    "row-major check": "NumPy",
    "slice": "NumPy torch",
    "split 256 samples": "NumPy torch",
    "cast 256 elements": "NumPy torch NumKong",
}.items():
    add("Calls", name, peers, call, name)


def cast(source, result, size):
    x, dtype, torch_dtype = random(size, source), numpy_dtype(result), getattr(torch, result)
    t = as_torch(x)
    return with_memcpy(
        x,
        {
            "interop": lambda: interop.convert(x, result),
            "NumPy": lambda: x.astype(dtype),
            "torch": lambda: t.to(torch_dtype),
            "JAX": compiled(lambda x: x.astype(dtype), x),
            "NumKong": lambda: numkong.astype(x, NUMKONG_NAMES[result]),
        },
    )


def cast_into(source, result, size):
    x = random(size, source)
    out = np.ones(x.shape, numpy_dtype(result))
    t, tout = as_torch(x), as_torch(out)
    return with_memcpy(
        x,
        {
            "interop": lambda: interop.convert(x, out=out),
            "NumPy": lambda: np.copyto(out, x, "unsafe"),
            "torch": lambda: tout.copy_(t),
        },
    )


for narrow in HALVES:
    for pair in (("float32", narrow), (narrow, "float32")):
        add("Casts", "{} to {}, 1M".format(*pair), "NumPy torch JAX NumKong memcpy", cast, *pair, 10**6)
        add("Casts", "{} to {}, 30M".format(*pair), "NumPy torch JAX NumKong memcpy", cast, *pair, 30 * 10**6)
        add("Casts", "{} to {}, 30M, out=".format(*pair), "NumPy torch memcpy", cast_into, *pair, 30 * 10**6)
for pair in [("uint8", "float32"), ("float32", "float64"), ("int32", "int64")]:
    add("Casts", "{} to {}, 30M, out=".format(*pair), "NumPy torch memcpy", cast_into, *pair, 30 * 10**6)
for pair in [("float32", "float8_e4m3fn"), ("float8_e4m3fn", "float32"), ("float16", "bfloat16"), ("uint8", "float32")]:
    add("Casts", "{} to {}, 1M".format(*pair), "NumPy torch JAX NumKong memcpy", cast, *pair, 10**6)
for pair in [("float64", "float32"), ("float64", "float16"), ("int64", "int32"), ("int64", "float32")]:
    add("Casts", "{} to {}, 1M".format(*pair), "NumPy torch memcpy", cast, *pair, 10**6)


def rearrange(shape, source, result, select):
    """`select` makes a view with indexing and `transpose`, which then becomes dense. torch has no negative strides."""
    x, dtype = random(shape, source), numpy_dtype(result)
    viewed = select(x)
    calls = {
        "interop": lambda: interop.convert(viewed, result),
        "NumPy": lambda: viewed.astype(dtype, order="C"),
        "JAX": compiled(lambda x: select(x).astype(dtype), x),
        "OpenCV": lambda: cv2.transpose(x),
    }
    if min(viewed.strides) > 0:
        t = interop.to_torch(select(interop.to_numpy(as_torch(x))))
        calls["torch"] = lambda: t.to(getattr(torch, result), memory_format=torch.contiguous_format, copy=True)
    return with_memcpy(viewed, calls)


def normalise(shape, result, step):
    images = random(shape, "uint8")
    mean, scale = np.float32([124, 116, 104]), 1 / np.float32([58, 57, 57])
    t, tmean, tscale = as_torch(images), *(as_torch(v).view(3, 1, 1) for v in (mean, scale))

    def with_arrays(x):
        return ((x[..., ::step].astype("float32") - mean) * scale).transpose(0, 3, 1, 2).astype(numpy_dtype(result))

    def with_torch():
        planes = t.permute(0, 3, 1, 2).contiguous()
        return (planes.flip(1) if step < 0 else planes).float().sub_(tmean).mul_(tscale).to(getattr(torch, result))

    options = {"layout": "NHWC->NCHW", "channels": (0, 1, 2)[::step], "subtract": mean, "scale": scale}
    return with_memcpy(
        images,
        {
            "interop": lambda: interop.convert(images, result, **options),
            "NumPy": lambda: np.ascontiguousarray(with_arrays(images)),
            "torch": with_torch,
            "JAX": compiled(with_arrays, images),
        },
    )


def stack(shape):
    images = random(shape, "uint8")
    members, options = list(images), {"subtract": (124, 116, 104), "scale": 1 / 58}
    return {
        "interop": lambda: interop.stack(members, "bfloat16", layout="HWC->CHW", **options),
        "convert": lambda: interop.convert(images, "bfloat16", layout="NHWC->NCHW", **options),
    }


def stack_rows(are_slices):
    rows = list(as_torch(random((512, 128), "float32")))
    if not are_slices:
        rows = [row.clone() for row in rows]
    return {"interop": lambda: interop.stack(rows), "torch": lambda: torch.stack(rows)}


add("Calls", "stack 512 rows of one torch tensor", "torch", stack_rows, True)
add("Calls", "stack 512 small torch tensors", "torch", stack_rows, False)

PHOTOS = (32, 224, 224, 3)
ALL = "NumPy torch JAX memcpy"
for name, peers, *arguments in [
    ("transpose 4096 x 4096 float32", f"OpenCV {ALL}", (4096, 4096), "float32", "float32", lambda x: x.T),
    ("transpose 4096 x 4096 to bfloat16", ALL, (4096, 4096), "float32", "bfloat16", lambda x: x.T),
    ("transpose 1001 x 777 float32", f"OpenCV {ALL}", (1001, 777), "float32", "float32", lambda x: x.T),
    ("transpose 3001 x 2003 uint8", f"OpenCV {ALL}", (3001, 2003), "uint8", "uint8", lambda x: x.T),
    ("transpose 2001 x 1503 float16", ALL, (2001, 1503), "float16", "float16", lambda x: x.T),
    ("transpose 1001 x 777 float64", "OpenCV NumPy torch memcpy", (1001, 777), "float64", "float64", lambda x: x.T),
    ("crop", ALL, PHOTOS, "uint8", "uint8", lambda x: x[:, 11:-12, 13:-14]),
    ("crop to float32", ALL, PHOTOS, "uint8", "float32", lambda x: x[:, 11:-12, 13:-14]),
    ("every second pixel", ALL, PHOTOS, "uint8", "uint8", lambda x: x[:, ::2, ::2]),
    ("flip top to bottom", "NumPy JAX memcpy", PHOTOS, "uint8", "uint8", lambda x: x[:, ::-1]),
    ("flip left to right", "NumPy JAX memcpy", PHOTOS, "uint8", "uint8", lambda x: x[:, :, ::-1]),
    ("BGR to RGB", "NumPy JAX memcpy", PHOTOS, "uint8", "uint8", lambda x: x[..., ::-1]),
]:
    add("Layouts", name, peers, rearrange, *arguments)
for channels in range(1, 5):
    add(
        "Layouts",
        f"NHWC to NCHW float32, C={channels}",
        ALL,
        rearrange,
        (9, 223, 225, channels),
        "uint8",
        "float32",
        lambda x: x.transpose(0, 3, 1, 2),
    )
    add(
        "Layouts",
        f"NCHW to NHWC float16, C={channels}",
        ALL,
        rearrange,
        (9, channels, 223, 225),
        "float32",
        "float16",
        lambda x: x.transpose(0, 2, 3, 1),
    )
add("Layouts", "normalise 32 RGB photos to float16", ALL, normalise, PHOTOS, "float16", 1)
add("Layouts", "normalise 32 BGR photos to bfloat16", ALL, normalise, PHOTOS, "bfloat16", -1)
add("Layouts", "stack 32 photos, against convert", "convert", stack, PHOTOS)

for order in list(itertools.permutations(range(4)))[1:]:
    name = "NHWC to " + "".join("NHWC"[axis] for axis in order)
    add(
        "Permutations of uint8 photos",
        name,
        "NumPy torch memcpy",
        rearrange,
        PHOTOS,
        "uint8",
        "uint8",
        lambda x, order=order: x.transpose(order),
    )


def math(name, dtype, arity):
    arrays = [random(10**6, dtype, seed) for seed in range(arity)]
    tensors = [as_torch(x) for x in arrays]
    in_torch = getattr(torch, {"minmax": "aminmax"}.get(name, name), torch.nn.functional.gelu)
    in_jax = getattr(jnp, name, partial(jax.nn.gelu, approximate=False))
    return {
        "interop": partial(getattr(half, name), *arrays),
        "NumPy": lambda: getattr(np, name)(*arrays),
        "torch": partial(in_torch, *tensors),
        "JAX": compiled(in_jax, *arrays),
        "NumKong": lambda: getattr(numkong, name)(*arrays),
    }


def row_sums(dtype, axis):
    x = random((1000, 1000), dtype)
    t = as_torch(x)
    return {
        "interop": lambda: half.sum(x, axis),
        "torch": lambda: t.sum(axis),
        "JAX": compiled(lambda x: x.sum(axis), x),
    }


def matmul(dtype):
    x = random((512, 512), dtype)
    t = as_torch(x)
    return {
        "interop": lambda: half.matmul(x, x),
        "torch": lambda: (t.float() @ t.float()).to(t.dtype),
        "JAX": compiled(jnp.matmul, x, x),
    }


def search(dtype):
    corpus, query = random((30_000, 1536), dtype), random((1, 1536), dtype, 1)
    tcorpus, tquery = as_torch(corpus), as_torch(query)
    return {"interop": lambda: half.matmul(query, corpus.T), "torch": lambda: tquery @ tcorpus.T}


for dtype in HALVES:
    for name, arity, peers in [
        ("exp", 1, "NumPy torch JAX"),
        ("tanh", 1, "NumPy torch JAX"),
        ("sin", 1, "NumPy torch JAX"),
        ("gelu", 1, "torch JAX"),
        ("sqrt", 1, "NumPy torch JAX"),
        ("isnan", 1, "NumPy torch JAX"),
        ("add", 2, "NumPy torch JAX NumKong"),
        ("fmod", 2, "NumPy torch JAX"),
        ("atan2", 2, "NumPy torch JAX"),
        ("sum", 1, "torch JAX NumKong"),
        ("dot", 2, "torch JAX NumKong"),
        ("var", 1, "torch JAX"),
        ("minmax", 1, "torch NumKong"),
        ("argmax", 1, "NumPy torch JAX"),
    ]:
        add("16-bit math on 1M elements", f"{name}, {dtype}", peers, math, name, dtype, arity)
    for axis in (0, 1):
        add("16-bit math on 1M elements", f"sum over axis {axis}, {dtype}", "torch JAX", row_sums, dtype, axis)
    add("16-bit math on 1M elements", f"matmul 512 x 512, {dtype}", "torch JAX", matmul, dtype)
    add("Embedding search", f"one query against 30,000 x 1536, {dtype}", "torch", search, dtype)
