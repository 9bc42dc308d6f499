"""Tests the `device` option of `convert`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import interop
import interop_cuda

PHOTO = np.random.default_rng(0).integers(0, 256, (90, 140, 3), np.uint8)
TO_PLANES = {"layout": "HWC->CHW", "subtract": (1, 2, 3), "scale": 0.25}
PLANES = ((PHOTO - np.float32([1, 2, 3])) * 0.25).transpose(2, 0, 1)


@pytest.mark.parametrize("photo", [PHOTO, Image.fromarray(PHOTO)], ids=["array", "image"])
def test_a_photo_crosses_the_bus_as_bytes(sim, photo):
    with sim.call_log() as calls:
        result = interop.convert(photo, "float32", device="cuda", **TO_PLANES)
    assert sum(call.nbytes for call in calls if "HtoD" in call.name) == PHOTO.nbytes
    assert (type(result), result.layout) == (interop_cuda.CudaBuffer, "CHW")
    assert_array_equal(result.to_host(), PLANES, strict=True)


@pytest.mark.usefixtures("_two_devices")
def test_the_result_is_on_the_device_that_is_named():
    x = PHOTO
    for device in ("cuda:1", "cuda:0", "cpu"):
        x = interop.convert(x, channels=(1, 2, 0), layout="HWC->HWC", device=device)
        assert (x.device, x.layout) == (device, "HWC")
    assert_array_equal(x, PHOTO, strict=True)


def test_the_host_is_a_device_too():
    assert_array_equal(interop.convert(PHOTO, "float32", device="cpu", **TO_PLANES), PLANES, strict=True)
    grey = Image.fromarray(PHOTO).convert("P")
    assert interop.convert(grey, to="pillow", device="cpu").getpalette() == grey.getpalette()


def test_a_device_that_the_result_cannot_be_on_is_refused():
    with pytest.raises(ValueError, match="NumPy has no arrays"):
        interop.convert(PHOTO, to="numpy", device="cuda")
    with pytest.raises(ValueError, match="out is on cpu"):
        interop.convert(PHOTO, device="cuda", out=np.empty_like(PHOTO))
    with pytest.raises(ValueError, match="device must be"):
        interop.convert(PHOTO, device="gpu")
    out = interop_cuda.empty(PHOTO.shape, "uint8")
    assert_array_equal(interop.convert(PHOTO, device="cuda", out=out).to_host(), PHOTO)
