"""Reads and makes Arrow columns of numbers, and of lists of one length.

Their memory is read-only, and the results of operations on them are Tensors.
"""

import math
from functools import partial
from typing import Any

import numpy
import pyarrow
from pyarrow import types

from ..._array.dtype import DType
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor, empty
from ..handover import to_numpy
from ..interface import CopyNeeded, Reader, Reading, Target
from ..reading import from_buffer, read_array

_NUMBER_TESTS = (types.is_integer, types.is_floating, types.is_boolean)
_LIST_TESTS = (types.is_list, types.is_large_list, types.is_list_view, types.is_large_list_view)
_LISTS_IN_ORDER = (pyarrow.ListArray, pyarrow.LargeListArray)  # Each list starts where the one before it ends.
_PLAIN_NUMBERS = (pyarrow.lib.IntegerArray, pyarrow.lib.FloatingPointArray)


def _common_length(chunks: list[Any], name: str, outer: list[int]) -> int:
    """Return the length that all the lists in some chunks have, or raise ValueError.

    `outer` is the shape of the levels around these lists, from which an error works out the row.
    """
    lengths = numpy.concatenate([chunk.value_lengths().to_numpy() for chunk in chunks])
    (differing,) = (lengths != lengths[:1]).nonzero()
    if differing.size:
        other, row = lengths[differing[0]], differing[0] // math.prod(outer[1:])
        found = f"{other} in row {row}, but {lengths[0]} in row 0" if row else f"{lengths[0]} and {other}"
        advice = "interop.stack with pad= joins such rows" if len(outer) <= 1 else "only outer lists can be padded"
        raise ValueError(f"{name} holds lists of different lengths: {found}; {advice}")
    return int(lengths[0]) if lengths.size else 0


def _holds_text_or_dates(arrow_type: Any) -> bool:
    """Say whether an Arrow type holds strings, bytes, dates or times, at any depth."""
    if isinstance(arrow_type, pyarrow.BaseExtensionType):
        return _holds_text_or_dates(arrow_type.storage_type)
    if types.is_dictionary(arrow_type):
        return _holds_text_or_dates(arrow_type.value_type)
    if arrow_type.num_fields:
        return any(_holds_text_or_dates(arrow_type.field(index).type) for index in range(arrow_type.num_fields))
    return types.is_temporal(arrow_type) or "string" in str(arrow_type) or "binary" in str(arrow_type)


def _flatten(chunks: list[Any], name: str) -> tuple[list[Any], list[int], list[int]]:
    """Unwrap the nested lists of a column, and check that it holds only numbers, with no nulls.

    Return each chunk's innermost values, with its slice offset applied; the shape in which they are stored; and the
    order of the axes that gives the column's logical shape.
    """
    shape, order = [sum(map(len, chunks))], [0]
    if _holds_text_or_dates(chunks[0].type):
        raise no_numbers(f"{name} holds Arrow {chunks[0].type}; only numbers and lists of them are arrays")
    while True:
        arrow_type = chunks[0].type
        if nulls := sum(chunk.null_count for chunk in chunks):
            raise TypeError(f"{name} is an Arrow array with {nulls} nulls; call fill_null or drop_null")
        if isinstance(arrow_type, pyarrow.FixedShapeTensorType):
            order += [len(shape) + axis for axis in arrow_type.permutation or range(len(arrow_type.shape))]
            shape += arrow_type.shape
            chunks = [chunk.storage for chunk in chunks]
        elif types.is_fixed_size_list(arrow_type) or any(test(arrow_type) for test in _LIST_TESTS):
            order.append(len(shape))
            shape.append(
                arrow_type.list_size if types.is_fixed_size_list(arrow_type) else _common_length(chunks, name, shape)
            )
        elif any(test(arrow_type) for test in _NUMBER_TESTS):
            return chunks, shape, order
        else:
            raise TypeError(f"{name} holds Arrow {arrow_type}; only numbers and lists of them are arrays")
        chunks = [chunk.flatten() for chunk in chunks]


def _chunks_of(x: Any, name: str) -> list[Any]:
    """Return the chunks of a column, of which there is at least one. A scalar becomes a column of one row."""
    if isinstance(x, pyarrow.ChunkedArray):
        return [chunk for chunk in x.chunks if len(chunk)] or [pyarrow.nulls(0, x.type)]
    if isinstance(x, pyarrow.Array):
        return [x]
    if not x.is_valid:
        raise TypeError(f"{name} is an Arrow null; fill or drop the nulls of its column first")
    if isinstance(x, pyarrow.ExtensionScalar):
        return [pyarrow.ExtensionArray.from_storage(x.type, _chunks_of(x.value, name)[0].cast(x.type.storage_type))]
    if isinstance(x, pyarrow.ListScalar):
        return [pyarrow.LargeListArray.from_arrays([0, len(x.values)], x.values)]
    return [pyarrow.repeat(x, 1)]


