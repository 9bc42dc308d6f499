"""Reads and checks the settings in a model's config."""

from collections.abc import Callable, Collection
from typing import Any

Settings = dict[str, Any]  # a JSON object: a config, or a part of one

# Checks some settings against the keys that a reader knows. It is `refuse_unknown`, with the caller's `ignore`.
RefuseUnknown = Callable[[Settings, Collection[str]], None]


class FormatError(ValueError):
    """A checkpoint is damaged or not supported. The message gives the cause, and whoever catches it adds the path."""


def refuse_unknown(ignore: Collection[str], settings: Settings, known: Collection[str]) -> None:
    """Raise FormatError for any setting that is neither `known` nor in `ignore`, unless it is null, false or empty."""
    for key, value in settings.items():
        if key not in known and key not in ignore and not (value is None or value is False or value in ("", [], {})):
            raise FormatError(
                f"its config's {key!r:.80} is {value!r:.80}, and that setting is not known, so it may change the "
                f"weights' values; if it does not, pass ignore=[{key!r:.80}], or --ignore on the command line"
            )


def check_positive_int(value: object, setting: str) -> int:
    """Return the value of the setting called `setting`, or raise FormatError unless it is a whole number above zero."""
    if type(value) is not int or not 0 < value < 2**62:
        raise FormatError(f"its config's {setting} must be a whole number above zero, but is {value!r:.80}")
    return value


def check_tile(value: object, setting: str) -> tuple[int, int]:
    """Return the value of a setting as the rows and the columns of a tile, or raise FormatError if it is not that."""
    if not isinstance(value, list) or len(value) != 2:
        raise FormatError(f"its config's {setting} must be two whole numbers, but is {value!r:.80}")
    return check_positive_int(value[0], setting), check_positive_int(value[1], setting)


def read_section(settings: Settings, key: str) -> Settings:
    """Return the JSON object under `key`, or an empty one if it is absent. Raise FormatError for any other value."""
    value = settings.get(key) or {}
    if not isinstance(value, dict):
        raise FormatError(f"its config's {key} must be an object, but is {value!r:.80}")
    return value


def check_setting(settings: Settings, key: str, *supported: object) -> Any:
    """Return the setting under `key`, in lower case if it is text, or None if it is absent.

    Raise FormatError if it is present and is not one of the `supported` values.
    """
    value = settings.get(key)
    value = value.lower() if isinstance(value, str) else value
    if value is not None and value not in supported:
        known = f"; supported are {', '.join(map(repr, supported))}" if any(supported) else ""
        raise FormatError(f"its config's {key} is {settings[key]!r:.200}, which is not supported{known}")
    return value
