"""Finds the members of a stack in anything but a list or a tuple, and checks those that are images.

One array is kept whole and a list column is kept as its values and offsets, so no row needs an object.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy

from .._array.tensor import Tensor, note_copy
from .._array.types import Array
from .._exchange.devices import backend_of
from .._exchange.interface import Reading
from .._exchange.reading import has_own_reader, read_array, reader_of
from . import tables

# The types of the iterators that only hand out objects which exist already.
_PLAIN_ITERATORS = {type(iter(each)) for each in list[Iterable[Any]]([[], (), reversed([]), deque(), {}.values()])}
_PYTHON_NUMBERS = (bool, int, float, complex)
_DEFERRING = Reading(defers=True)


class Named(Protocol):
    """Members, as errors need them."""

    def name_of(self, index: int) -> str: ...
    def describe(self, index: int) -> str: ...


class Collected(NamedTuple):
    """The members in one of three forms, and an array whose framework the result takes."""

    first: Array
    members: list[Array] | None = None
    whole: Tensor | None = None  # The members are its rows.
    chunks: list[tuple[Tensor, Tensor]] | None = None  # the values and the offsets of each chunk of a list column


def iterate_members(arrays: Iterable[Array], name: str = "arrays") -> tuple[Iterator[Array], bool]:
    """Return an iterator over the argument `name`, and whether it might overwrite one member to make the next."""
    if isinstance(arrays, Mapping | Set | str) or not (isinstance(arrays, Iterable) or hasattr(arrays, "__getitem__")):
        raise TypeError(f"{name} must be a sequence of arrays, got {type(arrays).__name__}")
    iterator = iter(arrays)
    return iterator, not (type(iterator) in _PLAIN_ITERATORS or isinstance(arrays, Tensor) or has_own_reader(arrays))


def collect(arrays: Any, names: Named, name: str, how: Reading) -> Collected:
    """Return the members in the argument `name`, with copies of any that an iterator might change."""
    reader = reader_of(arrays)
    chunks = _list_chunks(arrays, reader.library, name)
    if chunks is not None:
        return Collected(None, chunks=chunks)
    if isinstance(arrays, Tensor) or reader.library in ("numpy", "torch", "cupy", *tables.LIBRARIES):
        try:
            whole = read_array(arrays, name, how)
        except (TypeError, ValueError):
            # A column of objects is read row by row, and so is a faulty one, so that the error names the row.
            if tables.is_table(arrays):
                raise
            if tables.is_tabular(arrays):
                tables.check_no_nulls(arrays, name)
        else:
            if not whole.ndim:
                raise TypeError(f"{name} must be a sequence of arrays, got an array of rank 0")
            return Collected(arrays, whole=whole)

    iterator, may_reuse = iterate_members(arrays, name)
    if not may_reuse:
        members = list(iterator)
        return Collected(members[0] if members else None, members)
    first: Any = None
    members = []
    for member in iterator:
        if not members:
            first = member
        members.append(copy_member(member, names.name_of(len(members))))
        if member is first and reader_of(member).image_mode(member) is not None and member.format == "GIF":
            _match_gif_modes(members)
    return Collected(first, members)


def _list_chunks(column: Any, library: str | None, name: str) -> list[tuple[Tensor, Tensor]] | None:
    """Return the chunks of a column of Arrow lists, or None for anything else."""
    if library == "polars" and type(getattr(column, "dtype", None)).__name__ == "List":
        column = column.to_arrow()
    elif library == "pandas" and hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        column = getattr(column, "array", column).__arrow_array__()
    elif library != "arrow":
        return None
    return reader_of(column).list_chunks(column, name)  # type: ignore[attr-defined, no-any-return]


def copy_member(member: Any, name: str) -> Any:
    """Return a copy of a member: an image for an image, so that it keeps its mode, and a Tensor for an array."""
    reader = reader_of(member)
    if isinstance(member, (*_PYTHON_NUMBERS, numpy.generic)):  # Nothing can overwrite these.
        return member
    if isinstance(member, list | tuple):
        are_numbers = set(map(type, member)).issubset(_PYTHON_NUMBERS)
        return list(member) if are_numbers else [copy_member(each, name) for each in member]
    source: Tensor | None = read_array(member, name, _DEFERRING)
    if source is None:  # It is still in a file.
        return member
    note_copy(source.nbytes, "it comes from an iterator, which may reuse its memory")
    if reader.image_mode(member) is not None:
        return member.copy()
    return backend_of(source, reader.results).temporary_copy(source).with_layout(source.layout)


def _match_gif_modes(frames: list[Any]) -> None:
    """Give a GIF's earlier frames the mode of the last, since Pillow opens it with a palette and goes on in colours."""
    mode = frames[-1].mode
    if mode in ("RGB", "RGBA") and reader_of(frames[0]).image_mode(frames[0]) != mode:
        frames[:] = [frame.convert(mode) if reader_of(frame).image_mode(frame) else frame for frame in frames]


def describe_member(member: Any, source: Tensor, name: str) -> str:
    """Say what a member is, for an error: its shape and its dtype or mode, and none of its values."""
    mode = reader_of(member).image_mode(member)
    if mode is None:
        return f"{name} is {source.dtype} of shape {source.shape}"
    return f"{name} is an image of mode {mode!r}, size {member.size} and shape {source.shape}"


def check_images(names: Named, members: list[Any], indices: list[int]) -> None:
    """Raise ValueError unless the Pillow images at these indices have one mode, and each shows its own frame."""
    mode = members[indices[0]].mode
    for index in indices:
        image = members[index]
        if index and image is members[index - 1] and getattr(image, "is_animated", False):
            raise ValueError(
                f"{names.name_of(index - 1)} and {names.name_of(index)} are one animated image, which shows one frame "
                "at a time; pass ImageSequence.Iterator(image) itself, or a copy of each frame"
            )
        if image.mode != mode:
            raise ValueError(
                f"{names.describe(index)}, but {names.name_of(indices[0])} has mode {mode!r}; "
                'give them one mode, as with .convert("RGB")'
            )


def read_once(channels: Any, subtract: Any, scale: Any) -> tuple[Any, Any, Any]:
    """Read these options once for the whole batch, since an iterator or a DLPack capsule cannot be read again."""
    channels = tuple(channels) if isinstance(channels, Iterator) else channels
    return channels, _read_coefficient(subtract, "subtract"), _read_coefficient(scale, "scale")


def _read_coefficient(coefficient: Any, name: str) -> Any:
    """Return a coefficient as a number or an array. A ragged sequence is left for `Conversion` to report."""
    if coefficient is None or isinstance(coefficient, _PYTHON_NUMBERS):
        return coefficient
    if not isinstance(coefficient, list | tuple | range):
        return read_array(coefficient, name)
    with suppress(ValueError):
        return numpy.asarray(coefficient)
    return coefficient
