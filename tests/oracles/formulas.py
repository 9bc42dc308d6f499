"""Makes random formulas and evaluates them with NumPy in float32, and computes stochastic rounding by definition."""

import operator
from types import SimpleNamespace

import numpy as np

from convert_inputs import every_code, random_bits
from interop import half
from oracles.convert import cast
from support import FP8, HALVES, numpy_dtype

ARGUMENT_DTYPES = [*HALVES * 4, *["float32"] * 4, *FP8, "int8", "uint8", "int16", "uint16", "bool"]
NARROW_FLOATS = [*HALVES, *FP8, "float4_e2m1fn"]
ELEMENTARY = ["exp", "log", "tanh", "sigmoid", "erf", "gelu", "silu"]
SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, 1e-40, -1e-45, 3e38, 65504, 1e-8, 88, -90])


def fma(a, b, c):
    """Return `a * b + c` rounded once to float32. The float64 sum is rounded to odd, which prevents double rounding."""
    product, c = np.float64(a) * np.float64(b), np.float64(c)
    total = np.asarray(product + c)
    addend = total - product
    error = (product - (total - addend)) + (c - addend)
    is_even = total.view(np.uint64) % 2 == 0
    return np.float32(np.where(is_even & (abs(error) > 0), np.nextafter(total, error * np.inf), total))


def clip(x, low, high):
    """Limit `x` to the range from `low` to `high`, giving NaN where either bound is NaN."""
    raised = np.where(x < low, low, x)
    return np.where(np.isnan(low) | np.isnan(high), np.float32("nan"), np.where(raised > high, high, raised))


# The elementary functions have tests of their own, so here they only have to be the same wherever they are used.
IN_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "abs", "negative", "reciprocal")},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "rint", "isnan", "isfinite", "where")},
    **{name: lambda x, f=half.fuse(getattr(half, name)): f(np.asarray(x)) for name in ELEMENTARY},  # noqa: B008
    rsqrt=lambda x: 1 / np.sqrt(x),
    fmin=lambda a, b: np.where((b < a) | np.isnan(a), b, a),
    fmax=lambda a, b: np.where((b > a) | np.isnan(a), b, a),
    fma=fma,
    clip=clip,
    round_to=lambda x, name: to_nearest(np.asarray(x), name).astype(np.float32),
    real=lambda x: np.asarray(x, np.float32),
    constant=np.float32,
)
IN_HALF = SimpleNamespace(**vars(half), real=lambda x: x, constant=float)

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
FUNCTIONS = {
    **dict.fromkeys(["abs", "negative", "reciprocal", "sqrt", "rsqrt", "floor", "ceil", "rint", *ELEMENTARY], 1),
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "fmin", "fmax"], 2),
    **dict.fromkeys(["fma", "clip"], 3),
}


def random_formula(seed, steps, results):
    """Return a function of a namespace and any arguments. It makes the same choices whatever the namespace is."""

    def formula(f, *arguments):
        rng = np.random.default_rng(seed)
        numbers = [argument for argument in arguments if isinstance(argument, float)]
        values = [f.real(argument) for argument in arguments if not isinstance(argument, float)]
        flags = [values[0] > 0]

        def pick(among):
            return (
                among[-min(len(among), rng.geometric(0.3))] if rng.random() < 0.7 else among[rng.integers(len(among))]
            )

        def operands(count):
            chosen = [pick(values)]
            for _ in range(count - 1):
                number = rng.choice([round(rng.normal(), 2), *numbers])
                other = f.constant(number) if rng.random() < 0.25 else pick(values)
                chosen.insert(rng.integers(len(chosen) + 1), other)
            return chosen

        for _ in range(steps - 1):
            match rng.integers(13):
                case 0:
                    flags.append(rng.choice(COMPARISONS)(*operands(2)))
                case 1:
                    a, b = pick(flags), pick(flags)
                    logic = [lambda: a & b, lambda: a | b, lambda: ~a]  # noqa: B023
                    tests = [lambda: f.isnan(pick(values)), lambda: f.isfinite(pick(values))]
                    flags.append(rng.choice(logic + tests)())
                case 2:
                    values.append(f.where(pick(flags), *operands(2)))
                case 3:
                    values.append(pick(values) * f.real(pick(flags)) if rng.random() < 0.5 else pick(values) ** 2)
                case 4:
                    values.append(f.round_to(pick(values), str(rng.choice(NARROW_FLOATS))))
                case 5 | 6 | 7:
                    name = rng.choice(list(FUNCTIONS))
                    values.append(getattr(f, name)(*operands(FUNCTIONS[name])))
                case _:
                    values.append(rng.choice(OPERATORS)(*operands(2)))
        return (values[-1], *(pick(flags if rng.random() < 0.2 else values) for _ in range(results - 1)))

    return formula


def in_numpy(formula, arguments):
    """Return the results as float32 or bool, with every NaN positive."""
    with np.errstate(all="ignore"):
        results = map(np.asarray, formula(IN_NUMPY, *arguments))
        return [x if x.dtype == bool else np.where(np.isnan(x), np.float32("nan"), x) for x in results]


