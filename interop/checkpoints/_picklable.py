"""The base of the dataclasses that describe a stored weight, which lets them pickle without naming their module."""

import dataclasses
from typing import Any

_CLASSES: dict[str, type] = {}  # every subclass of Picklable, by name


class Picklable:
    """A dataclass that is pickled as its class's name and its fields in order, for `rebuild` to put together again."""

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.__name__] = cls

    def __reduce__(self) -> tuple[Any, ...]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return rebuild, (type(self).__name__, *(getattr(self, field.name) for field in fields))


def rebuild(name: str, *fields: object) -> Any:
    """Return an instance of the Picklable class called `name`. Pickles call this as `interop.checkpoints._rebuild`."""
    return _CLASSES[name](*fields)
