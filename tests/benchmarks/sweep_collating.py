"""The sweep's family for `collate`, beside the usual ways to batch photos and tokens."""

import math
from functools import cache

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image
from torch.utils.data import default_collate

import interop
from benchmarks.sweep import RNG, family

MEAN = 255 * np.float32([0.485, 0.456, 0.406])
SCALE = 1 / (255 * np.float32([0.229, 0.224, 0.225]))


@cache
def padding_tokenizer():
    """Return a tokenizer that only pads, with 0."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0}, unk_token="<pad>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")


@family("Collating")
def draw_collate(dice):
    """Each call makes a whole batch, and returns the field that is compared."""
    return dice.choice((draw_photos, draw_tokens))(dice, dice.size(8, 4096))


def draw_photos(dice, count):
    side = dice.size(24, min(256, math.isqrt(2**22 // count)))
    resizes, as_pillow = dice.random() < 0.5, dice.random() < 0.5

    def prepare():
        sizes = RNG.integers(side + 1, 2 * side, (count, 2)) if resizes else [(side, side)] * count
        photos = [RNG.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
        samples = [(Image.fromarray(photo) if as_pillow else photo, index % 10) for index, photo in enumerate(photos)]
        options = {"dtype": "float32", "layout": "HWC->CHW", "subtract": MEAN, "scale": SCALE}
        fields = {0: options | {"resize": (side, side) if resizes else None}}
        mean, scale = MEAN[:, None, None], SCALE[:, None, None]

        def pixels_of(photo):
            if resizes:
                photo = (photo if as_pillow else Image.fromarray(photo)).resize((side, side), Image.Resampling.BILINEAR)
            return np.array(photo) if resizes or as_pillow else photo

        def with_torch():
            images, _ = default_collate([(pixels_of(photo), label) for photo, label in samples])
            planes = images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
            return planes.sub_(torch.from_numpy(mean)).mul_(torch.from_numpy(scale))

        def with_numpy():
            images, labels = np.empty((count, 3, side, side), np.float32), np.empty(count, np.int64)
            for index, (photo, labels[index]) in enumerate(samples):
                images[index] = pixels_of(photo).transpose(2, 0, 1)
            images -= mean
            images *= scale
            return images

        return {
            "interop": lambda: interop.collate(samples, "torch", fields=fields)[0],
            "default_collate": with_torch,
            "NumPy": with_numpy,
        }

    name = f"{count} {'Pillow' if as_pillow else 'NumPy'} photos {'resized to' if resizes else 'of'} {side}"
    return name, ["NumPy", "default_collate"], prepare


def draw_tokens(dice, count):
    longest, multiple, as_lists = dice.size(16, min(2048, 2**20 // count)), dice.choice((1, 8, 64)), dice.random() < 0.6

    def prepare():
        rows = [RNG.integers(1, 50000, length) for length in RNG.integers(1, longest, count)]
        samples = [{"input_ids": row.tolist() if as_lists else row, "label": len(row) % 2} for row in rows]
        fields = {"input_ids": {"pad": 0, "pad_multiple": multiple, "mask": "attention_mask"}}
        collator = transformers.DataCollatorWithPadding(padding_tokenizer(), pad_to_multiple_of=multiple)

        def with_numpy():
            lengths = np.array([len(sample["input_ids"]) for sample in samples])
            ids = np.zeros((count, -(-lengths.max() // multiple) * multiple), np.int64)
            for row, sample in zip(ids, samples, strict=True):
                row[: len(sample["input_ids"])] = sample["input_ids"]
            mask, labels = np.arange(ids.shape[1]) < lengths[:, None], np.array([sample["label"] for sample in samples])
            batch = {"input_ids": ids, "attention_mask": mask, "label": labels}
            return {name: torch.from_numpy(array) for name, array in batch.items()}["input_ids"]

        return {
            "interop": lambda: interop.collate(samples, "torch", fields=fields)["input_ids"],
            "transformers": lambda: collator(samples)["input_ids"],
            "NumPy": with_numpy,
        }

    name = f"{count} {'lists' if as_lists else 'arrays'} of up to {longest} tokens, to a multiple of {multiple}"
    return name, ["NumPy", "transformers"], prepare
