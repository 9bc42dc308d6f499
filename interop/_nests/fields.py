"""The `fields` argument of `to`, `prefetch` and `collate`, which gives some leaves of a nest options of their own.

A *path* is the tuple of the keys, attribute names and indices that lead from the root of a nest to a leaf.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

Path: TypeAlias = tuple[Hashable, ...]
Fields: TypeAlias = Mapping[Any, Mapping[str, Any]]

CONVERT_OPTIONS = ("dtype", "layout", "channels", "subtract", "scale", "axis", "saturate", "resize", "rounding", "seed")
_MAX_LISTED = 40


class TupleField(str):
    """The name of a named tuple's field, as a step of a path. Its `position` stands for it too."""

    position: int

    def __new__(cls, name: str, position: int) -> "TupleField":
        field = super().__new__(cls, name)
        field.position = position
        return field


def check_fields(fields: object, options: Collection[str]) -> None:
    """Raise TypeError unless `fields` maps keys to mappings, whose own keys are among `options`."""
    if not isinstance(fields, Mapping):
        raise TypeError(
            f"fields must map keys to options, as in {{'image': {{'dtype': 'float32'}}}}, got {type(fields).__name__}"
        )
    for key, given in fields.items():
        if not isinstance(given, Mapping):
            raise TypeError(
                f"fields[{key!r}] must be a mapping of options, such as {{'dtype': 'float32'}}, "
                f"got {type(given).__name__}"
            )
        for option in given:
            if option not in options:
                raise TypeError(f"fields[{key!r}] has the option {option!r}, but the options are {', '.join(options)}")


def match_fields(fields: Fields, paths: Sequence[Path]) -> dict[int, Hashable]:
    """Return the key of `fields` for each path that has one, by the path's index. Raise ValueError for a key with none.

    A key that is a tuple is a whole path, unless the root itself has that key.
    """
    indices = {path: index for index, path in enumerate(paths)}
    positions = {
        (*path[:depth], step.position): step
        for path in paths
        for depth, step in enumerate(path)
        if type(step) is TupleField
    }
    matched: dict[int, Hashable] = {}
    for key in fields:
        wanted: Path = ()
        for step in key if isinstance(key, tuple) and (key,) not in indices else (key,):
            wanted = (*wanted, positions.get((*wanted, step), step))
        if wanted not in indices:
            raise _unmatched_error(key, wanted, paths)
        if matched.setdefault(indices[wanted], key) is not key:
            raise ValueError(f"fields has both {matched[indices[wanted]]!r} and {key!r} for one field; keep one")
    return matched


def _unmatched_error(key: Hashable, wanted: Path, paths: Sequence[Path]) -> ValueError:
    """Return the error for a key that leads to no leaf. It lists the keys that would."""
    inside = [path for path in paths if path[: len(wanted)] == wanted]
    if inside:
        return ValueError(f"fields has the key {key!r}, which is a container; name its leaves: {_listed(inside)}")
    if not any(paths):
        return ValueError(f"fields has the key {key!r}, but there is no container with leaves to look it up in")
    return ValueError(f"fields has the key {key!r}, which matches nothing; the keys are {_listed(paths)}")


def _listed(paths: Sequence[Path]) -> str:
    """Return the first few paths as the text of their keys in `fields`."""
    text = ", ".join(repr(path[0] if len(path) == 1 else path) for path in paths[:_MAX_LISTED])
    return text if len(paths) <= _MAX_LISTED else f"{text} and {len(paths) - _MAX_LISTED} more"
