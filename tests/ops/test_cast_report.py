"""Tests `cast_report`, which counts what a cast would lose, against the conversion oracle."""

import numpy as np
import pytest

import interop
from convert_inputs import MODE_BITS, every_code, float_mode, ties
from oracles.convert import cast, decode
from support import COMPLEX, DTYPES, INTEGERS, numpy_dtype


def expected_report(x, target):
    exact = decode(x)
    finite = x[~(exact.nan | exact.inf)]
    values = (finite if x.dtype.name in INTEGERS else cast(finite, "float64")).tolist()
    result = cast(cast(finite, target), "float64")
    if target in INTEGERS:
        low, high = np.iinfo(target).min, np.iinfo(target).max
        overflow = np.array([not low <= round(value) <= high for value in values])
    else:
        overflow = ~np.isfinite(result)
    underflow = (result == 0) & cast(finite, "bool") & ~overflow
    return min(values), max(values), exact.nan.sum(), exact.inf.sum(), overflow.sum(), underflow.sum()


@pytest.mark.parametrize("target", [name for name in DTYPES if name not in COMPLEX])
@pytest.mark.parametrize("source", ["bool", "int8", "float8_e5m2", "bfloat16", "float32", "float64", "int32", "uint64"])
@pytest.mark.unsanitized
def test_report_matches_the_oracle(source, target):
    x = every_code(source) if numpy_dtype(source).itemsize <= 2 else ties(source, target)
    assert interop.cast_report(x, target) == expected_report(x, target)


def test_fields():
    import torch

    x = torch.tensor([1e-9, 0, -7e4, 65519, 65520, np.nan, np.inf, -np.inf])
    report = interop.cast_report(x, "float16")
    assert (report.min, report.max) == (-7e4, 65520)
    assert (report.nan, report.inf, report.overflow, report.underflow) == (1, 2, 2, 1)


def test_a_negative_value_clamped_to_zero_is_only_an_overflow():
    assert interop.cast_report(np.array([-5, -0.5, 0.4, 255.5]), "uint8")[4:] == (2, 2)


def test_no_finite_values():
    assert interop.cast_report(np.zeros((0, 3)), "int8") == (None, None, 0, 0, 0, 0)
    assert interop.cast_report(np.float32(np.nan), "int8") == (None, None, 1, 0, 0, 0)


@pytest.mark.parametrize("order", "<>")
def test_complex_parts_count_separately(order):
    z = np.array([[1e300 + 1e-300j, 0, complex(np.nan, -2)]] * 2, f"{order}c16")[:, ::-2].T
    assert interop.cast_report(z, "complex64") == (-2, 1e300, 2, 0, 2, 2)
    with pytest.raises(TypeError, match="imaginary"):
        interop.cast_report(z, "float32")


def test_strides_threads_and_instruction_sets_change_nothing(isa, set_threads):
    x = np.resize(ties("float32", "float8_e4m3fn"), (500, 201, 3))
    views = x, x.T, x[::-2, 1:, :2], x.astype(">f4"), np.broadcast_to(x[0, :, :1], x.shape)
    for threads, view in enumerate(views, 1):
        set_threads(threads)
        flat = cast(view, "float32").ravel()
        assert interop.cast_report(view, "float8_e4m3fn") == expected_report(flat, "float8_e4m3fn")


@pytest.mark.parametrize("mode", MODE_BITS)
def test_float_mode_changes_nothing(mode):
    x = np.array([1e-45, 1e-39, 0.0, 2e-39], np.float32)
    with float_mode(mode):
        report = interop.cast_report(x, "complex64"), interop.cast_report(x, "bfloat16")
    assert report == ((0, float(x[3]), 0, 0, 0, 0), (0, float(x[3]), 0, 0, 0, 1))


def test_an_empty_complex_array_of_rank_64():
    assert interop.cast_report(np.empty((0,) * 64, np.complex128), "complex64") == (None, None, 0, 0, 0, 0)
