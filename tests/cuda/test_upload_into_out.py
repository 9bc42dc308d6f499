"""Tests `convert` and `stack` of host arrays into an `out` on a GPU, which upload on the way."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import interop
import interop_cuda
from interop import Resize

pytestmark = pytest.mark.usefixtures("_any_schedule", "_many_kernels")
RNG = np.random.default_rng(0)
PHOTOS = [RNG.integers(0, 256, (*size, 3), np.uint8) for size in ((9, 14), (20, 6), (9, 14))]
TO_PLANES = {"layout": "HWC->CHW", "channels": (1, 2, 0), "subtract": (1, 2, 3), "scale": 0.25}


def assert_uploads(function, x, dtype, **options):
    """Check that a strided `out` on the GPU gets the host's result, and that the gaps in it are left alone."""
    expected = function(x, dtype, to="numpy", **options)
    whole = interop_cuda.to_cuda_buffer(np.zeros((*expected.shape, 2), expected.dtype))
    out = whole[..., 1]
    assert function(x, out=out, **options) is out
    assert_array_equal(whole.to_host(), np.stack([np.zeros_like(expected), expected], axis=-1), strict=True)


@pytest.mark.parametrize(
    "options", [{}, TO_PLANES, {"resize": (4, 5)}, {"resize": Resize(24, letterbox=7), **TO_PLANES}], ids=str
)
def test_convert(options):
    assert_uploads(interop.convert, PHOTOS[0], "float16", **options)
    assert_uploads(interop.convert, Image.fromarray(PHOTOS[0]), "uint8", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"pad": 3},
        {"pad": (1, 2, 3), "pad_side": "left", **TO_PLANES},
        {"resize": (4, 5)},
        {"resize": Resize(24, letterbox=7), **TO_PLANES},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_stack(options, dtype):
    assert_uploads(interop.stack, PHOTOS, dtype, **options)
    assert_uploads(interop.stack, PHOTOS[::2], dtype, **options)


@pytest.mark.parametrize(("source", "result"), [("uint8", "float32"), ("float64", "float16")])
@pytest.mark.parametrize("function", [interop.convert, interop.stack])
def test_the_narrower_dtype_crosses_the_bus_and_the_source_may_change_at_once(sim, function, source, result):
    x = RNG.integers(0, 256, (4, 50_000)).astype(source)
    expected, out = x.astype(result), interop_cuda.empty(x.shape, result)
    with sim.call_log() as calls:
        function(x, out=out)
    x[...] = 0
    uploaded = sum(call.nbytes for call in calls if "HtoD" in call.name)
    assert uploaded == min(x.nbytes, expected.nbytes)
    assert_array_equal(out.to_host(), expected)


def test_it_follows_the_work_that_is_pending_on_out():
    x = RNG.random((3, 40_000), np.float32)
    out = interop_cuda.to_cuda_buffer(np.zeros_like(x), stream=interop_cuda.Stream())
    before = interop.convert(out)
    interop.convert(x, out=out)
    assert_array_equal(out.to_host(), x)
    assert not before.to_host().any()


@pytest.mark.usefixtures("_two_devices")
def test_it_goes_to_the_device_of_out():
    out = interop_cuda.empty((2, 9, 14, 3), "float32", device=1)
    assert_array_equal(interop.stack(PHOTOS[::2], out=out).to_host(), PHOTOS[::2])


def test_a_refused_call_writes_nothing():
    out = interop_cuda.to_cuda_buffer(np.zeros((3, 9, 14, 3), np.uint8))
    with pytest.raises(ValueError, match="pass pad=value"):
        interop.stack(PHOTOS, out=out)
    with pytest.raises(ValueError, match="out has shape"):
        interop.convert(PHOTOS[0], out=out)
    with pytest.raises(ValueError, match="out is on cpu"):
        interop.convert(out, out=np.empty(out.shape))
    assert not out.to_host().any()


def test_device_members_that_reuse_one_buffer_each_keep_their_values():
    buffer = interop_cuda.empty((4, 6), "uint8")
    frames = (interop.convert(np.full((4, 6), step), out=buffer) for step in range(3))
    assert_array_equal(interop.stack(frames, resize=(2, 3)).to_host(), [np.full((2, 3), step) for step in range(3)])
