"""Runs a JAX function on another framework's arrays, and differentiates it with `jax.vjp`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy

from .._array.dtype import DType
from .._exchange.devices import call_on_gpu
from .._exchange.frameworks import jax_internals
from .._exchange.handover import to_numpy
from .._exchange.reading import read_array
from .._nests.nests import Structure
from . import jax_pullbacks
from .calls import (
    GRADIENTS,
    NO_TAPE,
    ArrayType,
    Backward,
    Callee,
    Forward,
    Function,
    Outcome,
    Pullback,
    Signature,
    Tape,
    convert_all,
    needs_result,
    type_of,
)
from .jax_arrays import copy_to_jax, dtype_in_jax, share_with_jax
from .jax_programs import Program, find_program
from .reruns import changed_error, find_changed
from .turns import letting_others_run

# The dtypes for which a NumPy view needs none of the checks of `to`, with jax_enable_x64 off and on.
_UNCHECKED = frozenset(["float16", "bfloat16", "float32", "complex64", "int8", "int16", "int32", "uint8", "uint32"])
_UNCHECKED_WITH_X64 = _UNCHECKED | {"float64", "complex128", "int64"}
# What JAX raises when a function needs the values of a tracer.
_NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def _share_as_numpy(x: Any, name: str) -> Any:
    """Return an argument for a jitted function on the CPU, which takes a NumPy view far sooner than DLPack."""
    if isinstance(x, jax.Array):
        return x
    tensor = read_array(x, name)  # A jitted function cannot keep it, so torch's storage stays resizable.
    if tensor.device == "cpu" and tensor.dtype in (_UNCHECKED_WITH_X64 if jax.config.jax_enable_x64 else _UNCHECKED):
        return to_numpy(tensor)
    return share_with_jax(x, name)


def _is_on_host(x: Any) -> bool:
    """Say whether a JAX array is in the CPU's memory."""
    return all(device.platform == "cpu" for device in x.devices())


def _shared(function: Function, arrays: Sequence[Any], *, is_compiled: bool) -> list[Any]:
    """Return the caller's arrays as inputs for `function`. With `is_compiled`, they only go to a jitted function."""
    if jax.default_backend() == "cpu":
        return convert_all(_share_as_numpy if is_compiled else share_with_jax, arrays, function.input_names)
    inputs = convert_all(share_with_jax, arrays, function.input_names)
    foreign = [index for index, x in enumerate(inputs) if x is not arrays[index]]
    if all(_is_on_host(inputs[index]) for index in foreign):
        for index in foreign:  # Unless they are committed to the host, JAX would move them to its default device.
            inputs[index] = jax.device_put(inputs[index], inputs[index].sharding)
    return inputs


def _wait_for(arrays: list[Any]) -> None:
    """Return once these results are ready. Until then, JAX may be reading the caller's memory."""
    for x in arrays:
        if isinstance(x, jax.core.Tracer):
            raise TypeError(
                "a bridged JAX function returned a tracer to torch or NumPy; inside a JAX trace, call it with a JAX "
                "array as its first array"
            )
        if isinstance(x, jax.Array):
            x.block_until_ready()


def _outcome(structure: Structure, outputs: list[Any], tape: Tape, *, is_compiled: bool) -> Outcome:
    """Wait for the outputs of a call. With `is_compiled`, they are the results of one XLA computation."""
    _wait_for(outputs)
    if not is_compiled or jax.default_backend() != "cpu":
        return Outcome(structure, outputs, False, tape)
    jax_internals.check_results_are_new()
    return Outcome(structure, [None if x is None else numpy.asarray(x) for x in outputs], True, tape)


def _is_equal_on_gpu(first: Any, again: Any) -> bool:
    if not isinstance(again, jax.Array) or _is_on_host(again):
        return False
    first = share_with_jax(first, "a result")
    return first.devices() == again.devices() and bool(jax.numpy.array_equal(first, again))


