"""Runs a torch function on copies of another framework's arrays, and differentiates it with autograd."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from .._exchange.frameworks.for_torch import to_torch_dtype
from .._nests.nests import Structure
from .._nests.to import Converter
from .calls import (
    GRADIENTS,
    RESULT_ADVICE,
    ArrayType,
    Backward,
    Callee,
    Forward,
    Function,
    Outcome,
    Signature,
    Tape,
    convert_all,
    needs_result,
    type_of,
)
from .module_state import ModuleGuard
from .reruns import ADVICE, changed_error, find_changed
from .torch_gradients import conjugate, dense, with_memory
from .turns import take_turn

# Another thread may draw from the global generator during a call. So only a function that seems to draw on every one of
# this many tries counts as random.
_TRIES = 4
# Copying this many tensors of this size takes less time than calling an autograd.Function.
_FEW_VARIABLES = 8
_SMALL_BYTES = 16 << 10

_copy = Converter("torch", copy=True)
_share = Converter("torch", nobody_writes=True)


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


def _likely_devices(default: str) -> list[str]:
    """Return the devices on which a traced call may run, which a tracer does not say: any that holds a tensor."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return list(dict.fromkeys([default, *[f"cuda:{gpu}" for gpu in gpus if torch.cuda.memory_allocated(gpu)], "cpu"]))


def _is_equal_on_gpu(first: Any, again: Any) -> bool:
    if not getattr(again, "is_cuda", False):
        return False
    first = _share(first, "a result")
    return first.device == again.device and bool(torch.equal(first, again))


class _Writable(torch.autograd.Function):  # type: ignore[misc]
    """The identity, without a copy. Unlike the variables themselves, its results may be changed in place."""

    @staticmethod
    def forward(context: Any, *variables: Any) -> tuple[Any, ...]:
        context.set_materialize_grads(False)
        return tuple([variable.detach() for variable in variables])

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return gradients


def _writable(variables: list[Any]) -> Sequence[Any]:
    """Return tensors that stand for autograd's variables, and that a function may change in place."""
    if len(variables) <= _FEW_VARIABLES and all(variable.nbytes <= _SMALL_BYTES for variable in variables):
        return [variable.clone() for variable in variables]
    return _Writable.apply(*variables)  # type: ignore[no-any-return]


class _Graph:
    """The Pullback of one run: autograd's graph from the variables to the outputs.

    With `is_inner`, the gradients are being differentiated in turn. With `is_kept`, it may be called again.
    """

    is_kept = False

    def __init__(self, variables: list[Any], outputs: list[Any], *, is_inner: bool) -> None:
        self.variables = variables
        self.outputs = outputs
        self.is_inner = is_inner

    def __call__(self, inputs: Sequence[Any], given: tuple[int, ...], cotangents: Sequence[Any]) -> list[Any]:
        pairs = zip([self.outputs[index] for index in given], map(conjugate, cotangents), strict=True)
        connected = [(output, cotangent) for output, cotangent in pairs if getattr(output, "requires_grad", False)]
        if not connected:
            return [None] * len(self.variables)
        outputs, cotangents = zip(*connected, strict=True)
        is_inner = self.is_inner or any(cotangent.requires_grad for cotangent in cotangents)
        pull = partial(torch.autograd.grad, outputs, self.variables, cotangents, allow_unused=True)
        try:
            gradients = pull(retain_graph=self.is_kept or is_inner, create_graph=is_inner)
        except RuntimeError:
            if not self.is_kept or is_inner:
                raise
            gradients = pull()  # Code from torch.compile may insist on freeing its graph. Other errors come again.
        return [conjugate(dense(gradient)) for gradient in gradients]


