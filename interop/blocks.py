"""Packed 4-bit arrays and block-scaled formats: OCP MX, NVFP4 and GGUF, with the bytes of their own writers."""

from collections.abc import Sequence
from enum import Enum

import numpy

from ._array.allocation import note_copy
from ._array.dtype import DType, as_dtype, check_has_values, describe_dtype
from ._array.tensor import Tensor
from ._array.types import Array, DTypeLike
from ._exchange.devices import backend_of, can_reach, share_device
from ._exchange.handover import to_numpy
from ._exchange.lookup import reader_of
from ._exchange.reading import read_array
from ._ops.blocks import BYTES, FORMATS, Coder, Format, decode_into
from ._ops.operands import cast_tensor, check_real, number_tensor
from ._ops.quantize import scaling_for_range
from ._ops.reductions import find_range
from ._ops.result import Result
from ._plan.backend import BLOCK_FORMATS
from ._plan.program import Program, casting
from ._plan.route import FLOAT32, FLOAT64
from ._plan.steps import InverseScale

__all__ = ["decode", "encode"]

_NVFP4_LARGEST = 6.0 * 448
_INVERTING = Program.of((FLOAT32, FLOAT32), InverseScale)


def encode(x: Array, format: str | Enum, *, rule: str = "floor", global_scale: Array = None) -> tuple[Array, ...]:
    """The parts of `x` in `format`, as arrays of its kind: the data, then any scales, then any global scale.

    `format` is "mxfp4", "mxfp8_e4m3", "mxfp8_e5m2", "nvfp4", "nvfp4_compressed_tensors", "q8_0", "q4_0" or "q4_1"; or
    "int4", "uint4" or "float4_e2m1fn", which only round and pack. Blocks run along the last axis, which they must fill.
    `rule` chooses an MX block's scale: "floor", as the OCP specification does, or "rceil", which never clips.
    NVFP4 finds its global scale in a first pass, unless it is given a `global_scale`, which is then its last part.
    A framework without fp8, such as CuPy, gets those parts as uint8.
    """
    format = _format_name(format)
    found = FORMATS[format]
    elements, nbytes = found.row["elements"], found.row["bytes"]
    if not found.row["encodes"]:
        writable = [name for name, other in FORMATS.items() if other.row["encodes"]]
        raise ValueError(f"format {format!r} can only be decoded; encode writes {', '.join(writable)}")
    if rule != "floor" and (rule != "rceil" or not found.row["name"].startswith("mx")):
        raise ValueError(f"rule must be 'floor', or 'rceil' for an MX format, got {rule!r} for {format}")
    values = check_real(read_array(x, "x"), "x")
    if not values.ndim or values.shape[-1] % elements:
        raise ValueError(f"x has shape {values.shape}, but {format} needs a last axis that is a multiple of {elements}")

    given = None if global_scale is None else _read_given_scale(global_scale, found, format, values)

    *rows, blocks = *values.shape[:-1], values.shape[-1] // elements
    results, parts = [Result(x, None) for _ in found.parts], list[Tensor]()
    shapes = (*rows, blocks * nbytes), (*rows, blocks), () if given is None else given.shape
    for result, shape, dtypes in zip(results, shapes, found.parts.values(), strict=False):
        layout = values.layout if len(parts) < 2 else None
        parts.append(result.prepare(shape, _dtype_for(x, dtypes[0]), layout, (values,)))
    program = casting(values.dtype, found.values, saturate=False)
    coder = Coder(results[0].backend, found.row, program, encodes=True, is_new=True, rounds_up=rule == "rceil")
    if given is not None:
        results[2].write_cast(given, parts[2])
    elif len(parts) == 3:
        # The data's memory is free until the second pass, so it holds each block's largest magnitude.
        coder._replace(row=BLOCK_FORMATS["nvfp4_peaks"]).run(values, parts[:1])
        _write_global_scale(results[2], parts[0].reinterpret(FLOAT32), found.row["name"] != "nvfp4", x)
    coder.run(values, parts)
    note_copy(sum(part.nbytes for part in parts), "encode")
    return tuple(result.finish() for result in results)


def decode(parts: Sequence[Array], format: str | Enum, dtype: DTypeLike = "float32", *, out: Array = None) -> Array:
    """The values of `parts`, a tuple as `encode` gives, as an array of the first part's kind or into `out`.

    `format` is one of `encode`'s, or GGUF's "q5_0", "q5_1", "q2_k" to "q6_k", "iq4_nl", "iq4_xs" or "gguf_mxfp4".
    MX data may also have a last axis of its own for each block, as gpt-oss stores it. NVFP4 may have a global scale for
    each index of its leading axes, as fused experts do. Values are found in float32, then rounded to `dtype`.
    """
    format = _format_name(format)
    found, wanted = FORMATS[format], as_dtype(dtype)
    check_has_values(wanted)
    is_scaled = found.values is FLOAT32
    if describe_dtype(wanted).kind not in (("float",) if is_scaled else ("float", "int", "uint")):
        raise TypeError(f"dtype must be a real float type{'' if is_scaled else ' or an integer type'}, got {wanted}")
    tensors = _read_parts(parts, found, format)
    *rows, blocks = _grid_of(tensors, found, format)
    tensors[2:] = [_fit_global_scale(scale, tuple(rows), format) for scale in tensors[2:]]
    result, layout = Result(parts[0], out), tensors[0].layout if tensors[0].ndim == len(rows) + 1 else None
    values = result.prepare((*rows, blocks * found.row["elements"]), wanted, layout, tuple(tensors))
    decode_into(values, tensors, found, result.backend, is_new=values is not result.given)
    note_copy(values.nbytes, "decode")
    return result.finish()


