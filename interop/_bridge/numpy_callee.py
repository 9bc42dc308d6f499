"""Runs a NumPy function on another framework's arrays, and differentiates it with the user's `vjp`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._array.dtype import describe_dtype
from .._exchange.handover import to_numpy
from .._ops.convert import convert
from .._ops.to import Converter
from .calls import (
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
from .nests import framework_of, items_of
from .structure import join

_share = Converter("tensor")
_copy = Converter("numpy", copy=True)


def _read_only_view(x: Any, name: str) -> Any:
    """Return a new read-only NumPy array for a host array, over the same memory where that is possible."""
    tensor = _share(x, name)
    # Reading gathers a JAX array from several GPUs on the host, so the Tensor would not show where it is.
    is_from_gpus = framework_of(x) == "jax" and any(device.platform != "cpu" for device in x.devices())
    if is_from_gpus or tensor.device != "cpu":
        raise TypeError(f"{name} is on a GPU, but a bridged NumPy function takes only host arrays; move it to the CPU")
    view = to_numpy(tensor)
    view.flags.writeable = False
    return view


def _read_only_copy(x: Any, name: str) -> Any:
    """Return a read-only NumPy copy of a host array."""
    copied = _copy(_read_only_view(x, name), name)
    copied.flags.writeable = False
    return copied


class NumPyCallee(Callee):
    """A NumPy function, which gets read-only arrays."""

    needs_every_cotangent = True
    takes_gpu_arrays = False

    def __init__(
        self, fn: Callable[..., Any], result: Callable[..., Any] | None, vjp: Callable[..., Any] | None
    ) -> None:
        super().__init__(fn, result)
        self.vjp = vjp

    def call(self, function: Function, arrays: Sequence[Any], *, is_borrowed: bool = False) -> Outcome:
        inputs = convert_all(_read_only_copy if is_borrowed else _read_only_view, arrays, function.input_names)
        return Outcome(*function.run(inputs))

    def own_copy(self, x: Any, name: str) -> Any:
        return _read_only_copy(x, name)

    def infer(self, forward: Forward, types: list[ArrayType], device: str) -> Signature:
        raise needs_result("those of a NumPy function cannot be found without its arguments' values")

    def check_differentiable(self, backward: Backward) -> None:
        forward = backward.parent
        if self.vjp is None:
            raise TypeError(
                "a gradient of a bridged NumPy function was asked for; give interop.bridge a function "
                "vjp=(arguments, cotangents), or stop the gradient with .detach() or jax.lax.stop_gradient"
            )
        if not isinstance(forward, Forward):
            raise TypeError(
                "a second-order gradient of a bridged NumPy function was asked for, but vjp gives only the first; "
                "write the function in JAX or torch"
            )
        last = backward.wanted[-1]
        if last >= len(forward.positional_names()):
            raise TypeError(
                f"the gradient of the keyword argument {forward.input_names()[last]} was asked for, but vjp gives "
                "only those of positional arguments; pass it by position, or stop its gradient"
            )

    def pull_back(self, backward: Backward, inputs: list[Any], cotangents: list[Any]) -> list[Any]:
        assert self.vjp is not None
        assert isinstance(backward.parent, Forward)
        arguments, keywords = join(backward.parent.structure, inputs)
        returned = self.vjp(arguments, join(backward.results, cotangents), **keywords)
        if not isinstance(returned, tuple | list):
            raise TypeError(
                f"vjp must return a tuple with a nest or None for each of the {len(arguments)} positional arguments, "
                f"but returned a {type(returned).__name__}"
            )
        gradients: dict[int, Any] = {id(inputs[index]): None for index in backward.wanted}
        for name, array, gradient in _pair_leaves(arguments, returned, "arguments"):
            if id(array) in gradients:
                gradient = _checked_gradient(gradient, array, name)
                earlier = gradients[id(array)]  # an uncommon container may hold one input twice
                gradients[id(array)] = gradient if earlier is None else earlier + gradient
        return list(gradients.values())


def _pair_leaves(argument: Any, gradient: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name of each leaf of `argument`, the leaf, and what `vjp` has returned for it unless that is None."""
    if gradient is None:
        return
    items = items_of(argument)
    if items is None:
        yield name, argument, gradient
        return
    gradient_items = items_of(gradient)
    suffixes = [suffix for suffix, _ in items]
    if gradient_items is not None and isinstance(gradient, tuple | list) and not isinstance(argument, Mapping):
        by_suffix = dict(zip(suffixes, gradient, strict=False))  # a plain tuple may stand for a record
    else:
        by_suffix = dict(gradient_items or ())
    if gradient_items is None or len(gradient_items) != len(items) or by_suffix.keys() != set(suffixes):
        found = f"a {type(gradient).__name__}" if gradient_items is None else [suffix for suffix, _ in gradient_items]
        raise ValueError(f"vjp must return a gradient or None for each of {suffixes} of {name}, but returned {found}")
    for suffix, item in items:
        yield from _pair_leaves(item, by_suffix[suffix], name + suffix)


def _checked_gradient(gradient: Any, argument: Any, name: str) -> Any:
    """Return what `vjp` has given for one array, in that array's dtype, or raise if it cannot be its gradient."""
    array = to_numpy(_share(gradient, f"the gradient that vjp returned for {name}"))
    found, expected = type_of(array), type_of(argument)
    loses_imaginary_part = describe_dtype(found.dtype).kind == "complex" != describe_dtype(expected.dtype).kind
    if found.shape != expected.shape or loses_imaginary_part:
        raise ValueError(f"vjp returned {found} as the gradient of {name}, which is {expected}")
    return array if found.dtype is expected.dtype else convert(array, expected.dtype)
