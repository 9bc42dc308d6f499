"""Checks of the number and sequence arguments that many functions take. `name` is the argument's, for errors."""

import math
import operator
from typing import Any


def as_integer(value: Any, name: str, *, least: int | None = None) -> int:
    """Return `value` as an int. Raise TypeError for a non-integer, and ValueError if it is below `least`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, got {number}")
    return number


def as_integers(values: Any, name: str, *, least: int | None = None) -> tuple[int, ...]:
    """Return a sequence of integers as a tuple. As in NumPy, a lone integer stands for a sequence of one."""
    try:
        entries = tuple(values)
    except TypeError:
        return (as_integer(values, name, least=least),)
    name = f"each entry of {name}"
    return tuple([as_integer(entry, name, least=least) for entry in entries])


def as_number(value: Any, name: str, *, least: float = -math.inf, most: float = math.inf) -> float:
    """Return `value` as a float, after checking that it is finite and lies from `least` to `most`."""
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, got {value!r}")
    number = float(value)
    if not (math.isfinite(number) and least <= number <= most):
        raise ValueError(f"{name} must be a finite number in [{least}, {most}], got {number}")
    return number
