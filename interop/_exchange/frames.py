"""Reads the columns of a DataFrame as one matrix, for the Readers of pandas and polars."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .handover import to_numpy
from .interface import CopyNeeded, Reading
from .reading import read_array

_SURVEYED_ELEMENTS = 32 * 1024  # Shorter columns are looked at together, in a copy of up to this size.


class Frame:
    """The columns of one library's DataFrame, which errors call `name`.

    Making an object for each column is slow, so it is done only where the library cannot be trusted with them all.
    """

    def __init__(self, x: Any, name: str, kinds: Sequence[object]) -> None:
        """`kinds` has a key for each column's type, which `plain_dtype` takes."""
        self.x, self.name, self.kinds = x, name, kinds
        self.dtypes = {kind: self.plain_dtype(kind) for kind in set(kinds)}

    def plain_dtype(self, kind: Any) -> numpy.dtype[Any] | None:
        """Return the NumPy dtype of a kind of column if it holds plain numbers, or None if each needs to be read."""
        raise NotImplementedError

    def column(self, index: int) -> Any:
        """Return one column."""
        raise NotImplementedError

    def to_numpy(self, dtype: numpy.dtype[Any]) -> Any:
        """Return the library's own new matrix of plain columns, or None if that would not hold them as `dtype`."""
        raise NotImplementedError

    def read(self, how: Reading) -> Tensor:
        """Read the columns as a matrix of their common dtype. That takes a copy."""
        if how.ignores_values:
            return read_array(self._join(checks_values=False), self.name)
        raise CopyNeeded("its columns lie apart", partial(self._join, checks_values=True))

    def check_integers(self, matrix: Any, dtype: DType) -> None:
        """Raise ValueError if a column's integers would change in `dtype`. `matrix` has the columns as floats."""
        real = dtype._component
        limit = 2.0 ** (real._mantissa_bits + 1) if real._kind == "float" and real.itemsize > 1 else 0
        for index in self._columns_beyond(matrix, limit):
            values = self._values(index)
            if values.dtype.kind in "iu" and not _are_kept(values, dtype):
                raise ValueError(
                    f"{self.name_of(index, self.column(index))} holds {values.dtype} values that would change in "
                    f"{dtype}, which all the columns would share; pass the columns one by one or in a dict, or cast "
                    "that column to a float type yourself"
                )

    def name_of(self, index: int, column: Any) -> str:
        """Return what errors call a column."""
        return f"column {index} ({column.name!r}) of {self.name}"

    def _values(self, index: int) -> Any:
        """Return one column as a NumPy vector."""
        column = self.column(index)
        name = self.name_of(index, column)
        values = to_numpy(read_array(column, name))
        if values.ndim != 1:
            raise TypeError(f"{name} holds several values in each row; pass that column by itself")
        return values

    def _join(self, *, checks_values: bool) -> Any:
        """Copy the columns into one matrix."""
        if not self.dtypes:
            return numpy.empty((len(self.x), 0))
        plain = [dtype for dtype in self.dtypes.values() if dtype is not None]
        matrix = self.to_numpy(numpy.result_type(*plain)) if len(plain) == len(self.dtypes) else None
        if matrix is None:
            matrix = numpy.stack([self._values(index) for index in range(len(self.kinds))]).T
        if checks_values and matrix.dtype.kind in "fc":
            self.check_integers(matrix, as_dtype(matrix.dtype))
        return matrix

    def _columns_beyond(self, matrix: Any, limit: float) -> Iterator[int]:
        """Yield the index of each column that may hold integers, and has a magnitude of `limit` or more."""
        kinds = {kind for kind, own in self.dtypes.items() if own is None or _may_exceed(own, limit)}
        indices = [index for index, kind in enumerate(self.kinds) if kind in kinds] if kinds else []
        columns, step = matrix.real.T, _SURVEYED_ELEMENTS // max(len(matrix), 1) + 1
        for start in range(0, len(indices), step):
            some = indices[start : start + step]
            if not _lies_within(columns[some if step > 1 else some[0]], limit):
                yield from (index for index in some if not _lies_within(columns[index], limit))


def _may_exceed(dtype: numpy.dtype[Any], limit: float) -> bool:
    """Say whether `dtype` has integers whose magnitude is above `limit`."""
    return dtype.kind in "iu" and 256**dtype.itemsize > limit


def _lies_within(values: Any, limit: float) -> bool:
    """Say whether all magnitudes are below `limit`."""
    return -limit < float(values.min(initial=0)) and float(values.max(initial=0)) < limit


def _are_kept(integers: Any, dtype: DType) -> bool:
    """Say whether a cast to `dtype` would keep the value of each integer."""
    with numpy.errstate(over="ignore"):
        floats = integers.astype(dtype.numpy).real.astype(numpy.float64)
    # NumPy's `==` would round both sides. The largest integers round to a float that cannot be cast back.
    limits = numpy.iinfo(integers.dtype)
    is_in_range = limits.min <= floats.min(initial=0) and floats.max(initial=0) < float(limits.max + 1)
    return bool(is_in_range and numpy.array_equal(floats.astype(integers.dtype), integers))
