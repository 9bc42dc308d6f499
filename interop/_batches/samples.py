"""Turns a sequence of nests inside out: into one nest whose leaves, the *fields*, hold a value for each sample.

The first sample gives the structure, and each container is read across all the samples at once.
"""

import dataclasses
from collections import deque
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any

import numpy

from .._exchange.views import is_array
from .._nests.containers import Container, Copied, container_kind
from .._nests.fields import Path
from .tables import columns_of, is_table

_MAX_DEPTH = 200
_NUMBERS = (int, float, complex, numpy.number, numpy.bool_)
_NO_CONTAINERS = {bool, int, float, complex, str, bytes, NoneType, numpy.ndarray}


class Field:
    """One leaf of the batch. Errors call its value in a sample `prefix[index]suffix`.

    The values are a list, or one of the forms that `tables` gives a column.
    """

    __slots__ = ("parent", "path", "prefix", "result", "suffix", "values")

    def __init__(self, values: Any, path: Path, parent: "Branch | None", prefix: str, suffix: str) -> None:
        self.values, self.path, self.parent, self.prefix, self.suffix = values, path, parent, prefix, suffix
        self.result: Any = values

    def holds_arrays(self) -> bool:
        """Say whether the values are to be stacked. Otherwise they become a list."""
        if type(self.values) is not list:
            return type(self.values) is not tuple
        first = self.values[0]
        return _are_lists_of_numbers(self.values) if type(first) is list else _is_member(first)

    def as_list(self) -> list[Any]:
        """Return the values of a field that is not stacked, after checking that no sample has None or numbers."""
        self.check_present()
        if len(set(map(type, self.values))) > 1:
            for index, value in enumerate(self.values):
                if _is_member(value) or (type(value) is list and value and _holds_only_numbers(value)):
                    raise TypeError(
                        f"{self.prefix}[{index}]{self.suffix} holds numbers, but {self.prefix}[0]{self.suffix} is a "
                        f"{type(self.values[0]).__name__}; give that field one kind of value in all the samples"
                    )
        return list(self.values)

    def check_present(self) -> None:
        """Raise ValueError if the field is None in some sample."""
        if isinstance(self.values, (list, tuple)):
            _check_present(self.values, self.prefix, self.suffix)

    def rebuilt(self) -> Any:
        return self.result


class Branch:
    """One container of the batch, which is like `first`, the first sample's."""

    __slots__ = ("added", "children", "container", "first", "keys", "name")

    def __init__(self, first: Any, keys: Sequence[Hashable], container: Container | None, name: str) -> None:
        self.first, self.keys, self.name = first, keys, name
        self.container = container  # None for a plain dict, list or tuple
        self.children: list[Branch | Field] = []
        self.added: dict[Hashable, Field] = {}  # the masks

    def rebuilt(self) -> Any:
        """Return the container with its fields' results in it."""
        items = [child.rebuilt() for child in self.children]
        if self.container is not None:
            values = items + _state_around(self.container, items)
            batch = self.container.rebuild(values, set(map(id, items)), True, self.name)
        elif type(self.first) is dict:
            batch = dict(zip(self.keys, items, strict=True))
        else:
            batch = type(self.first)(items)
        for key, field in self.added.items():
            batch[key] = field.result
        return batch

    def takes_entries(self) -> bool:
        """Say whether an entry can be added to the rebuilt container."""
        return isinstance(self.first, MutableMapping) or (self.container is not None and hasattr(self.first, "close"))


def take_apart(samples: Any) -> tuple[Branch | Field, list[Field]]:
    """Return the root of the batch for the `samples` argument, and its fields."""
    fields: list[Field] = []
    if type(samples) is not list:
        if is_table(samples):
            _check_not_empty(samples)
            return _split_table(columns_of(samples), (), "samples", fields), fields
        if isinstance(samples, Mapping | str | bytes) or not hasattr(samples, "__getitem__"):
            raise TypeError(
                f"samples must be a sequence of samples or a table, got {type(samples).__name__}; "
                "pass a list with one entry for each sample"
            )
        samples = list(samples)
    _check_not_empty(samples)
    return _split(samples, (), None, "", fields), fields


def _check_not_empty(samples: Any) -> None:
    if not len(samples):
        raise ValueError("samples is empty, so the batch has no shape; give at least one sample")


def _split_table(columns: dict[Any, Any], path: Path, name: str, fields: list[Field]) -> Branch:
    """Return the Branch for some columns, and add their Fields to `fields`."""
    branch = Branch(columns, list(columns), None, name)
    for key, column in columns.items():
        if type(column) is dict:
            branch.children.append(_split_table(column, (*path, key), f"{name}[{key!r}]", fields))
        else:
            fields.append(Field(column, (*path, key), branch, f"{name}[{key!r}]", ""))
            branch.children.append(fields[-1])
    return branch


