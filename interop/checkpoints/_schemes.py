"""The schemes that `save` writes, in the layout of compressed-tensors: weights only, rounded to nearest."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy

from .. import blocks
from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._exchange.handover import to_numpy
from .._exchange.views import view
from .._ops.cast_report import cast_report
from .._ops.operands import cast_tensor
from .._ops.quantize import quantize, scale_for_peak
from ._layer import Settings

_FP8, _BYTES, _WORDS = map(as_dtype, ("float8_e4m3fn", "uint8", "int32"))
_TILE, _GROUP = (128, 128), (1, 128)

Parts = dict[str, tuple[DType, tuple[int, ...]]]  # each one's dtype and shape


class Scheme(NamedTuple):
    format: str  # as compressed-tensors calls it
    weights: Settings  # its entries for the config
    group: int  # the columns of a weight must be a multiple of this
    parts: Callable[[int, int, DType], Parts]  # from the rows, the columns and the model's float type
    # Gives the first two parts of some rows, a multiple of 128, from those and the scales' dtype or the global scale.
    encode: Callable[[Tensor, Any], tuple[Tensor, ...]]


def _stored_scales(x: Tensor, largest: float, block: tuple[int, int], dtype: DType) -> Tensor:
    """Return the scales as transformers will see them, which the codes must be computed from."""
    exact = scale_for_peak(x, largest, None, block)
    scales = cast_tensor(exact, dtype)
    numbers = to_numpy(scales)
    if dtype == "float16":  # its smallest numbers are far apart, and one that is too low would clip the weights
        numbers.view(numpy.uint16)[...] += numbers < to_numpy(exact) * numpy.float32(1 - 2**-7)
    numbers[numbers == 0] = 1
    return scales


def _encode_fp8(tile: tuple[int, int] | None, x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    block = tile or (1, x.shape[1])
    scales = _stored_scales(x, 448, block, dtype)
    return quantize(x, _FP8, scales, block=block), scales


def _encode_int4(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    scales = _stored_scales(x, 7.5, _GROUP, dtype)
    (packed,) = blocks.encode(quantize(x, "uint4", scales, 8, block=_GROUP), "uint4")
    return packed, scales


def _encode_float4(format: str, x: Tensor, global_scale: Tensor | None) -> tuple[Tensor, ...]:
    report = cast_report(x, "float32")
    if report.nan or report.inf:  # the format would store its whole block as NaN
        raise ValueError("x is not finite")
    return blocks.encode(x, format, global_scale=global_scale)[:2]


def global_scale_for(peak: float) -> Tensor:
    """Return NVFP4's global scale for weights of this largest magnitude."""
    scale: Tensor = blocks.encode(view(numpy.full(16, peak, numpy.float32)), "nvfp4_compressed_tensors")[2]
    return scale


SCHEMES = {
    "fp8": Scheme(
        format="float-quantized",
        weights={"num_bits": 8, "type": "float", "strategy": "channel"},
        group=1,
        parts=lambda rows, columns, dtype: {"weight": (_FP8, (rows, columns)), "weight_scale": (dtype, (rows, 1))},
        encode=partial(_encode_fp8, None),
    ),
    "fp8_block": Scheme(
        format="float-quantized",
        weights={"num_bits": 8, "type": "float", "strategy": "block", "block_structure": list(_TILE)},
        group=1,
        parts=lambda rows, columns, dtype: {
            "weight": (_FP8, (rows, columns)),
            "weight_scale": (dtype, (-(-rows // 128), -(-columns // 128))),
        },
        encode=partial(_encode_fp8, _TILE),
    ),
    "int4": Scheme(
        format="pack-quantized",
        weights={"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128},
        group=128,
        parts=lambda rows, columns, dtype: {
            "weight_packed": (_WORDS, (rows, columns // 8)),
            "weight_scale": (dtype, (rows, columns // 128)),
            "weight_shape": (as_dtype("int64"), (2,)),
        },
        encode=_encode_int4,
    ),
    "mxfp4": Scheme(
        format="mxfp4-pack-quantized",
        weights={"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"},
        group=32,
        parts=lambda rows, columns, dtype: {
            "weight_packed": (_BYTES, (rows, columns // 2)),
            "weight_scale": (_BYTES, (rows, columns // 32)),
        },
        encode=lambda x, _: _encode_float4("mxfp4", x, None),
    ),
    "nvfp4": Scheme(
        format="nvfp4-pack-quantized",
        weights={"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
        | {"scale_dtype": "torch.float8_e4m3fn"},
        group=16,
        parts=lambda rows, columns, dtype: {
            "weight_packed": (_BYTES, (rows, columns // 2)),
            "weight_scale": (_FP8, (rows, columns // 16)),
            "weight_global_scale": (as_dtype("float32"), (1,)),
        },
        encode=partial(_encode_float4, "nvfp4_compressed_tensors"),
    ),
}


def quantization_config(scheme: Scheme, targets: list[str]) -> Settings:
    weights = scheme.weights | {"symmetric": True, "dynamic": False}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",  # without this, a model loads and gives nonsense
        "format": scheme.format,
        "config_groups": {"group_0": {"targets": targets, "format": scheme.format, "weights": weights}},
        "ignore": [],
    }
