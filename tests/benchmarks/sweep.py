"""Calls drawn at random, in families, so that no shape can be tuned to.

A family takes a `Dice`, and returns a case's name, its peers, and a function that makes the arrays and the calls. Each
peer gets its input in its own array type, and JAX's functions are compiled before they are timed.
"""

import math
import random
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import torch
from PIL import Image

import interop
from benchmarks.cases import Case, as_torch, compiled
from interop import half
from support import HALVES, numpy_dtype

FAMILIES = {}
RNG = np.random.default_rng(0)


class Dice(random.Random):
    """Draws sizes evenly over their logarithms. With `is_small`, for a run that only checks, they stay low."""

    is_small = False

    def size(self, low, high):
        if self.is_small:
            high = max(low, round(math.sqrt(low * high)))
        exponent = self.uniform(math.log2(low), math.log2(high))
        return max(low, round(2 ** self.choice([exponent, round(exponent)])))  # Real sizes are often powers of two.

    def shape(self, ranks, fewest=256, most=4 * 2**20):
        elements, shares = self.size(fewest, most), [self.uniform(1, 6) for _ in range(self.choice(ranks))]
        return tuple(max(2, round(elements ** (share / sum(shares)))) for share in shares)

    def axis(self, shape):
        return len(shape) - 1 if self.random() < 0.5 else self.randrange(len(shape))


def family(title):
    return lambda function: FAMILIES.setdefault(title, function)


def draw_cases(seed, count, is_small):
    for title, draw in FAMILIES.items():
        dice = Dice(f"{seed} {title}")
        dice.is_small = is_small
        for _ in range(count):
            name, peers, prepare = draw(dice)
            yield Case(title, name, tuple(peers), prepare)


def normal(shape, dtype):
    return RNG.standard_normal(shape, np.float32).astype(numpy_dtype(dtype))


def times(shape):
    return " x ".join(map(str, shape))


@family("Casts")
def draw_cast(dice):
    (source, result), shape = dice.sample(["float32", *HALVES], 2), dice.shape([1, 2, 3, 4], most=16 * 2**20)
    start, step = dice.choice([(0, 1), (0, 1), (1, 1), (0, 2)])
    part, is_torch = np.s_[..., start::step], dice.random() < 0.5

    def prepare():
        whole = normal(shape, source)
        x, t, torch_dtype = whole[part], as_torch(whole)[part], getattr(torch, result)
        return {
            "interop": lambda: interop.convert(t if is_torch else x, result),
            "NumPy": lambda: x.astype(result),
            "torch": lambda: t.to(torch_dtype),
            "JAX": compiled(lambda x: x[part].astype(result), whole),
        }

    return f"{source} to {result}, {times(shape)} [{start}::{step}]", ["NumPy", "torch", "JAX"], prepare


@family("Layouts")
def draw_layout(dice):
    shape, dtype = dice.shape([2, 3, 4, 5], most=8 * 2**20), dice.choice(["uint8", "float16", "float32"])
    order = list(range(len(shape)))
    while order == sorted(order):
        dice.shuffle(order)

    def prepare():
        whole = RNG.integers(0, 256, shape, np.uint8).astype(dtype)
        x = whole.transpose(order)
        return {
            "interop": lambda: interop.contiguous(x),
            "NumPy": x.copy,
            "torch": as_torch(whole).permute(order).contiguous,
            "JAX": compiled(lambda x: x.transpose(order), whole),
        }

    return f"{dtype}, {times(shape)} to {order}", ["NumPy", "torch", "JAX"], prepare


@family("Element-wise functions")
def draw_function(dice):
    dtype, shape = dice.choice(HALVES), dice.shape([1, 2, 3, 4])
    unary, arithmetic = ["exp", "log", "tanh", "sqrt", "abs", "floor"], ["add", "subtract", "multiply", "divide"]
    name = dice.choice([*unary, *arithmetic, "fmax", "pow"])
    takes_number = name == "pow" or (name in arithmetic and dice.random() < 0.3)
    numbers = [dice.choice([0.5, 2, -1, 1.7])] * takes_number
    shapes = [shape]
    if not (takes_number or name in unary):
        shapes.append(tuple(1 if dice.random() < 0.3 else extent for extent in shape))

    def prepare():
        arrays = [(abs(normal(each, "float32")) + 0.25).astype(dtype) for each in shapes]
        operands, ours, theirs = [*map(as_torch, arrays), *numbers], getattr(half, name), getattr(torch, name)
        return {
            "interop": lambda: ours(*operands),
            "torch": lambda: theirs(*operands),
            "JAX": compiled(lambda *arrays: getattr(jnp, name)(*arrays, *numbers), *arrays),
        }

    return f"{name}, {dtype}, {' and '.join([*map(times, shapes), *map(str, numbers)])}", ["torch", "JAX"], prepare


