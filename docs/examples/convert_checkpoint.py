"""Converts a safetensors checkpoint to bfloat16, block fp8 or MXFP4, and back, and reports each tensor's error.

    python convert_checkpoint.py [MODEL.safetensors or MODEL.index.json] [--format mxfp4] [--output FOLDER]

Without a model it downloads https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2, of 91 MB. The source is
mapped, and results leave in shards, so the memory allocated stays near the size of the largest tensor.
"""

import argparse
import json
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tqdm import tqdm

import interop
from interop import blocks, safetensors

FORMATS = ("bfloat16", "fp8", "mxfp4")
WIDE_FLOATS = ("float16", "bfloat16", "float32", "float64")
FP8, BLOCK = "float8_e4m3fn", (128, 128)
COMPARED_AT_ONCE = 2**18


def encode(name, tensor, format):
    """The tensors to store, under the names that DeepSeek and gpt-oss use."""
    if tensor.dtype not in WIDE_FLOATS:
        return {name: tensor}
    if format == "fp8" and tensor.ndim == 2:
        scale = interop.quantization_scale(tensor, FP8, block=BLOCK)
        if np.isfinite(scale).all():
            return {name: interop.quantize(tensor, FP8, scale, block=BLOCK), f"{name}_scale_inv": scale}
    if format == "mxfp4" and tensor.ndim >= 2 and tensor.shape[-1] % 32 == 0:
        data, scales = blocks.encode(tensor, "mxfp4")
        return {f"{name}_blocks": data.reshape(*scales.shape, 16), f"{name}_scales": scales}
    return {name: interop.convert(tensor, "bfloat16")}  # biases and norms are small, and sensitive


def decode(name, stored, dtype):
    if f"{name}_blocks" in stored:
        return {name: blocks.decode((stored[f"{name}_blocks"], stored[f"{name}_scales"]), "mxfp4", dtype)}
    if stored[name].dtype == FP8:
        return {name: interop.dequantize(stored[name], stored[f"{name}_scale_inv"], block=BLOCK, dtype=dtype)}
    return {name: interop.convert(stored[name], dtype)}


def write_checkpoint(folder, names, make, shard_bytes):
    """Saves what `make` gives for each name, a shard at a time, and returns the tensors mapped from the new files."""
    folder.mkdir(parents=True)
    homes, pending = {}, {}
    for count, name in enumerate(tqdm(names, desc=folder.name, unit="tensor"), 1):
        pending |= make(name)
        if count == len(names) or sum(tensor.nbytes for tensor in pending.values()) >= shard_bytes:
            shard = f"model-{len(set(homes.values())) + 1:05}.safetensors"
            safetensors.save(folder / shard, pending, metadata={"format": "pt"})
            homes |= dict.fromkeys(pending, shard)
            pending.clear()
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": homes}, indent=1))
    return safetensors.load(index)


def relative_error(restored, original):
    """The root of the squared error over the squared values."""
    error = size = 0.0
    for start in range(0, original.size, COMPARED_AT_ONCE):
        piece = slice(start, start + COMPARED_AT_ONCE)
        got, wanted = (np.asarray(interop.convert(each.reshape(-1)[piece], "float64")) for each in (restored, original))
        error, size = error + np.square(got - wanted).sum(), size + np.square(wanted).sum()
    return (error / (size or 1)) ** 0.5


def megabytes(tensors):
    return f"{sum(tensor.nbytes for tensor in tensors) / 1e6:.1f} MB"


def there_and_back(model, format, folder):
    if any(
        tensor.dtype.name.startswith(("float8", "float4")) or name.endswith("_blocks") for name, tensor in model.items()
    ):
        raise SystemExit("this checkpoint is quantised already, and rounding its scales would damage it")
    largest = max(model.values(), key=lambda tensor: tensor.nbytes)
    tracemalloc.start()
    stored = write_checkpoint(
        folder / format, model, lambda name: encode(name, model[name], format), largest.nbytes / 4
    )
    restored = write_checkpoint(
        folder / f"{format}-restored", model, lambda name: decode(name, stored, model[name].dtype), largest.nbytes / 4
    )
    for name, tensor in model.items():
        if tensor.dtype in WIDE_FLOATS:
            print(f"{relative_error(restored[name], tensor):8.2%}  {name} {tensor.shape}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{format}: {megabytes(model.values())} became {megabytes(stored.values())}")
    print(f"peak memory: {peak / 1e6:.1f} MB, for a largest tensor of {megabytes([largest])}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--format", choices=FORMATS, help="by default, each in turn")
    parser.add_argument("--output", type=Path, help="a folder for the results; by default they are thrown away")
    options = parser.parse_args()
    path = options.model or hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    with tempfile.TemporaryDirectory() as scratch:
        for format in [options.format] if options.format else FORMATS:
            there_and_back(safetensors.load(path), format, options.output or Path(scratch))


if __name__ == "__main__":
    main()