def _join(pieces: list[Any], shape: list[int], order: list[int], row: Any) -> Tensor:
    """Copy the results of `_flatten` into one Tensor. `row` indexes that: 0 for a scalar, and otherwise `...`."""
    parts = [piece.to_numpy(zero_copy_only=False) for piece in pieces]
    joined = empty(shape, parts[0].dtype)
    numpy.concatenate(parts, out=to_numpy(joined).reshape(-1))
    return joined.transpose(order)[row]


class ArrowReader(Reader):
    """Reads Arrow's arrays, chunked arrays and scalars. It claims tables only to refuse them with advice."""

    def claims(self, cls: type) -> bool:
        return issubclass(
            cls, pyarrow.Array | pyarrow.ChunkedArray | pyarrow.Scalar | pyarrow.Table | pyarrow.RecordBatch
        )

    def is_native(self, x: Any, name: str) -> bool:
        return not isinstance(x, pyarrow.Table | pyarrow.RecordBatch)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if isinstance(x, pyarrow.Table | pyarrow.RecordBatch):
            raise TypeError(f"{name} is an Arrow table; pass one of its columns, such as {name}[0]")
        pieces, shape, order = _flatten(_chunks_of(x, name), name)
        values = pieces[0]
        row = 0 if isinstance(x, pyarrow.Scalar) else ...
        dtype = numpy.dtype(values.type.to_pandas_dtype())
        if len(pieces) > 1 or types.is_boolean(values.type):
            reason = f"it is in {len(pieces)} Arrow chunks" if len(pieces) > 1 else "Arrow packs its bools into bits"
            raise CopyNeeded(reason, partial(_join, pieces, shape, order, row), dtype)
        memory = memoryview(values.buffers()[1] or b"").toreadonly()
        offset = values.offset * values.type.byte_width if len(values) else 0
        return from_buffer(memory, dtype, shape, offset=offset).transpose(order)[row]

    def list_chunks(self, x: Any, name: str) -> list[tuple[Tensor, Tensor]] | None:
        """Return pairs of values and of offsets into them, for a column of lists that may differ in length.

        The values of all the pairs have one form. The result is None for any other column, and for one that has nulls,
        or inner lists that differ in length.
        """
        if not isinstance(x, (pyarrow.Array, pyarrow.ChunkedArray)) or x.null_count or not len(x):
            return None
        chunks, in_place = _chunks_of(x, name), []
        for chunk in chunks:
            values = chunk.values if type(chunk) in _LISTS_IN_ORDER else None
            if not isinstance(values, _PLAIN_NUMBERS) or values.null_count:
                break
            in_place.append((read_array(values.to_numpy(), name), read_array(chunk.offsets.to_numpy(), name)))
        else:
            return in_place
        if not any(test(x.type) for test in _LIST_TESTS):
            return None
        try:
            joined = read_array(pyarrow.chunked_array([chunk.flatten() for chunk in chunks]), name)
        except (TypeError, ValueError):
            return None
        lengths = numpy.concatenate([[0], *[chunk.value_lengths().to_numpy() for chunk in chunks]])
        return [(joined, read_array(lengths.cumsum(dtype=numpy.int64), name))]


class ArrowTarget(Target):
    """Makes an Arrow scalar, plain array or fixed-size list for ranks 0 to 2, and above that a tensor array."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        if dtype._kind == "complex" or not hasattr(numpy, dtype.name):
            raise self.missing_dtype_error(dtype, name, "float32")
        return 0

    def copy_reason(self, tensor: Tensor, name: str) -> str | None:
        return "Arrow packs its bools into bits" if tensor.dtype == "bool" else None

    def wrap(self, tensor: Tensor) -> Any:
        values = pyarrow.array(to_numpy(tensor).reshape(-1))
        if tensor.ndim < 2:
            return values if tensor.ndim else values[0]
        arrow_type = pyarrow.fixed_shape_tensor(values.type, tensor.shape[1:])
        rows = pyarrow.Array.from_buffers(arrow_type.storage_type, len(tensor), [None], children=[values])
        return rows if tensor.ndim == 2 else pyarrow.ExtensionArray.from_storage(arrow_type, rows)


TARGET = ArrowTarget("Arrow", refuses=["not row-major", "misaligned", "on a GPU"])
READER = ArrowReader(TARGET)
