"""Calls a torch or NumPy function from JAX: directly on concrete arrays, and through a callback inside a trace."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import numpy

from .._ops.to import Converter
from .calls import Backward, Forward, Function, Signature, convert_all, type_of
from .jax_callbacks import make_callback, varying_like
from .structure import Structure

_MAX_CALLBACKS = 64  # for each bridge

_copy = Converter("jax", copy=True)


def call(forward: Forward, arrays: Sequence[Any]) -> tuple[Structure, Sequence[Any]]:
    """Run `forward`, and return the structure of its results and their JAX arrays."""
    if _has_tracer(arrays) and not all(isinstance(array, jax.Array) for array in arrays):
        # The others become constants of the trace, which are read later.
        arrays = convert_all(partial(_copy_unless_jax, forward), arrays, forward.input_names)
    return _call(forward, arrays)


def check_no_tracer(objects: Sequence[Any]) -> None:
    """Raise TypeError for a traced random key, which is no array of numbers and so would pass as it is."""
    if _has_tracer(objects):
        raise TypeError(
            "a traced JAX random key cannot pass to a bridged torch or NumPy function; pass jax.random.key_data(key)"
        )


def _has_tracer(arrays: Sequence[Any]) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def _copy_unless_jax(function: Function, x: Any, name: str) -> Any:
    return x if isinstance(x, jax.Array) else function.callee.own_copy(x, name)


def _call(function: Function, arrays: Sequence[Any]) -> tuple[Structure, Sequence[Any]]:
    """Run `function`, in a way that JAX can transform if any of the arrays is a tracer."""
    if not _has_tracer(arrays):
        return _run_now(function, arrays)
    call = _DifferentiableCall(function, arrays)
    differentiable = jax.custom_vjp(call.run)
    differentiable.defvjp(call.forward, call.backward, symbolic_zeros=True)
    values = [arrays[index] for index in call.variables]
    outputs = differentiable(*varying_like(values, values))
    return call.results, outputs


def _run_now(function: Function, arrays: Sequence[Any]) -> tuple[Structure, list[Any]]:
    """Run `function` on concrete arrays. A result is placed like the first JAX array, and a gradient like its input."""
    structure, outputs, _ = function.callee.call(function, arrays)
    if isinstance(function, Backward):
        models = [arrays[index] for index in function.wanted]
    else:
        models = [next(array for array in arrays if isinstance(array, jax.Array))] * len(outputs)
    pairs = list(zip(outputs, models, strict=True))
    return structure, convert_all(_placed_copy, pairs, partial(function.output_names, structure))


def _placed_copy(output_and_model: tuple[Any, Any], name: str) -> Any:
    """Return a JAX copy of an output, on the devices of its model. A gradient that is None gives zeros."""
    output, model = output_and_model
    return jax.numpy.zeros_like(model) if output is None else _copy(output, name, model)


class _DifferentiableCall:
    """The three functions of a `jax.custom_vjp` for one call. Their arguments are the JAX arrays among its inputs.

    Attributes:
        variables: The indices of those inputs.
        constants: The other inputs, by their indices.
        results, result_dtypes: The structure of the results and their dtypes, once the call has been run or traced.
    """

    results: Structure
    result_dtypes: list[Any]

    def __init__(self, function: Function, arrays: Sequence[Any]) -> None:
        self.function = function
        self.variables = [index for index, array in enumerate(arrays) if isinstance(array, jax.Array)]
        self.constants = {index: array for index, array in enumerate(arrays) if not isinstance(array, jax.Array)}

    def inputs_with(self, values: Sequence[Any]) -> list[Any]:
        """Return all the inputs, given the values of the variables."""
        inputs = self.constants | dict(zip(self.variables, map(_as_jax, values), strict=True))
        return [inputs[index] for index in range(len(inputs))]

    def run(self, *values: Any) -> list[Any]:
        """Return the outputs, where no gradient is being taken."""
        inputs = self.inputs_with(values)
        if _has_tracer(values):
            signature, callback = _callback_for(self.function, inputs, self.constants)
            self.results = signature.structure
            return list(callback(*values))
        self.results, outputs = _run_now(self.function, inputs)
        return outputs

    def forward(self, *primals: Any) -> tuple[list[Any], Any]:
        """Return the outputs, and what `backward` needs: the variables' values, and which of them need gradients."""
        values = [_as_jax(primal.value) for primal in primals]
        self.results, outputs = _call(self.function, self.inputs_with(values))
        self.result_dtypes = [output.dtype for output in outputs]
        # JAX traces the leaves of what is saved, but not the keys of a dict.
        wanted = {
            index: None
            for index, primal in zip(self.variables, primals, strict=True)
            if primal.perturbed and _is_inexact(jax.numpy.result_type(primal.value))
        }
        return list(outputs), (values, wanted)

    def backward(self, saved: Any, cotangents: list[Any]) -> tuple[Any, ...]:
        """Return a gradient or None for each variable, from another bridged call."""
        values, wanted = saved
        given = {
            index: cotangent
            for index, cotangent in enumerate(cotangents)
            if not isinstance(cotangent, jax.custom_derivatives.SymbolicZero) and _is_inexact(cotangent.dtype)
        }
        if not given or not wanted:
            return (None,) * len(values)
        if self.function.callee.needs_every_cotangent:
            given = {
                index: given[index] if index in given else jax.numpy.zeros(cotangents[index].shape, dtype)
                for index, dtype in enumerate(self.result_dtypes)
            }
        backward = Backward(self.function, self.results, tuple(wanted), tuple(given))
        self.function.callee.check_differentiable(backward)
        _, outputs = _call(backward, self.inputs_with(values) + list(map(_as_jax, given.values())))
        gradients = dict(zip(wanted, outputs, strict=True))
        return tuple([gradients.get(index) for index in self.variables])


def _as_jax(value: Any) -> Any:
    """Return a JAX array for a value that JAX has passed on. Outside jit, that may be a number or a NumPy array."""
    return value if isinstance(value, jax.Array) else jax.numpy.array(value)


def _is_inexact(dtype: Any) -> bool:
    """Say whether a dtype is a float or complex type, and so can have a gradient."""
    return bool(jax.numpy.issubdtype(dtype, numpy.inexact))


def _callback_for(
    function: Function, inputs: list[Any], constants: dict[int, Any]
) -> tuple[Signature, Callable[..., Any]]:
    """Return what a call gives, and a jitted function of its JAX inputs that makes the call.

    Finding the shapes may run the function, and a new callback needs compiling, so both are kept for later calls.
    """
    types = list(map(type_of, inputs))
    # The text tells apart the keys of dicts that are equal, such as 1 and True.
    key: Hashable = (function.key, repr(function.key), *types, jax.config.jax_enable_x64)
    is_reusable = function.key is not None and not constants
    cache = function.callee.callbacks if is_reusable else function.callbacks
    found = cache.get(key)
    if found is None:
        if isinstance(function, Backward):
            signature = function.signature(types)
        else:
            assert isinstance(function, Forward)
            with jax.ensure_compile_time_eval():  # the function may itself use JAX, which this trace must not record
                signature = function.callee.signature(function, types, _default_device())
        if len(cache) >= _MAX_CALLBACKS:
            cache.clear()
        found = cache[key] = signature, make_callback(function.without_callbacks(), types, constants, signature)
    return found


def _default_device() -> str:
    """Return torch's name for the device on which JAX runs by default. A tracer does not say where it will be."""
    device = jax.config.jax_default_device
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    return f"cuda:{device.local_hardware_id}" if device.platform == "gpu" else "cpu"
