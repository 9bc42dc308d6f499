"""Splits a nest into a list of arrays and a description of all the rest, in code that torch.compile traces.

torch.compile cannot look into the Cython walker that every other call uses. So this one is plain Python, and knows only
the common containers. Its description is made of tuples, which torch.compile can treat as constants. Each node is
`(kind, detail, children)`:

    kind          detail
    "array"       None
    "value"       the value, alone in a tuple
    "tuple"       None
    "list"        None
    "dict"        the keys
    "ordered"     the keys of an OrderedDict
    "named"       the class of a named tuple
    "record"      the class of a dataclass or SimpleNamespace, and the names of its fields
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

Node: TypeAlias = tuple[str, Any, tuple[Any, ...]]

ARRAY: Node = ("array", None, ())
MAX_DEPTH = 200


def value_node(value: Any) -> Node:
    """Return the node for a leaf that is not an array."""
    return ("value", (value,), ())


class Splitter:
    """Walks nests of the common containers and collects their arrays. A subclass says what an array is."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []

    def split_leaf(self, x: Any) -> Node | None:
        """Return the node for a leaf, after adding it to `arrays` if it is an array. Return None for a container."""
        raise NotImplementedError

    def split_other(self, x: Any) -> Node:
        """Return the node for a container that is not one of the common ones."""
        raise NotImplementedError

    def split(self, x: Any, depth: int = 0) -> Node:
        """Return the node for `x`, and add its arrays to `arrays`."""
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
        return ("record", (type(x), names), self.split_all([getattr(x, name) for name in names], depth))

    def split_all(self, children: Iterable[Any], depth: int) -> tuple[Node, ...]:
        """Return the nodes for the children of a container that lies inside `depth` others."""
        if depth >= MAX_DEPTH:
            raise ValueError(f"a nest holds itself, or is over {MAX_DEPTH} containers deep; pass a flatter one")
        return tuple([self.split(child, depth + 1) for child in children])

    def split_arguments(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Node:
        """Return the node for the pair of a call's positional arguments and its keywords."""
        return self.split((arguments, keywords), depth=-2)  # These two levels are ours, and do not count.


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


def join(root: Node, arrays: Iterable[Any]) -> Any:
    """Return the nest that `root` describes, with `arrays` in it."""
    return _join(root, iter(arrays))


def _join(node: Node, arrays: Iterator[Any]) -> Any:
    """Return the part of a nest that `node` describes, with the next of `arrays` in it."""
    kind, detail, children = node
    if kind == "array":
        return next(arrays)
    if kind == "value":
        return detail[0]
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
    cls, names = detail
    record = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)  # `__init__` may check or derive.
    for name, value in zip(names, values, strict=True):
        object.__setattr__(record, name, value)
    return record
