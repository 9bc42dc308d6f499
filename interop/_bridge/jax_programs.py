"""Compiles the gradients of a jitted function, so that a warm call traces nothing in Python."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.extend.core
import numpy

from .._exchange.frameworks.jax_internals import under_settings
from .._nests.nests import Structure
from .calls import Backward, Forward, remembered
from .jax_pullbacks import JaxPullback, Transpose, record

_MAX_TRACES = 1024  # of one function, as for different shapes
# Arguments other than arrays are built into a Program. One that JAX takes as a variable may change on every call, so
# a trace gets Programs for only this many of their values.
_MAX_VARIANTS = 2
_COPIED_SIZE = 4096  # XLA copies a smaller input sooner than the backward pass could hand it over again


class _Traced(Forward):
    """A Forward that evaluates the jaxpr of another, and so gives the same results whatever has changed since."""

    def __init__(self, forward: Forward, inputs: list[Any]) -> None:
        super().__init__(forward.without_compiled().callee, forward.structure.emptied(), forward.keywords)

        def run(*tracers: Any) -> list[Any]:
            results, outputs = forward.run(list(tracers))
            self.results = results.emptied()
            return outputs

        self.evaluate = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(run)(*inputs))

    def run(self, arrays: list[Any]) -> tuple[Structure, list[Any]]:
        return self.results, list(self.evaluate(*arrays))


class _OtherSettingsError(Exception):
    """Stops a trace that has begun under other settings than its Program's."""


def _pull_if_under(settings: dict[str, Any], transpose: Transpose, *arguments: Any) -> list[Any]:
    """Return `transpose.pull(*arguments)`, or raise unless JAX has these settings.

    JAX traces a jitted function again whenever a setting that matters has changed. So checking here, and not on every
    call, is enough.
    """
    if jax.config.values != settings:
        raise _OtherSettingsError
    return transpose.pull(*arguments)


class Program:
    """One trace of a jitted function, the settings that it had, and what has been compiled from it."""

    def __init__(self, forward: Forward, inputs: list[Any]) -> None:
        self.traced = traced = _Traced(forward, inputs)
        self.settings = settings = jax.config.values
        self.backwards: dict[Hashable, Callable[..., Any]] = {}
        # These are new functions, so that JAX drops what it has compiled for them together with the Program.
        self.run_and_record = jax.jit(
            lambda wanted, arrays: record(traced, arrays, wanted, _COPIED_SIZE)[1:], static_argnums=0
        )
        self.run_transpose = jax.jit(lambda *arguments: _pull_if_under(settings, *arguments), static_argnums=(0, 1))

    def record(self, inputs: list[Any], wanted: tuple[int, ...]) -> tuple[Structure, list[Any], JaxPullback]:
        """Return the function's results and their pullback, from one XLA computation."""
        outputs, pullback = self.run_and_record(wanted, inputs)
        return self.traced.results, outputs, pullback

    def pull(
        self, pullback: JaxPullback, inputs: Sequence[Any], given: tuple[int, ...], cotangents: Sequence[Any]
    ) -> list[Any]:
        """Call a pullback from `record` as one XLA computation, under the Program's settings."""
        arguments = pullback.transpose, given, pullback.residuals, inputs, cotangents
        try:
            return list(self.run_transpose(*arguments))
        except _OtherSettingsError:
            pass
        with under_settings(self.settings):
            self.settings.update(jax.config.values)  # A flag that has changed cannot be restored.
            return list(self.run_transpose(*arguments))

    def run_backward(self, backward: Backward, arrays: list[Any]) -> list[Any]:
        """Return the outputs of a Backward of the function, from one XLA computation that includes the function."""
        key = backward.key
        if key not in self.backwards:
            same = backward.of(self.traced)
            self.backwards[key] = jax.jit(lambda arrays: same.run(arrays)[1])
        return self.backwards[key](arrays)  # type: ignore[no-any-return]


@functools.lru_cache(4096)
def _abstract(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return JAX's type for a NumPy array, which JAX takes long to work out."""
    return jax.typeof(numpy.broadcast_to(numpy.zeros((), dtype), shape))


def find_program(forward: Forward, inputs: list[Any]) -> Program | None:
    """Return the Program for a call of a jitted function, or None if it is better run without one.

    JAX's own cache says which trace the call would run. So a Program is never used after `clear_cache`, or under
    settings that give another trace.
    """
    key, objects = forward.key, forward.structure.objects
    if key is None or (objects and not jax.tree_util.all_leaves(objects)):  # A pytree may have changed inside.
        return None
    arguments, keywords = forward.arguments_with(
        [_abstract(x.shape, x.dtype) if type(x) is numpy.ndarray else x for x in inputs]
    )
    jaxpr = forward.callee.fn.trace(*arguments, **keywords).jaxpr  # type: ignore[attr-defined]
    variants: dict[Hashable, Program] = remembered(forward.callee.compiled, jaxpr, dict, _MAX_TRACES)
    program = variants.get(key)
    if program is None and len(variants) < _MAX_VARIANTS:
        program = variants[key] = Program(forward, inputs)
    return program
