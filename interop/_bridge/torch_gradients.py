"""Turns autograd's gradients into arrays that another framework can use."""

from typing import Any

import torch


def conjugate(tensor: Any) -> Any:
    """Turn a gradient in torch's convention into one in JAX's, or back."""
    return tensor.conj().resolve_conj() if tensor is not None and tensor.is_complex() else tensor


def dense(gradient: Any) -> Any:
    """Return a gradient with all its elements in memory.

    That of an embedding's weights may be sparse. That of a function such as `sgn` is a tensor of zeros with no storage.
    """
    if gradient is None:
        return None
    if gradient.layout is not torch.strided:
        # `to_dense` loses a single value whose stride is 0, as after `sum`. The product has ordinary strides.
        return (gradient * 1).to_dense()
    try:
        has_memory = gradient.data_ptr() > gradient.storage_offset() * gradient.element_size()
    except RuntimeError:  # a wrapper, which reading it will refuse by name
        return gradient
    return gradient if has_memory else gradient.clone()
