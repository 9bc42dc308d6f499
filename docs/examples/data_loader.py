"""Load JPEG files as augmented, normalised batches, and compare the speed with a plain Pillow and torch loader.

The photographs ship with scikit-image, whose `skimage.data` credits each one.
"""

import math
import tempfile
import time
from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import ExifTags, Image, ImageOps
from torch.utils.data import DataLoader, Dataset

import interop

MEAN = 255 * np.float32([0.485, 0.456, 0.406])
SCALE = 1 / (255 * np.float32([0.229, 0.224, 0.225]))
SIZE = 224
IMAGES_PER_EPOCH = 1024


def write_jpegs(folder):
    """Save a varied set of JPEG files (colour, grey, CMYK, and one stored sideways), and return their paths."""
    names = ("astronaut", "chelsea", "coffee", "rocket")
    photos = [Image.fromarray(getattr(skimage.data, name)()) for name in names]
    for index, photo in enumerate([*photos * 7, photos[0].convert("L"), photos[1].convert("CMYK")]):
        photo.save(folder / f"{index}.jpg")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photos[2].transpose(Image.Transpose.ROTATE_90).save(folder / "sideways.jpg", exif=exif)
    return sorted(folder.iterdir())


def open_upright(path):
    """Return the image in RGB, rotated as its EXIF orientation says."""
    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)  # this also decodes the file, before it is closed
    return image if image.mode == "RGB" else image.convert("RGB")


def random_box(width, height, rng):
    """Return the left, top, right and bottom of a random, nearly square crop of 8 to 100% of the image's area."""
    area, aspect = width * height * rng.uniform(0.08, 1), math.exp(rng.uniform(-0.29, 0.29))
    across, down = min(round(math.sqrt(area * aspect)), width), min(round(math.sqrt(area / aspect)), height)
    left, top = rng.integers(width - across + 1), rng.integers(height - down + 1)
    return left, top, left + across, top + down


class Photographs(Dataset):
    """A dataset of (image, label) pairs, in which `augment` crops and mirrors each image at random."""

    def __init__(self, paths, augment):
        self.paths, self.augment = paths, augment

    def __len__(self):
        return IMAGES_PER_EPOCH

    def __getitem__(self, index):
        # The index is the seed, so that both loaders make the same crops. Real training would mix in the epoch.
        rng, label = np.random.default_rng(index), index % len(self.paths)
        image = open_upright(self.paths[label])
        return self.augment(image, random_box(*image.size, rng), rng.random() < 0.5), label


def augment_as_view(image, box, flips):
    """Return the cropped and optionally mirrored image as a view, which copies no pixels."""
    left, top, right, bottom = box
    crop = interop.view(image)[top:bottom, left:right]
    return crop[:, ::-1] if flips else crop


def collate(samples):
    """Resize, normalise and stack the crops in one pass, and pack the batch for the training process."""
    crops, labels = zip(*samples, strict=True)
    images = interop.stack(crops, "float32", layout="HWC->CHW", resize=(SIZE, SIZE), subtract=MEAN, scale=SCALE)
    return interop.pack((images, np.array(labels)))


def augment_with_pillow(image, box, flips):
    """Crop, mirror, resize and normalise one image in the usual way, with Pillow and torch."""
    crop = ImageOps.mirror(image.crop(box)) if flips else image.crop(box)
    pixels = torch.from_numpy(np.array(crop.resize((SIZE, SIZE), Image.Resampling.BILINEAR)))
    planes = pixels.permute(2, 0, 1).contiguous().float()
    return planes.sub_(torch.from_numpy(MEAN)[:, None, None]).mul_(torch.from_numpy(SCALE)[:, None, None])


def time_an_epoch(name, loader):
    """Print the loader's speed, and return its last batch."""
    for _ in loader:  # an untimed first epoch starts the workers
        pass
    start = time.perf_counter()
    for batch in loader:
        images, labels = interop.to(batch, "torch")
    print(f"{name}: {IMAGES_PER_EPOCH / (time.perf_counter() - start):.0f} images a second")
    return images, labels


def main():
    options = {"batch_size": 32, "num_workers": 2, "persistent_workers": True}
    with tempfile.TemporaryDirectory() as folder:
        paths = write_jpegs(Path(folder))
        plain = time_an_epoch("Pillow and torch", DataLoader(Photographs(paths, augment_with_pillow), **options))
        ours = time_an_epoch("interop", DataLoader(Photographs(paths, augment_as_view), collate_fn=collate, **options))
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)


if __name__ == "__main__":
    main()
