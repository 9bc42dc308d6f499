"""Makes a layer of random codes in each published quantisation scheme, with its float32 values, in plain NumPy."""

import json
from functools import partial
from typing import NamedTuple

import gguf
import ml_dtypes
import numpy as np

import interop
from oracles import blocks

E4M3, BFLOAT16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16
E2M1 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)


class Layer(NamedTuple):
    """One quantised layer: its stored arrays, its settings, and the float32 values that they stand for."""

    parts: dict  # by what follows the layer's name
    settings: dict  # the quantization_config
    values: np.ndarray


def write_model(folder, tensors, config=None):
    """Write arrays and an optional config.json as a checkpoint folder, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    interop.safetensors.save(folder / "model.safetensors", tensors)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_layer(folder, layer, **config):
    """Save a Layer under the name "layer"."""
    key = "quantization_config" if "quant_method" in layer.settings else "quantization"
    tensors = {f"layer{'.' * (part[0] != '_')}{part}": array for part, array in layer.parts.items()}
    return write_model(folder, tensors, config | {key: layer.settings})


def stream(codes, bits):
    """Pack the last axis into little-endian int32 words, low bits first."""
    spread = np.unpackbits(codes.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    spread = spread.reshape(*codes.shape[:-1], -1)
    padded = np.pad(spread, [(0, 0)] * (codes.ndim - 1) + [(0, -spread.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(padded, axis=-1, bitorder="little")).view(np.int32)


def tiles(rng, shape, block, dtype=np.float32, low=0.5, high=2):
    """Return a random number for each tile, and those as float32 for each element."""
    grid = (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
    numbers = rng.uniform(low, high, grid).astype(dtype)
    return numbers, numbers.astype(np.float32).repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]


def fp8_codes(rng, shape):
    """Return random float8_e4m3fn values from the type's whole range."""
    return rng.uniform(-448, 448, shape).astype(np.float32).astype(E4M3)


def compressed(format, **weights):
    """Return the quantization_config of compressed-tensors for one format and these settings of the weights."""
    group = {"targets": ["Linear"], "weights": {"symmetric": True} | weights}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"group_0": group}}


def compressed_bytes(rng, shape, kind, strategy):
    """Return a Layer of compressed-tensors with 8-bit float or integer codes."""
    block = {"tensor": shape[-2:], "channel": (1, shape[-1]), "group": (1, 48), "block": (16, 64)}[strategy]
    scales, scale = tiles(rng, shape, block, BFLOAT16)
    parts = {"weight": fp8_codes(rng, shape), "weight_scale": scales, "input_scale": np.ones(1, np.float32)}
    zero = np.float32(0)
    if kind == "int":
        parts["weight"] = rng.integers(-128, 128, shape, np.int8)
        parts["weight_zero_point"], zero = tiles(rng, shape, block, np.int8, -100, 100)
    settings = compressed(
        f"{kind}-quantized", num_bits=8, type=kind, strategy=strategy, group_size=48, block_structure=[16, 64]
    )
    return Layer(parts, settings, (parts["weight"].astype(np.float32) - zero) * scale)


def compressed_packed(rng, shape, bits, has_zeros=False, is_shuffled=False):
    """Return a Layer of compressed-tensors with integer codes packed into int32 words."""
    codes, (scales, _) = rng.integers(0, 2**bits, shape), tiles(rng, shape, (1, 32), np.float16)
    zeros = rng.integers(0, 2**bits, scales.shape) if has_zeros else np.full(scales.shape, 2 ** (bits - 1))
    groups = (rng.permutation if is_shuffled else np.arange)(shape[-1]).astype(np.int32) // 32
    parts = {"weight_packed": stream(codes, bits), "weight_scale": scales, "weight_shape": np.array(shape)}
    parts |= {"weight_zero_point": stream(zeros.T, bits).T} if has_zeros else {}
    parts |= {"weight_g_idx": groups} if is_shuffled else {}
    weights = {"num_bits": bits, "type": "int", "strategy": "group", "group_size": 32, "symmetric": not has_zeros}
    values = (codes - zeros[..., groups]).astype(np.float32) * scales[..., groups]
    return Layer(parts, compressed("pack-quantized", **weights), values)


