"""Block formats on one 4096 x 4096 matrix: bfloat16 beside torch, and float32 beside ggml, which works in that."""

from functools import partial

import gguf
import numpy as np
import torch
from torchao.prototype.mx_formats.mx_tensor import MXTensor, to_dtype
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

import interop
from benchmarks import ggml
from benchmarks.cases import add, as_torch, random, torch_compiled
from interop import blocks

SHAPE, BLOCK = (4096, 4096), (128, 128)
SECTION, GGUF_SECTION = "MX, NVFP4 and fp8, 4096 x 4096 bfloat16", "GGUF's formats, 4096 x 4096 float32"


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
    compilable = peer
    if format != "nvfp4" and not encodes:  # inductor has no e8m0 on the CPU, so it gets the scales as bytes
        scales = theirs.scale.view(torch.uint8)
        compilable = partial(to_dtype, theirs.qdata, scales, theirs.elem_dtype, 32, torch.bfloat16)
        assert torch.equal(compilable(), peer())
    compiled = torch_compiled(lambda: compilable())
    return with_copy(x, {"interop": ours, "eager": peer, "compiled": compiled, "expected": ours})


def encoding_gguf(format):
    x, kind = random(SHAPE, "float32"), gguf.GGMLQuantizationType[format.upper()]
    data_shape = gguf.quant_shape_to_byte_shape(x.shape, kind)

    def with_ggml():
        return ggml.encode(x, format, np.empty(data_shape, np.uint8))

    if ggml.FOLDER:  # its vectorised encoder rounds ties in another way than its reference does
        assert (with_ggml() == blocks.encode(x, format)[0]).mean() > 0.999
    calls = {"interop": lambda: blocks.encode(x, format)[0], "gguf": lambda: gguf.quantize(x, kind), "ggml": with_ggml}
    return with_copy(x, calls)


def decoding_gguf(format):
    out, kind = random(SHAPE, "float32"), gguf.GGMLQuantizationType[format.upper()]
    data = np.random.default_rng(0).integers(0, 32, gguf.quant_shape_to_byte_shape(out.shape, kind), np.uint8)
    if ggml.FOLDER:
        np.testing.assert_allclose(ggml.decode(data, format, out), blocks.decode([data], format), rtol=1e-3, atol=1e-6)
    calls = {
        "interop": lambda: blocks.decode([data], format, out=out),
        "gguf": lambda: gguf.dequantize(data, kind),
        "ggml": lambda: ggml.decode(data, format, out),
    }
    return with_copy(out, calls)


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
        return with_copy(x, {"interop": ours, "eager": theirs, "compiled": torch_compiled(theirs)})
    parts, (codes, scale) = ours(), theirs()

    def decode():
        return (codes.float() * scale).bfloat16().view(x.shape)

    return with_copy(
        x,
        {
            "interop": lambda: interop.dequantize(*parts, block=BLOCK, dtype="bfloat16"),
            "eager": decode,
            "compiled": torch_compiled(decode),
        },
    )


for encodes, verb in ((True, "encode"), (False, "decode")):
    for format in ("mxfp4", "mxfp8_e4m3", "nvfp4"):
        # torchao's MX encoders do not compile on the CPU, where inductor has no e8m0.
        peers = "eager memcpy" if encodes and format != "nvfp4" else "eager compiled memcpy"
        add(SECTION, f"{verb} {format}, against torchao", peers, with_torchao, format, encodes)
    add(SECTION, f"{verb} fp8 in 128 x 128 blocks, against torch", "eager compiled memcpy", in_fp8_blocks, encodes)
for format in ("q8_0", "q4_0"):
    add(GGUF_SECTION, f"encode {format}", "gguf ggml memcpy", encoding_gguf, format)
for format in ("q8_0", "q4_0", "q4_k", "q6_k"):
    add(GGUF_SECTION, f"decode {format}, out=", "gguf ggml memcpy", decoding_gguf, format)