def _dtype_for(x: Array, dtype: DType) -> DType:
    """Return the dtype of a part that is made for `x`: bytes if its framework has no fp8, as CuPy has none."""
    try:
        reader_of(x).results.check_dtype(dtype, "the result")
    except TypeError:
        return BYTES
    return dtype


def _format_name(format: str | Enum) -> str:
    """Return a format's key in FORMATS. It may be given in any letter case, or as a type of the gguf package."""
    if isinstance(format, Enum) and type(format).__name__ == "GGMLQuantizationType":
        name = f"gguf_{format.name}" if format.name.endswith("FP4") else format.name  # laid out unlike their namesakes
    elif isinstance(format, str):
        name = format
    else:
        raise TypeError(f"format must be a name, as a str such as 'mxfp4', got {format!r}")
    if name.lower() not in FORMATS:
        raise ValueError(f"format is {name!r}, but must be one of {', '.join(FORMATS)}")
    return name.lower()


def _read_parts(parts: Sequence[Array], found: Format, format: str) -> list[Tensor]:
    expected = f"({', '.join(found.parts)}{',' * (len(found.parts) == 1)})"
    if not isinstance(parts, tuple | list):
        raise TypeError(f"parts must be the tuple {expected} for {format}, got {type(parts).__name__}")
    if len(parts) != len(found.parts):
        hint = "; for GGUF's MXFP4, pass 'gguf_mxfp4'" if format == "mxfp4" and len(parts) == 1 else ""
        raise ValueError(
            f"parts has {len(parts)} entries, but {format} has the {len(found.parts)} parts {expected}{hint}"
        )
    tensors: list[Tensor] = []
    for part, (name, dtypes) in zip(parts, found.parts.items(), strict=True):
        if name == "global scale":
            tensors.append(_read_global_scale(part, format, tensors[0]))
            continue
        tensor = read_array(part, f"the {name}")
        if tensor.dtype not in dtypes:
            raise TypeError(
                f"the {name} of {format} must be {' or '.join(map(str, dtypes))}, got {tensor.dtype}; "
                "if its bytes are right, use interop.view(part).reinterpret(dtype)"
            )
        if tensors and not share_device(tensors[0], tensor):
            raise ValueError(f"the data is on {tensors[0].device} and the {name} on {tensor.device}; move one of them")
        tensors.append(tensor)
    return tensors


def _read_global_scale(scale: Array, format: str, data: Tensor) -> Tensor:
    tensor = number_tensor(scale, FLOAT32) if isinstance(scale, int | float) else read_array(scale, "the global scale")
    if tensor.dtype is not FLOAT32:
        raise TypeError(f"the global scale of {format} must be float32, got {tensor.dtype}; convert it")
    if not can_reach(data, tensor):
        raise ValueError(f"the data is on {data.device} and the global scale on {tensor.device}; move one of them")
    return cast_tensor(tensor, FLOAT32)


def _fit_global_scale(scale: Tensor, rows: tuple[int, ...], format: str) -> Tensor:
    """Return a global scale without trailing axes of extent 1. What is left must be the first extents of `rows`."""
    shape = scale.shape
    while shape[-1:] == (1,):
        shape = shape[:-1]
    if shape != rows[: len(shape)]:
        raise ValueError(
            f"the global scale of {format} must be one number, or have one for each index of the first axes of "
            f"{rows}, got shape {scale.shape}"
        )
    return scale.reshape(shape)


def _read_given_scale(scale: Array, found: Format, format: str, values: Tensor) -> Tensor:
    """Check the `global_scale` of `encode`. Checking one on a GPU would wait, so is not done."""
    if "global scale" not in found.parts:
        raise ValueError(f"global_scale is for NVFP4, and {format} has none; leave it out")
    tensor = _fit_global_scale(_read_global_scale(scale, format, values), values.shape[:-1], format)
    if backend_of(tensor, None).is_synchronous:
        numbers = to_numpy(tensor)
        if not (usable := numpy.isfinite(numbers) & (numbers > 0)).all():
            raise ValueError(f"global_scale must be finite and above zero in float32, got {numbers[~usable][0]}")
    return tensor


def _grid_of(parts: list[Tensor], found: Format, format: str) -> tuple[int, ...]:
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


def _write_global_scale(result: Result, peaks: Tensor, is_inverse: bool, x: Array) -> None:
    peak = number_tensor(0.0, FLOAT32)
    if peaks.size:
        peak = find_range(peaks, tuple(range(peaks.ndim)), reader_of(x).results)[1]
    if is_inverse:
        result.write(_INVERTING, (peak, number_tensor(_NVFP4_LARGEST, FLOAT32)))
    else:
        result.write(scaling_for_range(FLOAT32), (peak, peak, number_tensor(_NVFP4_LARGEST, FLOAT64)))
