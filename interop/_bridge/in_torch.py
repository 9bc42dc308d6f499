"""Calls a JAX or NumPy function from torch, as one node of autograd's graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._ops.to import Converter
from .calls import Backward, Function, convert_all
from .structure import Structure
from .traceable import call_untraced

_adopt = Converter("torch", nobody_writes=True)
_copy = Converter("torch", copy=True)


def call(function: Function, arrays: Sequence[Any]) -> tuple[Structure, Sequence[Any]]:
    """Run `function`, and return the structure of its results and their tensors. Autograd records it if it should."""
    if not (torch.is_grad_enabled() and any(getattr(array, "requires_grad", False) for array in arrays)):
        return _run(function, arrays)
    if not all(isinstance(array, torch.Tensor) for array in arrays):
        # The backward pass reads these again, and autograd notices changes only to tensors.
        arrays = convert_all(partial(_copy_unless_tensor, function), arrays, function.input_names)
    structures: list[Structure] = []
    try:
        tensors = _BridgedCall.apply(function, structures, *arrays)
    except RuntimeError as error:
        if not structures and "functorch transforms" in str(error):  # whose advice is for the author of a Function
            raise RuntimeError("a bridged function does not support torch.func's transforms; use autograd") from error
        raise
    return structures[0], tensors


def _copy_unless_tensor(function: Function, x: Any, name: str) -> Any:
    return x if isinstance(x, torch.Tensor) else function.callee.own_copy(x, name)


def _run(function: Function, arrays: Sequence[Any]) -> tuple[Structure, list[Any]]:
    """Do what `call` does, unseen by autograd."""
    structure, outputs, is_new = function.callee.call(function, arrays)
    return structure, as_tensors(function, structure, outputs, is_new=is_new)


def as_tensors(function: Function, structure: Structure, outputs: list[Any], *, is_new: bool) -> list[Any]:
    """Return a function's outputs as tensors that share memory with nothing else."""
    return convert_all(_adopt if is_new else _copy, outputs, partial(function.output_names, structure))


def conjugate(tensor: Any) -> Any:
    """Turn a gradient in torch's convention into one in JAX's, or back."""
    return tensor.conj().resolve_conj() if tensor is not None and tensor.is_complex() else tensor


def dense(gradient: Any) -> Any:
    """Return a gradient as a dense tensor. That of an embedding's weights may be sparse, which only torch can hold."""
    if gradient is None or gradient.layout is torch.strided:
        return gradient
    # `to_dense` loses a single value whose stride is 0, as after `sum`. The product has ordinary strides.
    return (gradient * 1).to_dense()


class _BridgedCall(torch.autograd.Function):  # type: ignore[misc]
    """A call that saves only its arguments. Its backward pass is another such call, so it can be differentiated too."""

    @staticmethod
    def forward(context: Any, function: Function, structures: list[Structure], *arrays: Any) -> tuple[Any, ...]:
        """Return the results' tensors, and add their structure to `structures`."""
        structure, tensors = _run(function, arrays)
        structures.append(structure)
        context.function = function
        context.results = structure
        context.other_arrays = {index: x for index, x in enumerate(arrays) if not isinstance(x, torch.Tensor)}
        context.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in arrays])
        context.set_materialize_grads(function.callee.needs_every_cotangent)
        return tuple(tensors)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        """Return None for the function and the list of structures, and then a gradient or None for each array."""
        return None, None, *call_untraced(_gradients, context, cotangents)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> None:
        raise NotImplementedError("a bridged function has no forward-mode derivatives; use backward or autograd.grad")


def _gradients(context: Any, cotangents: tuple[Any, ...]) -> list[Any]:
    """Return a gradient or None for each array of the call that `context` has recorded."""
    inputs = list(context.saved_tensors)
    for index, array in context.other_arrays.items():
        inputs[index] = array
    wanted = tuple([index for index, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed])
    given = tuple([index for index, cotangent in enumerate(cotangents) if cotangent is not None])
    gradients = [None] * len(inputs)
    if given:
        backward = Backward(context.function, context.results, wanted, given)
        _, outputs = call(backward, inputs + [conjugate(dense(cotangents[index])) for index in given])
        for index, gradient in zip(wanted, outputs, strict=True):
            gradients[index] = conjugate(gradient)
    return gradients
