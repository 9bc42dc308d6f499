"""Encoding and decoding of packed 4-bit arrays and of the block-scaled formats OCP MX, NVFP4 and GGUF.

The bytes are those that each format's own writer gives. An encoded array is a tuple of *parts*: the data, then any
scales, then any global scale.
"""

from collections.abc import Sequence
from enum import Enum

import numpy

from ._array.dtype import DType, as_dtype, check_has_values
from ._array.tensor import Tensor, note_copy
from ._array.types import Array, DTypeLike
from ._exchange.devices import backend_of, can_read_from, share_device
from ._exchange.handover import to_numpy
from ._exchange.reading import read_array, reader_of
from ._ops.blocks import BYTES, FORMATS, BlockCoder, Format, decode_into
from ._ops.operands import Result, cast_tensor, check_real, number_tensor
from ._ops.quantize import scaling_for_range
from ._ops.reductions import find_range
from ._plan.route import FLOAT32, FLOAT64
from ._plan.steps import InverseScale
from ._plan.work import BLOCK_FORMATS, Program, casting

__all__ = ["decode", "encode"]

_NVFP4_LARGEST = 6.0 * 448  # the largest fp4 value, times the largest fp8 scale of a block
_INVERSE_SCALE_PROGRAM = Program.of((FLOAT32, FLOAT32), InverseScale)


def encode(x: Array, format: str | Enum, *, rule: str = "floor", global_scale: Array = None) -> tuple[Array, ...]:
    """Encode an array in a block-scaled or packed 4-bit format.

    Blocks run along the last axis, whose extent must be a multiple of the block's length: 32 for MX and GGUF, 16 for
    NVFP4, and 2 for the formats without a scale.

    Args:
        x: An array of real numbers, of any framework, on the host or a GPU.
        format: "mxfp4", "mxfp8_e4m3", "mxfp8_e5m2", "nvfp4", "nvfp4_compressed_tensors", or GGUF's "q8_0", "q4_0" or
            "q4_1"; or "int4", "uint4" or "float4_e2m1fn", which only round and pack. It may be in any letter case, or
            be a member of the `gguf` package's `GGMLQuantizationType`.
        rule: How an MX block's scale is chosen: "floor", as the OCP specification does, or "rceil", which never clips.
        global_scale: For NVFP4, the float32 global scale to use: one number, or one for each index of the leading axes.
            Without it, a first pass over `x` finds one.

    Returns:
        A tuple of arrays of the same framework as `x`: `(data, scales)` for MX, `(data, scales, global_scale)` for
        NVFP4, and `(data,)` for the others. A framework without fp8, such as CuPy, gets those parts as uint8.

    Raises:
        ValueError: The format is unknown or can only be decoded, or its blocks do not fill the last axis.

    Example:
        >>> data, scales = interop.blocks.encode(np.ones((4, 64), np.float32), "mxfp4")
        >>> data.shape, scales.shape
        ((4, 32), (4, 2))
    """
    format = _format_name(format)
    description = FORMATS[format]
    elements, nbytes = description.row["elements"], description.row["bytes"]
    if not description.row["encodes"]:
        writable = [name for name, other in FORMATS.items() if other.row["encodes"]]
        raise ValueError(f"format {format!r} can only be decoded; encode writes {', '.join(writable)}")
    rules = ("floor", "rceil") if description.row["name"].startswith("mx") else ("floor",)
    if rule not in rules:
        raise ValueError(f"rule must be 'floor', or 'rceil' for an MX format, got {rule!r} for {format}")
    values = check_real(read_array(x, "x"), "x")
    if not values.ndim or values.shape[-1] % elements:
        raise ValueError(f"x has shape {values.shape}, but {format} needs a last axis that is a multiple of {elements}")

    given = None if global_scale is None else _read_given_scale(global_scale, description, format, values)

    rows, blocks = values.shape[:-1], values.shape[-1] // elements
    # Of the data, the scales and the global scale. A format has the first one, two or three of these parts.
    shapes = (*rows, blocks * nbytes), (*rows, blocks), () if given is None else given.shape
    layouts = values.layout, values.layout, None
    results = [Result(x, None) for _ in description.parts]
    parts = [
        result.prepare(shape, _part_dtype(x, dtypes[0]), layout, (values,))
        for result, dtypes, shape, layout in zip(results, description.parts.values(), shapes, layouts, strict=False)
    ]
    program = casting(values.dtype, description.values, saturate=False)
    coder = BlockCoder(
        results[0].backend, description.row, program, encodes=True, is_new=True, rounds_up=rule == "rceil"
    )
    if given is not None:
        results[2].write_cast(given, parts[2])
    elif len(parts) == 3:
        # The data's memory is free until the second pass, so it holds each block's largest magnitude.
        coder._replace(row=BLOCK_FORMATS["nvfp4_peaks"]).run(values, parts[:1])
        _write_global_scale(results[2], parts[0].reinterpret(FLOAT32), x, is_inverse=format != "nvfp4")
    coder.run(values, parts)
    note_copy(sum(part.nbytes for part in parts), "encode")
    return tuple(result.finish() for result in results)


