"""What every pair of frameworks shares: a call as a function from a list of arrays to a list of arrays.

A `Forward` is the user's function, with all its arguments fixed but the arrays. A `Backward` is the gradient of a
Forward, or of another Backward, which is how higher orders come about. A caller runs either through the `Callee`.
"""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

from .._array.dtype import DType, as_dtype
from .._toolkit.spec import TensorSpec
from .nests import split_results, split_specs
from .structure import Structure, array_paths, join

GRADIENTS: Structure = ("gradients", None, ())  # stands for the results of a Backward, which are always a plain list


class ArrayType(NamedTuple):
    """An array's shape and dtype. Under torch.compile, an extent may be a symbol."""

    shape: tuple[Any, ...]
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.shape}"


def type_of(x: Any) -> ArrayType:
    """Return the shape and the dtype of a torch, JAX or NumPy array, a tracer or a Tensor."""
    return ArrayType(tuple(x.shape), as_dtype(x.dtype))


class Signature(NamedTuple):
    """What a traced call is expected to return."""

    structure: Structure
    types: list[ArrayType]


class Outcome(NamedTuple):
    """The finished results of a call."""

    structure: Structure
    arrays: list[Any]  # a Backward has None for the gradient of an input that is not used
    is_new: bool = False  # whether they are host memory that nothing else holds, so that the caller need not copy them


class Callee:
    """A user's function, and the way to run and differentiate it in its own framework."""

    needs_every_cotangent = False  # even for the results that are integers or are not used
    takes_gpu_arrays = True
    has_symbolic_shapes = False  # whether `infer` takes JAX's symbolic extents

    def __init__(self, fn: Callable[..., Any], result: Callable[..., Any] | None) -> None:
        self.fn = fn
        self.result = result
        self.callbacks: dict[Hashable, Any] = {}  # what `in_jax` has built for it

    def call(self, function: "Function", arrays: Sequence[Any], *, is_borrowed: bool = False) -> Outcome:
        """Run `function` on another framework's arrays. With `is_borrowed`, their memory is freed after the call."""
        raise NotImplementedError

    def own_copy(self, x: Any, name: str) -> Any:
        """Return an array of the callee's framework that keeps the values of `x`, whatever then happens to `x`."""
        raise NotImplementedError

    def pull_back(self, backward: "Backward", inputs: list[Any], cotangents: list[Any]) -> list[Any]:
        """Return the gradient, in JAX's convention, or None for each input that `backward` wants.

        All arrays are the callee's own.
        """
        raise NotImplementedError

    def check_differentiable(self, backward: "Backward") -> None:
        """Raise if it is known before running that the gradients cannot be had."""

    def caches_by_equality(self, objects: list[Any]) -> bool:
        """Say whether `fn` itself takes each of these arguments to be the same as any that is equal to it."""
        return False

    def seen_as(self, dtype: DType) -> DType:
        """Return the dtype in which `fn` gets an array of `dtype`."""
        return dtype

    def infer(self, forward: "Forward", types: list[ArrayType], device: str) -> Signature:
        """Find out what `forward` returns for arrays of these types on `device`, or raise `needs_result`."""
        raise NotImplementedError

    def signature(self, forward: "Forward", types: list[ArrayType], device: str) -> Signature:
        """Return what `forward` gives for the caller's arrays of these types: by `result` if there is one."""
        types = [ArrayType(shape, self.seen_as(dtype)) for shape, dtype in types]
        if self.result is None:
            return self.infer(forward, types, device)
        arguments, keywords = join(forward.structure, [TensorSpec(shape, dtype) for shape, dtype in types])
        structure, specs = split_specs(self.result(*arguments, **keywords))
        return Signature(structure, list(map(type_of, specs)))


# Each living bridge's callee, by an id. A string can pass through torch.compile where an object cannot.
CALLEES: WeakValueDictionary[str, Callee] = WeakValueDictionary()


def needs_result(reason: str) -> TypeError:
    """Return the error for a traced call whose results' shapes are not known."""
    return TypeError(
        f"a trace needs the shapes of a bridged function's results, but {reason}; give interop.bridge a function "
        "result=, which gets a TensorSpec for each array argument and returns one for each result"
    )


class Function:
    """A function from a list of arrays to a list of arrays, in the callee's framework."""

    callee: Callee
    key: Hashable  # is equal for Functions of one callee that do the same; None if that cannot be told
    callbacks: dict[Hashable, Any]  # what `in_jax` has built for this one alone

    def run(self, arrays: list[Any]) -> tuple[Structure, list[Any]]:
        """Return the structure of the results, and their arrays."""
        raise NotImplementedError

    def input_names(self) -> list[str]:
        """Return what errors call each input."""
        raise NotImplementedError

    def output_names(self, structure: Structure) -> list[str]:
        """Return what errors call each output, for results of this structure."""
        raise NotImplementedError

    def without_callbacks(self) -> Self:
        """Return a copy that does the same, and from which no callback can be reached.

        JAX keeps what it has compiled for as long as the jitted callback lives. If that led back to the callback,
        neither would be freed, nor would the user's function and all that it holds.
        """
        function = copy.copy(self)
        function.callee = copy.copy(self.callee)
        function.callbacks, function.callee.callbacks = {}, {}
        if isinstance(function, Backward):
            function.parent = function.parent.without_callbacks()
        return function


