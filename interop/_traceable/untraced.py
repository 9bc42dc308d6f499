"""A call that torch.compile does not look into. Importing this module imports torch's compiler, which takes long."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`. In traced code this breaks the graph, which with fullgraph=True is an error."""
    return function(*arguments)
