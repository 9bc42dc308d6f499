"""Finds the shapes of a function's results under torch.compile, where the arguments' extents may be symbols.

JAX has symbolic extents too, so a JAX function is traced with those. A bridge's `result` is instead called at several
sizes, to guess a formula for each extent. If either works, one compilation serves many batch sizes, and the formulas
are checked at each new size that comes. Otherwise the extents are fixed, and torch compiles again for each new size.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import torch

from .._array.dtype import DType
from .._traceable.torch_internals import present_value
from .calls import ArrayType, Forward, Signature, type_of
from .extent_formulas import Sizes, guesses

# The functions that JAX uses when it prints a symbolic extent, such as "floordiv(n0, 2) + 1".
_FUNCTIONS = {
    "floordiv": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "max": torch.sym_max,
    "min": torch.sym_min,
    "__builtins__": {},
}


_FIRST_LIMIT = 1024
_LIMIT_GROWTH = 16
_PROBES_IN_A_ROW = 16
_MAX_CHECKED_SIZES = 4096  # One rule remembers this many.


class _SizedCall(NamedTuple):
    """A call in whose arguments' `types` each extent that may vary is the name of a variable."""

    forward: Forward
    types: list[ArrayType]
    device: str

    def signature(self, sizes: dict[str, Any]) -> Signature:
        """Return what the call gives when the variables have these values."""
        types = [ArrayType(tuple([sizes.get(x, x) for x in shape]), dtype) for shape, dtype in self.types]
        return self.forward.callee.signature(self.forward, types, self.device)


