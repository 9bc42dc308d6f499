"""What every pair of frameworks shares: a call as a function from a list of arrays to a list of arrays.

A `Forward` is the user's function, with all its arguments fixed but the arrays. A `Backward` is the gradient of a
Forward, or of another Backward, which is how higher orders come about. A caller runs either through the `Callee`.

A call whose gradient may be asked for leaves a `Tape`. With a *pullback* on it, which maps cotangents to gradients, the
Backward runs none of the user's function. Without one, it runs the function again and checks that the results agree.
"""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar
from weakref import WeakValueDictionary

from .._array.dtype import DType, as_dtype
from .._batches.spec import TensorSpec
from .._nests.nests import Structure, split
from .nests import split_results, split_specs
from .reruns import changed_error

_T = TypeVar("_T")

GRADIENTS, _ = split((), (), bool)  # stands for the results of a Backward, which are always a plain list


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


class Pullback(Protocol):
    """The derivative of one run of a Function, in the callee's framework."""

    def __call__(self, inputs: Sequence[Any], given: tuple[int, ...], cotangents: Sequence[Any]) -> list[Any]:
        """Return a gradient or None for each wanted input, from the cotangents of the outputs numbered `given`."""


class Tape(NamedTuple):
    """What a call has left for its backward pass."""

    pullback: Any = None  # a Pullback
    firsts: Mapping[int, Any] | None = None  # by their indices, the outputs that another run must give again
    settings: Any = None  # what `Callee.settings` gave at the call
    program: Any = None  # for a jitted function, the `jax_programs.Program` that was run
    failure: Exception | None = None  # what the function raised when it was differentiated


NO_TAPE = Tape()


class Outcome(NamedTuple):
    """The finished results of a call."""

    structure: Structure
    arrays: list[Any]  # a Backward has None for the gradient of an input that is not used
    is_new: bool = False  # whether they are host memory that nothing else holds, so that the caller need not copy them
    tape: Tape = NO_TAPE


class Callee:
    """A user's function, and the way to run and differentiate it in its own framework."""

    has_autodiff = True  # without it, gradients come from `vjp`, which needs every cotangent and no second run
    takes_gpu_arrays = True
    has_symbolic_shapes = False  # whether `infer` takes JAX's symbolic extents

    def __init__(self, fn: Callable[..., Any], result: Callable[..., Any] | None) -> None:
        self.fn = fn
        self.result = result
        self.compiled: dict[Hashable, Any] = {}  # what has been jitted for it

    def call(
        self,
        function: "Function",
        arrays: Sequence[Any],
        wanted: tuple[int, ...] = (),
        tape: Tape = NO_TAPE,
        *,
        is_borrowed: bool = False,
    ) -> Outcome:
        """Run `function` on another framework's arrays. With `is_borrowed`, their memory is freed after the call.

        `wanted` has the indices of the inputs whose gradients may be asked for. A Backward needs its parent's `tape`.
        """
        if tape.failure is not None:
            raise tape.failure
        try:
            return self.run(function, arrays, wanted, tape, is_borrowed)
        except Exception as error:
            if not (wanted and self.has_autodiff and isinstance(function, Forward)):
                raise
            failure = error
        # A function that cannot be differentiated, such as a metric, is at fault only if a gradient reaches it.
        return self.run(function, arrays, (), NO_TAPE, is_borrowed)._replace(tape=Tape(failure=failure))

    def run(
        self, function: "Function", arrays: Sequence[Any], wanted: tuple[int, ...], tape: Tape, is_borrowed: bool
    ) -> Outcome:
        """Convert the arrays, run `function` on them, and wait until it has finished."""
        raise NotImplementedError

    def own_copy(self, x: Any, name: str) -> Any:
        """Return an array of the callee's framework that keeps the values of `x`, whatever then happens to `x`."""
        raise NotImplementedError

    def record(
        self, function: "Function", inputs: list[Any], wanted: tuple[int, ...]
    ) -> tuple[Structure, list[Any], Pullback]:
        """Run `function` on the callee's own arrays, and return its results and their pullback."""
        raise NotImplementedError

    def pull_back(self, backward: "Backward", inputs: list[Any], cotangents: list[Any]) -> list[Any]:
        """Return what `Backward.run` does, by running the parent again. Gradients are in JAX's convention."""
        parent, given = backward.parent, backward.given
        structure, outputs, pullback = self.record(parent, inputs, backward.wanted)
        if isinstance(parent, Backward):
            return pullback(inputs, given, cotangents) + outputs[len(parent.wanted) :]
        order = _order_of(backward.results, structure)
        for index, cotangent in zip(given, cotangents, strict=True):
            if type_of(outputs[order[index]]) != type_of(cotangent):
                raise changed_error(backward.results.paths[index])
        given = tuple([order[index] for index in given])
        return pullback(inputs, given, cotangents) + [outputs[index] for index in given]

    def check_differentiable(self, backward: "Backward") -> None:
        """Raise if it is known before running that the gradients cannot be had."""

    def settings(self) -> Any:
        """Return the framework's present settings, if a later run for the gradient must be given them again."""
        return None

    def seen_as(self, dtype: DType, name: str) -> DType:
        """Return the dtype in which `fn` gets an array of `dtype`, which errors call `name`."""
        return dtype

    def infer(self, forward: "Forward", types: list[ArrayType], device: str) -> Signature:
        """Find out what `forward` returns for arrays of these types on `device`, or raise."""
        raise NotImplementedError

    def signature(self, forward: "Forward", types: list[ArrayType], device: str) -> Signature:
        """Return what `forward` gives for the caller's arrays of these types: by `result` if there is one."""
        names = forward.input_names()
        types = [ArrayType(shape, self.seen_as(dtype, name)) for (shape, dtype), name in zip(types, names, strict=True)]
        if self.result is None:
            structure, types = self.infer(forward, types, device)
        else:
            arguments, keywords = forward.arguments_with([TensorSpec(shape, dtype) for shape, dtype in types])
            structure, specs = split_specs(self.result(*arguments, **keywords))
            types = list(map(type_of, specs))
        return Signature(structure.emptied(), types)


