"""Finds the shapes of a function's results under torch.compile, where the arguments' extents may be symbols.

JAX has symbolic extents too. If a JAX function can be traced with those, one compilation serves every batch size.
Otherwise the extents are fixed, and torch compiles again for each new size.
"""

import itertools
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch

from .calls import ArrayType, Forward, Signature, type_of

# The functions that JAX uses when it prints a symbolic extent, such as "floordiv(n0, 2) + 1".
_FUNCTIONS = {
    "floordiv": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "max": torch.sym_max,
    "min": torch.sym_min,
    "__builtins__": {},
}


class ShapeRule:
    """The shapes of a call's results, as formulas in the extents of its arguments.

    Attributes:
        structure: That of the results.
        variables: For each name in the formulas, the index of the tensor and the axis whose extent it stands for.
    """

    def __init__(self, signature: Signature, variables: dict[str, tuple[int, int]]) -> None:
        self.structure = signature.structure
        self.variables = variables
        self.dtypes = [dtype for _, dtype in signature.types]
        shapes = [tuple(shape) for shape, _ in signature.types]
        self.formula = compile(str(shapes).replace("^", "**"), "<shapes>", "eval")  # JAX prints a power with ^

    def signature(self, tensors: Sequence[Any]) -> Signature:
        """Return what the call gives for these tensors, whose extents may be torch's symbols."""
        extents = {name: tensors[index].shape[axis] for name, (index, axis) in self.variables.items()}
        shapes = eval(self.formula, _FUNCTIONS, extents)
        return Signature(self.structure, list(map(ArrayType, shapes, self.dtypes)))


def find_shape_rule(forward: Forward, tensors: Sequence[Any]) -> ShapeRule:
    """Return the rule for a call on fake tensors, which holds for as many sizes as the function allows.

    Each attempt assumes more than the one before. Comparing or converting a symbol makes torch guard on the answer,
    so the compiled code runs only where those assumptions hold.
    """
    if forward.callee.has_symbolic_shapes:
        for narrow in (_assume_nothing, _assume_equal_stay_equal, _assume_only_first_axes_change):
            narrow(tensors)
            rule = _try_symbols(forward, tensors)
            if rule is not None:
                return rule
    types = [ArrayType(tuple(map(int, shape)), dtype) for shape, dtype in map(type_of, tensors)]
    return ShapeRule(forward.callee.signature(forward, types, str(tensors[0].device)), {})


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
    """Return the rule from tracing the function with a JAX symbol for each of torch's, or None if that fails."""
    names: dict[str, str] = {}  # JAX's name for each of torch's symbols or expressions
    variables = {}
    for index, tensor in enumerate(tensors):
        for axis, extent in enumerate(tensor.shape):
            if _is_symbol(extent) and str(extent) not in names:
                name = f"n{len(names)}"
                names[str(extent)] = name
                variables[name] = (index, axis)
    if not variables:
        return None
    try:
        export = import_module("jax.export")
        # torch compiles the extents 0 and 1 separately.
        scope = export.SymbolicScope([f"{name} >= 2" for name in variables])
        types = []
        for shape, dtype in map(type_of, tensors):
            extents = ", ".join(names.get(str(extent), str(extent)) for extent in shape)
            types.append(ArrayType(export.symbolic_shape(extents, scope=scope), dtype))
        return ShapeRule(forward.callee.signature(forward, types, str(tensors[0].device)), variables)
    except Exception:  # the function may loop over an extent, for one; a real fault shows again with fixed extents
        return None
