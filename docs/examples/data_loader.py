"""Train a small model to match photographs with text, from a DataLoader that uses `collate`, `pack` and `prefetch`.

The workers resize the photos and pad the tokens. The pixels stay bytes until they are on the GPU, which transposes and
normalises them. Without a GPU, the training process does that itself.

The photographs ship with scikit-image, and each one's text is its description there. The astronaut and the deep field
are NASA's and the rocket is SpaceX's, all in the public domain. The cat is by Stefan van der Walt and the coffee by
Rachel Michetti, both under CC0.
"""

import inspect
import os

import numpy as np
import skimage.data
import torch
from tokenizers import ByteLevelBPETokenizer
from torch import nn
from torch.utils.data import DataLoader, Dataset

import interop
import interop_cuda

NAMES = ("astronaut", "chelsea", "coffee", "hubble_deep_field", "rocket")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY, WIDTH = 600, 32
MEAN, STD = 255 * np.float32([0.485, 0.456, 0.406]), 255 * np.float32([0.229, 0.224, 0.225])

IN_WORKERS = {
    "image": {"resize": (32, 32)},
    "input_ids": {"pad": 0, "max_length": 32, "pad_multiple": 8, "mask": "attention_mask"},
}
ON_DEVICE = {"image": {"dtype": "float32", "layout": "NHWC->NCHW", "subtract": MEAN, "scale": 1 / STD}}


class Excerpts(Dataset):
    """Random crops of the photos, each with a random passage of its photo's text. Both vary in size."""

    def __init__(self, photos, texts, seeds):
        self.photos, self.texts, self.seeds = photos, texts, seeds

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        rng, label = np.random.default_rng(self.seeds[index]), index % len(self.photos)
        photo, tokens = self.photos[label], self.texts[label]
        side = rng.integers(150, 300)
        top, left = rng.integers(np.subtract(photo.shape[:2], side))
        crop = photo[top : top + side, left : left + side]  # Cropping and mirroring copy no pixels.
        start = rng.integers(len(tokens) - 12)
        return {
            "image": crop[:, ::-1] if rng.random() < 0.5 else crop,
            "input_ids": tokens[start : start + rng.integers(12, 48)],
            "label": label,
        }


def make_batch(samples):
    """Collate the samples, and pack the batch so that it reaches the training process as one buffer."""
    return interop.pack(interop.collate(samples, "numpy", fields=IN_WORKERS))


def batches_of(dataset):
    """Return an iterator over batches of torch tensors on `DEVICE`."""
    loader = DataLoader(dataset, batch_size=32, num_workers=2, collate_fn=make_batch)
    if DEVICE == "cuda":
        return interop_cuda.prefetch(loader, to="torch", fields=ON_DEVICE)
    if interop_cuda.is_available():  # A build of torch without CUDA needs the GPU's results back on the host.
        return (interop.to(batch, "torch", device="cpu") for batch in interop_cuda.prefetch(loader, fields=ON_DEVICE))
    return (interop.to(packed, "torch", fields=ON_DEVICE) for packed in loader)


class Matcher(nn.Module):
    """Scores each image of a batch against each passage."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.pixels = nn.Sequential(
            nn.Conv2d(3, WIDTH, 4, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, WIDTH)
        )

    def forward(self, batch):
        mask = batch["attention_mask"][..., None]
        passages = (self.tokens(batch["input_ids"]) * mask).sum(1) / mask.sum(1)
        return self.pixels(batch["image"]) @ passages.T


def main():
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Its threads would not survive the workers' fork.
    torch.manual_seed(0)
    sources = [getattr(skimage.data, name) for name in NAMES]
    descriptions = [" ".join(inspect.getdoc(source).split()) for source in sources]
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(descriptions, VOCABULARY, special_tokens=["<pad>"], show_progress=False)
    photos, texts = [source() for source in sources], [tokenizer.encode(text).ids for text in descriptions]

    model = Matcher().to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for step, batch in enumerate(batches_of(Excerpts(photos, texts, range(1920)))):
        belongs = (batch["label"][:, None] == batch["label"]).float()
        loss = nn.functional.cross_entropy(model(batch), belongs / belongs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.2f}")

    with torch.no_grad():
        fresh = batches_of(Excerpts(photos, texts, range(1920, 2080)))
        hits = torch.cat([batch["label"][model(batch).argmax(1)] == batch["label"] for batch in fresh])
    accuracy = hits.float().mean().item()
    print(f"{accuracy:.0%} of new crops pick a passage about their own photo, where chance gives {1 / len(NAMES):.0%}")
    assert accuracy > 0.8


if __name__ == "__main__":
    main()
