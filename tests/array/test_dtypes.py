"""Tests the ways to name a dtype, and the refusal of names and types that are ambiguous or unsupported."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import interop
from support import DTYPES, numpy_dtype


@pytest.mark.parametrize("name", DTYPES)
def test_every_spelling(name):
    native = numpy_dtype(name)
    for spelling in (name, name.upper(), native, native.type, getattr(jnp, name), getattr(torch, name, name)):
        dtype = interop.DType(spelling)
        assert (dtype.name, str(dtype), dtype.itemsize, dtype.numpy) == (name, name, native.itemsize, native)
        assert dtype == interop.empty(0, dtype).dtype == name
        assert hash(dtype) == hash(name)
    assert [other for other in DTYPES if interop.DType(name) == interop.DType(other)] == [name]


def test_short_names():
    names = [interop.DType(short).name for short in ("BF16", "fp16", "Half", "fp32", "double", np.longlong, bool)]
    assert names == ["bfloat16", "float16", "float16", "float32", "float64", "int64", "bool"]


@pytest.mark.parametrize("spelling", ["float", "int", "f8", "FP8", float, int])
def test_ambiguous_names(spelling):
    with pytest.raises(TypeError, match="ambiguous"):
        interop.DType(spelling)


@pytest.mark.parametrize("spelling", ["", "int2", "V2", ml_dtypes.int2, torch.qint8, np.dtype(">f4"), str, None, 4, []])
def test_other_things_are_no_dtypes(spelling):
    with pytest.raises(TypeError, match="dtype"):
        interop.DType(spelling)


@pytest.mark.parametrize(
    "dtype", ["V1", "V2", "U1", "S2", "O", "M8[s]", "m8[s]", "u1,u1", "T", ml_dtypes.float6_e2m3fn]
)
def test_arrays_of_other_dtypes(dtype):
    for function in (interop.view, interop.to_numpy, interop.is_row_major):
        with pytest.raises(TypeError, match="x has dtype"):
            function(np.zeros(2, dtype))
