"""Calls a JAX or NumPy function from code that torch.compile or `make_fx` traces, as one custom operator.

The operator takes a list of tensors, and a key that stands for everything else about one call in one trace. Only
tensors pass from the forward to the backward pass, so that runs the function again. For this, a Forward has one more
output, the number of its framework's settings. A Backward takes the outputs to check and that number after its inputs.

This module is loaded by the first such trace, since importing torch's compiler takes long.
"""

import itertools
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from .._exchange.frameworks.for_torch import to_torch_dtype
from .._nests.nests import Structure, split
from .._nests.to import Converter
from .._traceable.nests import ARRAY, Node, Splitter, join, value_node
from .._traceable.torch_internals import check_compiler_is_seen
from .calls import CALLEES, NO_TAPE, Backward, Forward, Function, Signature, Tape, checked_arrays, convert_all, type_of
from .in_torch import as_tensors
from .nests import name_arguments
from .symbolic_shapes import ShapeRule, find_shape_rule
from .torch_gradients import conjugate

_copy = Converter("torch", copy=True)


class _TensorSplitter(Splitter):
    """Splits the nests that torch.compile can follow. `is_traceable` turns False at anything else."""

    array_type: type = torch.Tensor

    def __init__(self) -> None:
        self.arrays = []
        self.is_traceable = True

    def split_leaf(self, x: Any) -> Node | None:
        if isinstance(x, self.array_type):
            self.arrays.append(x)
            return ARRAY
        if isinstance(x, (bool, int, float)):
            return value_node(guard_scalar(x))  # The key stands for this very number, so another one compiles again.
        if x is None or isinstance(x, (str, complex)):
            return value_node(x)
        return None

    def split_other(self, x: Any) -> Node:
        self.is_traceable = False
        return value_node(None)


