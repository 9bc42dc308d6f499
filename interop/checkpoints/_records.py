"""The base of the classes that describe a stored weight. They pickle without naming a private module."""

import dataclasses
from typing import Any

_CLASSES: dict[str, type] = {}


class Record:
    """A dataclass that is pickled as its name and its fields."""

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.__name__] = cls

    def __reduce__(self) -> tuple[Any, ...]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return rebuild, (type(self).__name__, *(getattr(self, field.name) for field in fields))


def rebuild(name: str, *fields: object) -> Any:
    return _CLASSES[name](*fields)
