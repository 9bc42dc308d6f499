"""Computes what `convert` must give, in integer arithmetic that shares nothing with the library."""

from typing import NamedTuple

import numpy as np

from support import bits, numpy_dtype

U64 = np.uint64
ONE = U64(1)


class Format(NamedTuple):
    """A float format: its width in bits, its fraction bits, its exponent bias, and how it encodes NaN and infinity."""

    width: int
    precision: int  # stored fraction bits
    bias: int
    specials: str

    @property
    def sign(self):
        return 1 << (self.width - 1)

    @property
    def largest(self):
        """The code of the largest finite value."""
        below_sign = {"ieee": 1 << self.precision, "fn": 1, "fnuz": 0}
        return 0xFE if self.specials == "fnu" else self.sign - 1 - below_sign[self.specials]


FORMATS = {
    "float8_e3m4": Format(8, 4, 3, "ieee"),
    "float8_e4m3": Format(8, 3, 7, "ieee"),
    "float8_e4m3b11fnuz": Format(8, 3, 11, "fnuz"),
    "float8_e4m3fn": Format(8, 3, 7, "fn"),
    "float8_e4m3fnuz": Format(8, 3, 8, "fnuz"),
    "float8_e5m2": Format(8, 2, 15, "ieee"),
    "float8_e5m2fnuz": Format(8, 2, 16, "fnuz"),
    "float8_e8m0fnu": Format(8, 0, 127, "fnu"),
    "float16": Format(16, 10, 15, "ieee"),
    "bfloat16": Format(16, 7, 127, "ieee"),
    "float32": Format(32, 23, 127, "ieee"),
    "float64": Format(64, 52, 1023, "ieee"),
}
PART_OF = {"complex64": "float32", "complex128": "float64"}


class Exact(NamedTuple):
    """Exact values, each of which is (-1)^negative * whole * 2^exponent, unless `nan` or `inf` is set."""

    negative: np.ndarray
    whole: np.ndarray
    exponent: np.ndarray
    nan: np.ndarray
    inf: np.ndarray


