"""Arrow columns of numbers, and of fixed-size lists of them. They are read-only, and results for them are Tensors."""

from functools import partial
from typing import Any

import numpy
import pyarrow

from ..._array.allocation import empty
from ..._array.tensor import Tensor
from ..buffers import from_buffer
from ..framework import CopyNeeded, Framework, Reading
from ..handover import to_numpy

_NUMBER_TESTS = (pyarrow.types.is_integer, pyarrow.types.is_floating, pyarrow.types.is_boolean)


def _flatten(column: Any, name: str) -> tuple[Any, list[int], list[int]]:
    """The innermost values of one chunk, with its slice offset applied; their stored shape; and its logical order."""
    shape, order = [len(column)], [0]
    while True:
        if column.null_count:
            raise TypeError(f"{name} is an Arrow array with {column.null_count} nulls; call fill_null or drop_null")
        if isinstance(column.type, pyarrow.FixedShapeTensorType):
            order += [len(shape) + axis for axis in column.type.permutation or range(len(column.type.shape))]
            shape += column.type.shape
            column = column.storage.flatten()
        elif pyarrow.types.is_fixed_size_list(column.type):
            order.append(len(shape))
            shape.append(column.type.list_size)
            column = column.flatten()
        else:
            break
    if not any(test(column.type) for test in _NUMBER_TESTS):
        raise TypeError(f"{name} holds Arrow {column.type}; only numbers and fixed-size lists of them are arrays")
    return column, shape, order


def _join(pieces: list[Any], shape: list[int], order: list[int]) -> Tensor:
    parts = [piece.to_numpy(zero_copy_only=False) for piece in pieces]
    joined = empty(shape, parts[0].dtype)
    numpy.concatenate(parts, out=to_numpy(joined).reshape(-1))
    return joined.transpose(order)


class Arrow(Framework):
    def claims(self, cls: type) -> bool:
        return issubclass(cls, pyarrow.Array | pyarrow.ChunkedArray | pyarrow.Table | pyarrow.RecordBatch)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if isinstance(x, pyarrow.Table | pyarrow.RecordBatch):
            raise TypeError(f"{name} is an Arrow table; pass one of its columns, such as {name}[0]")
        chunks = [x] if isinstance(x, pyarrow.Array) else [chunk for chunk in x.chunks if len(chunk)]
        flattened = [_flatten(chunk, name) for chunk in chunks or [x.combine_chunks()]]
        values, shape, order = flattened[0]
        shape[0] = len(x)
        dtype = numpy.dtype(values.type.to_pandas_dtype())
        if len(flattened) > 1 or pyarrow.types.is_boolean(values.type):
            reason = f"it is in {len(chunks)} Arrow chunks" if len(chunks) > 1 else "Arrow packs its bools into bits"
            raise CopyNeeded(name, reason, partial(_join, [piece for piece, _, _ in flattened], shape, order), dtype)
        memory = memoryview(values.buffers()[1] or b"").toreadonly()
        offset = values.offset * values.type.byte_width if len(values) else 0
        return from_buffer(memory, dtype, shape, offset=offset).transpose(order)


FRAMEWORK = Arrow("a Tensor")