def decode(parts: Sequence[Array], format: str | Enum, dtype: DTypeLike = "float32", *, out: Array = None) -> Array:
    """Decode an array from a block-scaled or packed 4-bit format.

    A scaled format is decoded in float32, and each value is then rounded once to `dtype`.

    Args:
        parts: The tuple of arrays that `encode` returns: the data, then any scales, then any global scale. MX data may
            also have a last axis of its own for each block, as gpt-oss stores it. NVFP4 may have a global scale for
            each index of its leading axes, as fused experts do.
        format: "mxfp4", "mxfp8_e4m3", "mxfp8_e5m2", "nvfp4", "nvfp4_compressed_tensors", "int4", "uint4" or
            "float4_e2m1fn"; or GGUF's "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k" to "q6_k", "iq4_nl", "iq4_xs" or
            "gguf_mxfp4". It may be in any letter case, or be a member of the `gguf` package's `GGMLQuantizationType`.
        dtype: The result's dtype: a real float type, or also an integer type for the formats without a scale.
        out: A writable array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework as the data, or `out` if it is given.

    Raises:
        TypeError: A part has the wrong dtype.
        ValueError: The format is unknown, or the number or the shapes of the parts do not fit it.

    Example:
        >>> parts = interop.blocks.encode(np.float32([1, -2, 3.4, 100]), "int4")
        >>> interop.blocks.decode(parts, "int4").tolist()
        [1.0, -2.0, 3.0, 7.0]
    """
    format = _format_name(format)
    description, wanted = FORMATS[format], as_dtype(dtype)
    check_has_values(wanted)
    is_scaled = description.values is FLOAT32
    allowed_kinds = ("float",) if is_scaled else ("float", "int", "uint")
    if wanted._kind not in allowed_kinds:
        raise TypeError(f"dtype must be a real float type{'' if is_scaled else ' or an integer type'}, got {wanted}")
    tensors = _read_parts(parts, description, format)
    *rows, blocks = _grid_of(tensors, description, format)
    tensors[2:] = [_fit_global_scale(scale, tuple(rows), format) for scale in tensors[2:]]
    result = Result(parts[0], out)
    # Data with an extra axis has other labels.
    layout = tensors[0].layout if tensors[0].ndim == len(rows) + 1 else None
    values = result.prepare((*rows, blocks * description.row["elements"]), wanted, layout, tuple(tensors))
    decode_into(values, tensors, description, result.backend, is_new=values is not result.given)
    note_copy(values.nbytes, "decode")
    return result.finish()


def _part_dtype(x: Array, dtype: DType) -> DType:
    """Return the dtype of a part that is made for `x`: bytes if its framework has no fp8, as CuPy has none."""
    try:
        reader_of(x).results.check_dtype(dtype, "the result")
    except TypeError:
        return BYTES
    return dtype


