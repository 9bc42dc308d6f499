"""Splits a call's arguments and results into their arrays and a `Structure`, outside torch.compile's traces."""

from collections.abc import Iterable, Sequence
from typing import Any

from numpy import generic, ndarray

from .._array.dtype import as_dtype
from .._array.errors import is_no_numbers
from .._batches.spec import TensorSpec
from .._exchange.reading import reader_of
from .._nests.nests import Structure, split
from .._nests.packed import Packed
from .._nests.to import Converter, to

_view_or_copy = Converter("tensor")


def framework_of(x: Any) -> str | None:
    """Return "torch", "jax" or "numpy" for an array of one of those, and None for anything else."""
    library = reader_of(x).library
    return library if library in ("torch", "jax", "numpy") else None


class Arrays:
    """The arrays of some nests. That of any library but torch, JAX and NumPy is listed as a Tensor.

    Attributes:
        frameworks: For each array, what `framework_of` gives.
        structure: All the rest of the nests.
    """

    def __init__(self, nests: Sequence[Any], names: Sequence[str], *, takes_scalars: bool) -> None:
        self.takes_scalars = takes_scalars
        self.has_batches = True
        while self.has_batches:
            self.has_batches = False
            self.arrays: list[Any] = []
            self.frameworks: list[str | None] = []
            self.structure, _ = split(nests, names, self.add_if_array)
            if self.has_batches:
                nests = self.structure.join(self.arrays)

    def add_if_array(self, x: Any) -> bool:
        """Add a leaf to `arrays` if it is an array of numbers, and say whether it is. A Packed adds its contents."""
        if isinstance(x, generic) and not self.takes_scalars:
            return False
        framework = framework_of(x)
        if type(x) is Packed:
            x, self.has_batches = to(x, "tensor"), True
        elif framework != "torch":
            try:
                if framework is None:
                    x = _view_or_copy(x, "x")
                elif framework == "jax":
                    reader_of(x).is_native(x, "x")
                else:
                    as_dtype(x.dtype)
            except Exception as error:  # Any other fault comes up again in the conversion, which knows the leaf's name.
                if is_no_numbers(error):
                    return False
        self.arrays.append(x)
        self.frameworks.append(framework)
        return True


def name_arguments(count: int, keywords: Iterable[str]) -> list[str]:
    """Return what errors call each of `count` positional arguments, and then each keyword argument."""
    names = [f"arguments[{index}]" for index in range(count)]
    return names + [f"keywords[{name!r}]" if name.startswith("arguments") else name for name in keywords]


def with_scalars(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments with a scalar for each NumPy array of rank 0, which is what torch.compile makes of one."""
    nests, names = (*arguments, *keywords.values()), name_arguments(len(arguments), keywords)
    structure, arrays = split(nests, names, lambda x: type(x) is ndarray and x.ndim == 0)
    if not arrays:
        return arguments, keywords
    joined = structure.join([x[()] for x in arrays])
    return tuple(joined[: len(arguments)]), dict(zip(keywords, joined[len(arguments) :], strict=True))


def is_positional(path: str) -> bool:
    """Say whether a path leads into a positional argument."""
    return path.startswith("arguments[")


def split_results(results: Any) -> tuple[Structure, list[Any]]:
    """Return the structure and the arrays of what a function has returned, which must be arrays and None."""
    found = Arrays((results,), ("result",), takes_scalars=True)
    for path, value in found.structure.other_items():
        raise TypeError(
            f"a bridged function must return arrays and None, but {path} is of type {type(value).__name__}; "
            "return it as an array, or leave it out"
        )
    return found.structure, found.arrays


def split_specs(results: Any) -> tuple[Structure, list[TensorSpec]]:
    """Return the structure and the TensorSpecs of what a bridge's `result` has returned, after checking them."""
    structure, specs = split((results,), ("result",), lambda x: isinstance(x, TensorSpec), TensorSpec)
    for path, value in structure.other_items():
        raise TypeError(
            f"the bridge's result= must return TensorSpecs and None, but gave a {type(value).__name__} for {path}; "
            "return interop.TensorSpec(shape, dtype)"
        )
    for path, spec in zip(structure.paths, specs, strict=True):
        if spec.is_dynamic or spec.dtype is None:
            raise ValueError(f"the bridge's result= must give whole shapes and dtypes, but gave {spec} for {path}")
    return structure, specs