def float4(rng, shape, size):
    """Return packed e2m1 codes, their scales, and each element's code value and scale."""
    codes = rng.integers(0, 16, shape, np.uint8)
    if size == 16:
        scales, scale = tiles(rng, shape, (1, 16), E4M3)
    else:
        scales, powers = tiles(rng, shape, (1, 32), np.uint8, 120, 130)
        scale = np.exp2(powers - 127)
    return blocks.packed(codes), scales, E2M1[codes], scale


def compressed_nvfp4(rng, shape):
    """Return a Layer of compressed-tensors in NVFP4."""
    data, scales, numbers, scale = float4(rng, shape, 16)
    parts = {"weight_packed": data, "weight_scale": scales, "weight_global_scale": np.float32([3.3])}
    return Layer(parts, compressed("nvfp4-pack-quantized", num_bits=4), numbers * (scale / np.float32(3.3)))


def modelopt_experts(rng, shape):
    """Return a Layer of three experts in modelopt's NVFP4, each with its own second scale."""
    data, scales, numbers, scale = float4(rng, (3, *shape), 16)
    whole = np.float32([0.3, 0.7, 1.1])
    parts = {"weight": data, "weight_scale": scales, "weight_scale_2": whole}
    return Layer(parts, {"quant_method": "modelopt", "quant_algo": "NVFP4"}, numbers * (scale * whole[:, None, None]))


def block_fp8(rng, shape, has_exponents=False):
    """Return a Layer of fp8 codes with one scale for each 128 x 128 tile."""
    codes, (scales, scale) = fp8_codes(rng, shape), tiles(rng, shape, (128, 128))
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    if has_exponents:
        scales, powers = tiles(rng, shape, (128, 128), np.uint8, 120, 130)
        scale, settings = np.exp2(powers - 127), settings | {"scale_fmt": "ue8m0"}
    return Layer({"weight": codes, "weight_scale_inv": scales}, settings, codes.astype(np.float32) * scale)


def deepseek_experts(rng, shape):
    """Return a Layer of 4-bit floats with power-of-two scales, as DeepSeek stores its experts."""
    data, scales, numbers, scale = float4(rng, shape, 32)
    parts = {"weight": data.view(np.int8), "scale": scales.view(ml_dtypes.float8_e8m0fnu)}
    return Layer(parts, {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"}, numbers * scale)


def gpt_oss(rng, shape):
    """Return a Layer of three experts in MXFP4, as gpt-oss stores them."""
    data, scales, numbers, scale = float4(rng, (3, *shape), 32)
    parts = {"_blocks": data.reshape(*scales.shape, 16), "_scales": scales}
    return Layer(parts, {"quant_method": "mxfp4"}, (numbers * scale).swapaxes(1, 2))


def gptq(rng, shape, bits, is_shuffled=False):
    """Return a Layer in GPTQ's format, whose stored zero points are one less than the real ones."""
    codes, (scales, _) = rng.integers(0, 2**bits, shape), tiles(rng, shape, (1, 32), np.float16)
    zeros = rng.integers(1, 2**bits, scales.shape)
    groups = (rng.permutation if is_shuffled else np.arange)(shape[-1]).astype(np.int32) // 32
    parts = {"qweight": stream(codes, bits).T, "qzeros": stream(zeros.T - 1, bits), "scales": scales.T, "g_idx": groups}
    values = (codes - zeros[:, groups]).astype(np.float32) * scales[:, groups]
    return Layer(parts, {"quant_method": "gptq", "bits": bits, "group_size": 32}, values)


def awq(rng, shape):
    """Return a Layer in AWQ's 4-bit GEMM format."""

    def packed(codes):
        return stream(codes.T.reshape(codes.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]], 4)[..., 0]

    codes, (scales, scale) = rng.integers(0, 16, shape), tiles(rng, shape, (1, 32), np.float16)
    zeros, zero = tiles(rng, shape, (1, 32), np.uint8, 0, 16)
    parts = {"qweight": packed(codes), "qzeros": packed(zeros), "scales": scales.T}
    settings = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}
    return Layer(parts, settings, (codes.astype(np.float32) - zero) * scale)


