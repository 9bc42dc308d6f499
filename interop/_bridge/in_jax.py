"""Calls a torch or NumPy function from JAX: directly on concrete arrays, and through a callback inside a trace.

The *operands* of a call are its inputs. For a Backward, the outputs that its run must give again follow them.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax

from .._nests.nests import Structure
from .calls import Backward, Forward, Function, Signature, Tape, convert_all, remembered, type_of
from .jax_arrays import copy_to_jax
from .jax_callbacks import make_callback, varying_like
from .jax_pullbacks import is_inexact

_MAX_CALLBACKS = 64  # for each bridge


def call(forward: Forward, arrays: Sequence[Any]) -> tuple[Structure, Sequence[Any]]:
    """Run `forward`, and return the structure of its results and their JAX arrays."""
    if _has_tracer(forward.structure.objects):  # A random key holds no numbers, so it would pass unchanged.
        raise TypeError(
            "a traced JAX random key cannot pass to a bridged torch or NumPy function; pass jax.random.key_data(key)"
        )
    if _has_tracer(arrays):
        forward.outlive_call()
        # The others become constants of the trace, which are read later.
        arrays = convert_all(partial(_copy_unless_jax, forward), arrays, forward.input_names)
    return _call(forward, arrays)


def _has_tracer(arrays: Sequence[Any]) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def _copy_unless_jax(function: Function, x: Any, name: str) -> Any:
    return x if isinstance(x, jax.Array) else function.callee.own_copy(x, name)


def _call(function: Function, operands: Sequence[Any], wanted: tuple[int, ...] = ()) -> tuple[Structure, Sequence[Any]]:
    """Run `function`, in a way that JAX can transform if any operand is a tracer. `wanted` is as for `Callee.call`."""
    if not _has_tracer(operands):
        return _run_now(function, operands, wanted)[:2]
    call = _DifferentiableCall(function, operands, wanted)
    differentiable = jax.custom_vjp(call.run)
    differentiable.defvjp(call.forward, call.backward, symbolic_zeros=True)
    values = [operands[index] for index in call.variables]
    outputs = differentiable(*varying_like(values, values))
    return call.results, outputs


def _run_now(
    function: Function, operands: Sequence[Any], wanted: tuple[int, ...], kept: Tape | None = None
) -> tuple[Structure, list[Any], Tape]:
    """Run `function` on concrete arrays. A result is placed like the first JAX array, and a gradient like its input."""
    arrays, tape = function.split_firsts(operands)
    structure, outputs, _, tape = function.callee.call(function, arrays, wanted, kept or tape)
    if isinstance(function, Backward):
        models = [arrays[index] for index in function.wanted]
    else:
        models = [next(array for array in arrays if isinstance(array, jax.Array))] * len(outputs)
    pairs = list(zip(outputs, models, strict=True))
    return structure, convert_all(_placed_copy, pairs, partial(function.output_names, structure)), tape


def _placed_copy(output_and_model: tuple[Any, Any], name: str) -> Any:
    """Return a JAX copy of an output, on the devices of its model. A gradient that is None gives zeros."""
    output, model = output_and_model
    return jax.numpy.zeros_like(model) if output is None else copy_to_jax(output, name, model)


@jax.tree_util.register_static
class _Saved:
    """What the backward pass of a call needs, besides JAX arrays. It has a tape only if the call was not traced."""

    def __init__(self, wanted: tuple[int, ...], tape: Tape | None) -> None:
        self.wanted = wanted
        self.tape = tape


class _DifferentiableCall:
    """The three functions of a `jax.custom_vjp` for one call. Their arguments are the JAX arrays among its operands.

    Attributes:
        variables: The indices of those operands.
        constants: The other operands, by their indices.
        wanted: The inputs whose gradients an enclosing `jax.grad` will ask for.
        results, result_dtypes: The structure of the results and their dtypes, once the call has been run or traced.
    """

    results: Structure
    result_dtypes: list[Any]

    def __init__(self, function: Function, operands: Sequence[Any], wanted: tuple[int, ...]) -> None:
        self.function = function
        self.wanted = wanted
        self.variables = [index for index, array in enumerate(operands) if isinstance(array, jax.Array)]
        self.constants = {index: array for index, array in enumerate(operands) if not isinstance(array, jax.Array)}

    def operands_with(self, values: Sequence[Any]) -> list[Any]:
        """Return all the operands, given the values of the variables."""
        operands = self.constants | dict(zip(self.variables, map(_as_jax, values), strict=True))
        return [operands[index] for index in range(len(operands))]

    def run(self, *values: Any) -> list[Any]:
        """Return the outputs, where no gradient is being taken."""
        operands = self.operands_with(values)
        if _has_tracer(values):
            signature, callback = _callback_for(self.function, operands, self.constants, self.wanted)
            self.results = signature.structure
            return list(callback(*values))
        self.results, outputs, _ = _run_now(self.function, operands, self.wanted)
        return outputs

    def forward(self, *primals: Any) -> tuple[list[Any], Any]:
        """Return the outputs, and what `backward` needs: the variables' values, any outputs to check, and the rest."""
        function = self.function
        values = [_as_jax(primal.value) for primal in primals]
        operands = self.operands_with(values)
        wanted = tuple(
            index
            for index, primal, value in zip(self.variables, primals, values, strict=True)
            if primal.perturbed and is_inexact(value.dtype) and index < len(operands) - len(function.checked)
        )
        # A traced call cannot keep its graph. It still makes one, so that torch picks the same kernels in both runs.
        recorded = tuple(sorted({*wanted, *self.wanted}))
        tape = None
        if _has_tracer(values):
            results, outputs = _call(function, operands, recorded)
        else:
            results, outputs, tape = _run_now(function, operands, wanted)
        self.results = results.emptied()
        self.result_dtypes = [output.dtype for output in outputs]
        is_checked = isinstance(function, Forward) and function.callee.has_autodiff
        return list(outputs), (values, list(outputs) if is_checked else [], _Saved(wanted, tape))

    def backward(self, residuals: Any, cotangents: list[Any]) -> tuple[Any, ...]:
        """Return a gradient or None for each variable, from another bridged call."""
        values, outputs, saved = residuals
        given = {
            index: _as_jax(cotangent, self.result_dtypes[index])
            for index, cotangent in enumerate(cotangents)
            if not isinstance(cotangent, jax.custom_derivatives.SymbolicZero) and is_inexact(self.result_dtypes[index])
        }
        if not given or not saved.wanted:
            return (None,) * len(values)
        if not self.function.callee.has_autodiff:
            given = {
                index: given[index] if index in given else jax.numpy.zeros(cotangents[index].shape, dtype)
                for index, dtype in enumerate(self.result_dtypes)
            }
        backward = Backward(self.function, self.results, saved.wanted, tuple(given))
        self.function.callee.check_differentiable(backward)
        inputs, tape = self.function.split_firsts(self.operands_with(values))
        firsts = tape.firsts or outputs
        operands = [*inputs, *given.values(), *[_as_jax(firsts[index]) for index in backward.checked]]
        if _has_tracer(operands):
            _, gradients = _call(backward, operands)
        else:
            _, gradients, _ = _run_now(backward, operands, (), saved.tape)
        by_index = dict(zip(saved.wanted, gradients, strict=True))
        return tuple([by_index.get(index) for index in self.variables])


