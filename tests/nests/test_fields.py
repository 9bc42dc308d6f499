"""Tests the `fields` argument of `interop.to` on the host."""

import collections
import dataclasses
import types

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

import interop

PHOTOS = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 3), np.uint8)
PLANES = (PHOTOS.astype("f4") * np.float32(0.25)).transpose(0, 3, 1, 2)
PHOTO = {"dtype": "float32", "layout": "NHWC->NCHW", "scale": 0.25}
LABELS = np.array([3, 300])
Pair = collections.namedtuple("Pair", "image label")
Record = dataclasses.make_dataclass("Record", ["image", "label"])


@jax.tree_util.register_pytree_with_keys_class
class Tree:
    def __init__(self, image, label):
        self.image, self.label = image, label

    def tree_flatten_with_keys(self):
        return [(jax.tree_util.GetAttrKey(name), value) for name, value in vars(self).items()], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def get(container, key):
    return container[key] if isinstance(key, int) or hasattr(container, "keys") else getattr(container, key)


@pytest.mark.parametrize("pack", [lambda x: x, interop.pack], ids=["bare", "packed"])
@pytest.mark.parametrize(
    ("make", "keys"),
    [
        (lambda **items: tuple(items.values()), (0, 1)),
        (lambda **items: collections.deque(items.values()), (0, 1)),
        (Pair, (0, 1)),
        *[
            (make, ("image", "label"))
            for make in (dict, collections.OrderedDict, collections.UserDict, types.SimpleNamespace, Pair, Tree)
        ],
    ],
)
def test_a_field_is_found_in_every_container(make, keys, pack):
    # The two places hold one array, and only the first is named.
    batch = make(image=PHOTOS, label=PHOTOS)
    for result in (
        interop.to(pack(batch), "torch", fields={keys[0]: PHOTO}),
        interop.to(pack({"a": [batch]}), "torch", fields={("a", 0, keys[0]): PHOTO})["a"][0],
    ):
        assert type(result) is type(batch)
        assert_array_equal(get(result, keys[0]).numpy(), PLANES, strict=True)
        assert_array_equal(get(result, keys[1]).numpy(), PHOTOS, strict=True)


def test_a_container_that_occurs_twice_is_converted_where_it_is_named():
    record = Record(PHOTOS, LABELS)
    named, other = interop.to([record, record], "torch", fields={(0, "image"): PHOTO})
    assert (named.image.shape, other.image.shape) == (PLANES.shape, PHOTOS.shape)
    assert named.label is other.label


@pytest.mark.parametrize(("target", "kind"), [("numpy", np.ndarray), ("torch", torch.Tensor), ("jax", jax.Array)])
@pytest.mark.parametrize("source", [np.array, torch.tensor, jax.numpy.array])
def test_a_field_takes_one_pass_between_any_frameworks(source, target, kind):
    batch = [source(PHOTOS)]
    with interop.profiling.record() as profile:
        (image,) = interop.to(batch, target, device="cpu", fields={0: PHOTO})
    assert (isinstance(image, kind), len(profile.copies)) == (True, 1)
    assert_array_equal(np.asarray(image), PLANES, strict=True)


def test_the_dtype_of_a_field_overrides_that_of_the_call():
    floats = np.ones((2, 3), "f4")
    batch = {"own": floats, "kept": floats, "floats": floats, "plain": floats, "scaled": PHOTOS, "bytes": PHOTOS}
    fields = {
        "own": {"dtype": "float64"},
        "kept": {"dtype": "float32"},
        "floats": {"layout": "AB->BA"},
        "plain": {"scale": None},
        "scaled": {"scale": 0.5},
        "bytes": {"layout": "NHWC->NCHW"},
    }
    result = interop.to(batch, "numpy", dtype="float16", fields=fields)
    assert [x.dtype for x in result.values()] == ["f8", "f4", "f2", "f2", "f2", "u1"]
    assert result["kept"] is floats
    with pytest.raises(TypeError, match=r"need a dtype.*x\['scaled'\]"):
        interop.to(batch, "numpy", fields=fields)


@pytest.mark.parametrize("more", [{}, {"layout": "N->NC"}])
def test_integers_are_not_clamped_unasked(more):
    with pytest.raises(OverflowError, match=r"x\[0\] holds values from 3 to 300"):
        interop.to([LABELS], "numpy", fields={0: {"dtype": "uint8", **more}})
    (clamped,) = interop.to([LABELS], "numpy", fields={0: {"dtype": "uint8", "saturate": True, **more}})
    (rounded,) = interop.to([LABELS + 0.75], "numpy", fields={0: {"dtype": "uint8", **more}})
    assert (clamped.ravel().tolist(), rounded.ravel().tolist()) == ([3, 255], [4, 255])
    assert interop.to([LABELS], "jax", fields={0: {"dtype": "int64", **more}})[0].dtype == "int32"
    with pytest.raises(OverflowError, match="int32"):
        interop.to([LABELS << 40], "jax", fields={0: {"dtype": "int64", **more}})


def test_an_image_is_resized_as_its_mode_asks():
    image = Image.fromarray(PHOTOS[0]).convert("P")
    (result,) = interop.to([image], "pillow", fields={0: {"resize": (8, 5)}})
    assert (result.mode, result.tobytes()) == ("P", image.resize((5, 8)).tobytes())


def test_the_weights_of_a_checkpoint_are_fields(tmp_path):
    weight = np.arange(6, dtype="f4").reshape(2, 3)
    interop.safetensors.save(tmp_path / "m.safetensors", {"a": weight, "b": weight, "c": weight})
    fields = {"a": {"layout": "OI->IO"}, "b": {"dtype": "float64"}}
    result = interop.to(interop.checkpoints.open(tmp_path / "m.safetensors"), "numpy", dtype="f16", fields=fields)
    for name, expected in {"a": weight.T.astype("f2"), "b": weight.astype("f8"), "c": weight.astype("f2")}.items():
        assert_array_equal(result[name], expected, strict=True)


@pytest.mark.parametrize(
    ("fields", "error", "match"),
    [
        ({"img": PHOTO}, ValueError, r"'img'.*keys are 'image', \('pair', 'image'\), \('pair', 'label'\), 'names'"),
        ({"pair": PHOTO}, ValueError, r"container; name its leaves: \('pair', 'image'\)"),
        ({("pair", 0): PHOTO, ("pair", "image"): PHOTO}, ValueError, "for one field"),
        ({"names": PHOTO}, TypeError, "'names', which holds Python's own values"),
        ({"text": PHOTO}, TypeError, r"x\['text'\]"),
        ({"image": {"pad": 0}}, TypeError, r"fields\['image'\] has the option 'pad'"),
        ({"image": "float32"}, TypeError, "mapping of options"),
        (["image"], TypeError, "must map keys"),
        ({"image": {"layout": "HW->WH"}}, ValueError, r"x\['image'\]"),
        ({("pair", "label"): {"dtype": "float32"}}, TypeError, r"x\['pair'\]\.label is complex"),
    ],
)
def test_bad_fields(fields, error, match):
    batch = {"image": PHOTOS, "pair": Pair(PHOTOS, LABELS * 1j), "names": ["a", "b"], "text": np.array(["a"])}
    with pytest.raises(error, match=match):
        interop.to(batch, "numpy", fields=fields)


def test_a_field_needs_a_nest_and_a_copy():
    with pytest.raises(ValueError, match="no container"):
        interop.to(PHOTOS, "numpy", fields={0: PHOTO})
    with pytest.raises(BufferError, match=r"x\[0\] cannot be shared"):
        interop.to([PHOTOS], "numpy", fields={0: PHOTO}, copy=False)
