"""Photographs of different sizes, in BGR, to padded and normalised bfloat16 batches, in a DataLoader's workers.

The photographs ship with scikit-image, whose `skimage.data` credits each one.
"""

import numpy as np
import skimage.data
import torch
from torch.utils.data import DataLoader, Dataset

import interop
from interop import profiling

MEAN = np.array([0.485, 0.456, 0.406])
STD = np.array([0.229, 0.224, 0.225])


class Photographs(Dataset):
    names = ("astronaut", "chelsea", "coffee", "rocket")

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        """uint8 pixels in the order in which OpenCV decodes them: blue, green, red."""
        return interop.to_torch(getattr(skimage.data, self.names[index])()[..., ::-1])


def collate(photographs):
    """Runs in a worker, so the profile travels back with the batch."""
    with profiling.record() as profile, profiling.annotate("collate"):
        batch = interop.stack(
            photographs,
            "bfloat16",
            layout="HWC->CHW",
            channels=(2, 1, 0),
            subtract=255 * MEAN,
            scale=1 / (255 * STD),
            pad=0,
        )
    return batch, profile


def main():
    photographs = Photographs()
    loader = DataLoader(photographs, batch_size=2, num_workers=2, collate_fn=collate)
    images = []
    for batch, profile in loader:
        print(tuple(batch.shape), batch.dtype)
        print(profile)
        images += batch

    # The same steps, one at a time, give the same images.
    for index, image in enumerate(images):
        rgb = photographs[index].numpy()[..., ::-1]
        expected = torch.zeros(image.shape)
        expected[:, : rgb.shape[0], : rgb.shape[1]] = torch.from_numpy((rgb / 255 - MEAN) / STD).permute(2, 0, 1)
        torch.testing.assert_close(image, expected.bfloat16())


if __name__ == "__main__":
    main()
