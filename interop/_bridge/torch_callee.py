"""Runs a torch function on copies of another framework's arrays, and differentiates it with autograd."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from .._exchange.frameworks.for_torch import to_torch_dtype
from .._ops.to import Converter
from .calls import (
    ArrayType,
    Backward,
    Callee,
    Forward,
    Function,
    Outcome,
    Signature,
    convert_all,
    needs_result,
    type_of,
)
from .in_torch import dense
from .turns import turn

# Another thread may draw from the global generator during a call. So only a function that seems to draw on every one of
# this many tries counts as random.
_TRIES = 4

_copy = Converter("torch", copy=True)


def _copy_without_grad(x: Any, name: str) -> Any:
    """Return a new tensor with the values of `x`. A copy is the only guard, since torch has no read-only tensors."""
    return _copy(x.detach() if isinstance(x, torch.Tensor) else x, name)


def _default_modes() -> AbstractContextManager[None]:
    """Return a context with grad mode on, and inference mode and autocast off, whichever thread this is."""
    is_autocast = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
    if is_autocast or torch.is_inference_mode_enabled() or not torch.is_grad_enabled():
        return _modes_reset()
    return nullcontext()


@contextmanager
def _modes_reset() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def _generator_states(tensors: list[Any]) -> list[Any]:
    """Return the states of the global generators of the CPU, the current GPU, and those that hold these tensors."""
    if not torch.cuda.is_initialized():
        return [torch.get_rng_state()]
    gpus = {torch.cuda.current_device(), *[tensor.device.index for tensor in tensors if tensor.is_cuda]}
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, sorted(gpus))]


def _conjugate(tensor: Any) -> Any:
    """Turn a gradient in torch's convention into one in JAX's, or back."""
    return tensor.conj() if tensor is not None and tensor.is_complex() else tensor


class _Writable(torch.autograd.Function):  # type: ignore[misc]
    """The identity, without a copy. Unlike the variables themselves, its results may be changed in place."""

    @staticmethod
    def forward(context: Any, *variables: Any) -> tuple[Any, ...]:
        context.set_materialize_grads(False)
        return tuple([variable.detach() for variable in variables])

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return gradients


class TorchCallee(Callee):
    """A torch function, whose calls take turns and start from torch's default modes."""

    def __init__(self, fn: Callable[..., Any], result: Callable[..., Any] | None) -> None:
        super().__init__(fn, result)
        self.lock = threading.RLock()

    def call(self, function: Function, arrays: Sequence[Any], *, is_borrowed: bool = False) -> Outcome:
        with _default_modes():
            for _ in range(_TRIES):
                # Copying waits for the arrays. Under the lock, it could wait for a callback that waits for the lock.
                inputs = convert_all(_copy_without_grad, arrays, function.input_names)
                with turn(self.lock):
                    if not isinstance(function, Backward):
                        return _detached(*function.run(inputs))
                    states = _generator_states(inputs)
                    outcome = _detached(*function.run(inputs))
                    if all(map(torch.equal, states, _generator_states(inputs))):
                        return outcome
        raise RuntimeError(
            "a bridged torch function draws random numbers from the global generator, or another thread keeps doing "
            "so. The function runs again for its gradient, which that randomness would make wrong; call .eval() on a "
            "module with dropout, or draw from a torch.Generator that is seeded from an argument"
        )

    def own_copy(self, x: Any, name: str) -> Any:
        return _copy_without_grad(x, name)

    def pull_back(self, backward: Backward, inputs: list[Any], cotangents: list[Any]) -> list[Any]:
        # The arrays are new copies, so one requires grad only if these gradients are being differentiated in turn.
        is_inner = any(tensor.requires_grad for tensor in (*inputs, *cotangents))
        variables = [inputs[index].requires_grad_() for index in backward.wanted]
        outputs = backward.run_parent(inputs, _Writable.apply(*variables))
        connected = [index for index, output in enumerate(outputs) if getattr(output, "requires_grad", False)]
        if not connected:
            return [None] * len(variables)
        gradients = torch.autograd.grad(
            [outputs[index] for index in connected],
            variables,
            [_conjugate(cotangents[index]) for index in connected],
            create_graph=is_inner,
            allow_unused=True,
        )
        return [_conjugate(dense(gradient)) for gradient in gradients]

    def infer(self, forward: Forward, types: list[ArrayType], device: str) -> Signature:
        """Call the function on zeros. Fake tensors would be cheaper, but a module may keep one in a cache."""
        with _default_modes():
            zeros = [torch.zeros(shape, dtype=to_torch_dtype(dtype), device=device) for shape, dtype in types]
            try:
                with turn(self.lock):
                    structure, outputs = forward.run(zeros)
            except Exception as error:
                raise needs_result(f"calling it on zeros raised {type(error).__name__}: {error}") from error
        signature = Signature(structure, list(map(type_of, outputs)))
        if not any(0 in shape for shape, _ in types):
            for name, (shape, _) in zip(forward.output_names(structure), signature.types, strict=True):
                if 0 in shape:  # as for x[x > 0]; XLA would drop the call, so nothing could notice a wrong guess
                    raise needs_result(f"calling it on zeros gave an empty array as {name}")
        return signature


def _detached(structure: Any, arrays: list[Any]) -> Outcome:
    """Return the outcome for a torch function's results, without the history that autograd has recorded."""
    return Outcome(structure, [array.detach() if isinstance(array, torch.Tensor) else array for array in arrays])
