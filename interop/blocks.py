"""Packed 4-bit arrays and block-scaled formats: OCP MX, NVFP4 and GGUF, with the bytes of their own writers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ._array.allocation import note_copy
from ._array.dtype import DType, as_dtype, check_has_values, describe_dtype
from ._array.tensor import Tensor
from ._array.types import Array, DTypeLike
from ._exchange.devices import can_reach, share_device
from ._exchange.lookup import reader_of
from ._exchange.reading import read_array
from ._ops.operands import cast_tensor, check_real, number_tensor
from ._ops.quantize import scaling_for_range
from ._ops.reductions import find_range
from ._ops.result import Result
from ._plan.blocks import BLOCK_FORMATS, code_blocks
from ._plan.program import Program, casting
from ._plan.route import FLOAT32, FLOAT64
from ._plan.steps import InverseScale

__all__ = ["decode", "encode"]

_BYTES, _PAIRS = as_dtype("uint8"), as_dtype("float4_e2m1fn_x2")
_E4M3, _E5M2, _E8M0 = map(as_dtype, ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"))
_NVFP4_LARGEST = 6.0 * 448
_INVERTING = Program.of((FLOAT32, FLOAT32), InverseScale)
# The same bytes, for rows that they fill, and quicker on a GPU.
_LONGER_BLOCKS = {"nibble_pair": BLOCK_FORMATS["nibbles"], "float4_pair": BLOCK_FORMATS["float4s"]}


class _Format(NamedTuple):
    row: dict[str, Any]
    parts: dict[str, tuple[DType, ...]]  # the dtypes that each may have; encode writes the first that it can
    values: DType = FLOAT32  # what the kernels take and give


_NVFP4_PARTS = {"data": (_BYTES, _PAIRS), "scales": (_E4M3, _BYTES), "global scale": (FLOAT32,)}
_GGUF = ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "gguf_mxfp4")
_FORMATS = {
    **{
        name: _Format(BLOCK_FORMATS[name], {"data": data, "scales": (_BYTES, _E8M0)})
        for name, data in {
            "mxfp4": (_BYTES, _PAIRS),
            "mxfp8_e4m3": (_E4M3, _BYTES),
            "mxfp8_e5m2": (_E5M2, _BYTES),
        }.items()
    },
    **{name: _Format(BLOCK_FORMATS[name], _NVFP4_PARTS) for name in ("nvfp4", "nvfp4_compressed_tensors")},
    **{name: _Format(BLOCK_FORMATS["nibble_pair"], {"data": (_BYTES,)}, as_dtype(name)) for name in ("int4", "uint4")},
    "float4_e2m1fn": _Format(BLOCK_FORMATS["float4_pair"], {"data": (_BYTES, _PAIRS)}, as_dtype("float4_e2m1fn")),
    **{name: _Format(BLOCK_FORMATS[name], {"data": (_BYTES,)}) for name in _GGUF},
}


def encode(x: Array, format: str, *, rule: str = "floor") -> tuple[Array, ...]:
    """The parts of `x` in `format`, as arrays of its kind: the data, then any scales, then any global scale.

    `format` is "mxfp4", "mxfp8_e4m3", "mxfp8_e5m2", "nvfp4", "nvfp4_compressed_tensors", "q8_0", "q4_0" or "q4_1"; or
    "int4", "uint4" or "float4_e2m1fn", which only round and pack. Blocks run along the last axis, which they must fill.
    `rule` chooses an MX block's scale: "floor", as the OCP specification does, or "rceil", which never clips.
    A framework without fp8, such as CuPy, gets those parts as uint8.
    """
    found = _format_named(format)
    elements, nbytes = found.row["elements"], found.row["bytes"]
    if not found.row["encodes"]:
        writable = [name for name, other in _FORMATS.items() if other.row["encodes"]]
        raise ValueError(f"format {format!r} can only be decoded; encode writes {', '.join(writable)}")
    if rule != "floor" and (rule != "rceil" or not found.row["name"].startswith("mx")):
        raise ValueError(f"rule must be 'floor', or 'rceil' for an MX format, got {rule!r} for {format}")
    values = check_real(read_array(x, "x"), "x")
    if not values.ndim or values.shape[-1] % elements:
        raise ValueError(f"x has shape {values.shape}, but {format} needs a last axis that is a multiple of {elements}")

    *rows, blocks = *values.shape[:-1], values.shape[-1] // elements
    results, parts = [Result(x, None) for _ in found.parts], []
    shapes = (*rows, blocks * nbytes), (*rows, blocks), ()
    for result, shape, dtypes in zip(results, shapes, found.parts.values(), strict=False):
        parts.append(result.prepare(shape, _dtype_for(x, dtypes[0]), values.layout if shape else None, (values,)))
    program = casting(values.dtype, found.values, saturate=False)
    if len(parts) == 3:
        # The data's memory is free until the second pass, so it holds each block's largest magnitude.
        _run(results[0], BLOCK_FORMATS["nvfp4_peaks"], program, values, parts[:1], encodes=True)
        _write_global_scale(results[2], parts[0].reinterpret(FLOAT32), found.row["name"] != "nvfp4", x)
    _run(results[0], found.row, program, values, parts, encodes=True, rounds_up=rule == "rceil")
    note_copy(sum(part.nbytes for part in parts), "encode")
    return tuple(result.finish() for result in results)


def decode(parts: Sequence[Array], format: str, dtype: DTypeLike = "float32", *, out: Array = None) -> Array:
    """The values of `parts`, a tuple as `encode` gives, as an array of the first part's kind or into `out`.

    `format` is one of `encode`'s, or GGUF's "q5_0", "q5_1", "q2_k" to "q6_k" or "gguf_mxfp4". MX data may also have a
    last axis of its own for each block, as gpt-oss stores it. Values are found in float32, then rounded to `dtype`.
    """
    found, wanted = _format_named(format), as_dtype(dtype)
    check_has_values(wanted)
    is_scaled = found.values is FLOAT32
    if describe_dtype(wanted).kind not in (("float",) if is_scaled else ("float", "int", "uint")):
        raise TypeError(f"dtype must be a real float type{'' if is_scaled else ' or an integer type'}, got {wanted}")
    tensors = _read_parts(parts, found, format)
    *rows, blocks = _grid_of(tensors, found, format)
    result, layout = Result(parts[0], out), tensors[0].layout if tensors[0].ndim == len(rows) + 1 else None
    values = result.prepare((*rows, blocks * found.row["elements"]), wanted, layout, tuple(tensors))
    _run(result, found.row, casting(found.values, wanted, saturate=False), values, tensors, encodes=False)
    note_copy(values.nbytes, "decode")
    return result.finish()


def _dtype_for(x: Array, dtype: DType) -> DType:
    """Return the dtype of a part that is made for `x`: bytes if its framework has no fp8, as CuPy has none."""
    try:
        reader_of(x).results.check_dtype(dtype, "the result")
    except TypeError:
        return _BYTES
    return dtype


def _format_named(name: str) -> _Format:
    if not isinstance(name, str):
        raise TypeError(f"format must be a name, as a str such as 'mxfp4', got {name!r}")
    if name.lower() not in _FORMATS:
        raise ValueError(f"format is {name!r}, but must be one of {', '.join(_FORMATS)}")
    return _FORMATS[name.lower()]


def _read_parts(parts: Sequence[Array], found: _Format, format: str) -> list[Tensor]:
    expected = f"({', '.join(found.parts)}{',' * (len(found.parts) == 1)})"
    if not isinstance(parts, tuple | list):
        raise TypeError(f"parts must be the tuple {expected} for {format}, got {type(parts).__name__}")
    if len(parts) != len(found.parts):
        raise ValueError(f"parts has {len(parts)} entries, but {format} has the {len(found.parts)} parts {expected}")
    tensors: list[Tensor] = []
    for part, (name, dtypes) in zip(parts, found.parts.items(), strict=True):
        is_global = name == "global scale"
        is_number = is_global and isinstance(part, int | float)
        tensor = number_tensor(part, FLOAT32) if is_number else read_array(part, f"the {name}")
        if tensor.dtype not in dtypes:
            way_out = "convert it" if is_global else "if its bytes are right, use interop.view(part).reinterpret(dtype)"
            raise TypeError(
                f"the {name} of {format} must be {' or '.join(map(str, dtypes))}, got {tensor.dtype}; {way_out}"
            )
        if is_global and tensor.size != 1:
            raise ValueError(f"the global scale of {format} must be one number, got shape {tensor.shape}")
        if tensors and not (can_reach if is_global else share_device)(tensors[0], tensor):
            raise ValueError(f"the data is on {tensors[0].device} and the {name} on {tensor.device}; move one of them")
        tensors.append(cast_tensor(tensor.reshape(()), FLOAT32) if is_global else tensor)
    return tensors


def _grid_of(parts: list[Tensor], found: _Format, format: str) -> tuple[int, ...]:
    """The data's shape, counted in blocks."""
    shape, nbytes = parts[0].shape, found.row["bytes"]
    if not shape or shape[-1] % nbytes:
        raise ValueError(f"the data has shape {shape}, but {format} needs a last axis that is a multiple of {nbytes}")
    grid = (*shape[:-1], shape[-1] // nbytes)
    if len(parts) == 1 or parts[1].shape == grid:
        return grid
    if len(grid) > 1 and (*parts[1].shape, 1) == grid:
        return grid[:-1]
    raise ValueError(f"the scales have shape {parts[1].shape}, but {format} data of shape {shape} needs {grid}")


def _run(
    result: Result,
    row: dict[str, Any],
    program: Program,
    values: Tensor,
    parts: list[Tensor],
    *,
    encodes: bool,
    rounds_up: bool = False,
) -> None:
    if not values.size:
        return
    longer = _LONGER_BLOCKS.get(row["name"], row)
    row = row if values.shape[-1] % longer["elements"] else longer
    # Without its axes of extent 1, an array of rank 64 has room for the one that is added.
    grid = [extent for extent in (*values.shape[:-1], values.shape[-1] // row["elements"]) if extent != 1]
    wide, data, *scales = (tensor.reshape((*grid, -1)) for tensor in (values, *parts[:2]))
    operands = (*((data, wide) if encodes else (wide, data)), *scales, *parts[2:])
    code_blocks(result.backend, program, operands, row["index"], encodes, rounds_up, result.tensor is not result.given)


def _write_global_scale(result: Result, peaks: Tensor, is_inverse: bool, x: Array) -> None:
    peak = number_tensor(0.0, FLOAT32)
    if peaks.size:
        peak = find_range(peaks, tuple(range(peaks.ndim)), reader_of(x).results)[1]
    if is_inverse:
        result.write(_INVERTING, (peak, number_tensor(_NVFP4_LARGEST, FLOAT32)))
    else:
        result.write(scaling_for_range(FLOAT32), (peak, peak, number_tensor(_NVFP4_LARGEST, FLOAT64)))
