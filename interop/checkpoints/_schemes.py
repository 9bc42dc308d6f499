"""The schemes that `save` writes, in compressed-tensors' layout. They quantise weights only, and round to nearest."""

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
from ._settings import Settings
from ._stored_tensors import ceil_div

_FP8, _BYTES, _WORDS = map(as_dtype, ("float8_e4m3fn", "uint8", "int32"))
_TILE = (128, 128)  # the rows and the columns that share a scale in "fp8_block"
_GROUP = (1, 128)  # and in "int4"
_FP8_LARGEST = 448
_INT4_LARGEST = 7.5  # half of the range from -8 to 7
_INT4_ZERO = 8  # the code that stands for 0

Parts = dict[str, tuple[DType, tuple[int, ...]]]  # the dtype and the shape of each stored tensor, by its name


class Scheme(NamedTuple):
    """How `save` quantises and stores a weight.

    Attributes:
        format: What compressed-tensors calls the layout.
        weights: The scheme's entries for the config.
        column_multiple: A weight is quantised only if the number of its columns is a multiple of this.
        parts: Lists the stored tensors, given the weight's rows and columns and the dtype of float scales. The codes
            come first and the scales second. Any third holds the weight's shape or its global scale.
        encode: Returns the codes and the scales for a run of rows that starts at a multiple of 128. Its second argument
            is the global scale for NVFP4, and otherwise the dtype of float scales.
    """

    format: str
    weights: Settings
    column_multiple: int
    parts: Callable[[int, int, DType], Parts]
    encode: Callable[[Tensor, Any], tuple[Tensor, ...]]


def _rounded_scales(x: Tensor, largest: float, block: tuple[int, int], dtype: DType) -> Tensor:
    """Return the scale that maps each block's largest magnitude to `largest`, rounded to `dtype`, and never 0.

    transformers casts scales to the model's float type, so the codes must be computed from the rounded scales.
    """
    exact = scale_for_peak(x, largest, None, block)
    scales = cast_tensor(exact, dtype)
    numbers = to_numpy(scales)
    if dtype == "float16":
        # Its subnormals are far apart, and a scale that was rounded down by much would clip the weights. Adding 1 to
        # the bits of such a scale gives the next value up.
        is_too_low = numbers < to_numpy(exact) * numpy.float32(1 - 2**-7)
        numbers.view(numpy.uint16)[is_too_low] += 1
    numbers[numbers == 0] = 1
    return scales


def _encode_fp8(tile: tuple[int, int] | None, x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """Return e4m3 codes and their scales: one for each `tile`, or one for each row if that is None."""
    block = tile or (1, x.shape[1])
    scales = _rounded_scales(x, _FP8_LARGEST, block, dtype)
    return quantize(x, _FP8, scales, block=block), scales


def _encode_int4(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """Return 4-bit codes, packed two to a byte, and a scale for each group."""
    scales = _rounded_scales(x, _INT4_LARGEST, _GROUP, dtype)
    (packed,) = blocks.encode(quantize(x, "uint4", scales, _INT4_ZERO, block=_GROUP), "uint4")
    return packed, scales


def _encode_float4(format: str, x: Tensor, global_scale: Tensor | None) -> tuple[Tensor, ...]:
    """Return the packed codes and the scales of a 4-bit float format. Raise ValueError unless `x` is finite."""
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
        column_multiple=1,
        parts=lambda rows, columns, dtype: {"weight": (_FP8, (rows, columns)), "weight_scale": (dtype, (rows, 1))},
        encode=partial(_encode_fp8, None),
    ),
    "fp8_block": Scheme(
        format="float-quantized",
        weights={"num_bits": 8, "type": "float", "strategy": "block", "block_structure": list(_TILE)},
        column_multiple=1,
        parts=lambda rows, columns, dtype: {
            "weight": (_FP8, (rows, columns)),
            "weight_scale": (dtype, (ceil_div(rows, 128), ceil_div(columns, 128))),
        },
        encode=partial(_encode_fp8, _TILE),
    ),
    "int4": Scheme(
        format="pack-quantized",
        weights={"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128},
        column_multiple=128,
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
        column_multiple=32,
        parts=lambda rows, columns, dtype: {
            "weight_packed": (_BYTES, (rows, columns // 2)),
            "weight_scale": (_BYTES, (rows, columns // 32)),
        },
        encode=lambda x, _: _encode_float4("mxfp4", x, global_scale=None),
    ),
    "nvfp4": Scheme(
        format="nvfp4-pack-quantized",
        weights={
            "num_bits": 4,
            "type": "float",
            "strategy": "tensor_group",
            "group_size": 16,
            "scale_dtype": "torch.float8_e4m3fn",
        },
        column_multiple=16,
        parts=lambda rows, columns, dtype: {
            "weight_packed": (_BYTES, (rows, columns // 2)),
            "weight_scale": (_FP8, (rows, columns // 16)),
            "weight_global_scale": (as_dtype("float32"), (1,)),
        },
        encode=partial(_encode_float4, "nvfp4_compressed_tensors"),
    ),
}


def quantization_config(scheme: Scheme, targets: list[str], own_tensors: list[str], *, on_load: bool) -> Settings:
    """Return the config's `quantization_config` for a model whose layers that match `targets` are in this scheme.

    `own_tensors` are the model's own, but could be taken for parts of a quantised layer. `on_load` tells
    transformers to decode the weights as it loads them.
    """
    weights = scheme.weights | {"symmetric": True, "dynamic": False}
    settings = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",  # without this, a model loads and gives nonsense
        "format": scheme.format,
        "config_groups": {"group_0": {"targets": targets, "format": scheme.format, "weights": weights}},
        "ignore": own_tensors,
    }
    # Otherwise transformers decodes the weights when the whole model is first called. That is too late for code that
    # calls only a part of it, or its `forward`, as T5's `generate` and sentence-transformers do.
    return settings | {"dequantize": True} if on_load else settings