class TorchCallee(Callee):
    """A torch function, whose calls take turns and start from torch's default modes."""

    def __init__(self, fn: Callable[..., Any], result: Callable[..., Any] | None) -> None:
        super().__init__(fn, result)
        self.lock = threading.RLock()
        self.modules = ModuleGuard()

    def run(
        self, function: Function, arrays: Sequence[Any], wanted: tuple[int, ...], tape: Tape, is_borrowed: bool
    ) -> Outcome:
        # Copying waits for the arrays, so it comes before the turn. It could wait for a callback that needs one too.
        with _default_modes():
            if not isinstance(function, Backward):
                inputs = convert_all(_copy_without_grad, arrays, function.input_names)
                return take_turn(self.lock, self.run_once, function, inputs, wanted)
            if tape.pullback is None:
                return self.run_again(function, arrays, wanted, tape)
            count = len(arrays) - len(function.given)
            cotangents = convert_all(_copy_without_grad, [None] * count + [*arrays[count:]], function.input_names)
            return Outcome(GRADIENTS, take_turn(self.lock, tape.pullback, (), function.given, cotangents[count:]))

    def run_once(self, function: Function, inputs: list[Any], wanted: tuple[int, ...]) -> Outcome:
        """Run `function` on its own copies of the arrays, and keep its graph if gradients are wanted."""
        graph = None
        if wanted:
            structure, outputs, graph = self.record(function, inputs, wanted)
            graph.is_kept = True
        else:
            structure, outputs = function.run(inputs)
        outputs = [x.detach() if getattr(x, "requires_grad", False) else x for x in outputs]
        if isinstance(function, Forward):  # It may return what autograd has given it.
            outputs = [with_memory(x) if isinstance(x, torch.Tensor) else x for x in outputs]
        return Outcome(structure, outputs, False, Tape(graph))

    def run_again(self, backward: Backward, arrays: Sequence[Any], wanted: tuple[int, ...], tape: Tape) -> Outcome:
        """Return gradients from another run of the function, which must give the same results as the first."""
        for _ in range(_TRIES):
            inputs = convert_all(_copy_without_grad, arrays, backward.input_names)
            outcome, has_drawn = take_turn(self.lock, self.run_unasked, backward, inputs, wanted)
            if has_drawn:  # Two dropout masks may well give the same sum, so comparing the results is not enough.
                continue
            is_on_host = all(tensor.is_cpu for tensor in inputs)  # A GPU adds up in another order each time.
            changed = find_changed(backward.rerun_outputs(outcome.arrays, tape), _is_equal_on_gpu, is_strict=is_on_host)
            if changed is not None:
                raise changed_error(changed)
            return Outcome(GRADIENTS, outcome.arrays[: len(backward.wanted)], False, outcome.tape)
        raise RuntimeError(
            "a bridged torch function had to run again for its gradient, and it draws random numbers from the global "
            f"generator, or another thread keeps doing so. {ADVICE}"
        )

    def run_unasked(self, function: Function, inputs: list[Any], wanted: tuple[int, ...]) -> tuple[Outcome, bool]:
        """Run `function` with no change to any module. Also say whether a global generator was drawn from."""
        look_from = None if function.has_run_unasked else [self.fn, *function.forward.structure.objects]
        states = _generator_states(inputs)
        outcome = self.modules.run(partial(self.run_once, function, inputs, wanted), look_from)
        function.has_run_unasked = True
        return outcome, not all(map(torch.equal, states, _generator_states(inputs)))

    def own_copy(self, x: Any, name: str) -> Any:
        return _copy_without_grad(x, name)

    def record(
        self, function: Function, inputs: list[Any], wanted: tuple[int, ...]
    ) -> tuple[Structure, list[Any], _Graph]:
        # The inputs are new copies, so one requires grad only inside another recording.
        is_inner = any(tensor.requires_grad for tensor in inputs)
        variables = [inputs[index].requires_grad_() for index in wanted]
        inputs = inputs.copy()
        for index, variable in zip(wanted, _writable(variables), strict=True):
            inputs[index] = variable
        structure, outputs = function.run(inputs)
        return structure, outputs, _Graph(variables, outputs, is_inner=is_inner)

    def infer(self, forward: Forward, types: list[ArrayType], device: str) -> Signature:
        """Call the function on zeros. Fake tensors would be cheaper, but a module may keep one in a cache."""
        errors = []
        with _default_modes():
            for place in _likely_devices(device):
                zeros = [torch.zeros(shape, dtype=to_torch_dtype(dtype), device=place) for shape, dtype in types]
                try:
                    (structure, outputs, _, _), _ = take_turn(self.lock, self.run_unasked, forward, zeros, ())
                    break
                except Exception as error:
                    errors.append(error)
            else:
                raise TypeError(
                    "a trace needs the shapes of a bridged function's results, but calling it on zeros raised "
                    f"{type(errors[0]).__name__}: {errors[0]}; if the function works outside a trace, {RESULT_ADVICE}"
                ) from errors[0]
        signature = Signature(structure, list(map(type_of, outputs)))
        if not any(0 in shape for shape, _ in types):
            for name, (shape, _) in zip(forward.output_names(structure), signature.types, strict=True):
                if 0 in shape:  # XLA would drop a call such as x[x > 0], so a wrong guess would go unnoticed.
                    raise needs_result(f"calling it on zeros gave an empty array as {name}")
        return signature
