"""Reading one published weight. We read it from a file in the page cache; its writer has its parts in memory."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import torch

import interop
from benchmarks.block_formats import SHAPE, with_copy
from benchmarks.cases import add, as_torch, random
from oracles.checkpoints import make_layer, write_gguf, write_layer, write_model

SECTION = "Reading a published weight, 4096 x 4096 to bfloat16"
FOLDER = tempfile.TemporaryDirectory()


def new_folder():
    return Path(tempfile.mkdtemp(dir=FOLDER.name))


def beside(path, theirs):
    weight = interop.checkpoints.open(path)["layer.weight"]
    calls = {"interop": lambda: interop.convert(weight, "bfloat16"), "writer": theirs}
    return with_copy(random(SHAPE, "bfloat16"), calls)


def random_layer(scheme):
    layer = make_layer(scheme, random(SHAPE, "uint8").shape)
    return write_layer(new_folder(), layer), interop.to(layer.parts, "torch", copy=True)


def compressed_tensors(scheme, format, preset):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import preset_name_to_scheme

    path, parts = random_layer(scheme)
    described, compressor = preset_name_to_scheme(preset, ["Linear"]), BaseCompressor.get_value_from_registry(format)
    if scheme == "packed int4":
        described.weights.group_size = 32
    return beside(path, lambda: compressor.decompress(parts, described)["weight"])


def block_fp8():
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    path, parts = random_layer("block fp8")
    decoder = Fp8Dequantize(SimpleNamespace(quantization_config=FineGrainedFP8Config()))
    return beside(path, lambda: decoder._dequantize_one(*parts.values(), torch.bfloat16))


def bitsandbytes():
    from bitsandbytes import functional

    data, state = functional.quantize_4bit(as_torch(random(SHAPE, "bfloat16")), quant_type="nf4")
    tensors = {"layer.weight": data} | {f"layer.weight.{part}": x for part, x in state.as_dict(packed=True).items()}
    path = write_model(new_folder(), tensors, {"quantization_config": {"quant_method": "bitsandbytes"}})
    return beside(path, lambda: functional.dequantize_4bit(data, state))


def mlx():
    import mlx.core as mx

    def theirs():
        mx.eval(result := mx.dequantize(*parts))
        return interop.to_numpy(result)

    parts = mx.quantize(interop.to(random(SHAPE, "bfloat16"), "mlx"))
    tensors = dict(zip(("layer.weight", "layer.scales", "layer.biases"), parts, strict=True))
    return beside(write_model(new_folder(), tensors, {"quantization": {"bits": 4, "group_size": 64}}), theirs)


def in_gguf(kind):
    shape = gguf.quant_shape_to_byte_shape(random(SHAPE, "uint8").shape, kind)
    data = np.random.default_rng(0).integers(0, 32, shape, np.uint8)
    path = write_gguf(new_folder() / "model.gguf", {"layer.weight": (data, kind)})
    return beside(path, lambda: gguf.dequantize(data, kind))


PEERS = "writer memcpy"
add(SECTION, "compressed-tensors int4", PEERS, compressed_tensors, "packed int4", "pack-quantized", "W4A16")
add(SECTION, "compressed-tensors NVFP4", PEERS, compressed_tensors, "nvfp4", "nvfp4-pack-quantized", "NVFP4A16")
add(SECTION, "transformers' block fp8", PEERS, block_fp8)
add(SECTION, "bitsandbytes NF4", PEERS, bitsandbytes)
add(SECTION, "MLX int4", PEERS, mlx)
for kind in (gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.IQ4_XS):
    add(SECTION, f"gguf {kind.name}", PEERS, in_gguf, kind)
