"""Arrow columns of numbers, and of lists of one length. They are read-only, and results for them are Tensors."""

import math
from functools import partial
from typing import Any

import numpy
import pyarrow
from pyarrow import types

from ..._array.allocation import empty
from ..._array.dtype import DType, describe_dtype
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..buffers import from_buffer
from ..handover import to_numpy
from ..reader import CopyNeeded, Reader, Reading
from ..target import Target

_NUMBER_TESTS = (types.is_integer, types.is_floating, types.is_boolean)
_LIST_TESTS = (types.is_list, types.is_large_list, types.is_list_view, types.is_large_list_view)


def _common_length(chunks: list[Any], name: str, outer: list[int]) -> int:
    lengths = numpy.concatenate([chunk.value_lengths().to_numpy() for chunk in chunks])
    (odd,) = (lengths != lengths[:1]).nonzero()
    if odd.size:
        raise ValueError(
            f"{name} holds lists of different lengths: {lengths[odd[0]]} in row {odd[0] // math.prod(outer[1:])}, "
            f"but {lengths[0]} in row 0; interop.stack with pad= joins such rows"
        )
    return int(lengths[0]) if lengths.size else 0


def _holds_text_or_dates(kind: Any) -> bool:
    if isinstance(kind, pyarrow.BaseExtensionType):
        return _holds_text_or_dates(kind.storage_type)
    if types.is_dictionary(kind):
        return _holds_text_or_dates(kind.value_type)
    if kind.num_fields:
        return any(_holds_text_or_dates(kind.field(index).type) for index in range(kind.num_fields))
    return types.is_temporal(kind) or "string" in str(kind) or "binary" in str(kind)


def _flatten(chunks: list[Any], name: str) -> tuple[list[Any], list[int], list[int]]:
    """Each chunk's innermost values, with its slice offset applied; the stored shape; and its logical order."""
    shape, order = [sum(map(len, chunks))], [0]
    if _holds_text_or_dates(chunks[0].type):
        raise no_numbers(f"{name} holds Arrow {chunks[0].type}; only numbers and lists of them are arrays")
    while True:
        kind = chunks[0].type
        if nulls := sum(chunk.null_count for chunk in chunks):
            raise TypeError(f"{name} is an Arrow array with {nulls} nulls; call fill_null or drop_null")
        if isinstance(kind, pyarrow.FixedShapeTensorType):
            order += [len(shape) + axis for axis in kind.permutation or range(len(kind.shape))]
            shape += kind.shape
            chunks = [chunk.storage for chunk in chunks]
        elif types.is_fixed_size_list(kind) or any(test(kind) for test in _LIST_TESTS):
            order.append(len(shape))
            shape.append(kind.list_size if types.is_fixed_size_list(kind) else _common_length(chunks, name, shape))
        elif any(test(kind) for test in _NUMBER_TESTS):
            return chunks, shape, order
        else:
            raise TypeError(f"{name} holds Arrow {kind}; only numbers and lists of them are arrays")
        chunks = [chunk.flatten() for chunk in chunks]


def _chunks_of(x: Any, name: str) -> list[Any]:
    """A scalar becomes a column of one row."""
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
    parts = [piece.to_numpy(zero_copy_only=False) for piece in pieces]
    joined = empty(shape, parts[0].dtype)
    numpy.concatenate(parts, out=to_numpy(joined).reshape(-1))
    return joined.transpose(order)[row]


class ArrowReader(Reader):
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
        values, row = pieces[0], 0 if isinstance(x, pyarrow.Scalar) else ...
        dtype = numpy.dtype(values.type.to_pandas_dtype())
        if len(pieces) > 1 or types.is_boolean(values.type):
            reason = f"it is in {len(pieces)} Arrow chunks" if len(pieces) > 1 else "Arrow packs its bools into bits"
            raise CopyNeeded(reason, partial(_join, pieces, shape, order, row), dtype)
        memory = memoryview(values.buffers()[1] or b"").toreadonly()
        offset = values.offset * values.type.byte_width if len(values) else 0
        return from_buffer(memory, dtype, shape, offset=offset).transpose(order)[row]


class ArrowTarget(Target):
    def check_dtype(self, dtype: DType, name: str) -> int:
        if describe_dtype(dtype).kind == "complex" or not hasattr(numpy, dtype.name):
            raise self.lacks(dtype, name, "float32")
        return 0

    def own_copy(self, tensor: Tensor, name: str) -> str | None:
        return "Arrow packs its bools into bits" if tensor.dtype == "bool" else None

    def wrap(self, tensor: Tensor) -> Any:
        values = pyarrow.array(to_numpy(tensor).reshape(-1))
        if tensor.ndim < 2:
            return values if tensor.ndim else values[0]
        kind = pyarrow.fixed_shape_tensor(values.type, tensor.shape[1:])
        rows = pyarrow.Array.from_buffers(kind.storage_type, len(tensor), [None], children=[values])
        return pyarrow.ExtensionArray.from_storage(kind, rows)


TARGET = ArrowTarget("Arrow", refuses=["not row-major", "misaligned", "on a GPU"])
READER = ArrowReader(TARGET)