def try_call(callee_id: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[bool, Any]:
    """Put a bridged call into the graph that is being traced. Return whether that was possible, and its results."""
    splitter = _TensorSplitter()
    root = splitter.split_arguments(arguments, keywords)
    # If torch.compile has given up on this function, it is running for real.
    if not (splitter.is_traceable and splitter.arrays and torch.compiler.is_dynamo_compiling()):
        return False, None
    key = _register_call(callee_id, root)
    tensors = _apply(key, splitter.arrays)
    axes = _varying_axes_of(key)
    if axes:
        _check_operator(key, [splitter.arrays[index].shape[axis] for index, axis in axes])
    return True, join(_structure_of_results(key), tensors)


def call(forward: Forward, arrays: Sequence[Any]) -> tuple[Structure, list[Any]]:
    """Put a call into the graph that `make_fx` is making. Return the structure of its results, and their tensors."""
    tensors = convert_all(lambda x, name: x if torch.is_tensor(x) else _copy(x, name), arrays, forward.input_names)
    forward.outlive_call()
    key = _register(forward)
    outputs = _apply(key, tensors)
    return _rule_of(key).structure, outputs


def _apply(key: str, tensors: list[Any]) -> list[Any]:
    """Return the results of a Forward. Those that its backward pass checks are copied, as the user may change them."""
    return [x.clone() if x.requires_grad else x for x in _operator(key, tensors)[:-1]]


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
        return self.rule.signature(self.rule.sizes(tensors))


# Nothing says when compiled code is dropped, so its calls stay here for good.
_calls: dict[str, _TracedCall] = {}
_settings: list[Any] = []  # each distinct value that `Callee.settings` has given to the operator


def _register(function: Function) -> str:
    """Return a new key for `function`.

    The key is random because Inductor's cache on disk knows an operator's call by its arguments. With a counter,
    another process would run code that was compiled for this function's shapes and dtypes.
    """
    key = uuid.uuid4().hex
    _calls[key] = _TracedCall(function)
    return key


class _Placeholder:
    """Stands for a tensor in a nest that goes from one walker to the other."""


class _ResultSplitter(_TensorSplitter):
    """Splits a nest of placeholders."""

    array_type = _Placeholder


def _register_forward(callee_id: str, root: Node) -> str:
    """Return a new key for a call of a bridge with the arguments that `root` describes."""
    check_compiler_is_seen()
    arguments, keywords = join(root, iter(_Placeholder, None))
    nests, names = (*arguments, *keywords.values()), name_arguments(len(arguments), keywords)
    structure, _ = split(nests, names, lambda x: type(x) is _Placeholder)
    return _register(Forward(CALLEES[callee_id], structure, tuple(keywords)))


def _rule_of(key: str) -> ShapeRule:
    """Return the rule for the shapes of a call's results, which tracing the operator has found."""
    rule = _calls[key].rule
    assert rule is not None
    return rule


def _find_structure(key: str) -> Node:
    """Return the node for a call's results."""
    structure = _rule_of(key).structure
    splitter = _ResultSplitter()
    placeholders = [_Placeholder() for _ in structure.paths]
    root = splitter.split(structure.join(placeholders)[0])
    if not splitter.is_traceable or splitter.arrays != placeholders:
        raise TypeError(
            "under torch.compile, a bridged function must return its arrays in dicts, lists, tuples, named tuples or "
            "dataclasses; return one of those, or call it outside the compiled code"
        )
    return root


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
    if key not in _calls:
        raise RuntimeError(
            "a graph that holds a bridged function runs only in the process that traced it; trace it here"
        )
    traced = _calls[key]
    function = traced.function
    expected = traced.signature(tensors)
    inputs: Sequence[Any] = tensors
    if traced.rule is None:
        inputs, tape = function.split_firsts(tensors[:-1])
        tape, extra = Tape(None, tape.firsts, _settings[int(tensors[-1])]), []
    else:
        traced.rule.check(traced.rule.sizes(tensors))
        tape, extra = NO_TAPE, [torch.tensor(_number_of(function.callee.settings()), device="cpu")]
    with torch.no_grad():
        outcome = function.callee.call(function, inputs, (), tape)
    arrays = checked_arrays(function, outcome, expected)
    results = as_tensors(function, expected.structure, arrays, is_new=outcome.is_new)
    return [
        model.new_zeros(shape, dtype=to_torch_dtype(dtype)) if x is None else x.to(model.device).contiguous()
        for x, model, (shape, dtype) in zip(results, _placed_like(function, tensors), expected.types, strict=False)
    ] + extra


def _number_of(settings: Any) -> int:
    """Return the index of these settings in `_settings`, after adding them if they are new."""
    if settings not in _settings:
        _settings.append(settings)
    return _settings.index(settings)


def _placed_like(function: Function, tensors: list[Any]) -> Iterable[Any]:
    """Return a tensor on the device of each output: its input for a gradient, and else the first on a GPU, if any."""
    if isinstance(function, Backward):
        return [tensors[index] for index in function.wanted]
    return itertools.repeat(next((x for x in tensors if x.device.type != "cpu"), tensors[0]))


def _run_on_fakes(key: str, tensors: list[Any]) -> list[Any]:
    """Return fake tensors like the operator's results."""
    traced = _calls[key]
    pairs = zip(_placed_like(traced.function, tensors), traced.signature(tensors).types, strict=False)
    results = [model.new_empty(shape, dtype=to_torch_dtype(dtype)) for model, (shape, dtype) in pairs]
    return results if traced.rule is None else [*results, tensors[0].new_empty((), dtype=torch.int64, device="cpu")]


def _check_sizes(key: str, sizes: list[int]) -> None:
    """Raise if the compiled code has wrong shapes for a call's results at these sizes.

    The main operator checks that too, but torch drops it where only the shapes of its results are used.
    """
    _rule_of(key).check(tuple(sizes))


def _save_for_backward(ctx: Any, inputs: tuple[str, list[Any]], output: list[Any]) -> None:
    """Keep what `_backward` needs. torch passes these arguments by name."""
    ctx.key, tensors = inputs
    ctx.count = len(tensors)
    ctx.save_for_backward(*tensors, *output)
    ctx.set_materialize_grads(False)  # Zeros for an unused result could turn into NaNs.


def _backward(context: Any, cotangents: list[Any]) -> tuple[None, list[Any]]:
    """Return None for the key, and the tensors' gradients, from another call of the operator.

    This is traced whether or not a backward pass follows. So a gradient that cannot be had raises only when it runs.
    """
    traced = _calls[context.key]
    if isinstance(traced.function, Backward):
        raise RuntimeError("a bridged function has no double backward inside a trace of torch's; call it outside")
    saved = context.saved_tensors
    inputs, (*outputs, settings) = saved[: context.count], saved[context.count :]
    wanted = tuple([index for index, is_needed in enumerate(context.needs_input_grad[1]) if is_needed])
    results = traced.signature(inputs)
    given = {index: conjugate(cotangent) for index, cotangent in enumerate(cotangents) if cotangent is not None}
    gradients: list[Any] = [None] * len(inputs)
    if not given:
        return None, gradients
    if not traced.function.callee.has_autodiff:
        given = {index: given[index] if index in given else torch.zeros_like(x) for index, x in enumerate(outputs)}
    key = _register_backward(context.key, results.structure, wanted, tuple(given))
    firsts = [outputs[index] for index in _calls[key].function.checked]
    for index, gradient in zip(wanted, _operator(key, [*inputs, *given.values(), *firsts, settings]), strict=True):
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
