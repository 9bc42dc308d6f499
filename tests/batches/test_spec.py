"""Tests `TensorSpec`, which describes the arrays that a function expects and checks an array against that."""

import pickle

import numpy as np
import pytest

import interop
from interop import TensorSpec


def test_unknown_parts():
    import torch

    assert TensorSpec.dynamic(3).shape == (-1, -1, -1)
    assert TensorSpec([None, 3], "bf16") == TensorSpec((-1, 3), torch.bfloat16)
    specs = [TensorSpec(), TensorSpec.dynamic(3), TensorSpec((2, None)), TensorSpec((2, 0)), TensorSpec.dynamic(0)]
    assert [spec.is_dynamic for spec in specs] == [True, True, True, False, False]


def test_is_an_immutable_value():
    spec = TensorSpec((None, 3), "float32", "NC")
    assert {spec: 1}[pickle.loads(pickle.dumps(spec))] == 1
    with pytest.raises(AttributeError):
        spec.dtype = None


def test_defaults_fill_only_what_is_unknown():
    spec = TensorSpec().with_defaults(dtype="float32")
    assert spec.with_defaults(dtype="uint8").dtype == "float32"
    assert spec.with_defaults((2, 3), "uint8", "HW") == TensorSpec((2, 3), "float32", "HW")
    assert TensorSpec((None, 3), layout="NC").with_defaults((8, 4), layout="HW") == TensorSpec((8, 3), layout="NC")
    assert TensorSpec((None, 3)).with_defaults((1, 2, 3), "int8", "HWC") == TensorSpec((None, 3), "int8")
    assert TensorSpec(()).with_defaults((2,)).shape == ()


def test_check_returns_a_labelled_view():
    import torch

    x = torch.zeros(5, 3)
    tensor = TensorSpec((None, 3), "float32", "NC").check(x)
    assert (tensor.data_ptr, tensor.layout) == (x.data_ptr(), "NC")
    assert TensorSpec().check(tensor) is tensor


def test_check_names_every_difference():
    with pytest.raises(ValueError, match="axis 1 has extent 4, not 3; dtype uint8, not float32; layout HW, not NC"):
        TensorSpec((None, 3), "float32", "NC").check(interop.empty((2, 4), "uint8", layout="HW"))
    with pytest.raises(ValueError, match="rank 1, not rank 2"):
        TensorSpec(layout="NC").check(np.zeros(3))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [(((-2,),), ValueError), (((1.5,),), TypeError), (((1,), None, "HW"), ValueError), ((None, "float"), TypeError)],
)
def test_refuses_a_bad_description(arguments, error):
    with pytest.raises(error):
        TensorSpec(*arguments)
