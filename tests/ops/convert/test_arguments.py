"""Tests the options and errors of `convert`, and the kind of array that it returns."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import interop
from oracles.convert import assert_same_bits, cast, normalize

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 4), np.uint8)


def test_photos_to_model_input():
    mean, scale = np.array([123.7, 116.3, 103.5]), 1 / np.array([58.4, 57.1, 57.4])
    got = interop.convert(IMAGES, "bf16", layout="NHWC->NCHW", channels=(2, 1, 0), subtract=mean, scale=scale)
    assert_same_bits(got, normalize(IMAGES[..., 2::-1], "bfloat16", mean, scale).transpose(0, 3, 1, 2))


def test_labels_of_a_tensor_are_used_and_passed_on():
    got = interop.convert(interop.view(IMAGES, layout="NHWC"), "int16", layout="NCHW", subtract=range(5), axis="H")
    assert (type(got), got.layout) == (interop.Tensor, "NCHW")
    assert got.tolist() == (IMAGES - np.arange(5)[:, None, None]).transpose(0, 3, 1, 2).tolist()


def test_layout_adds_and_drops_axes_of_extent_one():
    assert_same_bits(interop.convert(IMAGES[0], layout="HWC->NCHW"), IMAGES[:1].transpose(0, 3, 1, 2))
    assert_same_bits(interop.convert(IMAGES, layout="NHWC->NWH", channels=[-1]), IMAGES[..., 3].transpose(0, 2, 1))
    got = interop.convert(IMAGES[:1], layout="NHWC->CHW", channels=[3, 0, 1])
    assert_same_bits(got, IMAGES[0][..., [3, 0, 1]].transpose(2, 0, 1))


def test_no_channels_and_no_axes():
    assert interop.convert(IMAGES, channels=(), axis=-1).shape == (2, 5, 7, 0)
    assert_same_bits(interop.convert(np.float32(2.5), "int8", scale=3), np.array(8, np.int8))


def test_the_result_is_always_new():
    assert not np.shares_memory(interop.convert(IMAGES), IMAGES)


def test_wide_types_are_scaled_in_float64():
    assert interop.convert(np.array([2**24 + 1], np.int32), "float32", subtract=2**24).tolist() == [1]
    assert interop.convert(np.array([1], np.uint8), "float64", scale=0.1).tolist() == [0.1]
    assert interop.convert(np.array([1], np.uint8), "float32", subtract=1 + 2**-30).tolist() == [0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": [1, 2]}, TypeError, "x.*list"),
        ({"x": IMAGES.astype(np.complex64)}, TypeError, "imaginary"),
        ({"dtype": "float"}, TypeError, "ambiguous"),
        ({"dtype": "float24"}, TypeError, "float24"),
        ({"dtype": "float16"}, ValueError, "out has dtype float32"),
        ({"x": IMAGES[0]}, ValueError, "out has shape"),
        ({"layout": "HWC->CHW"}, ValueError, "rank 4"),
        ({"layout": "NCHW"}, ValueError, "no labels"),
        ({"layout": "NHWC->NHW"}, ValueError, "drops axis 'C'"),
        ({"layout": "NHWC->NHWW"}, ValueError, "repeats"),
        ({"layout": 4}, TypeError, "layout"),
        ({"x": interop.view(IMAGES, layout="NHWC"), "layout": "NCHW->NHWC"}, ValueError, "does not start from"),
        ({"axis": 4}, ValueError, "axis 4"),
        ({"axis": "C"}, ValueError, "no layout"),
        ({"axis": 1.0}, TypeError, "axis"),
        ({"channels": (0, 1, 2, 3)}, ValueError, "which axis"),
        ({"channels": (0, 1, 2, 4), "axis": 3}, IndexError, "out of range"),
        ({"channels": (0.0, 1, 2, 3), "axis": 3}, TypeError, "channels"),
        ({"subtract": [1, 2, 3, 4]}, ValueError, "subtract.*which axis"),
        ({"subtract": [1, 2, 3], "axis": 3}, ValueError, "subtract has 3 entries"),
        ({"subtract": [[1], [2, 3]]}, ValueError, "subtract"),
        ({"subtract": 10**400}, OverflowError, "subtract"),
        ({"scale": np.ones((7, 4))}, ValueError, "scale has shape"),
        ({"scale": np.ones((2, 5, 7, 2))}, ValueError, "scale.*broadcast"),
        ({"scale": 1j}, TypeError, "scale.*real"),
        ({"scale": "2"}, TypeError, "scale"),
    ],
)
def test_a_refused_call_writes_nothing(options, error, message):
    out = np.full(IMAGES.shape, -1, np.float32)
    with pytest.raises(error, match=message):
        interop.convert(**{"x": IMAGES, "out": out} | options)
    assert (out == -1).all()


@pytest.mark.parametrize(
    ("make_out", "error", "message"),
    [
        (lambda memory: np.broadcast_to(memory, (4,)), ValueError, "read-only"),
        (lambda memory: np.lib.stride_tricks.as_strided(memory, (4,), (2,)), ValueError, "overlap"),
        (lambda memory: np.lib.stride_tricks.as_strided(memory, (4,), (0,)), ValueError, "overlap"),
        (lambda memory: memory.view(">f4"), ValueError, "out is in foreign byte order"),
        (lambda memory: torch.from_numpy(memory).requires_grad_(), BufferError, "detach"),
        (jnp.asarray, ValueError, "read-only"),
        (np.ndarray.tolist, TypeError, "out"),
    ],
)
def test_unusable_out(make_out, error, message):
    memory = np.zeros(4, np.float32)
    with pytest.raises(error, match=message):
        interop.convert(np.ones(4), out=make_out(memory))
    assert not memory.any()


def test_out_with_other_labels_is_refused():
    out = interop.empty((2, 2), "uint8", layout="HW")
    with pytest.raises(ValueError, match="out has layout HW"):
        interop.convert(np.ones((2, 2)), layout="HW->WH", out=out)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int32"])
def test_results_are_of_the_kind_of_x(name):
    for make in (torch.tensor, jnp.asarray):
        x = make(IMAGES)
        got = interop.convert(x, name, layout="NHWC->NCHW")
        assert type(got) is type(x)
        assert_same_bits(interop.to_numpy(got), cast(IMAGES, name).transpose(0, 3, 1, 2))
    assert type(interop.convert(b"ab", name)) is interop.Tensor


def test_a_dtype_that_the_framework_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="jax_enable_x64"):
        interop.convert(jnp.ones(2), "float64")
    with pytest.raises(TypeError, match="torch has no float8_e3m4"):
        interop.convert(torch.ones(2), "float8_e3m4")
    assert interop.convert(jnp.ones(2), out=np.zeros(2)).tolist() == [1, 1]


def test_lazy_torch_bits_and_foreign_coefficients():
    z = torch.tensor([1 + 2j]).conj()
    assert interop.convert(z, "complex128").tolist() == [1 - 2j]
    assert interop.convert(z.imag, "int8", subtract=torch.tensor(1), scale=jnp.array([2.0])).tolist() == [-6]


def test_autograd_notices_a_written_out():
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    assert interop.convert(np.arange(3), out=saved) is saved
    assert saved.tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_in_inference_mode():
    with torch.inference_mode():
        assert interop.convert(np.arange(3), out=torch.zeros(3)).tolist() == [0, 1, 2]