def _split(values: list[Any], path: Path, parent: Branch | None, suffix: str, fields: list[Field]) -> Branch | Field:
    """Return the node for the values that the samples have at one place, and add its Fields to `fields`."""
    first = values[0]
    cls, container = type(first), None
    keys: Sequence[Hashable]
    if cls is dict or cls is tuple or (cls is list and not _are_lists_of_numbers(values)):
        keys = list(first) if cls is dict else range(len(first))
        accessors = [f"[{key!r}]" for key in keys]
    elif cls in _NO_CONTAINERS or cls is list or (kind := container_kind(first)) is None:
        fields.append(Field(values, path, parent, "samples", suffix))
        return fields[-1]
    else:
        container = kind(first)
        keys, accessors = container.item_keys(), [accessor for accessor, _ in container.items]
    if len(path) == _MAX_DEPTH:
        raise ValueError(f"samples[0] holds itself, or is over {_MAX_DEPTH} containers deep; pass flatter samples")

    branch = Branch(first, keys, container, f"samples[0]{suffix}")
    columns = _read_quickly(values, keys, container)
    if columns is None:
        columns = _read_with_checks(values, accessors, suffix)
    for key, accessor, column in zip(keys, accessors, columns, strict=True):
        branch.children.append(_split(column, (*path, key), branch, suffix + accessor, fields))
    return branch


def _is_member(value: Any) -> bool:
    """Say whether a value is a number or an array of them. Arrays of strings, objects and dates are not."""
    if type(value) is numpy.ndarray or isinstance(value, numpy.generic):
        return value.dtype.kind not in "OSUTMm" and value.dtype.names is None
    if isinstance(value, (int, float, complex, str, bytes)):
        return not isinstance(value, (str, bytes))
    return is_array(value)


def _are_lists_of_numbers(values: list[Any]) -> bool:
    """Say whether the lists that the samples have at one place are arrays. The first that is not empty decides."""
    for value in values:
        if type(value) is not list or value:
            return not isinstance(value, (list, tuple)) or _holds_only_numbers(value)
    return True


def _holds_only_numbers(entries: Sequence[Any]) -> bool:
    """Say whether the entries are numbers, or lists and tuples that lead to numbers at one depth."""
    for _ in range(_MAX_DEPTH):
        types = set(map(type, entries))
        if not (types and types <= {list, tuple}):
            return all(issubclass(cls, _NUMBERS) for cls in types)
        entries = [inner for entry in {id(entry): entry for entry in entries}.values() for inner in entry]
    return False


def _read_quickly(values: list[Any], keys: Sequence[Any], container: Container | None) -> list[list[Any]] | None:
    """Return each item's values across the samples, or None unless those are plainly containers of one form."""
    cls = type(values[0])
    if len(set(map(type, values))) > 1 or (container is not None and type(container) is not Copied):
        return None
    try:
        if cls is dict or issubclass(cls, (tuple, list, deque)):
            if len(set(map(len, values))) == 1:
                places = keys if cls is dict else range(len(keys))
                return [list(map(itemgetter(place), values)) for place in places]
        elif issubclass(cls, Mapping):
            expected = set(keys)
            if all(set(value.keys()) == expected for value in values):  # A missing key may not raise.
                return [list(map(itemgetter(key), values)) for key in keys]
        elif dataclasses.is_dataclass(cls) and len(keys) == len(dataclasses.fields(cls)):
            return [list(map(attrgetter(key), values)) for key in keys]
    except (KeyError, AttributeError):
        pass
    return None


def _read_with_checks(values: list[Any], accessors: list[str], suffix: str) -> list[list[Any]]:
    """Return each item's values across the samples, or raise an error that names the first sample that differs."""
    _check_present(values, "samples", suffix)
    columns: dict[str, list[Any]] = {accessor: [] for accessor in accessors}
    for index, value in enumerate(values):
        kind = container_kind(value)
        if kind is None or isinstance(value, Mapping) != isinstance(values[0], Mapping):
            raise TypeError(
                f"samples[{index}]{suffix} is a {type(value).__name__}, but samples[0]{suffix} is a "
                f"{type(values[0]).__name__}; all the samples must have one structure"
            )
        items = dict(kind(value).items)
        if items.keys() != columns.keys():
            odd = next(accessor for accessor in (*columns, *items) if (accessor in columns) != (accessor in items))
            lacking, having = (index, 0) if odd in columns else (0, index)
            advice = "; only a list of numbers can be padded" if isinstance(value, list | tuple) else ""
            raise ValueError(
                f"samples[{lacking}]{suffix}{odd} is missing, but samples[{having}] has it, "
                f"and all the samples must have one structure{advice}"
            )
        for accessor, item in items.items():
            columns[accessor].append(item)
    return list(columns.values())


def _check_present(values: Sequence[Any], prefix: str, suffix: str) -> None:
    """Raise ValueError if one of the values is None."""
    if NoneType in set(map(type, values)):
        index = next(index for index, value in enumerate(values) if value is None)
        raise ValueError(
            f"{prefix}[{index}]{suffix} is None; give it a value, or leave out that sample or that field"
        ) from None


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
