"""Calls a JAX or NumPy function from code that torch.compile traces, as one custom operator.

The operator takes a list of tensors, and a key that stands for everything else about one call in one trace. This
module is loaded by the first such trace, since importing torch's compiler takes long.
"""

import uuid
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from .._exchange.frameworks.for_torch import to_torch_dtype
from .calls import CALLEES, Backward, Forward, Function, Signature, checked_arrays, type_of
from .in_torch import as_tensors, conjugate
from .structure import ARRAY, Splitter, Structure, has_template, join, value_node
from .symbolic_shapes import ShapeRule, find_shape_rule


class _TensorSplitter(Splitter):
    """Splits the nests that torch.compile can follow. `is_traceable` turns False at anything else."""

    def __init__(self) -> None:
        self.arrays = []
        self.is_traceable = True

    def split_leaf(self, x: Any) -> Structure | None:
        if isinstance(x, torch.Tensor):
            self.arrays.append(x)
            return ARRAY
        if isinstance(x, (bool, int, float)):
            return value_node(guard_scalar(x))  # the key stands for this very number, so another one compiles again
        if x is None or isinstance(x, (str, complex)):
            return value_node(x)
        return None

    def split_other(self, x: Any) -> Structure:
        self.is_traceable = False
        return value_node(None)


def try_call(callee_id: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[bool, Any]:
    """Put a bridged call into the graph that is being traced. Return whether that was possible, and its results."""
    splitter = _TensorSplitter()
    structure = splitter.split_arguments(arguments, keywords)
    # If torch.compile has given up on this function, it is running for real.
    if not (splitter.is_traceable and splitter.arrays and torch.compiler.is_dynamo_compiling()):
        return False, None
    key = _register_call(callee_id, structure)
    tensors = _operator(key, splitter.arrays)
    axes = _varying_axes_of(key)
    if axes:
        _check_operator(key, [splitter.arrays[index].shape[axis] for index, axis in axes])
    return True, join(_structure_of_results(key), tensors)


class _TracedCall:
    """What one key stands for."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.rule: ShapeRule | None = None  # of a Forward, from the first time that it is traced

    def signature(self, tensors: Sequence[Any]) -> Signature:
        """Return what the call gives for these tensors, which may be fake."""
        if isinstance(self.function, Backward):
            return self.function.signature(list(map(type_of, tensors)))
        if self.rule is None:
            assert isinstance(self.function, Forward)
            self.rule = find_shape_rule(self.function, tensors)
            if has_template(self.rule.structure):
                raise TypeError(
                    "under torch.compile, a bridged function must return its arrays in dicts, lists, tuples, named "
                    "tuples or dataclasses; return one of those, or call it outside the compiled code"
                )
        return self.rule.signature(self.rule.sizes(tensors))


# Nothing says when compiled code is dropped, so its calls stay here for good.
_calls: dict[str, _TracedCall] = {}


def _register(function: Function) -> str:
    """Return a new key for `function`.

    The key is random because Inductor's cache on disk knows an operator's call by its arguments. With a counter,
    another process would run code that was compiled for this function's shapes and dtypes.
    """
    key = uuid.uuid4().hex
    _calls[key] = _TracedCall(function)
    return key


def _register_forward(callee_id: str, structure: Structure) -> str:
    """Return a new key for a call of a bridge with arguments of this structure."""
    return _register(Forward(CALLEES[callee_id], structure, is_cacheable=True))


def _rule_of(key: str) -> ShapeRule:
    """Return the rule for the shapes of a call's results, which tracing the operator has found."""
    rule = _calls[key].rule
    assert rule is not None
    return rule


def _find_structure(key: str) -> Structure:
    """Return the structure of a call's results."""
    return _rule_of(key).structure


def _find_varying_axes(key: str) -> tuple[tuple[int, int], ...]:
    """Return the index of the tensor and the axis for each size that a call's shapes are formulas in."""
    return tuple(_rule_of(key).variables.values())


# These run for real during the trace. They have second names because an old torch stores each one's result in this
# module, under the function's own name.
_register_call = torch.compiler.assume_constant_result(_register_forward)
_structure_of_results = torch.compiler.assume_constant_result(_find_structure)
_varying_axes_of = torch.compiler.assume_constant_result(_find_varying_axes)


def _run(key: str, tensors: list[Any]) -> list[Any]:
    """Run the operator on real tensors. Compiled code trusts their shapes, dtypes, strides and device."""
    traced = _calls[key]
    function = traced.function
    expected = traced.signature(tensors)
    if traced.rule is not None:
        traced.rule.check(traced.rule.sizes(tensors))
    with torch.no_grad():
        outcome = function.callee.call(function, tensors)
    arrays = checked_arrays(function, outcome, expected)
    results = as_tensors(function, expected.structure, arrays, is_new=outcome.is_new)
    device = tensors[0].device
    return [
        torch.zeros(shape, dtype=to_torch_dtype(dtype), device=device) if x is None else x.to(device).contiguous()
        for x, (shape, dtype) in zip(results, expected.types, strict=True)
    ]


def _run_on_fakes(key: str, tensors: list[Any]) -> list[Any]:
    """Return fake tensors like the operator's results."""
    types = _calls[key].signature(tensors).types
    return [tensors[0].new_empty(shape, dtype=to_torch_dtype(dtype)) for shape, dtype in types]


def _check_sizes(key: str, sizes: list[int]) -> None:
    """Raise if the compiled code has wrong shapes for a call's results at these sizes.

    The main operator checks that too, but torch drops it where only the shapes of its results are used.
    """
    _rule_of(key).check(tuple(sizes))


def _save_for_backward(ctx: Any, inputs: tuple[str, list[Any]], output: list[Any]) -> None:
    """Keep what `_backward` needs. torch passes these arguments by name."""
    ctx.key, tensors = inputs
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)  # zeros for an unused result could turn into NaNs