# Each living bridge's callee, by an id. A string can pass through torch.compile where an object cannot.
CALLEES: WeakValueDictionary[str, Callee] = WeakValueDictionary()

RESULT_ADVICE = (
    "give interop.bridge a function result=, which gets a TensorSpec for each array argument and returns one for each "
    "result"
)


def needs_result(reason: str) -> TypeError:
    """Return the error for a traced call whose results' shapes are not known."""
    return TypeError(f"a trace needs the shapes of a bridged function's results, but {reason}; {RESULT_ADVICE}")


class Function:
    """A function from a list of arrays to a list of arrays, in the callee's framework."""

    callee: Callee
    compiled: dict[Hashable, Any]  # what has been jitted for this one alone
    checked: tuple[int, ...] = ()  # the outputs of the Forward that running this computes again
    has_run_unasked = False  # whether a torch callee has already looked for the modules that this uses

    @property
    def key(self) -> Hashable:
        """A value that is equal for Functions of one callee that do the same; None if that cannot be told."""
        raise NotImplementedError

    @property
    def forward(self) -> "Forward":
        """The call of which this is a gradient, of any order, or this itself."""
        raise NotImplementedError

    def run(self, arrays: list[Any]) -> tuple[Structure, list[Any]]:
        """Return the structure of the results, and their arrays."""
        raise NotImplementedError

    def input_names(self) -> list[str]:
        """Return what errors call each input."""
        raise NotImplementedError

    def output_names(self, structure: Structure) -> list[str]:
        """Return what errors call each output, for results of this structure."""
        raise NotImplementedError

    def split_firsts(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Tape]:
        """Return the inputs and the tape of a traced call, whose last operands are the first `checked` outputs."""
        if not self.checked:
            return operands, NO_TAPE
        count = len(operands) - len(self.checked)
        return operands[:count], Tape(firsts=dict(zip(self.checked, operands[count:], strict=True)))

    def without_compiled(self) -> Self:
        """Return a copy that does the same, and from which no jitted function can be reached.

        JAX keeps what it has compiled for as long as the jitted function lives. If that led back to the function,
        neither would be freed, nor would the user's function and all that it holds.
        """
        function = copy.copy(self)
        function.callee = copy.copy(self.callee)
        function.compiled, function.callee.compiled = {}, {}
        if isinstance(function, Backward):
            function.parent = function.parent.without_compiled()
        return function


