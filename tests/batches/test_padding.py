"""Tests `stack` with `shape` and `pad_side`, which pad every member to a fixed shape."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop


def padded(members, shape, side, value):
    def margins(member):
        spare = np.subtract(shape, member.shape)
        return [(extent, 0) if side == "left" else (0, extent) for extent in spare]

    return np.stack([np.pad(member, margins(member), constant_values=value) for member in members])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("rows", [4, 3000])  # small slots are filled whole, and large ones margin by margin
@pytest.mark.parametrize("widths", [(5, 7, 0), (6, 6, 6)])
def test_members_sit_at_one_end_of_each_axis(side, rows, widths):
    rng = np.random.default_rng(0)
    members = [rng.integers(0, 99, (rows - width % 2, width)) for width in widths]
    for shape, slot in ((None, (rows, max(widths))), ((None, 9), (rows, 9)), ((rows + 2, 8), (rows + 2, 8))):
        batch = interop.stack(members, pad=-1, pad_side=side, shape=shape)
        assert_array_equal(batch, padded(members, slot, side, -1))


def test_the_shape_is_that_of_a_converted_member():
    images = [np.full((8, 16, 3), 2, np.uint8), np.full((12, 6, 3), 4, np.uint8)]
    options = {"layout": "HWC->CHW", "scale": 0.5, "resize": interop.Resize(4)}
    members = [interop.convert(image, "float32", **options) for image in images]
    batch = interop.stack(images, "float32", pad=9, pad_side="left", shape=(3, 10, 10), **options)
    assert_array_equal(batch, padded(members, (3, 10, 10), "left", 9))


def test_a_compiled_step_sees_one_shape():
    import jax

    traced = []
    step = jax.jit(lambda tokens: traced.append(tokens.shape) or tokens.sum())
    for longest in range(3, 9):
        batch = interop.stack([np.ones(longest, np.int32), np.ones(2, np.int32)], pad=0, shape=8, to="jax")
        assert step(batch) == longest + 2
    assert traced == [(2, 8)]


def test_stochastic_rounding_goes_by_the_place_in_the_batch():
    members = [np.full((3, 40), 1.003, np.float32), np.full((2, 30), 2.003, np.float32)]
    options = {"rounding": "stochastic", "seed": 5}
    batch = interop.stack(members, "bfloat16", pad=0, pad_side="left", shape=(4, 50), **options)
    assert_array_equal(batch, interop.convert(padded(members, (4, 50), "left", 0), "bfloat16", **options))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pad": 0, "shape": (4,)}, ValueError, r"arrays\[1\] .* does not fit.*float64 of shape \(5,\)"),
        ({"pad": 0, "shape": (2, 5)}, ValueError, "gives rank 1; shape describes one member"),
        ({"pad": 0, "shape": (-1,)}, ValueError, "shape must be at least 0"),
        ({"pad": 0, "shape": (5.0,)}, TypeError, "shape must be an integer"),
        ({"shape": (5,)}, ValueError, "pass pad=value"),
        ({"pad": 0, "pad_side": "both"}, ValueError, "pad_side must be"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        interop.stack([np.ones(3), np.ones(5)], **options)


def test_without_pad_a_shape_is_only_checked():
    assert interop.stack([np.ones(3)] * 2, shape=(3,)).shape == (2, 3)
    with pytest.raises(ValueError, match="pass pad=value"):
        interop.stack([np.ones(3)] * 2, shape=(4,))


@pytest.mark.parametrize(
    ("dtype", "largest", "too_large"),
    [
        ("float16", 65504, 1e9),
        ("float16", 65504, 65520),
        ("bfloat16", 2.0**128 - 2.0**120, float(np.finfo("f4").max)),
        ("float8_e4m3fn", 448, np.inf),
        ("float8_e5m2", 57344, 1e5),
        ("float4_e2m1fn", 6, 100),
        ("float32", 2.0**127, 2**200),
        ("float64", 2.0**1023, 2**1024),
        ("complex64", 2.0**127 * 1j, 1e39j),
    ],
)
def test_a_pad_that_overflows_is_refused(dtype, largest, too_large):
    members = [np.zeros((0, 2)), np.zeros((1, 2))]
    assert interop.convert(interop.stack(members, dtype, pad=-largest), "complex128")[0, 0, 0] == -largest
    for pad in (too_large, -too_large, (0, too_large)):
        with pytest.raises(ValueError, match=f"which {dtype} cannot hold"):
            interop.stack(members, dtype, pad=pad, axis=1, saturate=True)