def bitsandbytes(rng, shape, is_nested=False, trimmed=0):
    """Return a Layer in the 4-bit format of bitsandbytes, `trimmed` elements shorter on each axis than `shape`."""
    shape = (shape[0] - trimmed, shape[1] - trimmed)
    size = shape[0] * shape[1]
    codes, table = rng.integers(0, 16, size + size % 2, np.uint8), rng.standard_normal(16, np.float32)
    absmax, state = rng.random(-(-size // 64), np.float32), {"shape": shape, "blocksize": 64}
    parts = {"weight": (codes[::2] * 16 + codes[1::2])[:, None], "weight.quant_map": table, "weight.absmax": absmax}
    if is_nested:
        inner, outer = rng.random(256, np.float32), rng.random(-(-len(absmax) // 256), np.float32)
        indices = rng.integers(0, 256, len(absmax), np.uint8)
        parts |= {"weight.absmax": indices, "weight.nested_quant_map": inner, "weight.nested_absmax": outer}
        absmax = inner[indices] * outer.repeat(256)[: len(absmax)] + np.float32(0.1)
        state |= {"nested_blocksize": 256, "nested_offset": 0.1}
    parts["weight.quant_state.bitsandbytes__nf4"] = np.frombuffer(json.dumps(state).encode(), np.uint8)
    return Layer(
        parts, {"quant_method": "bitsandbytes"}, (table[codes[:size]] * absmax.repeat(64)[:size]).reshape(shape)
    )


def bitsandbytes_int8(rng, shape):
    """Return a Layer in the int8 format of bitsandbytes."""
    codes, (scales, scale) = rng.integers(-127, 128, shape, np.int8), tiles(rng, shape, (1, shape[1]))
    parts = {"weight": codes, "SCB": scales[:, 0], "weight_format": np.uint8(0)}
    return Layer(parts, {"quant_method": "bitsandbytes"}, codes.astype(np.float32) * scale * np.float32(1 / 127))


def mlx(rng, shape, bits, experts=()):
    """Return a Layer in MLX's format, which has a scale and a bias for each group."""
    codes = rng.integers(0, 2**bits, shape := (*experts, *shape))
    (scales, scale), (biases, bias) = (tiles(rng, shape, (1, 32), BFLOAT16, -1, 1) for _ in range(2))
    parts = {"weight": stream(codes, bits).view(np.uint32), "scales": scales, "biases": biases}
    return Layer(
        parts,
        {"bits": 4, "group_size": 64, "layer": {"bits": bits, "group_size": 32}},
        codes.astype("f4") * scale + bias,
    )


SCHEMES = {
    **{
        f"{kind}8 by {strategy}": partial(compressed_bytes, kind=kind, strategy=strategy)
        for kind in ("float", "int")
        for strategy in ("tensor", "channel", "group", "block")
    },
    "packed int4": partial(compressed_packed, bits=4),
    "packed int4 with zeros": partial(compressed_packed, bits=4, has_zeros=True),
    "packed int8, shuffled": partial(compressed_packed, bits=8, has_zeros=True, is_shuffled=True),
    "nvfp4": compressed_nvfp4,
    "nvfp4 experts": modelopt_experts,
    "block fp8": block_fp8,
    "block fp8 with exponents": partial(block_fp8, has_exponents=True),
    "deepseek experts": deepseek_experts,
    "gpt-oss": gpt_oss,
    **{f"gptq{bits}": partial(gptq, bits=bits) for bits in (2, 3, 4, 8)},
    "gptq4, shuffled": partial(gptq, bits=4, is_shuffled=True),
    "awq": awq,
    "nf4": bitsandbytes,
    "nf4, nested": partial(bitsandbytes, is_nested=True),
    "nf4, odd and nested": partial(bitsandbytes, is_nested=True, trimmed=3),
    "bitsandbytes int8": bitsandbytes_int8,
    **{f"mlx{bits}": partial(mlx, bits=bits) for bits in (2, 3, 5, 6)},
    "mlx experts": partial(mlx, bits=4, experts=(2,)),
}


def make_layer(scheme, shape=(136, 320)):
    """Return the Layer of one of the SCHEMES, with the same random codes on every call."""
    return SCHEMES[scheme](np.random.default_rng(0), shape)


def open_layer(folder, scheme, shape=(136, 320), **config):
    """Return the Weight of a new layer, and its values."""
    layer = make_layer(scheme, shape)
    (weight,) = interop.checkpoints.open(write_layer(folder, layer, **config)).values()
    return weight, layer.values


def write_gguf(path, tensors, describe=lambda writer: None, **options):
    """Have the gguf package write arrays, or (bytes, type) pairs."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    describe(writer)
    for name, tensor in tensors.items():
        array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