def _as_jax(value: Any, dtype: Any = None) -> Any:
    """Return a JAX array for a value that JAX has passed on. Outside jit, that may be a number or a NumPy array."""
    return value if isinstance(value, jax.Array) else jax.numpy.array(value, dtype)


def _callback_for(
    function: Function, operands: list[Any], constants: dict[int, Any], wanted: tuple[int, ...]
) -> tuple[Signature, Callable[..., Any]]:
    """Return what a call gives, and a jitted function of its JAX operands that makes the call.

    Finding the shapes may run the function, and a new callback needs compiling, so both are kept for later calls.
    """
    types = list(map(type_of, operands))
    # An object may have changed since it was last seen, so what has been built for it is not used again.
    function_key = None if constants or function.forward.structure.objects else function.key
    key: Hashable = (function_key, *types, jax.config.jax_enable_x64)

    def find_signature() -> tuple[Signature, dict[tuple[int, ...], Callable[..., Any]]]:
        if isinstance(function, Backward):
            return function.signature(types), {}
        with jax.ensure_compile_time_eval():  # The function may itself use JAX, which this trace must not record.
            return function.callee.signature(function.forward, types, _default_device()), {}

    cache = function.compiled if function_key is None else function.callee.compiled
    signature, callbacks = remembered(cache, key, find_signature, _MAX_CALLBACKS)
    if wanted not in callbacks:
        callbacks[wanted] = make_callback(function.without_compiled(), types, constants, wanted, signature)
    return signature, callbacks[wanted]


def _default_device() -> str:
    """Return torch's name for the device on which JAX runs by default. A tracer does not say where it will be."""
    device = jax.config.jax_default_device
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    return f"cuda:{device.local_hardware_id}" if device.platform == "gpu" else "cpu"