class JaxCallee(Callee):
    """A JAX function. If it is jitted, so are its gradients."""

    has_symbolic_shapes = True

    def __init__(self, fn: Callable[..., Any], result: Callable[..., Any] | None) -> None:
        super().__init__(fn, result)
        self.is_jitted = jax_internals.is_jitted(fn)

    def run(
        self, function: Function, arrays: Sequence[Any], wanted: tuple[int, ...], tape: Tape, is_borrowed: bool
    ) -> Outcome:
        if jax.default_backend() == "gpu":
            return call_on_gpu(self.run_any, function, arrays, wanted, tape)  # type: ignore[no-any-return]
        return self.run_any(function, arrays, wanted, tape)

    def run_any(self, function: Function, arrays: Sequence[Any], wanted: tuple[int, ...], tape: Tape) -> Outcome:
        """Run the user's function, or a gradient under the settings of its call."""
        if isinstance(function, Forward):
            return letting_others_run(self.run_forward, function, arrays, wanted)
        run = self.run_again if tape.pullback is None else self.run_pullback
        if tape.pullback is not None and tape.program is not None:  # A Program checks the other settings.
            has_settings = tape.settings["jax_enable_x64"] == jax.config.jax_enable_x64
        else:
            has_settings = tape.settings == self.settings()
        if has_settings:
            return letting_others_run(run, function, arrays, tape)
        # Settings belong to a thread and a block, and decide default dtypes and even random numbers.
        with jax_internals.under_settings(tape.settings):
            return letting_others_run(run, function, arrays, tape)

    def prepare(self, function: Function, arrays: Sequence[Any]) -> tuple[Program | None, list[Any]]:
        """Return the Program that can differentiate the call, if there is one, and the inputs of `function`."""
        if self.is_jitted and not jax.config.jax_disable_jit:
            inputs = _shared(function, arrays, is_compiled=True)
            program = find_program(function.forward, inputs[: len(function.forward.input_names())])
            if program is not None:
                return program, inputs
        return None, _shared(function, arrays, is_compiled=False)

    def run_forward(self, forward: Forward, arrays: Sequence[Any], wanted: tuple[int, ...]) -> Outcome:
        """Run the user's function, and record it if gradients are wanted."""
        if not wanted:
            is_compiled = self.is_jitted and not jax.config.jax_disable_jit
            structure, outputs = forward.run(_shared(forward, arrays, is_compiled=is_compiled))
            return _outcome(structure, outputs, NO_TAPE, is_compiled=is_compiled)
        program, inputs = self.prepare(forward, arrays)
        if program is None:
            settings = self.settings()
            structure, outputs, pullback = jax_pullbacks.record(forward, inputs, wanted)
            tape = Tape(pullback, dict(enumerate(outputs)), settings)
            _wait_for(pullback.residuals)
        else:  # a Program cannot change, so its outputs need no check and can be given away
            structure, outputs, pullback = program.record(inputs, wanted)
            tape = Tape(pullback, None, program.settings, program)
        return _outcome(structure, outputs, tape, is_compiled=program is not None)

    def run_pullback(self, backward: Backward, arrays: Sequence[Any], tape: Tape) -> Outcome:
        """Return gradients from what the forward pass has kept."""
        pullback, program, given = tape.pullback, tape.program, backward.given
        count, needed = len(arrays) - len(given), set(pullback.transpose.from_inputs.values())
        arrays = [x if index >= count or index in needed else None for index, x in enumerate(arrays)]
        inputs = _shared(backward, arrays, is_compiled=program is not None)
        if program is None:
            gradients = pullback(inputs[:count], given, inputs[count:])
        else:
            gradients = program.pull(pullback, inputs[:count], given, inputs[count:])
        for_next_order = Tape(None, tape.firsts, tape.settings, program)
        return _outcome(GRADIENTS, gradients, for_next_order, is_compiled=program is not None)

    def run_again(self, backward: Backward, arrays: Sequence[Any], tape: Tape) -> Outcome:
        """Return gradients from another run of the function, as for the second order or under torch.compile."""
        if tape.program is None:
            program, inputs = self.prepare(backward, arrays)
        else:
            program, inputs = tape.program, _shared(backward, arrays, is_compiled=True)
        outputs = backward.run(inputs)[1] if program is None else program.run_backward(backward, inputs)
        _wait_for(outputs)
        if tape.program is None:
            changed = find_changed(backward.rerun_outputs(outputs, tape), _is_equal_on_gpu)
            if changed is not None and program is not None:
                changed = self.find_changed_alone(backward, inputs, tape)
            if changed is not None:
                raise changed_error(changed)
        return _outcome(GRADIENTS, outputs[: len(backward.wanted)], tape, is_compiled=program is not None)

    def find_changed_alone(self, backward: Backward, inputs: list[Any], tape: Tape) -> str | None:
        """Compare the first results with those of the jitted function by itself.

        XLA rounds differently when it compiles a function together with its gradient. That can change every digit of a
        result whose terms cancel.
        """
        forward = backward.forward
        structure, outputs = forward.run(inputs[: len(forward.input_names())])
        _wait_for(outputs)
        by_name = dict(zip(structure.paths, outputs, strict=True))
        pairs = backward.rerun_outputs([None] * len(backward.checked), tape)
        return find_changed([(name, first, by_name[name]) for name, first, _ in pairs], _is_equal_on_gpu)

    def record(
        self, function: Function, inputs: list[Any], wanted: tuple[int, ...]
    ) -> tuple[Structure, list[Any], Pullback]:
        return jax_pullbacks.record(function, inputs, wanted)

    def own_copy(self, x: Any, name: str) -> Any:
        return x if isinstance(x, jax.Array) else copy_to_jax(x, name)

    def settings(self) -> dict[str, Any]:
        return jax.config.values  # type: ignore[no-any-return]

    def seen_as(self, dtype: DType, name: str) -> DType:
        return dtype_in_jax(dtype, name)

    def infer(self, forward: Forward, types: list[ArrayType], device: str) -> Signature:
        found = []

        def run(*tracers: Any) -> None:
            structure, outputs = forward.run(list(tracers))
            found.append(Signature(structure.emptied(), list(map(type_of, outputs))))

        try:
            jax.eval_shape(run, *[jax.ShapeDtypeStruct(shape, dtype.numpy) for shape, dtype in types])
        except _NEEDS_VALUES as error:  # Any other error is the function's own, and `result` would not cure it.
            if self.is_jitted:
                raise
            raise needs_result(f"jax.eval_shape raised {type(error).__name__}: {error}") from error
        return found[0]
