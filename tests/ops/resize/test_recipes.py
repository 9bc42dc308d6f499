"""Tests the recipes of docs/photos.md and its example, as they stand, against Pillow, torch and transformers."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps

import interop
from oracles.resize import photo
from support import ROOT, python_blocks


@pytest.fixture(scope="module")
def page():
    names = {"__name__": "page"}
    exec("\n".join(python_blocks(ROOT / "docs/photos.md")), names)
    return names


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_the_training_loader(page, tmp_path, monkeypatch, mode):
    import torch

    exif, path = Image.Exif(), tmp_path / "sideways.jpg"
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(photo(300, 400, 3)).convert(mode).save(path, exif=exif)
    with Image.open(path) as file:
        upright = file.convert("RGB").transpose(Image.Transpose.ROTATE_270)
    seeded, expected = np.random.default_rng, []
    for rng in map(seeded, range(8)):
        height, width = (rng.integers(side // 3, side) + 1 for side in (400, 300))
        top, left = rng.integers(401 - height), rng.integers(301 - width)
        crop = upright.crop(tuple(map(int, (left, top, left + width, top + height))))
        small = (ImageOps.mirror(crop) if rng.random() < 0.5 else crop).resize((224, 224), Image.Resampling.BILINEAR)
        expected.append(torch.from_numpy((np.asarray(small) - page["mean"]) * (1 / page["std"])).permute(2, 0, 1))
    expected = torch.stack(expected).bfloat16()

    monkeypatch.setattr(np.random, "default_rng", map(seeded, range(8)).__next__)
    packed = page["make_batch"]([(path, label) for label in range(8)])
    assert torch.equal(interop.to(packed, "torch")["images"], expected)
    for_jax = interop.to(packed, "jax")
    assert_array_equal(for_jax["images"].astype("float32"), expected.float())
    assert_array_equal(for_jax["labels"], range(8))


@pytest.mark.neighbours
@pytest.mark.parametrize("size", [(375, 500), (20, 30), (1400, 1100), (700, 98)])
def test_the_patches_of_qwen2_vl(size):
    processor = pytest.importorskip("transformers").Qwen2VLImageProcessorPil()
    image = Image.fromarray(photo(*size, 3))
    expected = processor(images=image, return_tensors="np")
    patches, grid = runpy.run_path(str(ROOT / "docs/examples/qwen2_vl_patches.py"))["qwen2_vl_patches"](image)
    assert_array_equal([grid], expected["image_grid_thw"])
    assert_allclose(patches, expected["pixel_values"], rtol=0, atol=1e-6)
