"""Tests the `fields` argument of `interop.to` and `prefetch` on the way to a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop_cuda import pinned_empty, prefetch, to_cuda_buffer

pytestmark = pytest.mark.usefixtures("_any_schedule")
PHOTOS = np.random.default_rng(0).integers(0, 256, (4, 32, 48, 3), np.uint8)
PLANES = (PHOTOS.astype("f4") * np.float32(0.25)).transpose(0, 3, 1, 2)
PHOTO = {"dtype": "float32", "layout": "NHWC->NCHW", "scale": 0.25}
LABELS = np.arange(4)
MOVES = {
    "to": lambda batch, **options: interop.to(batch, "tensor", device="cuda", **options),
    "prefetch": lambda batch, **options: next(prefetch([batch], **options)),
}


def uploads_in(calls):
    return [call.nbytes for call in calls if "HtoD" in call.name]


@pytest.mark.parametrize("pack", [lambda x: x, interop.pack], ids=["bare", "packed"])
@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_photos_cross_as_bytes_and_small_fields_share_a_transfer(sim, move, pack):
    boxes = np.arange(16.0).reshape(4, 4)
    batch = pack({"image": PHOTOS, "label": LABELS, "boxes": boxes, "id": LABELS + 7, "name": "a"})
    fields = {"image": PHOTO, "label": {"dtype": "int32"}, "boxes": {"scale": 0.5}}
    with sim.call_log() as calls:
        moved = move(batch, dtype="float16", fields=fields)
    small, large = sorted(uploads_in(calls))
    assert (small < 1024, large, moved["name"]) == (True, PHOTOS.nbytes, "a")
    expected = {"image": PLANES, "label": LABELS.astype("i4"), "boxes": (boxes / 2).astype("f2"), "id": LABELS + 7}
    for name, values in expected.items():
        assert_array_equal(moved[name].to_host(), values, strict=True)


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize("place", [np.asarray, to_cuda_buffer], ids=["from the host", "from the GPU"])
def test_a_field_has_the_values_that_convert_gives(move, place):
    options = {**PHOTO, "resize": interop.Resize(40, crop=36), "channels": (2, 1, 0), "subtract": (1, 2, 3)}
    (moved,) = move([place(PHOTOS)], fields={0: options})
    assert_array_equal(moved.to_host(), interop.convert(PHOTOS, **options), strict=True)


@pytest.mark.parametrize(("target", "device"), [("numpy", None), ("tensor", "cpu")])
def test_a_field_is_downloaded(target, device):
    (moved,) = interop.to([to_cuda_buffer(PHOTOS)], target, device=device, fields={0: PHOTO})
    assert_array_equal(np.asarray(moved), PLANES, strict=True)


def test_every_item_gets_the_same_options():
    moved = prefetch([(PHOTOS,)] * 2, fields={0: {"channels": reversed(range(3)), "axis": 3}})
    assert_array_equal([images.to_host() for (images,) in moved], [PHOTOS[..., ::-1]] * 2)


def test_prefetch_refuses_fields_that_do_not_apply():
    with pytest.raises(TypeError, match="has the option 'pad'"):
        prefetch([], fields={0: {"pad": 0}})
    with pytest.raises(ValueError, match="fields is for nests"):
        next(prefetch([PHOTOS], fields={0: PHOTO}))
    with pytest.raises(ValueError, match="the keys are 0, 1"):
        next(prefetch([(PHOTOS, LABELS)], fields={"image": PHOTO}))


@pytest.mark.parametrize("fields", [None, {0: {"dtype": "float32", "scale": 1}}])
@pytest.mark.parametrize("non_blocking", [False, True])
def test_pinned_leaves_are_read_later_only_if_that_is_allowed(sim, non_blocking, fields):
    sim.set_eager(False)
    pinned = interop.to_numpy(pinned_empty(1 << 18, "uint8"))
    pinned[:] = 1
    (moved,) = next(prefetch([(pinned,)], fields=fields, non_blocking=non_blocking))
    pinned[:] = 2  # This breaks the promise of `non_blocking`, to show when the memory is read.
    assert np.unique(moved.to_host()).tolist() == [2 if non_blocking else 1]


def test_a_field_does_not_wait_for_the_uploads_after_it(sim):
    sim.set_eager(False)
    (first,), (second,) = prefetch([(PHOTOS,), (PHOTOS,)], fields={0: PHOTO})
    first.synchronize()
    assert not second.is_ready()