def random_argument(rng, shape, name):
    """Return mostly moderate values, mixed with special values and arbitrary bits."""
    if name == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    with np.errstate(all="ignore"):
        values = np.where(rng.random(shape) < 0.05, rng.choice(SPECIAL, shape), rng.normal(0, 2, shape))
        return np.where(rng.random(shape) < 0.05, random_bits(rng, shape, name), values.astype(numpy_dtype(name)))


def rounding_inputs(names):
    """Return float32 values at and beside each value and tie of some narrow floats, up to twice their largest."""
    with np.errstate(all="ignore"):
        parts = [SPECIAL]
        for name in names:
            values = every_code(name)[: 16 if name == "float4_e2m1fn" else None].astype(np.float64)
            values = values[np.isfinite(values)]
            values = np.unique([0 * values, values, 2 * values])
            parts += [np.float32(values), np.float32((values[1:] + values[:-1]) / 2)]
        x = np.concatenate(parts)
        return np.r_[x, np.nextafter(x, np.float32("inf")), np.nextafter(x, np.float32("-inf"))]


def rearranged(rng, x):
    """Return the same values, perhaps stored in another axis order, with gaps, backwards or misaligned."""
    if x.ndim == 0 or rng.random() < 0.5:
        return x
    order, steps = rng.permutation(x.ndim), rng.choice([1, 1, 1, 2, -1], x.ndim)
    shape = [x.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    offset = int(rng.random() < 0.2)
    room = np.zeros(int(np.prod(shape)) * x.itemsize + offset, np.uint8)[offset:].view(x.dtype).reshape(shape)
    view = room[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = x
    return view


def random_case(seed, most_steps=40, shapes=((1,), (63,), (700,), (2500,), (9, 300), (40, 3), (3, 70, 33), (150, 130))):
    """Return a formula, its arguments, and a dtype for each result."""
    rng = np.random.default_rng([seed, 1])
    shape = shapes[rng.integers(len(shapes))]
    arguments = []
    for index in range(rng.choice([1, 2, 2, 3, 4, 8])):
        broadcasts = index and rng.random() < 0.3
        own = tuple(1 if rng.random() < 0.5 else extent for extent in shape)[rng.integers(2) :] if broadcasts else shape
        arguments.append(rearranged(rng, random_argument(rng, own, rng.choice(ARGUMENT_DTYPES))))
    for _ in range(rng.integers(3)):
        arguments.insert(rng.integers(len(arguments) + 1), float(rng.normal()))
    dtypes = tuple(map(str, rng.choice([*ARGUMENT_DTYPES, "float64", "int32"], rng.choice([1, 1, 2, 4]))))
    return random_formula(seed, rng.integers(2, most_steps), len(dtypes)), arguments, dtypes


def mix64(x):
    """Scramble a 64-bit integer with the finaliser of SplitMix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def random_numbers(seed, stream, positions):
    """Return the 16 random bits that stochastic rounding uses at each position."""
    key = mix64((mix64(seed) + (stream + 1) * 0x9E3779B97F4A7C15) % 2**64)
    positions = np.asarray(positions, np.uint64).reshape(-1)
    low, high = (positions >> np.uint64(1)).astype(np.uint32), (positions >> np.uint64(33)).astype(np.uint32)
    x = low * np.uint32(0x9E3779B9) + high * np.uint32(0x7F4A7C15) + np.uint32(key % 2**32)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13 ^ (high * np.uint32(0x1CE4E5B9) + np.uint32(key >> 32))) * np.uint32(0xC2B2AE35)
    x ^= x >> 16
    return np.where(positions % 2 == 1, x >> 16, x & 0xFFFF)


def neighbour_for(x, name, seed, stream=0, positions=None):
    """Return the float32 value that each element goes to, or the element itself where rounding to nearest applies."""
    codes = every_code(name)[:16] if name == "float4_e2m1fn" else every_code(name)
    with np.errstate(all="ignore"):
        values, size = codes.astype(np.float64), abs(x.astype(np.float64))
    values = np.unique(abs(values[np.isfinite(values)]))
    is_inside = (size >= values[0]) & (size < values[-1])
    below = np.searchsorted(values, np.where(is_inside, size, values[0]), "right") - 1
    lower, upper = values[below], values[below + 1]
    drawn = random_numbers(seed, stream, np.arange(x.size) if positions is None else positions).reshape(x.shape)
    with np.errstate(all="ignore"):
        goes_up = np.floor((size - lower) / (upper - lower) * 2**16) + drawn >= 2**16
        return np.where(is_inside, np.copysign(np.where(goes_up, upper, lower), x).astype(np.float32), x)


def to_nearest(x, name, saturate=False):
    """Round to nearest with `oracles.convert.cast`, or with ml_dtypes for float4_e2m1fn, which that lacks."""
    if name == "float4_e2m1fn":
        return np.where(np.isnan(x), 0, np.clip(x, -6, 6)).astype(np.float32).astype(numpy_dtype(name))
    return cast(x, name, saturate)
