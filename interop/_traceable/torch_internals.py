"""All that the bridge uses of torch's private names. This module does not import torch, and torch.compile traces it."""

import sys
from typing import Any


def is_compiler_loaded() -> bool:
    """Say whether torch.compile may be at work. Its public functions would import the compiler, which takes long."""
    return "torch._dynamo" in sys.modules


def check_compiler_is_seen() -> None:
    """Raise if `is_compiler_loaded` misses the compiler, which the caller knows to be at work."""
    if not is_compiler_loaded():
        raise _unsupported("the compiler is not torch._dynamo")


def buffers_of(module: Any) -> Any:
    """Return the mapping that holds a module's own buffers. Unlike `named_buffers`, it has those that are None."""
    buffers = vars(module).get("_buffers")
    if buffers is None or not all(name in buffers for name, _ in module.named_buffers(recurse=False)):
        raise _unsupported("a module does not keep its buffers in _buffers")
    return buffers


def present_value(symbol: Any) -> Any:
    """Return the value that a SymInt has in the call that is being traced, or None if it depends on a tensor's values.

    Unlike `int`, this adds no guard. The public function for it changes its name from one release to the next.
    """
    value = symbol.node.hint
    if value is not None and not isinstance(value, int):
        raise _unsupported("the hint of a symbolic size is not an integer")
    return value


def _unsupported(what: str) -> RuntimeError:
    return RuntimeError(
        f"interop.bridge does not work with torch {sys.modules['torch'].__version__}, in which {what}; "
        "upgrade interop, or use an older torch"
    )
