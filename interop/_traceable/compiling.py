"""Helpers for code that torch.compile may trace, and the `to_torch` through which it can pass a tensor.

That is a Python function in front of the Cython one. torch.compile cannot look into Cython, and there is no
moment at which to register a substitute with it: it may be imported after us, and meet it before it has run.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numpy import ndarray

from .._exchange.handover import to_torch as _to_torch
from .torch_internals import is_compiler_loaded

_F = TypeVar("_F", bound=Callable[..., Any])


def stands_for(compiled: _F) -> Callable[[Callable[..., Any]], _F]:
    """Return a decorator that gives a function the docstring and the static type of `compiled`."""
    return cast("Callable[[Callable[..., Any]], _F]", functools.wraps(compiled))


def is_torch_compiling() -> bool:
    """Say whether torch.compile is tracing this call, without importing torch."""
    # Another thread may be halfway through importing it.
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is not None and compiler.is_dynamo_compiling()


def call_untraced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, hidden from torch.compile.

    After a graph break, torch.compile traces each function that is called. It would fail in JAX's code, and would
    replace a NumPy function's operations with torch's.
    """
    if not is_compiler_loaded():
        return function(*arguments)
    from . import untraced

    return untraced.call(function, *arguments)


def is_tensor(x: Any) -> bool:
    """Say whether `x` is a torch tensor, once torch has been imported."""
    return isinstance(x, sys.modules["torch"].Tensor)


@stands_for(_to_torch)
def to_torch(x: Any, *, copy: bool | None = None, share_readonly: bool = False) -> Any:
    # This is the common call, for which keywords are slow.
    if type(x) is ndarray and copy is None and not share_readonly:
        return _to_torch(x)
    if is_torch_compiling() and not copy and is_tensor(x):
        return x
    return _to_torch(x, copy=copy, share_readonly=share_readonly)
