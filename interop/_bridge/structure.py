"""Splits a nest into a list of arrays and a description of all the rest, and puts it together again.

Unlike in `interop.to`, an array that occurs twice is listed twice, since each occurrence has a gradient of its own.

torch.compile traces this module. So it is plain Python, and a structure is made of tuples, which torch.compile can
treat as constants. Each node of one is `(kind, detail, children)`:

    kind          detail
    "array"       None
    "value"       the value, and a tag that tells apart equal ones such as 1 and 1.0
    "tuple"       None
    "list"        None
    "dict"        the keys
    "ordered"     the keys of an OrderedDict
    "named"       the class of a named tuple
    "record"      the class of a dataclass or SimpleNamespace, and the names of its fields
    "settings"    for a record without arrays, a `nests.Settings`; it has no children
    "template"    for any other container, a `nests.Template`; the children are all its arrays
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

Structure: TypeAlias = tuple[str, Any, tuple[Any, ...]]

ARRAY: Structure = ("array", None, ())
MAX_DEPTH = 200


def value_node(value: Any) -> Structure:
    """Return the node for a leaf that is no array."""
    tag = repr(value) if isinstance(value, (int, float, complex)) else None
    return ("value", (value, tag), ())


class Splitter:
    """Walks nests of the common containers and collects their arrays. A subclass says what an array is."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []

    def split_leaf(self, x: Any) -> Structure | None:
        """Return the node for a leaf, after adding it to `arrays` if it is an array. Return None for a container."""
        raise NotImplementedError

    def split_other(self, x: Any) -> Structure:
        """Return the node for a container that is none of the common ones."""
        raise NotImplementedError

    def split(self, x: Any, depth: int = 0) -> Structure:
        """Return the structure of `x`, and add its arrays to `arrays`."""
        cls = type(x)
        if cls is tuple:
            return ("tuple", None, self.split_all(x, depth))
        if cls is dict:
            return ("dict", tuple(x), self.split_all(x.values(), depth))
        if cls is list:
            return ("list", None, self.split_all(x, depth))
        leaf = self.split_leaf(x)
        if leaf is not None:
            return leaf
        if cls is OrderedDict and not vars(x):
            return ("ordered", tuple(x), self.split_all(x.values(), depth))
        if isinstance(x, tuple) and hasattr(cls, "_fields") and not getattr(x, "__dict__", None):
            return ("named", cls, self.split_all(x, depth))
        names = _record_fields(x)
        if names is None:
            return self.split_other(x)
        return self.split_record(x, names, depth)

    def split_record(self, x: Any, names: tuple[str, ...], depth: int) -> Structure:
        """Return the node for an object whose whole state is the attributes in `names`."""
        return ("record", (type(x), names), self.split_all([getattr(x, name) for name in names], depth))

    def split_all(self, children: Iterable[Any], depth: int) -> tuple[Structure, ...]:
        """Return the structures of the children of a container that lies inside `depth` others."""
        if depth >= MAX_DEPTH:
            raise ValueError(f"a nest holds itself, or is over {MAX_DEPTH} containers deep; pass a flatter one")
        return tuple([self.split(child, depth + 1) for child in children])

    def split_arguments(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Structure:
        """Return the structure of the pair of a call's positional arguments and its keywords."""
        return self.split((arguments, keywords), depth=-2)  # these two levels are ours, and do not count


def _record_fields(x: Any) -> tuple[str, ...] | None:
    """Return the field names of a SimpleNamespace or a dataclass that holds nothing else, and otherwise None."""
    cls = type(x)
    if cls is SimpleNamespace:
        return tuple(vars(x))
    if not dataclasses.is_dataclass(cls) or hasattr(cls, "__iter__"):
        return None
    names = tuple([field.name for field in dataclasses.fields(x)])
    if hasattr(x, "__dict__"):
        return names if set(vars(x)) == set(names) else None
    return names if all(hasattr(x, name) for name in names) else None


def join(structure: Structure, arrays: Iterable[Any]) -> Any:
    """Return the nest that has this structure and holds `arrays`."""
    return _join(structure, iter(arrays))


def _join(node: Structure, arrays: Iterator[Any]) -> Any:
    """Return the part of a nest that `node` describes, with the next of `arrays` in it."""
    kind, detail, children = node
    if kind == "array":
        return next(arrays)
    if kind == "value":
        return detail[0]
    if kind == "settings":
        return detail.as_at_the_call()
    values = [_join(child, arrays) for child in children]
    if kind == "tuple":
        return tuple(values)
    if kind == "list":
        return values
    if kind == "dict":
        return dict(zip(detail, values, strict=True))
    if kind == "ordered":
        return OrderedDict(zip(detail, values, strict=True))
    if kind == "named":
        return detail._make(values)
    if kind == "template":
        return detail.filled(values)
    cls, names = detail
    record = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)  # `__init__` may check or derive
    for name, value in zip(names, values, strict=True):
        object.__setattr__(record, name, value)
    return record


def has_template(structure: Structure) -> bool:
    """Say whether a nest holds a container that is none of the common ones."""
    kind, _, children = structure
    return kind == "template" or any(map(has_template, children))


def leaves_with_paths(node: Structure, path: str) -> Iterator[tuple[str, Structure]]:
    """Yield each leaf's node, after the Python expression that reaches it. The whole nest is called `path`."""
    kind, detail, children = node
    if kind in ("array", "value"):
        yield path, node
        return
    if kind in ("dict", "ordered"):
        suffixes = [f"[{key!r}]" for key in detail]
    elif kind == "named":
        suffixes = [f".{name}" for name in detail._fields]
    elif kind == "record":
        suffixes = [f".{name}" for name in detail[1]]
    elif kind == "template":
        suffixes = detail.paths
    else:
        suffixes = [f"[{index}]" for index in range(len(children))]
    for suffix, child in zip(suffixes, children, strict=True):
        yield from leaves_with_paths(child, path + suffix)


def array_paths(structure: Structure, name: str) -> list[str]:
    """Return the path to each array of a nest that is called `name`."""
    return [path for path, node in leaves_with_paths(structure, name) if node[0] == "array"]
