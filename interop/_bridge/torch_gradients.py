"""Turns autograd's gradients into arrays that another framework can use."""

from typing import Any

import torch


def conjugate(tensor: Any) -> Any:
    """Turn a gradient in torch's convention into one in JAX's, or back."""
    return tensor.conj().resolve_conj() if tensor is not None and tensor.is_complex() else tensor


def dense(gradient: Any) -> Any:
    """Return a gradient with all its elements in memory. That of an embedding's weights may be sparse."""
    if gradient is None:
        return None
    # `to_dense` loses a single value whose stride is 0, as after `sum`. The product has ordinary strides.
    return with_memory(gradient) if gradient.layout is torch.strided else (gradient * 1).to_dense()


def with_memory(tensor: Any) -> Any:
    """Return real zeros for a tensor of zeros with no storage, such as the gradient of `sgn`, and else the tensor."""
    try:
        has_memory = tensor.data_ptr() > tensor.storage_offset() * tensor.element_size()
    except RuntimeError:  # It is sparse or a wrapper, and reading it will say so.
        return tensor
    return tensor if has_memory else tensor.clone()
