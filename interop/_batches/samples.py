"""The less common parts of `collate`'s samples: containers that are not plain, objects, and samples that differ.

`values` are what the samples have at one place, and errors call each of them `prefix[index]suffix`.
"""

import dataclasses
import sys
from collections import deque
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any

import numpy

from .._array.errors import is_no_numbers
from .._exchange.reading import has_own_reader, read_array
from .._exchange.views import is_array
from .._nests.containers import Container, Copied, FileMapping, JaxPytree, container_kind

_MAX_RANK = 64
_NUMBERS = (int, float, complex, numpy.number, numpy.bool_)
_RAGGED_ADVICE = "; only a list of numbers can be padded, and numpy.array(entries, object) keeps any other list whole"


def is_member(value: Any) -> bool:
    """Say whether a value is a number or an array of them. Arrays of strings, objects and dates are not."""
    if type(value) is numpy.ndarray or isinstance(value, numpy.generic):
        return value.dtype.kind not in "OSUTMm" and value.dtype.names is None
    if isinstance(value, (int, float, complex, str, bytes)):
        return not isinstance(value, (str, bytes))
    return has_own_reader(value) or is_array(value)


def holds_no_numbers(value: Any) -> bool:
    """Say whether a value that looks like an array holds something else, such as strings or random keys."""
    try:
        if not isinstance(value, (int, float, complex, list, tuple)):
            read_array(value, "x")
    except TypeError as error:
        return is_no_numbers(error)
    return False


def holds_only_numbers(entries: Sequence[Any]) -> bool:
    """Say whether the entries are numbers, or lists and tuples that lead to numbers at one depth."""
    for _ in range(_MAX_RANK):
        types = set(map(type, entries))
        if not (types and types <= {list, tuple}):
            return all(issubclass(cls, _NUMBERS) for cls in types)
        entries = [inner for entry in {id(entry): entry for entry in entries}.values() for inner in entry]
    return False


def as_list(values: Sequence[Any], prefix: str, suffix: str) -> list[Any]:
    """Return the values of a field that is not stacked, after checking that no sample has None or numbers there."""
    types = set(map(type, values))
    if len(types) > 1 or NoneType in types:
        check_present(values, prefix, suffix)
        for index, value in enumerate(values):
            if (is_member(value) and not holds_no_numbers(value)) or (
                type(value) is list and value and holds_only_numbers(value)
            ):
                raise TypeError(
                    f"{prefix}[{index}]{suffix} holds numbers, but {prefix}[0]{suffix} is a "
                    f"{type(values[0]).__name__}; give that field one kind of value in all the samples"
                )
    return list(values)


def read_alike(values: list[Any], first: Container, keys: list[Any]) -> list[list[Any]] | None:
    """Return each item's values across the samples, or None unless all are plainly containers like the `first`."""
    cls = type(values[0])
    if type(first) is not Copied or len(set(map(type, values))) > 1:
        return None
    if issubclass(cls, Mapping):
        expected = set(keys)
        if all(set(value.keys()) == expected for value in values):  # A missing key may not raise.
            return [list(map(itemgetter(key), values)) for key in keys]
    elif dataclasses.is_dataclass(cls) and len(keys) == len(dataclasses.fields(cls)):
        with suppress(AttributeError):
            return [list(map(attrgetter(key), values)) for key in keys]
    elif issubclass(cls, (tuple, list, deque)) and len(set(map(len, values))) == 1:
        return list(map(list, zip(*values, strict=True)))
    return None


