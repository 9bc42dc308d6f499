"""torch's name for a dtype, in a module that loads without torch."""

from typing import Any

from .._array.types import DTypeLike


def to_torch_dtype(dtype: DTypeLike) -> Any:
    """The `torch.dtype` for any spelling of a dtype. Raises TypeError if torch has none."""
    from .._exchange.frameworks import for_torch

    return for_torch.to_torch_dtype(dtype)