def _format_name(format: str | Enum) -> str:
    """Return a format's key in FORMATS. It may be given in any letter case, or as a type of the gguf package."""
    if isinstance(format, Enum) and type(format).__name__ == "GGMLQuantizationType":
        # GGUF's FP4 formats are laid out unlike the formats that have the same names here.
        name = f"gguf_{format.name}" if format.name.endswith("FP4") else format.name
    elif isinstance(format, str):
        name = format
    else:
        raise TypeError(f"format must be a name, as a str such as 'mxfp4', got {format!r}")
    if name.lower() not in FORMATS:
        raise ValueError(f"format is {name!r}, but must be one of {', '.join(FORMATS)}")
    return name.lower()


def _read_parts(parts: Sequence[Array], description: Format, format: str) -> list[Tensor]:
    """Return the `parts` of `decode` as Tensors, after checking their number, their dtypes and their devices."""
    names = ", ".join(description.parts)
    expected = f"({names},)" if len(description.parts) == 1 else f"({names})"
    if not isinstance(parts, tuple | list):
        raise TypeError(f"parts must be the tuple {expected} for {format}, got {type(parts).__name__}")
    if len(parts) != len(description.parts):
        hint = "; for GGUF's MXFP4, pass 'gguf_mxfp4'" if format == "mxfp4" and len(parts) == 1 else ""
        raise ValueError(
            f"parts has {len(parts)} entries, but {format} has the {len(description.parts)} parts {expected}{hint}"
        )
    tensors: list[Tensor] = []
    for part, (name, dtypes) in zip(parts, description.parts.items(), strict=True):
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
    """Return a global scale as a float32 Tensor, after checking that work on `data` can read it."""
    tensor = number_tensor(scale, FLOAT32) if isinstance(scale, int | float) else read_array(scale, "the global scale")
    if tensor.dtype is not FLOAT32:
        raise TypeError(f"the global scale of {format} must be float32, got {tensor.dtype}; convert it")
    if not can_read_from(data, tensor):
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


def _read_given_scale(scale: Array, description: Format, format: str, values: Tensor) -> Tensor:
    """Check and return the `global_scale` of `encode`. Values on a GPU are not checked, since that would wait."""
    if "global scale" not in description.parts:
        raise ValueError(f"global_scale is for NVFP4, and {format} has none; leave it out")
    tensor = _fit_global_scale(_read_global_scale(scale, format, values), values.shape[:-1], format)
    if backend_of(tensor, None).is_synchronous:
        numbers = to_numpy(tensor)
        usable = numpy.isfinite(numbers) & (numbers > 0)
        if not usable.all():
            raise ValueError(f"global_scale must be finite and above zero in float32, got {numbers[~usable][0]}")
    return tensor


def _grid_of(parts: list[Tensor], description: Format, format: str) -> tuple[int, ...]:
    """Return the data's shape, with the last axis counted in blocks, after checking that any scales match it."""
    shape, nbytes = parts[0].shape, description.row["bytes"]
    if not shape or shape[-1] % nbytes:
        raise ValueError(f"the data has shape {shape}, but {format} needs a last axis that is a multiple of {nbytes}")
    grid = (*shape[:-1], shape[-1] // nbytes)
    if len(parts) == 1 or parts[1].shape == grid:
        return grid
    if len(grid) > 1 and (*parts[1].shape, 1) == grid:  # The data has a last axis of its own for each block.
        return grid[:-1]
    raise ValueError(f"the scales have shape {parts[1].shape}, but {format} data of shape {shape} needs {grid}")


def _write_global_scale(result: Result, peaks: Tensor, x: Array, *, is_inverse: bool) -> None:
    """Write NVFP4's global scale, given `peaks`, the largest magnitude in each block of `x`.

    If it `is_inverse`, as in compressed-tensors, decoding divides by it instead of multiplying.
    """
    peak = number_tensor(0.0, FLOAT32)
    if peaks.size:
        peak = find_range(peaks, tuple(range(peaks.ndim)), reader_of(x).results)[1]
    if is_inverse:
        result.write(_INVERSE_SCALE_PROGRAM, (peak, number_tensor(_NVFP4_LARGEST, FLOAT32)))
    else:
        result.write(scaling_for_range(FLOAT32), (peak, peak, number_tensor(_NVFP4_LARGEST, FLOAT64)))
