"""Runs a JAX function on another framework's arrays, and differentiates it with `jax.vjp`."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from importlib import import_module
from typing import Any

import jax
import numpy

from .._array.dtype import DType
from .._exchange.frameworks.for_jax import TARGET
from .._exchange.handover import to_numpy
from .._exchange.reading import read_array
from .._ops.to import Converter
from .calls import (
    GRADIENTS,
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
from .structure import Structure, has_template
from .turns import letting_others_run

# The dtypes for which a NumPy view needs none of the checks of `to`, with jax_enable_x64 off and on.
_UNCHECKED = frozenset(["float16", "bfloat16", "float32", "complex64", "int8", "int16", "int32", "uint8", "uint32"])
_UNCHECKED_WITH_X64 = _UNCHECKED | {"float64", "complex128", "int64"}
# A compiled backward pass has the arguments that are no arrays built in. One of them may change on every call, so it is
# compiled for only this many of their values, such as train=True and train=False.
_MAX_COMPILED_VARIANTS = 2

_JITTED = type(jax.jit(abs))
_share = Converter("jax", nobody_writes=True)  # a call waits for JAX before its caller can write again
_copy = Converter("jax", copy=True)


def _share_as_numpy(x: Any, name: str) -> Any:
    """Return an argument for a jitted function on the CPU, which takes a NumPy view far sooner than DLPack."""
    if isinstance(x, jax.Array):
        return x
    tensor = read_array(x, name)  # a jitted function cannot keep it, so torch's storage stays resizable
    if tensor.device == "cpu" and tensor.dtype in (_UNCHECKED_WITH_X64 if jax.config.jax_enable_x64 else _UNCHECKED):
        return to_numpy(tensor)
    return _share(x, name)


def _forward_of(function: Function) -> Forward:
    """Return the call of which `function` is a gradient, of any order."""
    while isinstance(function, Backward):
        function = function.parent
    assert isinstance(function, Forward)
    return function


def _enable_x64(is_on: bool) -> Any:
    """Return a context in which jax_enable_x64 has this value. An old JAX has that among its experiments."""
    module = jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")
    return module.enable_x64(is_on)


class JaxCallee(Callee):
    """A JAX function. If it is jitted, so is its backward pass."""

    has_symbolic_shapes = True

    def __init__(self, fn: Callable[..., Any], result: Callable[..., Any] | None) -> None:
        super().__init__(fn, result)
        self.is_jitted = isinstance(fn, _JITTED)
        self.compiled: dict[Hashable, Callable[..., Any]] = {}  # backward passes, by their keys
        self.variant_counts: Counter[Hashable] = Counter()  # how many of those have the same arrays

    def caches_by_equality(self, objects: list[Any]) -> bool:
        # jit takes an object that is no pytree only as a static argument.
        return self.is_jitted and jax.tree_util.all_leaves(objects)

    def call(self, function: Function, arrays: Sequence[Any], *, is_borrowed: bool = False) -> Outcome:
        has_x64 = jax.config.jax_enable_x64
        if isinstance(function, Forward):
            function.had_x64 = has_x64
        elif _forward_of(function).had_x64 is (not has_x64):
            # The setting belongs to a thread and a block, and decides default dtypes and so even random numbers.
            with _enable_x64(not has_x64):
                return self.call(function, arrays)
        run = self.compiled_form(function)
        is_compiled_for_cpu = run is not None and jax.default_backend() == "cpu"
        inputs = convert_all(_share_as_numpy if is_compiled_for_cpu else _share, arrays, function.input_names)
        with letting_others_run():
            structure, outputs = (run or function.run)(inputs)
            for output in outputs:
                if isinstance(output, jax.core.Tracer):
                    raise TypeError(
                        "a bridged JAX function returned a tracer to torch or NumPy; inside a JAX trace, call it "
                        "with a JAX array as its first array"
                    )
                if isinstance(output, jax.Array):
                    output.block_until_ready()  # until then, JAX may be reading the caller's memory
        if is_compiled_for_cpu:  # XLA writes each result to new memory, and NumPy is the quickest way to reach that
            return Outcome(structure, [None if x is None else numpy.asarray(x) for x in outputs], is_new=True)
        return Outcome(structure, outputs)

    def compiled_form(self, function: Function) -> Callable[[list[Any]], tuple[Structure, list[Any]]] | None:
        """Return what runs `function` as one XLA computation, or None if there is no such thing."""
        if not self.is_jitted or jax.config.jax_disable_jit:
            return None
        if not isinstance(function, Backward):
            return function.run
        if function.key is None:
            return None
        try:
            compiled = self.compiled.get(function.key)
        except TypeError:  # an argument is not hashable
            return None
        return compiled or self.compile(function)

    def compile(self, backward: Backward) -> Callable[[list[Any]], tuple[Structure, list[Any]]] | None:
        """Jit a backward pass, unless too many have been that differ from it only in values that are no arrays."""
        if has_template(backward.results):  # which is new on each call, so the key would never come again
            return None
        variant = (*backward.input_names(), backward.wanted)
        if self.variant_counts[variant] >= _MAX_COMPILED_VARIANTS:
            return None
        self.variant_counts[variant] += 1
        jitted = jax.jit(lambda *arrays: backward.run(list(arrays))[1])
        return self.compiled.setdefault(backward.key, lambda arrays: (GRADIENTS, jitted(*arrays)))

    def own_copy(self, x: Any, name: str) -> Any:
        return x if isinstance(x, jax.Array) else _copy(x, name)

    def seen_as(self, dtype: DType) -> DType:
        return TARGET.substitute_dtype(dtype, "an argument")

    def pull_back(self, backward: Backward, inputs: list[Any], cotangents: list[Any]) -> list[Any]:
        used: set[int] = set()
        watch = _identity_that_notes(used)

        def run_parent(*variables: Any) -> list[Any]:
            outputs = backward.run_parent(inputs, watch(*variables))
            # A gradient that is None depends on nothing, but torch.compile gives it a cotangent all the same.
            return [jax.numpy.zeros_like(c) if x is None else x for x, c in zip(outputs, cotangents, strict=True)]

        _, pull = jax.vjp(run_parent, *[inputs[index] for index in backward.wanted])
        return [gradient if index in used else None for index, gradient in enumerate(pull(cotangents))]

    def infer(self, forward: Forward, types: list[ArrayType], device: str) -> Signature:
        found = []

        def run(*tracers: Any) -> None:
            structure, outputs = forward.run(list(tracers))
            found.append(Signature(structure, list(map(type_of, outputs))))

        try:
            jax.eval_shape(run, *[jax.ShapeDtypeStruct(shape, dtype.numpy) for shape, dtype in types])
        except Exception as error:
            raise needs_result(f"jax.eval_shape raised {type(error).__name__}: {error}") from error
        return found[0]


def _identity_that_notes(used: set[int]) -> Any:
    """Return an identity function whose backward pass adds to `used` the index of each argument that gets a cotangent.

    `jax.vjp` gives zeros for an unused argument, where torch expects None: an optimizer would still decay it.
    """

    def forward(*primals: Any) -> tuple[tuple[Any, ...], None]:
        return tuple([primal.value for primal in primals]), None

    def backward(_: None, cotangents: tuple[Any, ...]) -> tuple[Any, ...]:
        zero = jax.custom_derivatives.SymbolicZero
        used.update(index for index, cotangent in enumerate(cotangents) if not isinstance(cotangent, zero))
        return tuple([None if isinstance(cotangent, zero) else cotangent for cotangent in cotangents])

    identity = jax.custom_vjp(lambda *arrays: arrays)
    identity.defvjp(forward, backward, symbolic_zeros=True)
    return identity
