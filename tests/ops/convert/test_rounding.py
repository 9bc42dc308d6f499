"""Tests that `convert` rounds correctly for every pair of dtypes, and checks the oracle that says so."""

from fractions import Fraction

import gfloat
import ml_dtypes
import numpy as np
import pytest

import interop
from convert_inputs import every_code, midpoints, random_bits, ties
from interop._cpu import runtime
from oracles.convert import FORMATS, assert_same_bits, cast
from support import COMPLEX, DTYPES, FP8, HALVES, INTEGERS, bits, numpy_dtype

NARROW = [name for name in DTYPES if numpy_dtype(name).itemsize <= 2]
WIDE = [name for name in DTYPES if name not in NARROW + COMPLEX]


@pytest.fixture
def check_cast():
    """Covers the instruction sets itself, since the oracle is the costly part."""
    before = runtime.get_instruction_set()

    def check(x, target):
        for saturate in (False, True):
            expected = cast(x, target, saturate)
            for name in runtime.instruction_sets():
                runtime.set_instruction_set(name)
                got = interop.convert(x, target, saturate=saturate)
                assert_same_bits(got, expected, f"{x.dtype} to {target} on {name}, {saturate=}")

    yield check
    runtime.set_instruction_set(before)


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("name", [name for name in FORMATS if name not in ("float8_e8m0fnu", "float64")])
@pytest.mark.unsanitized
def test_oracle_agrees_with_gfloat(name, saturate):
    form = FORMATS[name]
    described = gfloat.FormatInfo(
        name,
        form.width,
        form.precision + 1,
        bias=form.bias,
        is_signed=True,
        domain=gfloat.Domain.Extended if form.specials == "ieee" else gfloat.Domain.Finite,
        has_nz=form.specials != "fnuz",
        num_high_nans={"ieee": 2**form.precision - 1, "fn": 1, "fnuz": 0}[form.specials],
        has_subnormals=True,
        is_twos_complement=False,
    )
    x = ties("float64", name)
    with np.errstate(all="ignore"):
        expected = gfloat.round_ndarray(described, x, sat=saturate)
        got = cast(x, name, saturate).astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(got)].all()


@pytest.mark.skipif(ml_dtypes.__version__ == "0.5.0", reason="this release rounds those ties to even")
def test_oracle_agrees_with_ml_dtypes_on_powers_of_two():
    x = ties("float32", "float8_e8m0fnu")
    x = x[~(np.abs(x) < 2.0**-126) | (x == 0)]  # releases of ml_dtypes differ on subnormal input
    with np.errstate(all="ignore"):
        assert_same_bits(cast(x, "float8_e8m0fnu"), x.astype(numpy_dtype("float8_e8m0fnu")))


@pytest.mark.parametrize("name", INTEGERS)
@pytest.mark.unsanitized
def test_oracle_agrees_with_fractions(name):
    x, limits = ties("float64", name)[::41], np.iinfo(name)
    x = x[np.isfinite(x)]
    assert cast(x, name).tolist() == [min(max(round(Fraction(v)), limits.min), limits.max) for v in x.tolist()]
    wholes = ties(name, "float64")
    assert cast(wholes, "float64").tolist() == [float(whole) for whole in wholes.tolist()]


@pytest.mark.parametrize("source", NARROW)
def test_every_narrow_input(source, check_cast):
    for target in DTYPES:
        check_cast(every_code(source), target)


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", WIDE)
@pytest.mark.unsanitized
def test_ties_and_their_neighbours(source, target, check_cast):
    check_cast(ties(source, target), target)


@pytest.mark.parametrize("target", COMPLEX)
@pytest.mark.parametrize(("source", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_complex_parts_round_separately(source, part, target, check_cast):
    parts = ties(part, target)
    check_cast(np.stack([parts, parts[::-1]], axis=-1).view(source), target)


@pytest.mark.parametrize("name", [name for name in DTYPES if name != "bool"])
def test_a_copy_keeps_every_bit(name, isa):
    x = every_code(name) if name in NARROW else random_bits(np.random.default_rng(1), (1 << 16,), name)
    for view in (x, x[::-1], x.reshape(16, -1).T):
        assert interop.convert(view).tobytes() == view.tobytes()


@pytest.mark.parametrize(
    ("x", "target", "saturate", "code"),
    [
        (np.float64(1 + 2**-8 + 2**-30), "bfloat16", False, 0x3F81),
        (np.float64(1 + 2**-11 + 2**-40), "float16", False, 0x3C01),
        (np.float64(1 + 2**-4 + 2**-40), "float8_e4m3fn", False, 0x39),
        (np.int32(2**25 + 2**17 + 1), "bfloat16", False, 0x4C01),
        (np.uint64(2**63 + 2**39 + 1), "float32", False, 0x5F000001),
        (np.array(0x7F800001, "u4").view("f4"), "bfloat16", False, 0x7FC0),
        (np.array(0x7FFFFFFF, "u4").view("f4"), "bfloat16", False, 0x7FC0),
        (np.array(0xFFFFFFFF, "u4").view("f4"), "float16", True, 0xFE00),
        (np.float32(500), "float8_e4m3fn", False, 0x7F),
        (np.float32(500), "float8_e4m3fn", True, 0x7E),
        (np.float32(-np.inf), "float8_e5m2", True, 0xFB),
        (np.float32(-0.0), "float8_e4m3fnuz", False, 0),
        (np.float32(2.7), "uint8", False, 3),
        (np.float32(np.nan), "int32", False, 0),
        (np.array(255, "u1").view(bool), "float32", False, 0x3F800000),
        (np.array(255, "u1").view(bool), "bool", False, 1),
    ],
)
def test_values_that_other_libraries_get_wrong(x, target, saturate, code, isa):
    assert bits(interop.convert(x, target, saturate=saturate)) == code


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", HALVES + FP8)
def test_every_float32(target, isa):
    """Rounding is monotonic, so the oracle is asked only about both ends of each run between two ties."""
    chunk = 1 << 20
    near = bits(cast(np.append(midpoints(target), [0, np.inf]), "float32")).astype(np.int64)
    starts = np.unique(np.concatenate([near, near + 1, np.arange(0, 1 << 31, chunk)]))
    starts = np.concatenate([starts, starts + (1 << 31)])
    lengths = np.diff(starts, append=1 << 32)
    expected = cast(starts.astype(np.uint32).view(np.float32), target)
    assert_same_bits(cast((starts + lengths - 1).astype(np.uint32).view(np.float32), target), expected)

    codes, got = np.arange(chunk, dtype=np.uint32), np.empty(chunk, numpy_dtype(target))
    for first in range(0, 1 << 32, chunk):
        runs = slice(*np.searchsorted(starts, [first, first + chunk]))
        interop.convert(codes.view(np.float32), out=got)
        wanted = bits(expected[runs])
        assert (bits(got) == (wanted if len(wanted) == 1 else wanted.repeat(lengths[runs]))).all(), hex(first)
        codes += chunk