def decode(x):
    """Return the Exact values of a bool, integer or float array."""
    code, never, no_exponent = bits(x).astype(U64), np.zeros(x.shape, bool), np.zeros(x.shape, np.int64)
    if x.dtype.name == "bool":
        return Exact(never, (code != 0).astype(U64), no_exponent, never, never)
    if x.dtype.name not in FORMATS:
        wrapped = x.astype(U64)
        return Exact(x < 0, np.where(x < 0, ~wrapped + ONE, wrapped), no_exponent, never, never)
    form = FORMATS[x.dtype.name]
    if form.specials == "fnu":
        return Exact(never, np.ones_like(code), code.astype(np.int64) - form.bias, code == 255, never)
    size, hidden = code & U64(form.sign - 1), U64(1 << form.precision)
    field = (size // hidden).astype(np.int64)
    inf = (size == form.largest + 1) & (form.specials == "ieee")
    unsigned_nan = (code == form.sign) & (form.specials == "fnuz")
    whole = size % hidden + np.where(field > 0, hidden, U64(0))
    exponent = np.maximum(field, 1) - form.bias - form.precision
    return Exact((code != size) & ~unsigned_nan, whole, exponent, (size > form.largest) & ~inf | unsigned_nan, inf)


def bit_length(whole):
    """Return the number of significant bits in each uint64."""
    return np.searchsorted(ONE << np.arange(64, dtype=U64), whole, side="right")


def times_power_of_two(whole, power):
    """Return `whole * 2**power` to the nearest integer, ties to even. NumPy's shifts by 64 or more give 0."""
    down = np.maximum(-power, 1).astype(U64)
    kept, half = whole >> down, whole >> (down - ONE) & ONE
    beyond_half = (whole & ((ONE << (down - ONE)) - ONE)) != 0
    return np.where(power >= 0, whole << np.maximum(power, 0).astype(U64), kept + (half & (kept | beyond_half)))


def encode_float(x, form, saturate):
    """Return the codes of the values in the format `form` that are nearest to the Exact `x`, ties to even."""
    lowest = 1 - form.bias
    leading = np.where(x.whole == 0, lowest, np.maximum(bit_length(x.whole) - 1 + x.exponent, lowest))
    steps = times_power_of_two(x.whole, x.exponent - leading + form.precision)
    code = steps + ((leading - lowest).astype(U64) << U64(form.precision))
    code = np.where(x.inf | (code > form.largest), U64(form.largest + (not saturate)), code)
    code = np.where(x.nan, U64(form.largest + 1 + (form.specials == "ieee") * (1 << form.precision - 1)), code)
    signed = x.negative & ~((code == 0) & (form.specials == "fnuz"))
    return np.where(signed, code | U64(form.sign), code)


def encode_power_of_two(x, saturate):
    """Return the float8_e8m0fnu codes of the Exact `x`. Ties round up, and zero and negative values become NaN."""
    length = bit_length(x.whole)
    second_bit = (x.whole >> np.maximum(length - 2, 0).astype(U64) & ONE).astype(np.int64) * (length > 1)
    code = np.clip(np.where(x.inf, 255, length - 1 + x.exponent + second_bit + 127), 0, 255 - saturate)
    return np.where(x.nan | x.negative | (x.whole == 0), 255, code)


def encode_integer(x, limits):
    """Return the Exact `x` as the bits of the nearest integers within `limits`. NaN becomes 0."""
    huge = x.inf | ((x.whole != 0) & (bit_length(x.whole) + x.exponent > 64))
    limit = np.where(x.negative, U64(-limits.min), U64(limits.max))
    size = np.where(huge, limit, np.minimum(times_power_of_two(x.whole, x.exponent), limit))
    return np.where(x.nan, U64(0), np.where(x.negative, ~size + ONE, size))


def native(x):
    """Return a flat copy in native byte order, with every bit kept."""
    raw = np.frombuffer(x.tobytes(), x.dtype)
    return raw.copy() if x.dtype.isnative else raw.byteswap().view(x.dtype.newbyteorder())


def join_parts(real, imaginary, name):
    """Return a complex array of the dtype `name` with these parts, with every bit kept."""
    return np.stack([bits(real), bits(imaginary)], axis=-1).view(name)[..., 0]


def round_real(flat, name, saturate):
    """Round a flat real array once, to the real dtype `name`."""
    exact, dtype = decode(flat), numpy_dtype(name)
    if name == "bool":
        code = exact.nan | exact.inf | (exact.whole != 0)
    elif name == "float8_e8m0fnu":
        code = encode_power_of_two(exact, saturate)
    elif name in FORMATS:
        code = encode_float(exact, FORMATS[name], saturate)
    else:
        code = encode_integer(exact, np.iinfo(dtype))
    return code.astype(f"u{dtype.itemsize}").view(dtype)


def cast(x, name, saturate=False):
    """Return what `convert(x, name, saturate=saturate)` must give."""
    flat = native(x)
    if flat.dtype.name == name != "bool" and not saturate:
        result = flat
    elif name not in PART_OF:
        result = round_real(flat, name, saturate)
    else:
        parts = (flat.real, flat.imag) if flat.dtype.name in PART_OF else (flat, np.zeros(flat.shape))
        result = join_parts(*(round_real(part, PART_OF[name], saturate) for part in parts), name)
    return result.reshape(x.shape)


def normalize(x, name, subtract, scale, saturate=False):
    """Return what `convert` must give for `(x - subtract) * scale`. Both are NumPy arrays, of x's rank or of rank 0."""
    wide = {"float64", "complex128", "int32", "uint32", "int64", "uint64"}
    working = "float64" if wide & {x.dtype.name, name} else "float32"

    def part(values, shift):
        with np.errstate(all="ignore"):
            result = (cast(values, working) - cast(shift, working)) * cast(scale, working)
        positive_nans = np.where(np.isnan(result), np.array(np.nan, working), result)
        return round_real(positive_nans.ravel(), PART_OF.get(name, name), saturate)

    if x.dtype.name not in PART_OF:
        real = part(x, subtract)
        return (join_parts(real, np.zeros_like(real), name) if name in PART_OF else real).reshape(x.shape)
    return join_parts(part(x.real, subtract), part(x.imag, np.zeros(())), name).reshape(x.shape)


def assert_same_bits(got, expected, context=""):
    """Assert that two arrays have the same dtype, shape and bits, and show the first element that differs."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), context
    if got.ravel().tobytes() != expected.ravel().tobytes():
        rows = [native(array).view(np.uint8).reshape(array.size, -1)[:, ::-1] for array in (got, expected)]
        wrong = np.flatnonzero((rows[0] != rows[1]).any(axis=1))
        first = [bytes(array[wrong[0]]).hex() for array in rows]
        raise AssertionError(f"{len(wrong)} wrong; element {wrong[0]} is {first[0]}, not {first[1]}: {context}")
