"""bitsandbytes: NF4 and FP4, whose blocks run through the flattened weight, and int8 with a scale for each row.

A 4-bit layer has these parts. A block may cross from one row to the next, and the last block may be short.

    weight                                   the codes of the flattened weight, two to a byte
    weight.quant_map                         the 16 numbers that the codes stand for
    weight.absmax                            a scale for each block
    weight.quant_state.bitsandbytes__nf4     JSON with `shape` and `blocksize`, as bytes; or `__fp4`

    flattened[i] = quant_map[code[i]] * absmax[i // blocksize]

Unlike in the other writers' files, the first code of a byte is its high nibble:

    bit      7      4 3      0
            | code 0 | code 1 |

With *nested* quantisation, `absmax` holds 8-bit codes, and the JSON has `nested_blocksize` and `nested_offset` too:

    scale[j] = nested_quant_map[absmax[j]] * nested_absmax[j // nested_blocksize] + nested_offset

An 8-bit layer has an int8 `weight` (N, K) and a float `SCB` (N,), and its values are `weight * SCB / 127`.
"""

import json
import math

from .._codes import Coded, RowStreams
from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight, scaled_byte_codes
from .._matrix import Matrix, Plain, Reshaped
from .._settings import RefuseUnknown, Settings
from .._stored_tensors import ceil_div

_STATE_PREFIX = "weight.quant_state.bitsandbytes__"
_MAX_STATE_BYTES = 4096
_MAX_RANK = 64
# Each layer's parts say all that these do about the weights. The rest is about running the model.
_HARMLESS = (
    *("load_in_4bit", "load_in_8bit", "_load_in_4bit", "_load_in_8bit"),
    *("bnb_4bit_quant_type", "bnb_4bit_quant_storage", "bnb_4bit_use_double_quant", "bnb_4bit_compute_dtype"),
    *("llm_int8_threshold", "llm_int8_skip_modules", "llm_int8_enable_fp32_cpu_offload", "llm_int8_has_fp16_weight"),
)


def describer(settings: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    refuse_unknown(settings, _HARMLESS)
    return _describe


def _describe(layer: Layer) -> QuantizedWeight | None:
    """Describe a layer of 8 or 4 bits, or return None if it is not quantised."""
    if "SCB" in layer.parts:
        return _describe_int8(layer)
    kind = next((kind for kind in ("nf4", "fp4") if _STATE_PREFIX + kind in layer.parts), None)
    return None if kind is None else _describe_4_bits(layer, kind)


def _describe_int8(layer: Layer) -> QuantizedWeight:
    """Describe an 8-bit layer."""
    codes = layer.take("weight", ("int8",), min_rank=2)
    if "weight_format" in layer.parts and layer.take_shaped("weight_format", ("uint8",), 1).read_all().item() != 0:
        raise layer.error("has a weight_format other than 0, whose tiles for one kind of GPU are not supported")
    block = 1, codes.shape[-1]
    scales = layer.take_tiles("SCB", SCALE_FLOATS, codes.shape, block)
    return QuantizedWeight(scaled_byte_codes(codes, scales, block, factor=1 / 127), "int8, a scale for each row")


def _read_state(layer: Layer, kind: str) -> Settings:
    """Take a 4-bit layer's `quant_state`, and return its checked contents. `kind` is "nf4" or "fp4"."""
    stored = layer.take(_STATE_PREFIX + kind, ("uint8",))
    try:
        state: Settings = json.loads(bytes(stored.read_all().as_bytes()) if stored.size <= _MAX_STATE_BYTES else b"")
        sizes = [*state["shape"], state["blocksize"], state.get("nested_blocksize", 1)]
        is_valid = (
            all(type(size) is int and 0 < size < 2**62 for size in sizes) and 0 < len(state["shape"]) <= _MAX_RANK
        )
        state["nested_offset"] = float(state.get("nested_offset", 0))
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        is_valid = False
    if not is_valid:
        raise layer.error("has a damaged quant_state: it must be JSON with a shape and a blocksize")
    return state


def _describe_4_bits(layer: Layer, kind: str) -> QuantizedWeight:
    """Describe a 4-bit layer. `kind` is "nf4" or "fp4"."""
    state = _read_state(layer, kind)
    shape, size = tuple(state["shape"]), state["blocksize"]
    elements = math.prod(shape)
    data = layer.take("weight", ("uint8", *SCALE_FLOATS))  # for FSDP's sake, the bytes may be stored as any type
    if data.size * data.dtype.itemsize != ceil_div(elements, 2):
        raise layer.error(f"has {data.size * data.dtype.itemsize} bytes, which are not {shape} in 4 bits")
    data = data.reshaped(data.size).reinterpreted("uint8")
    table = layer.take_shaped("weight.quant_map", SCALE_FLOATS, 16)
    # Where rows hold whole blocks and whole bytes, a slice of the columns can be read alone. Otherwise the weight is
    # decoded as one long row, and then reshaped.
    is_by_rows = shape[-1] % math.lcm(size, 2) == 0
    rows, columns = (elements // shape[-1], shape[-1]) if is_by_rows else (1, elements)
    scales = _take_scales(layer, state, (rows, ceil_div(columns, size)))
    packing = RowStreams(data.reshaped(rows, ceil_div(columns, 2)), 4, "high nibble first")
    matrix = Coded(shape if is_by_rows else (elements,), packing, meaning=table, scales=scales, block=(1, size))
    return QuantizedWeight(matrix if is_by_rows else Reshaped(matrix, shape), f"{kind.upper()}, blocks of {size}")


def _take_scales(layer: Layer, state: Settings, grid: tuple[int, int]) -> Matrix:
    """Take a 4-bit layer's scales, nested or not, and return them as a Matrix of shape `grid`."""
    count = math.prod(grid)
    if "nested_blocksize" not in state:
        return Plain(layer.take_shaped("weight.absmax", SCALE_FLOATS, count).reshaped(*grid))
    size = state["nested_blocksize"]
    codes = layer.take_shaped("weight.absmax", ("uint8",), count)
    table = layer.take_shaped("weight.nested_quant_map", SCALE_FLOATS, 256)
    scales = Plain(layer.take_shaped("weight.nested_absmax", SCALE_FLOATS, 1, ceil_div(count, size)))
    shape = grid if grid[0] == 1 else (count,)
    flat = Coded(
        shape, RowStreams(codes, 8), meaning=table, scales=scales, block=(1, size), offsets=state["nested_offset"]
    )
    return flat if grid[0] == 1 else Reshaped(flat, grid)
