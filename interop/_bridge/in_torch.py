"""Calls a JAX or NumPy function from torch, as one node of autograd's graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from .._exchange.frameworks.torch_internals import is_making_graph
from .._nests.nests import Structure
from .._nests.to import Converter
from .._traceable.compiling import call_untraced
from .calls import NO_TAPE, Backward, Function, Tape, convert_all
from .torch_gradients import conjugate, dense

_adopt = Converter("torch", nobody_writes=True)
_copy = Converter("torch", copy=True)


def call(function: Function, arrays: Sequence[Any], tape: Tape = NO_TAPE) -> tuple[Structure, Sequence[Any]]:
    """Run `function`, and return the structure of its results and their tensors. Autograd records it if it should."""
    if not (torch.is_grad_enabled() and any(getattr(array, "requires_grad", False) for array in arrays)):
        structure, outputs, is_new, _ = function.callee.call(function, arrays, (), tape)
        return structure, as_tensors(function, structure, outputs, is_new=is_new)
    if not all(isinstance(array, torch.Tensor) for array in arrays):
        # The backward pass reads these again, and autograd notices changes only to tensors.
        arrays = convert_all(partial(_copy_unless_tensor, function), arrays, function.input_names)
    function.forward.outlive_call()
    pending = _PendingCall(function, tape)
    try:
        tensors = _BridgedCall.apply(pending, *arrays)
    except RuntimeError as error:
        if pending.has_started:
            raise
        # Only under torch.func does torch refuse to start it, with advice for the author of a Function.
        raise RuntimeError("a bridged function does not support torch.func's transforms; use autograd") from error
    return pending.results, tensors


def _copy_unless_tensor(function: Function, x: Any, name: str) -> Any:
    return x if isinstance(x, torch.Tensor) else function.callee.own_copy(x, name)


def as_tensors(function: Function, structure: Structure, outputs: list[Any], *, is_new: bool) -> list[Any]:
    """Return a function's outputs as tensors that share memory with nothing else."""
    return convert_all(_adopt if is_new else _copy, outputs, partial(function.output_names, structure))


class _PendingCall:
    """Carries all but the tensors into `_BridgedCall.forward`, and the structure of the results out of it."""

    has_started = False
    results: Structure

    def __init__(self, function: Function, tape: Tape) -> None:
        self.function = function
        self.tape = tape


class _Kept(NamedTuple):
    """What a call keeps for its backward pass, besides its tensors."""

    tape: Tape
    other_arrays: dict[int, Any]  # the inputs that are not tensors, by their indices


class _BridgedCall(torch.autograd.Function):  # type: ignore[misc]
    """One call. Its backward pass is another such call, so it can be differentiated too."""

    @staticmethod
    def forward(context: Any, pending: _PendingCall, *arrays: Any) -> tuple[Any, ...]:
        """Return the results' tensors."""
        pending.has_started = True
        function = context.function = pending.function
        context.wanted = tuple([index for index, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed])
        pending.results, outputs, is_new, tape = function.callee.call(function, arrays, context.wanted, pending.tape)
        context.results = pending.results.emptied()
        # Autograd frees saved tensors after the backward pass, but keeps the context for as long as a result lives. So
        # an empty tensor carries what is kept.
        carrier = torch.empty(0, device="cpu")
        other_arrays = {index: x for index, x in enumerate(arrays) if not isinstance(x, torch.Tensor)}
        context.kept = carrier.kept = _Kept(tape, other_arrays)
        context.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in arrays], carrier)
        context.set_materialize_grads(not function.callee.has_autodiff)
        return tuple(as_tensors(function, pending.results, outputs, is_new=is_new))

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        """Return None for the pending call, and then a gradient or None for each array."""
        return None, *call_untraced(_gradients, context, cotangents)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> None:
        raise NotImplementedError("a bridged function has no forward-mode derivatives; use backward or autograd.grad")


def _gradients(context: Any, cotangents: tuple[Any, ...]) -> list[Any]:
    """Return a gradient or None for each array of the call that `context` has recorded."""
    if is_making_graph():
        raise TypeError(
            "make_fx cannot trace the backward pass of a bridged call that was made before the trace; "
            "make the call inside the traced function"
        )
    *inputs, carrier = context.saved_tensors
    tape, other_arrays = kept = context.kept or carrier.kept
    if getattr(carrier, "kept", None) is kept:  # A hook for saved tensors may have replaced the carrier.
        context.kept = None
    for index, array in other_arrays.items():
        inputs[index] = array
    given = tuple([index for index, cotangent in enumerate(cotangents) if cotangent is not None])
    gradients = [None] * len(inputs)
    if given:
        backward = Backward(context.function, context.results, context.wanted, given)
        _, outputs = call(backward, inputs + [conjugate(dense(cotangents[index])) for index in given], tape)
        for index, gradient in zip(context.wanted, outputs, strict=True):
            if gradient is not None:  # JAX may have moved a host tensor, such as a scale, to the others' GPU
                gradients[index] = conjugate(gradient.to(inputs[index].device))
    return gradients