class Forward(Function):
    """The user's function. `structure` is that of its positional arguments, and then of those with these `keywords`."""

    def __init__(self, callee: Callee, structure: Structure, keywords: tuple[str, ...]) -> None:
        self.callee = callee
        self.structure = structure
        self.keywords = keywords
        self.compiled = {}

    @property
    def key(self) -> Hashable:
        return self.structure.key

    @property
    def forward(self) -> "Forward":
        return self

    def outlive_call(self) -> None:
        """Let go of the caller's arrays, and keep the other arguments as they are now."""
        self.structure = self.structure.emptied()

    def arguments_with(self, arrays: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and the keyword arguments, with `arrays` in them."""
        nests = self.structure.join(arrays)
        count = len(nests) - len(self.keywords)
        return tuple(nests[:count]), dict(zip(self.keywords, nests[count:], strict=True)) if self.keywords else {}

    def run(self, arrays: list[Any]) -> tuple[Structure, list[Any]]:
        arguments, keywords = self.arguments_with(arrays)
        return split_results(self.callee.fn(*arguments, **keywords))

    def input_names(self) -> list[str]:
        return self.structure.paths

    def output_names(self, structure: Structure) -> list[str]:
        return structure.paths


class Backward(Function):
    """The gradients of `parent`. The inputs are the parent's, followed by cotangents.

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
        self.compiled = {}
        if self.callee.has_autodiff:
            self.checked = parent.checked if isinstance(parent, Backward) else given

    @property
    def key(self) -> Hashable:
        parent_key = self.parent.key
        return None if parent_key is None else (parent_key, tuple(self.results.paths), self.wanted, self.given)

    @property
    def forward(self) -> Forward:
        return self.parent.forward

    def of(self, forward: Forward) -> "Backward":
        """Return the same gradient of another function, which does what this one's Forward does."""
        parent = self.parent.of(forward) if isinstance(self.parent, Backward) else forward
        return Backward(parent, self.results, self.wanted, self.given)

    def run(self, arrays: list[Any]) -> tuple[Structure, list[Any]]:
        """Return the gradients, followed by the `checked` outputs as this run has computed them."""
        self.callee.check_differentiable(self)
        count = len(arrays) - len(self.given)
        return GRADIENTS, self.callee.pull_back(self, arrays[:count], arrays[count:])

    def rerun_outputs(self, outputs: list[Any], tape: Tape) -> list[tuple[str, Any, Any]]:
        """Return the name, the first value and the value among the `outputs` of `run`, for each checked output."""
        if isinstance(self.parent, Backward):
            return self.parent.rerun_outputs(outputs, tape)
        assert tape.firsts is not None
        again = outputs[-len(self.checked) :]
        return [(self.results.paths[i], tape.firsts[i], x) for i, x in zip(self.checked, again, strict=True)]

    def signature(self, types: Sequence[ArrayType]) -> Signature:
        """Return what this gives for inputs of these types: each gradient is like its input."""
        return Signature(GRADIENTS, [types[index] for index in self.wanted])

    def input_names(self) -> list[str]:
        outputs = self.parent.output_names(self.results)
        return self.parent.input_names() + [f"the cotangent of {outputs[index]}" for index in self.given]

    def output_names(self, structure: Structure) -> list[str]:
        inputs = self.parent.input_names()
        return [f"the gradient of {inputs[index]}" for index in self.wanted]


def _order_of(expected: Structure, found: Structure) -> Sequence[int]:
    """Return where in `found` each array of `expected` is. Their dicts may be in different orders."""
    if found.paths == expected.paths:
        return range(len(found.paths))
    if sorted(found.paths) != sorted(expected.paths):
        raise ValueError(
            f"a bridged function returned the arrays {found.paths}, but {expected.paths} were expected; "
            "it must return the same nest each time, and result= must describe that nest"
        )
    positions = {path: position for position, path in enumerate(found.paths)}
    return [positions[path] for path in expected.paths]


def checked_arrays(function: Function, outcome: Outcome, expected: Signature) -> list[Any]:
    """Return the arrays of an outcome in the order that a trace expects, or raise if they are of other types."""
    arrays = outcome.arrays
    if outcome.structure.paths != expected.structure.paths:
        arrays = [arrays[position] for position in _order_of(expected.structure, outcome.structure)]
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


def remembered(cache: dict[Hashable, _T], key: Hashable, make: Callable[[], _T], limit: int) -> _T:
    """Return what `make` has given for this key. The cache keeps only its latest `limit` keys."""
    found = cache.get(key)
    if found is None:
        found = cache[key] = make()
        for oldest in list(cache)[:-limit]:
            cache.pop(oldest, None)
    return found


def convert_all(convert: Callable[[Any, str], Any], arrays: Sequence[Any], names: Callable[[], list[str]]) -> list[Any]:
    """Return `convert(array, name)` for each array that is not None.

    Working out the names may take longer than converting, so that is done only for a second try after an error.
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
            error.add_note(f"interop.bridge was converting {name}")
            raise
    return converted
