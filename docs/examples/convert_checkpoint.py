"""Converts a real checkpoint to bfloat16 and to per-channel fp8, and reports what each would lose.

The weights are ResNet-18's from timm (https://huggingface.co/timm/resnet18.a1_in1k), a 47 MB download.
"""

import json
import mmap

import numpy as np
from huggingface_hub import hf_hub_download
from tqdm import tqdm

import interop

FP8 = "float8_e4m3fn"


def read_float32_tensors(path):
    """A safetensors file is the length of a JSON header, that header, and then the elements. Nothing is copied."""
    with open(path, "rb") as file:
        blob = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(blob[:8], "little")
    return {
        name: interop.from_buffer(blob, "float32", entry["shape"], offset=start + entry["data_offsets"][0])
        for name, entry in json.loads(blob[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def print_losses(tensors, dtype):
    reports = {name: interop.cast_report(tensor, dtype) for name, tensor in tensors.items()}
    overflow = sum(report.overflow for report in reports.values())
    underflow = sum(report.underflow for report in reports.values())
    print(f"A plain cast to {dtype}: {overflow:,} values overflow and {underflow:,} become zero")
    for name, report in reports.items():
        if report.overflow:
            print(f"  {name}: {report.overflow} of {tensors[name].size} overflow, up to {report.max:.0f}")


def relative_error(restored, original):
    restored, original = interop.to_numpy(restored), interop.to_numpy(original)
    return np.linalg.norm(restored - original) / np.linalg.norm(original)


def megabytes(tensors):
    return sum(tensor.nbytes for tensor in tensors) / 1e6


def main():
    tensors = read_float32_tensors(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    misaligned = sum(tensor.data_ptr % 4 != 0 for tensor in tensors.values())
    print(f"{len(tensors)} float32 tensors, {megabytes(tensors.values()):.1f} MB, {misaligned} not 4-byte aligned")

    halves, codes, scales = {}, {}, {}
    for name, tensor in tqdm(tensors.items(), desc="converting", unit="tensor"):
        halves[name] = interop.convert(tensor, "bfloat16")
        if tensor.ndim > 1:  # biases and batch-norm statistics are small, and stay in bfloat16
            scales[name] = interop.quantization_scale(tensor, FP8, axis=0)
            codes[name] = interop.quantize(tensor, FP8, scales[name], axis=0)

    error = max(relative_error(interop.convert(halves[name], "float32"), tensors[name]) for name in codes)
    print(f"bfloat16: {megabytes(halves.values()):.1f} MB, worst layer's relative error {error:.2%}")
    error = max(relative_error(interop.dequantize(codes[name], scales[name], axis=0), tensors[name]) for name in codes)
    size = megabytes([*(halves | codes).values(), *scales.values()])
    print(f"{FP8} per output channel: {size:.1f} MB, worst layer's relative error {error:.2%}")
    for dtype in ("bfloat16", FP8):
        print_losses(tensors, dtype)


if __name__ == "__main__":
    main()