class Forward(Function):
    """The user's function. `structure` is that of the pair of its positional arguments and its keywords."""

    had_x64: bool | None = None  # for a JAX function, the value of jax_enable_x64 when it last ran

    def __init__(self, callee: Callee, structure: Structure, *, is_cacheable: bool) -> None:
        self.callee = callee
        self.structure = structure
        self.key = structure if is_cacheable else None
        self.callbacks = {}

    def run(self, arrays: list[Any]) -> tuple[Structure, list[Any]]:
        arguments, keywords = join(self.structure, arrays)
        return split_results(self.callee.fn(*arguments, **keywords))

    def positional_names(self) -> list[str]:
        """Return what errors call each array among the positional arguments. Those are the first inputs."""
        _, _, (arguments, _) = self.structure
        return array_paths(arguments, "arguments")

    def input_names(self) -> list[str]:
        _, _, (_, (_, keywords, values)) = self.structure
        names = self.positional_names()
        for keyword, value in zip(keywords, values, strict=True):
            names += array_paths(value, keyword)
        return names

    def output_names(self, structure: Structure) -> list[str]:
        return array_paths(structure, "result")


class Backward(Function):
    """The gradients of `parent`, which runs again. The inputs are the parent's, followed by cotangents.

    Attributes:
        results: The structure of the parent's results, as the caller has seen them.
        wanted: The indices of the parent's inputs whose gradients are the outputs.
        given: The indices of the parent's outputs whose cotangents are inputs.
    """

    def __init__(self, parent: Function, results: Structure, wanted: tuple[int, ...], given: tuple[int, ...]) -> None:
        self.callee = parent.callee
        self.parent = parent
        self.results = results
        self.wanted = wanted
        self.given = given
        self.key = None if parent.key is None else (parent.key, results, wanted, given)
        self.callbacks = {}

    def run(self, arrays: list[Any]) -> tuple[Structure, list[Any]]:
        self.callee.check_differentiable(self)
        count = len(arrays) - len(self.given)
        return GRADIENTS, self.callee.pull_back(self, arrays[:count], arrays[count:])

    def run_parent(self, inputs: list[Any], variables: Sequence[Any]) -> list[Any]:
        """Run the parent with `variables` for the wanted inputs, and return the outputs that have cotangents."""
        inputs = inputs.copy()
        for index, variable in zip(self.wanted, variables, strict=True):
            inputs[index] = variable
        structure, outputs = self.parent.run(inputs)
        outputs = _in_order_of(self.results, structure, outputs)
        return [outputs[index] for index in self.given]

    def signature(self, types: Sequence[ArrayType]) -> Signature:
        """Return what this gives for inputs of these types: each gradient is like its input."""
        return Signature(GRADIENTS, [types[index] for index in self.wanted])

    def input_names(self) -> list[str]:
        outputs = self.parent.output_names(self.results)
        return self.parent.input_names() + [f"the cotangent of {outputs[index]}" for index in self.given]

    def output_names(self, structure: Structure) -> list[str]:
        inputs = self.parent.input_names()
        return [f"the gradient of {inputs[index]}" for index in self.wanted]


def _in_order_of(expected: Structure, structure: Structure, arrays: list[Any]) -> list[Any]:
    """Return the arrays of a function's results in the order of `expected`, whose dicts may have another order."""
    if structure == expected:
        return arrays
    expected_paths = array_paths(expected, "result")
    by_path = dict(zip(array_paths(structure, "result"), arrays, strict=True))
    if by_path.keys() != set(expected_paths):
        raise ValueError(
            f"a bridged function returned the arrays {list(by_path)}, but {expected_paths} were expected; "
            "it must return the same nest each time, and result= must describe that nest"
        )
    return [by_path[path] for path in expected_paths]


def checked_arrays(function: Function, outcome: Outcome, expected: Signature) -> list[Any]:
    """Return the arrays of an outcome in the order that a trace expects, or raise if they are of other types."""
    arrays = _in_order_of(expected.structure, outcome.structure, outcome.arrays)
    for index, (array, expected_type) in enumerate(zip(arrays, expected.types, strict=True)):
        if array is not None and type_of(array) != expected_type:
            advice = "in a trace, shapes must not depend on the arguments' values, and result= must give them exactly"
            if type_of(array).shape == expected_type.shape:
                advice = "have the function cast it, or give its dtype with result="
            raise ValueError(
                f"a bridged function's {function.output_names(expected.structure)[index]} is {type_of(array)}, but "
                f"the trace expects {expected_type}; {advice}"
            )
    return arrays


def convert_all(convert: Callable[[Any, str], Any], arrays: Sequence[Any], names: Callable[[], list[str]]) -> list[Any]:
    """Return `convert(array, name)` for each array that is not None.

    Working out the names would take longer than converting, so that is done only for a second try after an error.
    """
    try:
        return [None if array is None else convert(array, "x") for array in arrays]
    except Exception:
        pass
    converted = []
    for array, name in zip(arrays, names(), strict=True):
        try:
            converted.append(None if array is None else convert(array, name))
        except Exception as error:
            note = f"interop.bridge was converting {name}"
            if "dtype=" in str(error):
                note += "; it has no dtype= itself, so cast the array first, as with interop.to"
            error.add_note(note)
            raise
    return converted
