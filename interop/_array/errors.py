"""Marks the TypeError for a value that holds no numbers, so that it can be told from other TypeErrors.

`interop.to` passes such a value through unchanged when it lies in a container. The mark is an attribute rather than a
subclass, so that users see only the built-in type.
"""


def no_numbers(message: str) -> TypeError:
    """Return the marked TypeError, for a non-array or an array of strings, objects, dates or random keys."""
    error = TypeError(message)
    vars(error)["holds_no_numbers"] = True
    return error


def is_no_numbers(error: BaseException) -> bool:
    """Say whether `no_numbers` made this error."""
    return "holds_no_numbers" in vars(error)
