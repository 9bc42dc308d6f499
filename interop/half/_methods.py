"""Lets `fuse` decorate a method."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def as_method(fused: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a fused function in a Python function, which binds to an instance.

    A compiled `__get__` would be quicker, but torch.compile does not call one.
    """

    @wraps(fused)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return fused(*arguments, **keywords)

    return method