class ShapeRule:
    """The shapes of a call's results, as formulas in the extents of its arguments.

    Attributes:
        structure: That of the results.
        variables: For each name in the formulas, the index of the tensor and the axis whose extent it stands for.
    """

    def __init__(self, signature: Signature, variables: dict[str, tuple[int, int]], call: _SizedCall) -> None:
        self.structure = signature.structure
        self.variables = variables
        self.call = call
        self.check = functools.lru_cache(_MAX_CHECKED_SIZES)(self._check)
        self.dtypes = [dtype for _, dtype in signature.types]
        shapes = ", ".join("[" + ", ".join(map(str, shape)) + "]" for shape, _ in signature.types)
        self.formula = compile(f"[{shapes}]".replace("^", "**"), "<shapes>", "eval")  # JAX prints a power with ^

    def sizes(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        """Return the value of each variable for these tensors, whose extents may be torch's symbols."""
        return tuple([tensors[index].shape[axis] for index, axis in self.variables.values()])

    def signature(self, sizes: tuple[Any, ...]) -> Signature:
        """Return what the formulas give for these values of the variables."""
        shapes = eval(self.formula, _FUNCTIONS, dict(zip(self.variables, sizes, strict=True)))
        return Signature(self.structure, list(map(ArrayType, map(tuple, shapes), self.dtypes)))

    def _check(self, sizes: tuple[int, ...]) -> None:
        """Raise ValueError if the formulas are wrong for these values of the variables.

        JAX's may be too, since its symbols are unequal to every number in a test such as `len(x) == 8`.
        """
        if not sizes:
            return
        found = self.call.signature(dict(zip(self.variables, sizes, strict=True)))
        expected = self.signature(sizes)
        if (found.structure.paths, found.types) != (expected.structure.paths, expected.types):
            raise ValueError(
                f"at the sizes {list(sizes)}, a bridged function's results are {list(map(str, found.types))}, but "
                f"from other sizes the compiled code expects {list(map(str, expected.types))}; give torch.compile "
                "dynamic=False, so that it compiles for each size"
            )


def find_shape_rule(forward: Forward, tensors: Sequence[Any]) -> ShapeRule:
    """Return the rule for a call on fake tensors, which holds for as many sizes as the function allows.

    Each attempt assumes more than the one before. Comparing or converting a symbol makes torch guard on the answer,
    so the compiled code runs only where those assumptions hold.
    """
    if forward.callee.has_symbolic_shapes or forward.callee.result is not None:
        for narrow in (_assume_nothing, _assume_equal_stay_equal, _assume_only_first_axes_change):
            narrow(tensors)
            rule = _try_symbols(forward, tensors)
            if rule is not None:
                return rule
    types = [ArrayType(tuple(map(int, shape)), dtype) for shape, dtype in map(type_of, tensors)]
    call = _SizedCall(forward, types, str(tensors[0].device))
    return ShapeRule(call.signature({}), {}, call)


def _is_symbol(extent: Any) -> bool:
    """Say whether an extent may vary. A SymInt that a guard has fixed prints as its number."""
    return not str(extent).isdigit()


def _assume_nothing(tensors: Sequence[Any]) -> None:
    """Leave each symbol free."""


def _assume_equal_stay_equal(tensors: Sequence[Any]) -> None:
    """Merge the symbols that are equal now, as the batch sizes of inputs and labels are, and keep others apart."""
    symbols = {str(extent): extent for tensor in tensors for extent in tensor.shape if _is_symbol(extent)}
    for first, second in itertools.combinations(symbols.values(), 2):
        bool(first == second)


def _assume_only_first_axes_change(tensors: Sequence[Any]) -> None:
    """Fix all extents but the first, since the function may close over arrays that they must match."""
    for tensor in tensors:
        for extent in tensor.shape[1:]:
            int(extent)


def _try_symbols(forward: Forward, tensors: Sequence[Any]) -> ShapeRule | None:
    """Return a rule with a variable for each of torch's symbols, or None if none fits the present call."""
    names: dict[str, str] = {}  # our name for each of torch's symbols or expressions
    variables = {}
    for index, tensor in enumerate(tensors):
        for axis, extent in enumerate(tensor.shape):
            if _is_symbol(extent) and str(extent) not in names:
                name = f"n{len(names)}"
                names[str(extent)] = name
                variables[name] = (index, axis)
    if not variables:
        return None
    types = [
        ArrayType(tuple([names.get(str(extent)) or int(extent) for extent in shape]), dtype)
        for shape, dtype in map(type_of, tensors)
    ]
    call = _SizedCall(forward, types, str(tensors[0].device))
    symbols = {name: tensors[index].shape[axis] for name, (index, axis) in variables.items()}
    sizes = {name: present_value(symbol) for name, symbol in symbols.items()}
    try:
        signature = _trace_with_jax(call, sizes) if forward.callee.result is None else _guess(call, symbols, sizes)
        if signature is None:
            return None
        rule = ShapeRule(signature, variables, call)
        if None not in sizes.values():  # A size that depends on a tensor's values is not known yet.
            rule.check(tuple(sizes.values()))
    except Exception:  # The function may loop over an extent. A real fault shows again with fixed extents.
        return None
    return rule


def _trace_with_jax(call: _SizedCall, sizes: Sizes) -> Signature:
    """Return what a JAX function gives when each variable is a symbol of JAX's."""
    export = import_module("jax.export")
    scope = export.SymbolicScope([f"{name} >= 2" for name in sizes])  # torch compiles the extents 0 and 1 separately.
    return call.signature(dict(zip(sizes, export.symbolic_shape(", ".join(sizes), scope=scope), strict=True)))


def _guess(call: _SizedCall, symbols: dict[str, Any], sizes: Sizes) -> Signature | None:
    """Return a signature whose extents are formulas that agree with `result` at a range of sizes, or None."""
    expected = call.signature(sizes)

    @functools.cache
    def shapes_at(*values: int) -> list[tuple[int, ...]]:
        found = call.signature(dict(zip(sizes, values, strict=True)))
        if _all_but_extents(found) != _all_but_extents(expected):
            raise ValueError("more than the extents of the results depends on the sizes")
        return [shape for shape, _ in found.types]

    def is_accepted(probe: Sizes) -> bool:
        try:
            call.signature(probe)
        except Exception:  # A real call would raise too, as for an array that is shorter than a window.
            return False
        return True

    limits = {name: _limit_for(size) for name, size in sizes.items()}
    probes = list(filter(is_accepted, _probes(sizes, limits)))

    def formula_for(index: int, axis: int) -> str | None:
        def extent_at(probe: Sizes) -> int:
            return shapes_at(*probe.values())[index][axis]

        for formula in guesses(extent_at, sizes):
            if all(eval(formula, _FUNCTIONS, probe) == extent_at(probe) for probe in probes):
                return formula
        return None

    types = [
        ArrayType(tuple([formula_for(index, axis) for axis in range(len(shape))]), dtype)
        for index, (shape, dtype) in enumerate(expected.types)
    ]
    if any(None in shape for shape, _ in types):
        return None
    for name, symbol in symbols.items():
        bool(symbol <= limits[name])  # This makes torch compile again for a size beyond those that were tried.
    return Signature(expected.structure, types)


def _all_but_extents(signature: Signature) -> tuple[list[str], list[tuple[int, DType]]]:
    """Return the paths of a call's results, and the rank and the dtype of each."""
    return signature.structure.paths, [(len(shape), dtype) for shape, dtype in signature.types]


def _limit_for(size: int) -> int:
    """Return the largest size for which a guess that was made at `size` is used. Few such limits cover all sizes."""
    limit = _FIRST_LIMIT
    while limit < size:
        limit *= _LIMIT_GROWTH
    return limit


def _probes(sizes: Sizes, limits: Sizes) -> Iterator[Sizes]:
    """Yield the sizes at which a guess must hold: small ones, those near the present ones, and the limits."""
    for step in range(_PROBES_IN_A_ROW):
        yield dict.fromkeys(sizes, 2 + step)
        yield {name: size + step for name, size in sizes.items()}
    for name, size in sizes.items():
        for other in (2, 3, size + 1, 2 * size + 1, limits[name] - 1, limits[name]):
            yield sizes | {name: other}
