"""Splits a table of Arrow, pandas or polars into its columns, for `collate`.

A column of numbers, or of lists of them, stays as it is, for `stack` to read in place. A column of structs becomes a
dict of columns. Any other becomes a tuple of Python's objects, or a list if its type does not say what they are.
"""

from collections.abc import Iterable
from typing import Any

import numpy

from .._exchange.reading import reader_of

LIBRARIES = ("arrow", "pandas", "polars")


def is_tabular(x: Any) -> bool:
    """Say whether `x` is a table, or one column of one."""
    return reader_of(x).library in LIBRARIES


def is_table(x: Any) -> bool:
    """Say whether `x` is an Arrow table or record batch, or a DataFrame."""
    return is_tabular(x) and hasattr(type(x), "columns")


def check_no_nulls(column: Any, name: str) -> None:
    """Raise TypeError, which names the row, if a column has a null."""
    nulls = numpy.asarray(column.isna() if reader_of(column).library == "pandas" else column.is_null())
    if nulls.any():
        raise TypeError(f"{name}[{nulls.argmax()}] is null; fill or drop the nulls of that column first") from None


def columns_of(table: Any) -> Any:
    """Return the columns of a table by their names, or for a lone column, the form that it would have there."""
    library = reader_of(table).library
    if not is_table(table):
        return {"arrow": _from_arrow, "pandas": _from_pandas, "polars": _from_polars}[str(library)](table)
    if library == "arrow":
        return _by_name(table.schema.names, map(_from_arrow, table.columns))
    if library == "polars":
        return _by_name(table.columns, map(_from_polars, table))
    return _by_name(table.columns, [_from_pandas(column) for _, column in table.items()])


def _by_name(names: Iterable[Any], columns: Iterable[Any]) -> dict[Any, Any]:
    """Pair names with columns, or raise ValueError if a name is repeated."""
    named = {}
    for name, column in zip(names, columns, strict=True):
        if name in named:
            raise ValueError(f"samples has several columns called {name!r}; rename or drop all but one")
        named[name] = column
    return named


def _from_arrow(column: Any) -> Any:
    """Return an Arrow array or chunked array in the form that `collate` takes."""
    import pyarrow

    types, inner = pyarrow.types, column.type
    if types.is_struct(inner):
        return _by_name([field.name for field in inner], map(_from_arrow, column.flatten()))
    if types.is_dictionary(inner):
        return _from_arrow(column.cast(inner.value_type))
    if isinstance(inner, pyarrow.FixedShapeTensorType):
        return column
    if isinstance(inner, pyarrow.BaseExtensionType) and hasattr(inner.storage_type, "value_field"):
        return _from_arrow(column.cast(inner.storage_type))  # Hugging Face's Array2D is such a type around lists.
    while hasattr(inner, "value_field"):
        inner = inner.value_type
    if types.is_null(inner):  # Lists that are all empty have this type, whatever they were meant to hold.
        return column.to_pylist()
    is_number = types.is_integer(inner) or types.is_floating(inner) or types.is_boolean(inner)
    return column if is_number or isinstance(inner, pyarrow.FixedShapeTensorType) else tuple(column.to_pylist())


def _from_polars(column: Any) -> Any:
    """Return a polars Series in the form that `collate` takes."""
    import polars

    dtype = column.dtype
    if dtype == polars.Struct:
        return columns_of(column.struct.unnest())
    if dtype.is_integer() or dtype.is_float() or dtype == polars.Boolean:
        return column
    if dtype.is_nested() or isinstance(dtype, getattr(polars, "BaseExtension", ())):
        return _from_arrow(column.to_arrow())
    return column.to_list() if dtype == polars.Object else tuple(column.to_list())


def _from_pandas(column: Any) -> Any:
    """Return a pandas Series in the form that `collate` takes."""
    import pandas

    if isinstance(column.dtype, pandas.ArrowDtype):
        return _from_arrow(getattr(column, "array", column).__arrow_array__())
    if getattr(column.dtype, "categories", column).dtype.kind in "biufc" and not (
        isinstance(column.dtype, pandas.CategoricalDtype) and column.isna().any()
    ):
        return column
    # pandas has several marks for a missing value, and NaN is one of them in a column of strings.
    return [None if is_missing else value for value, is_missing in zip(column, column.isna(), strict=True)]
