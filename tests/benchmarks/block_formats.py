"""Block formats on one 4096 x 4096 bfloat16 matrix. gguf works in float32, so it is given that."""

from functools import partial

import gguf
import numpy as np
import torch
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

import interop
from benchmarks.cases import add, as_torch, random
from interop import blocks

SHAPE, SECTION, BLOCK = (4096, 4096), "Block formats, 4096 x 4096 bfloat16", (128, 128)


def with_copy(x, calls):
    return calls | {"memcpy": partial(np.copyto, x.copy(), x)}


def with_torchao(format, encodes):
    x = random(SHAPE, "bfloat16")
    t, parts = as_torch(x), blocks.encode(x, format)

    def encode():
        if format == "nvfp4":
            return NVFP4Tensor.to_nvfp4(t, per_tensor_scale=per_tensor_amax_to_scale(t.abs().max()))
        return MXTensor.to_mx(t, torch.float4_e2m1fn_x2 if format == "mxfp4" else torch.float8_e4m3fn)

    theirs = encode()
    # torchao's NVFP4 rounds in other places, which changes a code in a few hundred.
    agree = np.isclose(blocks.decode(parts, format), theirs.dequantize(torch.float32).numpy(), rtol=0.01)
    assert agree.mean() > 0.99
    ours = (lambda: blocks.encode(x, format)) if encodes else lambda: blocks.decode(parts, format, "bfloat16")
    peer = encode if encodes else lambda: theirs.dequantize(torch.bfloat16)
    return with_copy(x, {"interop": ours, "torchao": peer, "expected": ours})


def with_gguf(format, encodes):
    x, kind = random(SHAPE, "bfloat16"), gguf.GGMLQuantizationType[format.upper()]
    wide = x.astype(np.float32)
    if encodes:
        return with_copy(x, {"interop": lambda: blocks.encode(x, format)[0], "gguf": lambda: gguf.quantize(wide, kind)})
    data = np.random.default_rng(0).integers(0, 32, gguf.quant_shape_to_byte_shape(x.shape, kind), np.uint8)
    return with_copy(
        x, {"interop": lambda: blocks.decode([data], format, "bfloat16"), "gguf": lambda: gguf.dequantize(data, kind)}
    )


def in_fp8_blocks(encodes):
    x = random(SHAPE, "bfloat16")
    tiles = as_torch(x).view(len(x) // 128, 128, -1, 128)

    def ours():
        scale = interop.quantization_scale(x, "float8_e4m3fn", block=BLOCK)
        return interop.quantize(x, "float8_e4m3fn", scale, block=BLOCK), scale

    def theirs():
        scale = tiles.abs().amax((1, 3), keepdim=True).float() / 448
        return (tiles / scale).to(torch.float8_e4m3fn), scale

    if encodes:
        return with_copy(x, {"interop": ours, "torch": theirs})
    parts, (codes, scale) = ours(), theirs()
    return with_copy(
        x,
        {
            "interop": lambda: interop.dequantize(*parts, block=BLOCK, dtype="bfloat16"),
            "torch": lambda: (codes.float() * scale).bfloat16().view(x.shape),
        },
    )


for encodes, verb in ((True, "encode"), (False, "decode")):
    for format in ("mxfp4", "mxfp8_e4m3", "nvfp4"):
        add(SECTION, f"{verb} {format}", "torchao memcpy", with_torchao, format, encodes)
    for format in ("q8_0", "q4_0", *(() if encodes else ("q4_k", "q6_k"))):
        add(SECTION, f"{verb} {format}", "gguf memcpy", with_gguf, format, encodes)
    add(SECTION, f"{verb} fp8 in 128 x 128 blocks", "torch memcpy", in_fp8_blocks, encodes)
