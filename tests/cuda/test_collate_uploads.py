"""Tests `stack` and `collate` with `device=`: their values, and what crosses the bus."""

import numpy as np
import pyarrow
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import interop

pytestmark = pytest.mark.usefixtures("_any_schedule", "_many_kernels")
RNG = np.random.default_rng(0)
PHOTO = {"dtype": "float32", "layout": "HWC->CHW", "subtract": (1, 2, 3), "scale": 0.25}


def photos(count, side, spread=0):
    return [RNG.integers(0, 256, (side + index * spread, side, 3), np.uint8) for index in range(count)]


def tokens(count, dtype):
    return [RNG.integers(1, 100, 1 + index % 50).astype(dtype) for index in range(count)]


def traffic(sim, call):
    """Return the result of a call, the size of each of its uploads, and the number of its launches."""
    with sim.call_log() as calls:
        result = call()
    uploads = [each.nbytes for each in calls if "HtoD" in each.name]
    return result, uploads, [each.name for each in calls].count("cuLaunchKernel")


@pytest.mark.parametrize(
    ("members", "options", "bytes_each"),
    [
        (photos(40, 8), PHOTO, 1),
        (photos(40, 8), {**PHOTO, "channels": (1, 2, 0)}, 1),
        (photos(40, 20, 1), {**PHOTO, "resize": (8, 9)}, 1),
        (photos(40, 20, 1), {**PHOTO, "resize": interop.Resize(12, letterbox=(1, 2, 3)), "channels": (1, 2, 0)}, 1),
        (list(map(Image.fromarray, photos(40, 20, 1))), {**PHOTO, "resize": interop.Resize(12, crop=8)}, 1),
        (photos(9, 9, 1), {"dtype": "float16", "pad": 7}, 1),
        (photos(9, 9, 1), {**PHOTO, "pad": (0.5, 1, 2), "pad_side": "left"}, 4),
        (tokens(300, "uint16"), {"dtype": "int64", "pad": 0}, 2),
        (tokens(300, "uint16"), {"dtype": "int64", "pad": -100}, 8),
        (tokens(300, "float32"), {"dtype": "bfloat16", "pad": 0, "rounding": "stochastic", "seed": 1}, 2),
        (pyarrow.array(tokens(300, "int64")), {"dtype": "int32", "pad": 1, "max_length": 20}, 4),
        ([row.tolist() for row in tokens(300, "int64")], {"pad": 1, "pad_multiple": 16}, 8),
        (list(range(300)), {"dtype": "float32"}, 4),
    ],
)
def test_a_batch_of_small_members_is_one_transfer(sim, members, options, bytes_each):
    expected = interop.stack(members, to="numpy", **options)
    batch, uploads, launches = traffic(sim, lambda: interop.stack(members, device="cuda", **options))
    assert_array_equal(batch.to_host(), expected, strict=True)
    assert (uploads, launches <= 1) == ([expected.size * bytes_each], True)


def test_a_batch_of_several_blocks():
    members = [np.full(length, length % 251, np.uint8) for length in range(70_000, 70_130)]
    assert_array_equal(interop.stack(members, pad=9, device="cuda").to_host(), interop.stack(members, pad=9))


def test_only_the_bytes_of_large_padded_photos_cross_the_bus(sim):
    members = photos(3, 90, 9)
    batch, uploads, _ = traffic(sim, lambda: interop.stack(members, pad=-1, device="cuda", **PHOTO))
    assert_array_equal(batch.to_host(), interop.stack(members, pad=-1, **PHOTO))
    assert 0 <= sum(uploads) - sum(member.nbytes for member in members) < 10


def test_collate_sends_photos_as_bytes_and_small_fields_together(sim):
    samples = [
        {"image": photo, "ids": ids.tolist(), "label": 3, "weight": 0.5, "name": "a"}
        for photo, ids in zip(photos(8, 20, 1), tokens(8, int), strict=True)
    ]
    fields = {"image": {**PHOTO, "resize": (8, 8)}, "ids": {"pad": 0, "mask": "mask"}}
    batch, uploads, _ = traffic(sim, lambda: interop.collate(samples, "tensor", device="cuda", fields=fields))
    expected = interop.collate(samples, "numpy", fields=fields)
    assert batch.pop("name") == expected.pop("name")
    for key, array in expected.items():
        assert_array_equal(batch[key].to_host(), array, strict=True)
    assert (len(uploads), uploads[0]) == (2, 8 * 8 * 8 * 3)


@pytest.mark.usefixtures("_two_devices")
@pytest.mark.parametrize(("device", "place"), [(None, "cuda:0"), ("cuda:1", "cuda:1"), ("cpu", "cpu")])
def test_samples_on_a_gpu(device, place):
    samples = [{"row": np.full(2, index), "ids": ids} for index, ids in enumerate(tokens(3, "int32"))]
    fields = {"ids": {"pad": -1, "max_length": 2, "mask": "mask"}}
    batch = interop.collate(interop.to(samples, "tensor", device="cuda:0"), "tensor", device=device, fields=fields)
    for key, array in interop.collate(samples, "numpy", fields=fields).items():
        assert str(batch[key].device) == place
        assert_array_equal(interop.to_numpy(batch[key]), array, strict=True)


def test_a_bad_sample_is_found_before_anything_is_uploaded(sim):
    samples = [{"image": photo, "ids": ids} for photo, ids in zip(photos(2, 200), tokens(2, int), strict=True)]
    with sim.call_log() as calls, pytest.raises(ValueError, match=r"samples\[1\]\['ids'\]"):
        interop.collate(samples, "tensor", device="cuda")
    assert not [call for call in calls if "HtoD" in call.name]
