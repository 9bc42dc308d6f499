"""Tells the TypeError for a value that holds no numbers from every other. Inside a nest, such a value passes unchanged.

The mark is an attribute rather than a subclass, so that users see only the built-in type.
"""


def no_numbers(message: str) -> TypeError:
    """Return the error for what is no array, or is an array of strings, objects, dates or random keys."""
    error = TypeError(message)
    vars(error)["holds_no_numbers"] = True
    return error


def is_no_numbers(error: BaseException) -> bool:
    """Say whether `no_numbers` made this error."""
    return "holds_no_numbers" in vars(error)
