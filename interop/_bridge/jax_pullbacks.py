"""Differentiates a JAX function with `jax.vjp`, and tells zeros from gradients that do not exist.

`jax.vjp` alone would not do. It gives zeros for an unused argument, where torch expects None: an optimizer would still
decay it. And it needs zeros for an unused result, which an infinite slope would turn into NaNs. So the arguments and
the results each pass through an identity function, whose backward pass sees and makes JAX's symbolic zeros.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy
from jax.custom_derivatives import SymbolicZero

from .._nests.nests import Structure
from .calls import Function


def is_inexact(dtype: Any) -> bool:
    """Say whether a dtype is a float or complex type, and so can have a gradient."""
    return bool(jax.numpy.issubdtype(dtype, numpy.inexact))


class _Flow(threading.local):
    """Where cotangents flow in the backward pass that this thread is running."""

    given: list[bool]  # for each differentiable output
    used: list[bool]  # for each wanted input

    def at_outputs(self, cotangents: Sequence[Any]) -> Sequence[Any]:
        """Return the cotangents, with a symbolic zero for each that was not given."""
        pairs = zip(cotangents, self.given, strict=True)
        return [x if is_given else SymbolicZero(jax.typeof(x)) for x, is_given in pairs]

    def at_inputs(self, cotangents: Sequence[Any]) -> Sequence[Any]:
        """Note which cotangents are symbolic zeros, and return them all."""
        self.used = [not isinstance(x, SymbolicZero) for x in cotangents]
        return cotangents


def _gated(arrays: Sequence[Any], on_the_way_back: Callable[[Sequence[Any]], Sequence[Any]]) -> Sequence[Any]:
    """Return `arrays` as they are. Their cotangents pass through `on_the_way_back`."""

    def forward(*primals: Any) -> tuple[tuple[Any, ...], None]:
        return tuple([primal.value for primal in primals]), None

    identity = jax.custom_vjp(lambda *arrays: arrays)
    identity.defvjp(forward, lambda _, cotangents: tuple(on_the_way_back(cotangents)), symbolic_zeros=True)
    return identity(*arrays)  # type: ignore[no-any-return]


@jax.tree_util.register_static
class Transpose:
    """What `jax.vjp` has returned, without the *residuals*, which are the arrays that it kept for the backward pass.

    Attributes:
        types: The shape and the dtype of each differentiable output, by its index.
        from_inputs: For each residual that is an input, that input's index, by the residual's position.
    """

    def __init__(self, tree: Any, flow: _Flow, types: dict[int, Any], from_inputs: dict[int, int], count: int) -> None:
        self.tree = tree
        self.flow = flow
        self.types = types
        self.from_inputs = from_inputs
        self.count = count  # of the wanted inputs

    def pull(
        self, given: tuple[int, ...], residuals: list[Any], inputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        """Return a gradient or None for each wanted input. Only the inputs that are residuals are read."""
        leaves = list(residuals)
        for position, index in self.from_inputs.items():
            leaves[position] = inputs[index]
        by_index = dict(zip(given, cotangents, strict=True))
        self.flow.given, self.flow.used = [index in by_index for index in self.types], [False] * self.count
        if not any(self.flow.given):
            return [None] * self.count
        filled = [by_index[i] if i in by_index else jax.numpy.zeros(*kind) for i, kind in self.types.items()]
        gradients = self.tree.unflatten(leaves)(filled)
        return [gradient if is_used else None for gradient, is_used in zip(gradients, self.flow.used, strict=True)]


class JaxPullback(NamedTuple):
    """The Pullback of one run. It shares no input's memory, so the caller decides how the inputs are kept."""

    transpose: Transpose
    residuals: list[Any]  # None for each that is an input

    def __call__(self, inputs: Sequence[Any], given: tuple[int, ...], cotangents: Sequence[Any]) -> list[Any]:
        return self.transpose.pull(given, self.residuals, inputs, cotangents)


def _unchanging(residual: Any) -> Any:
    """Return a copy of a NumPy array that the function closed over, which `jax.vjp` keeps by reference."""
    return residual if isinstance(residual, jax.Array) or numpy.isscalar(residual) else numpy.array(residual)


def record(
    function: Function, inputs: list[Any], wanted: tuple[int, ...], copied_size: int = 0
) -> tuple[Structure, list[Any], JaxPullback]:
    """Run `function` once, and return the structure of its results, their arrays and their pullback.

    An input with fewer elements than `copied_size` stays among the residuals, where `jax.jit` makes a copy of it.
    """
    flow = _Flow()
    structures: list[Structure] = []
    outputs: list[Any] = []
    variable_outputs: list[int] = []  # the indices of the float and complex JAX arrays among them
    other_outputs: list[int] = []  # those of the other JAX arrays

    def run(*variables: Any) -> tuple[list[Any], list[Any]]:
        arrays = inputs.copy()
        for index, variable in zip(wanted, _gated(variables, flow.at_inputs), strict=True):
            arrays[index] = variable
        structure, found = function.run(arrays)
        structures.append(structure.emptied())
        outputs.extend([None if isinstance(x, jax.Array) else x for x in found])
        for index, x in enumerate(found):
            if isinstance(x, jax.Array):
                (variable_outputs if is_inexact(x.dtype) else other_outputs).append(index)
        primals = [found[index] for index in variable_outputs]
        if len(primals) > 1:
            primals = list(_gated(primals, flow.at_outputs))
        return primals, [found[index] for index in other_outputs]

    primals, pullback, others = jax.vjp(run, *[inputs[index] for index in wanted], has_aux=True)
    for index, array in zip(variable_outputs + other_outputs, primals + others, strict=True):
        outputs[index] = array
    leaves, tree = jax.tree_util.tree_flatten(pullback)
    input_indices = {id(x): index for index, x in enumerate(inputs) if x.size >= copied_size}
    from_inputs = {position: input_indices[id(x)] for position, x in enumerate(leaves) if id(x) in input_indices}
    types = {index: (outputs[index].shape, outputs[index].dtype) for index in variable_outputs}
    residuals = [None if position in from_inputs else _unchanging(x) for position, x in enumerate(leaves)]
    return structures[0], outputs, JaxPullback(Transpose(tree, flow, types, from_inputs, len(wanted)), residuals)
