"""`to_torch_dtype`, in a module that can be imported without torch."""

from typing import Any

from .._array.types import DTypeLike


def to_torch_dtype(dtype: DTypeLike) -> Any:
    """Return torch's dtype for a dtype in any spelling. This imports torch.

    Args:
        dtype: A name such as "bf16", a `DType`, or a dtype of NumPy, JAX or torch.

    Returns:
        The `torch.dtype`.

    Raises:
        TypeError: torch has no such dtype.

    Example:
        >>> interop.to_torch_dtype(np.float16)
        torch.float16
    """
    from .frameworks import for_torch

    return for_torch.to_torch_dtype(dtype)