def read_with_checks(values: list[Any], accessors: list[str], suffix: str) -> list[list[Any]]:
    """Return each item's values across the samples, or raise an error that names the first sample that differs."""
    check_present(values, "samples", suffix)
    columns: dict[str, list[Any]] = {accessor: [] for accessor in accessors}
    structure = None
    for index, value in enumerate(values):
        kind = container_kind(value)
        if kind is None or isinstance(value, Mapping) != isinstance(values[0], Mapping):
            raise TypeError(
                f"samples[{index}]{suffix} is a {type(value).__name__}, but samples[0]{suffix} is a "
                f"{type(values[0]).__name__}; all the samples must have one structure"
            )
        container = kind(value)
        items = dict(container.items)
        if items.keys() != columns.keys():
            odd = next(accessor for accessor in (*columns, *items) if (accessor in columns) != (accessor in items))
            lacking, having = (index, 0) if odd in columns else (0, index)
            advice = _RAGGED_ADVICE if isinstance(value, list | tuple) else ""
            raise ValueError(
                f"samples[{lacking}]{suffix}{odd} is missing, but samples[{having}] has it, "
                f"and all the samples must have one structure{advice}"
            )
        if type(container) is JaxPytree:
            structure = container.structure if structure is None else structure
            if container.structure != structure:
                raise ValueError(
                    f"samples[{index}]{suffix} has other static data than samples[0]{suffix}, "
                    "but a batch can hold only one; make that data a leaf, or equal in all the samples"
                )
        for accessor, item in items.items():
            columns[accessor].append(item)
    return list(columns.values())


def check_present(values: Sequence[Any], prefix: str, suffix: str) -> None:
    """Raise ValueError if one of the values is None."""
    if NoneType in set(map(type, values)):
        index = next(index for index, value in enumerate(values) if value is None)
        raise ValueError(
            f"{prefix}[{index}]{suffix} is None; give it a value, or leave out that sample or that field"
        ) from None


def check_no_text(values: Sequence[Any], prefix: str, suffix: str) -> None:
    """Raise TypeError if one of the values of a field of numbers is a string."""
    for index, value in enumerate(values):
        if isinstance(value, str):
            raise TypeError(
                f"{prefix}[{index}]{suffix} is a str, but {prefix}[0]{suffix} holds numbers; "
                "give that field one kind of value in all the samples"
            ) from None


def takes_entries(container: Container | None) -> bool:
    """Say whether an entry can be added to what a container is rebuilt as."""
    return container is not None and (type(container) is FileMapping or isinstance(container.original, MutableMapping))


def rebuilt(container: Container, items: list[Any], name: str) -> Any:
    """Return a container like the first sample's, which errors call `name`, with the batch's items in it."""
    if type(container.original) is getattr(sys.modules.get("torch"), "Size", None):  # It holds nothing but ints.
        return tuple(items)
    return container.rebuild(items + _state_around(container, items), set(map(id, items)), True, name)


def _state_around(container: Container, items: list[Any]) -> list[Any]:
    """Return the state of the first sample's container, with the batch's `items` wherever it stores its own."""
    pairs = [(accessor, old, new) for (accessor, old), new in zip(container.items, items, strict=True)]
    by_accessor = {accessor: (old, new) for accessor, old, new in pairs}
    by_key = {key: by_accessor[accessor] for key, (accessor, _, _) in zip(container.item_keys(), pairs, strict=True)}
    if isinstance(container.original, tuple):  # A named tuple stores its fields by position.
        by_accessor |= {f"[{index}]": (old, new) for index, (_, old, new) in enumerate(pairs)}
    # Python shares its small numbers and its strings, so an equal id does not show that one of those is an item.
    by_id = {id(old): new for _, old, new in pairs if not isinstance(old, (int, float, str, bytes))}

    def replaced(place: tuple[Any, Any] | None, value: Any) -> Any:
        return place[1] if place is not None and place[0] is value else by_id.get(id(value), value)

    state = []
    for accessor, value in container.state:
        new = replaced(by_accessor.get(accessor) or by_key.get(accessor[1:]), value)
        if new is value and isinstance(value, dict):
            new = value.copy()
            new.update({key: replaced(by_key.get(key), inner) for key, inner in value.items()})
        elif new is value and type(value) in (list, tuple):
            new = type(value)([replaced(by_key.get(index), inner) for index, inner in enumerate(value)])
        state.append(new)
    return state
