"""bitsandbytes: NF4 and FP4, whose blocks run through the flattened weight, and int8 with a scale for each row."""

import json
import math

from .._codes import Coded, RowStreams
from .._layer import FLOATS, Describe, Layer, Quantized, Settings, scaled_bytes
from .._matrix import Matrix, Plain, Reshaped

_STATE = "weight.quant_state.bitsandbytes__"
_MAX_STATE_BYTES = 4096
_MAX_RANK = 64


def describer(settings: Settings) -> Describe:
    return _describe


def _describe(layer: Layer) -> Quantized | None:
    if "SCB" in layer.parts:
        return _describe_int8(layer)
    kind = next((kind for kind in ("nf4", "fp4") if _STATE + kind in layer.parts), None)
    return None if kind is None else _describe_4_bits(layer, kind)


def _describe_int8(layer: Layer) -> Quantized:
    codes = layer.take("weight", ("int8",), rank=2)
    if "weight_format" in layer.parts and layer.take_shaped("weight_format", ("uint8",), 1).read_all().item() != 0:
        raise layer.refusal("has a weight_format other than 0, whose tiles for one kind of GPU are not supported")
    block = 1, codes.shape[-1]
    scales = layer.take_tiles("SCB", FLOATS, codes.shape, block)
    return Quantized(scaled_bytes(codes, scales, block, factor=1 / 127), "int8, a scale for each row")


def _read_state(layer: Layer, kind: str) -> Settings:
    stored = layer.take(_STATE + kind, ("uint8",))
    try:
        state: Settings = json.loads(bytes(stored.read_all().as_bytes()) if stored.size <= _MAX_STATE_BYTES else b"")
        sizes = [*state["shape"], state["blocksize"], state.get("nested_blocksize", 1)]
        is_sound = (
            all(type(size) is int and 0 < size < 2**62 for size in sizes) and 0 < len(state["shape"]) <= _MAX_RANK
        )
        state["nested_offset"] = float(state.get("nested_offset", 0))
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        is_sound = False
    if not is_sound:
        raise layer.refusal("has a damaged quant_state: it must be JSON with a shape and a blocksize")
    return state


def _describe_4_bits(layer: Layer, kind: str) -> Quantized:
    state = _read_state(layer, kind)
    shape, size, elements = tuple(state["shape"]), state["blocksize"], math.prod(state["shape"])
    data = layer.take("weight", ("uint8", *FLOATS))  # for FSDP's sake, the bytes may be stored as any type
    if data.size * data.dtype.itemsize != -(-elements // 2):
        raise layer.refusal(f"has {data.size * data.dtype.itemsize} bytes, which are not {shape} in 4 bits")
    data, table = data.reshaped(data.size).reinterpreted("uint8"), layer.take_shaped("weight.quant_map", FLOATS, 16)
    # Where rows hold whole blocks, a slice of the columns can be read alone.
    is_by_rows = shape[-1] % math.lcm(size, 2) == 0
    rows, columns = (elements // shape[-1], shape[-1]) if is_by_rows else (1, elements)
    scales = _take_scales(layer, state, (rows, -(-columns // size)))
    packing = RowStreams(data.reshaped(rows, -(-columns // 2)), 4, "high nibble first")
    matrix = Coded(shape if is_by_rows else (elements,), packing, table, scales, (1, size))
    return Quantized(matrix if is_by_rows else Reshaped(matrix, shape), f"{kind.upper()}, blocks of {size}")


def _take_scales(layer: Layer, state: Settings, grid: tuple[int, int]) -> Matrix:
    count = math.prod(grid)
    if "nested_blocksize" not in state:
        return Plain(layer.take_shaped("weight.absmax", FLOATS, count).reshaped(*grid))
    size, codes = state["nested_blocksize"], layer.take_shaped("weight.absmax", ("uint8",), count)
    table = layer.take_shaped("weight.nested_quant_map", FLOATS, 256)
    scales = Plain(layer.take_shaped("weight.nested_absmax", FLOATS, 1, -(-count // size)))
    shape = grid if grid[0] == 1 else (count,)
    flat = Coded(shape, RowStreams(codes, 8), table, scales, (1, size), offsets=state["nested_offset"])
    return flat if grid[0] == 1 else Reshaped(flat, grid)
