"""Runs a NumPy function on another framework's arrays, and differentiates it with the user's `vjp`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._exchange.handover import to_numpy
from .._nests.containers import container_kind
from .._nests.to import Converter
from .._ops.convert import convert
from .calls import (
    ArrayType,
    Backward,
    Callee,
    Forward,
    Function,
    Outcome,
    Signature,
    Tape,
    convert_all,
    needs_result,
    type_of,
)
from .nests import framework_of, is_positional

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

    has_autodiff = False
    takes_gpu_arrays = False

    def __init__(
        self, fn: Callable[..., Any], result: Callable[..., Any] | None, vjp: Callable[..., Any] | None
    ) -> None:
        super().__init__(fn, result)
        self.vjp = vjp

    def run(
        self, function: Function, arrays: Sequence[Any], wanted: tuple[int, ...], tape: Tape, is_borrowed: bool
    ) -> Outcome:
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
        last = forward.input_names()[backward.wanted[-1]]
        if not is_positional(last):
            raise TypeError(
                f"the gradient of the keyword argument {last} was asked for, but vjp gives "
                "only those of positional arguments; pass it by position, or stop its gradient"
            )

    def pull_back(self, backward: Backward, inputs: list[Any], cotangents: list[Any]) -> list[Any]:
        assert self.vjp is not None
        assert isinstance(backward.parent, Forward)
        arguments, keywords = backward.parent.arguments_with(inputs)
        returned = self.vjp(arguments, backward.results.join(cotangents)[0], **keywords)
        if not isinstance(returned, tuple | list):
            raise TypeError(
                f"vjp must return a tuple with a nest or None for each of the {len(arguments)} positional arguments, "
                f"but returned a {type(returned).__name__}"
            )
        variables = [id(inputs[index]) for index in backward.wanted]
        gradients = _GradientCollector(set(variables)).collect(arguments, returned, "arguments")
        return [gradients.get(variable) for variable in variables]


class _GradientCollector:
    """Finds what `vjp` has returned for each of the `variables`, which are the ids of some arrays of the arguments."""

    def __init__(self, variables: set[int]) -> None:
        self.variables = variables
        # By the ids of two containers: those containers, which keeps the ids valid, and what `collect` has found there.
        self.seen: dict[tuple[int, int], tuple[Any, Any, dict[int, Any]]] = {}

    def collect(self, argument: Any, gradient: Any, name: str) -> dict[int, Any]:
        """Return the gradient of each variable in `argument`, summed over its places, by its id."""
        if gradient is None:
            return {}
        if id(argument) in self.variables:
            return {id(argument): _checked_gradient(gradient, argument, name)}
        pair = id(argument), id(gradient)
        if pair not in self.seen:
            sums: dict[int, Any] = {}
            for suffix, item, item_gradient in _pair_items(argument, gradient, name):
                for variable, term in self.collect(item, item_gradient, name + suffix).items():
                    sums[variable] = sums[variable] + term if variable in sums else term
            self.seen[pair] = argument, gradient, sums
        return self.seen[pair][2]


def _items_of(x: Any) -> list[tuple[str, Any]] | None:
    """Return each item of a container, after the suffix that reaches it, such as "['ids']". A leaf gives None."""
    kind = container_kind(x)
    return None if kind is None else kind(x).items


def _pair_items(argument: Any, gradient: Any, name: str) -> list[tuple[str, Any, Any]]:
    """Return the suffix of each item of `argument`, the item, and what `vjp` has returned for it. A leaf has none."""
    items = _items_of(argument)
    if items is None:
        return []
    gradient_items = _items_of(gradient)
    suffixes = [suffix for suffix, _ in items]
    if gradient_items is not None and isinstance(gradient, tuple | list) and not isinstance(argument, Mapping):
        by_suffix = dict(zip(suffixes, gradient, strict=False))  # A plain tuple may stand for a record.
    else:
        by_suffix = dict(gradient_items or ())
    if gradient_items is None or len(gradient_items) != len(items) or by_suffix.keys() != set(suffixes):
        found = f"a {type(gradient).__name__}" if gradient_items is None else [suffix for suffix, _ in gradient_items]
        raise ValueError(f"vjp must return a gradient or None for each of {suffixes} of {name}, but returned {found}")
    return [(suffix, item, by_suffix[suffix]) for suffix, item in items]


def _checked_gradient(gradient: Any, argument: Any, name: str) -> Any:
    """Return what `vjp` has given for one array, in that array's dtype, or raise if it cannot be its gradient."""
    array = to_numpy(_share(gradient, f"the gradient that vjp returned for {name}"))
    found, expected = type_of(array), type_of(argument)
    loses_imaginary_part = found.dtype._kind == "complex" != expected.dtype._kind
    if found.shape != expected.shape or loses_imaginary_part:
        raise ValueError(f"vjp returned {found} as the gradient of {name}, which is {expected}")
    return array if found.dtype is expected.dtype else convert(array, expected.dtype)