REDUCTIONS = {  # torch's and JAX's function for each of ours
    "sum": (torch.sum, jnp.sum),
    "mean": (torch.mean, jnp.mean),
    "var": (lambda x, dim: x.var(dim, correction=0), jnp.var),
    "norm": (torch.linalg.vector_norm, jnp.linalg.norm),
    "max": (torch.amax, jnp.max),
    "argmax": (torch.argmax, jnp.argmax),
}


@family("Reductions")
def draw_reduction(dice):
    name, dtype, shape = dice.choice(list(REDUCTIONS)), dice.choice(["float32", *HALVES]), dice.shape([2, 3, 4])
    axis, ours, (in_torch, in_jax) = dice.axis(shape), getattr(half, name), REDUCTIONS[name]

    def prepare():
        x = normal(shape, dtype)
        t, by_jax = as_torch(x), compiled(lambda x: in_jax(x.astype("float32"), axis=axis), x)
        return {
            "interop": lambda: ours(t, axis),
            "torch": lambda: in_torch(t, dim=axis),
            "JAX": by_jax,
            "expected": by_jax,
        }

    return f"{name}, {dtype}, {times(shape)}, axis {axis}", ["torch", "JAX"], prepare


@family("Softmax")
def draw_softmax(dice):
    dtype, shape, is_masked = dice.choice(HALVES), dice.shape([2, 3, 4]), dice.random() < 0.4
    axis = dice.axis(shape)

    def prepare():
        x = normal(shape, dtype)
        if is_masked:
            np.moveaxis(x, axis, 0)[(shape[axis] + 1) // 2 :] = -np.inf
        t = as_torch(x)
        return {
            "interop": lambda: half.softmax(t, axis),
            "torch": lambda: t.softmax(axis),
            "JAX": compiled(lambda x: jax.nn.softmax(x.astype("float32"), axis).astype(dtype), x),
        }

    return f"{dtype}, {times(shape)}, axis {axis}{', masked' * is_masked}", ["torch", "JAX"], prepare


@family("Top k")
def draw_top_k(dice):
    dtype, length = dice.choice(["float32", *HALVES]), dice.size(16, 2**20)
    rows, k = dice.size(1, 4 * 2**20 // length), dice.size(1, min(length // 2, 512))

    def prepare():
        x = normal((rows, length), dtype)
        t = as_torch(x)

        def with_numpy():
            best = np.argpartition(x, -k)[:, -k:]
            values = np.take_along_axis(x, best, -1)
            order = np.argsort(values)[:, ::-1]
            return np.take_along_axis(values, order, -1), np.take_along_axis(best, order, -1)

        # The peers put tied values in any order, so only the values are returned for the comparison.
        return {"interop": lambda: half.top_k(t, k)[0], "torch": lambda: t.topk(k)[0], "NumPy": lambda: with_numpy()[0]}

    return f"{k} of {dtype}, {rows} x {length}", ["torch", "NumPy"], prepare


@family("Matrix products")
def draw_product(dice):
    dtype, is_transposed, work = dice.choice(HALVES), dice.random() < 0.5, 0
    batch = (dice.size(2, 512),) if dice.random() < 1 / 3 else ()
    while not 2**14 <= work <= 2**29:
        rows, depth, cols = dice.size(1, 8192), dice.size(3, 4096), dice.size(1, 8192)
        if math.prod(batch) * max(rows * depth, depth * cols, rows * cols) <= 16 * 2**20:
            work = math.prod(batch) * rows * depth * cols

    def oriented(b):
        return b.mT if is_transposed else b

    def prepare():
        a, b = normal((*batch, rows, depth), dtype), oriented(normal((*batch, depth, cols), dtype)).copy()
        t, u = as_torch(a), oriented(as_torch(b))

        def through_float32():
            return (t.float() @ u.float()).to(t.dtype)

        return {
            "interop": lambda: half.matmul(t, u),
            "torch": lambda: t @ u,
            "torch through float32": through_float32,
            "JAX": compiled(lambda a, b: a @ oriented(b), a, b),
            "expected": through_float32,
        }

    # torch's own 16-bit product takes seconds on large matrices, unless the processor has instructions for it.
    is_quick = work < 2**24 or (dtype == "bfloat16" and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    name = f"{dtype}, {times((*batch, rows, depth))} @ {times((depth, cols))}{', transposed' * is_transposed}"
    return name, ["torch through float32", "JAX", *["torch"] * is_quick], prepare


def over_rows(reduce, x):
    return reduce(x, -1, keepdims=True)


FORMULAS = {
    "scale and shift": lambda m, x, w: x * w + 0.5,
    "gated activation": lambda m, x, w: x * m.sigmoid(1.702 * x) * w,
    "RMSNorm": lambda m, x, w: x * m.rsqrt(over_rows(m.mean, x * x) + 1e-6) * w,
    "LayerNorm": lambda m, x, w: (x - over_rows(m.mean, x)) * m.rsqrt(over_rows(m.var, x) + 1e-5) * w,
    "unit length": lambda m, x, w: (x + w) * m.rsqrt(over_rows(m.sum, (x + w) * (x + w)) + 1e-6),
}
JAX_MATH = SimpleNamespace(mean=jnp.mean, sum=jnp.sum, var=jnp.var, rsqrt=jax.lax.rsqrt, sigmoid=jax.nn.sigmoid)


@family("Fused formulas")
def draw_formula(dice):
    name, dtype, width = dice.choice(list(FORMULAS)), dice.choice(HALVES), dice.size(16, 8192)
    rows, formula = dice.size(1, 4 * 2**20 // width), FORMULAS[name]

    def prepare():
        x, w = normal((rows, width), dtype), normal(width, dtype)
        t, u, fused = as_torch(x), as_torch(w), half.fuse(lambda x, w: formula(half, x, w))
        return {
            "interop": lambda: fused(t, u),
            "JAX": compiled(lambda x, w: formula(JAX_MATH, x.astype("float32"), w).astype(dtype), x, w),
            "torch": lambda: torch.nn.functional.layer_norm(t, (width,), u),
        }

    return f"{name}, {dtype}, {rows} x {width}", ["JAX", *["torch"] * (name == "LayerNorm")], prepare


@family("Quantising")
def draw_quantising(dice):
    floats, codes = dice.choice(["float32", "bfloat16"]), dice.choice(["int8", "float8_e4m3fn"])
    rows, group, encodes = dice.size(8, 2048), dice.choice([32, 128]), dice.random() < 0.5
    cols = group * dice.size(1, 32)
    options, span = dice.choice([({}, rows * cols), ({"axis": 0}, cols), ({"block": (1, group)}, group)])

    def encode(x, scale):
        scaled = x.astype("float32").reshape(-1, span) / scale
        return (scaled.round().clip(-128, 127) if codes == "int8" else scaled.clip(-448, 448)).astype(codes)

    def decode(q, scale):
        return (q.astype("float32").reshape(-1, span) * scale).astype(floats)

    def prepare():
        x = normal((rows, cols), floats)
        scale = interop.quantization_scale(x, codes, **options)
        q, column = interop.quantize(x, codes, scale, **options), np.reshape(scale, (-1, 1))
        if not encodes:
            return {
                "interop": lambda: interop.dequantize(q, scale, dtype=floats, **options),
                "JAX": compiled(lambda *operands: decode(*operands).reshape(rows, cols), q, column),
            }
        return {
            "interop": lambda: interop.quantize(x, codes, scale, **options),
            "JAX": compiled(lambda *operands: encode(*operands).reshape(rows, cols), x, column),
            "expected": lambda: encode(x, column).reshape(rows, cols),  # XLA multiplies by a reciprocal.
        }

    change = f"{floats} to {codes}" if encodes else f"{codes} to {floats}"
    return f"{change}, {rows} x {cols}, {span} to a scale", ["JAX"], prepare


@family("Resizing")
def draw_resize(dice):
    height, side = dice.size(64, 4000), dice.size(32, 1024)
    width, is_image = round(height * dice.uniform(0.7, 1.8)), dice.random() < 0.5
    method = dice.choice(["nearest", "bilinear", "bilinear", "bicubic"])

    def prepare():
        pixels, size = RNG.integers(0, 256, (height, width, 3), np.uint8), (side, side)
        image, planes = Image.fromarray(pixels), torch.from_numpy(pixels[None]).permute(0, 3, 1, 2)
        resize, resampling = interop.Resize(size, method=method), Image.Resampling[method.upper()]

        def with_pillow():
            return np.asarray(image.resize(size, resampling))

        return {
            "interop": lambda: interop.convert(image if is_image else pixels, resize=resize),
            "Pillow": with_pillow,
            "OpenCV": lambda: cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT),
            "torch": lambda: torch.nn.functional.interpolate(planes, size, mode=method, antialias=True),
            "expected": with_pillow,
        }

    peers = ["Pillow"] if is_image else ["Pillow", "OpenCV" if method == "nearest" else "torch"]
    return f"{method}, {'image' if is_image else 'array'} of {height} x {width} to {side}", peers, prepare


@family("Stacking")
def draw_stack(dice):
    count, kind = dice.size(4, 1024), dice.choice(["arrays", "tensors", "scalars", "padded tensors", "Arrow lists"])
    shape = () if kind == "scalars" else dice.shape([1, 2, 3], 16, 4 * 2**20 // count)
    longest = dice.size(16, 2048)

    def prepare_alike():
        members = list(normal((count, *shape), "float32"))
        if shape:
            members = [(torch.tensor if kind == "tensors" else np.array)(each) for each in members]
        return {
            "interop": lambda: interop.stack(members),
            "torch": lambda: torch.stack(members),
            "NumPy": lambda: (np.stack if shape else np.array)(members),
        }

    def prepare_ragged():
        rows = [RNG.integers(1, 50_000, length) for length in RNG.integers(1, longest, count)]
        column, tensors = pa.array(rows), [torch.tensor(row) for row in rows]

        def with_numpy():
            lengths = np.diff(column.offsets)
            is_filled = np.arange(lengths.max()) < lengths[:, None]
            padded = np.zeros(is_filled.shape, np.int64)
            padded[is_filled] = column.values.to_numpy()
            return padded

        return {
            "interop": lambda: interop.stack(column if kind == "Arrow lists" else tensors, pad=0),
            "torch": lambda: torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True),
            "NumPy": with_numpy,
        }

    peers = ["torch" if "tensors" in kind else "NumPy"]
    if kind in ("padded tensors", "Arrow lists"):
        return f"{count} {kind} of up to {longest}", peers, prepare_ragged
    return f"{count} {kind} of shape {shape}", peers, prepare_alike


Pair = namedtuple("Pair", "first second")


@jax.tree_util.register_dataclass
@dataclass
class Record:
    first: object
    second: object


@family("Nests")
def draw_nest(dice):
    """The peer maps each framework's own function over the nest, and so makes none of the checks that `to` does."""
    count, size, record = dice.size(1, 256), dice.size(4, 16_384), dice.choice([dict, Pair, Record])
    source, target, by_hand = dice.choice(
        [
            ("numpy", "torch", torch.from_numpy),
            ("torch", "numpy", torch.Tensor.numpy),
            ("jax", "numpy", np.asarray),
            ("numpy", "jax", jnp.array),
        ]
    )

    def prepare():
        def leaf():
            return {"numpy": np.array, "torch": torch.tensor, "jax": jnp.array}[source](normal(size, "float32"))

        nest = {f"{index:03}": record(first=leaf(), second=leaf()) for index in range(count)}
        return {"interop": lambda: interop.to(nest, target), "jax.tree.map": lambda: jax.tree.map(by_hand, nest)}

    return f"{count} of {record.__name__}, 2 x {size}, {source} to {target}", ["jax.tree.map"], prepare