def _backward(context: Any, cotangents: list[Any]) -> tuple[None, list[Any]]:
    """Return None for the key, and the tensors' gradients, from another call of the operator.

    This is traced whether or not a backward pass follows. So a gradient that cannot be had raises only when it runs.
    """
    traced = _calls[context.key]
    inputs = list(context.saved_tensors)
    wanted = tuple([index for index, is_needed in enumerate(context.needs_input_grad[1]) if is_needed])
    results = traced.signature(inputs)
    given = {index: conjugate(cotangent) for index, cotangent in enumerate(cotangents) if cotangent is not None}
    gradients: list[Any] = [None] * len(inputs)
    if not given:
        return None, gradients
    if traced.function.callee.needs_every_cotangent:
        given = {
            index: given[index] if index in given else inputs[0].new_zeros(shape, dtype=to_torch_dtype(dtype))
            for index, (shape, dtype) in enumerate(results.types)
        }
    key = _register_backward(context.key, results.structure, wanted, tuple(given))
    outputs = _operator(key, [*inputs, *given.values()])
    for index, gradient in zip(wanted, outputs, strict=True):
        gradients[index] = conjugate(gradient)
    return None, gradients


def _register_backward(parent_key: str, results: Structure, wanted: tuple[int, ...], given: tuple[int, ...]) -> str:
    """Return the key for a call's backward pass. It is the same each time, as some backends ask on every step."""
    key = f"{parent_key} {wanted} {given}"
    if key not in _calls:
        _calls[key] = _TracedCall(Backward(_calls[parent_key].function, results, wanted, given))
    return key


# A CUDA graph would replay the operator without running the function.
_TAGS = {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
_operator = torch.library.custom_op(
    "interop::bridge", _run, mutates_args=(), schema="(str key, Tensor[] tensors) -> Tensor[]", **_TAGS
)
_operator.register_fake(_run_on_fakes)
_operator.register_autograd(_backward, setup_context=_save_for_backward)

_check_operator = torch.library.custom_op(
    "interop::check_bridge_sizes", _check_sizes, mutates_args=(), schema="(str key, SymInt[] sizes) -> ()", **_TAGS
)
_check_operator.register_fake(lambda key, sizes: None)
torch.fx.node.has_side_effect(torch.ops.interop.check_bridge_sizes.default)
