"""`Checkpoint`, the mapping from names to Weights that stands for a published model."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any, final

from .._array.dtype import describe_dtype
from .._array.tensor import Tensor
from .._array.types import Array
from .._exchange.lazy import LazyArray, load
from .._ops.convert import convert
from .._ops.narrowing import check_fits
from .._ops.result import Result
from ._stored_tensors import File
from ._weight import Weight

_COMPARED_ELEMENTS = 1 << 20  # the most that are read at once to compare two weights
_LISTED_NAMES = 5  # the most that an error spells out


@final
class Checkpoint(Mapping[str, Weight]):
    """A read-only mapping from names to `Weight`s, as `checkpoints.open` returns it.

    It holds the model's own weights, not their stored parts: a quantised layer's codes and scales appear as one
    `weight`, with the name and the axis order of the unquantised model. `interop.to` reads it into a dict of arrays,
    and `load_into` fills arrays that you have already.

    Example:
        >>> from interop import checkpoints
        >>> checkpoints.save("mapped", {"norm.weight": np.float32([1, 2])})
        >>> model = checkpoints.open("mapped")
        >>> list(model), model.scheme
        (['norm.weight'], None)
        >>> interop.to(model, "numpy")["norm.weight"].tolist()
        [1.0, 2.0]
    """

    def __init__(
        self,
        weights: dict[str, Weight],
        scheme: str | None,
        config: dict[str, Any],
        files: list[File],
        folder: str | None,
    ) -> None:
        self._weights = weights
        self._scheme = scheme
        self._config = config
        self._files = files  # those that hold the weights
        self._folder = folder  # the one that holds its config.json, or None if it has no such file

    @property
    def scheme(self) -> str | None:
        """How the model is quantised: the config's `quant_method`, "mlx" or "gguf", or None if nothing is quantised."""
        return self._scheme

    @property
    def config(self) -> dict[str, Any]:
        """The contents of `config.json`, or GGUF's metadata. It is empty if there is neither."""
        return self._config

    def __getitem__(self, name: str) -> Weight:
        return self._weights[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"<Checkpoint of {len(self):,} weights, {self.scheme or 'not quantised'}>"

    def load_into(self, arrays: Mapping[str, Array], *, strict: bool = True) -> tuple[list[str], list[str]]:
        """Read the weights into existing arrays of the same names, casting each to its array's dtype.

        Every name, shape and dtype is checked before anything is written. An array that the checkpoint lacks does not
        count as missing if it is the same memory as one that is filled, as tied weights are.

        Args:
            arrays: A mapping from names to any framework's writable arrays, such as a torch module's `state_dict()`.
            strict: Whether a missing or an unused name is an error.

        Returns:
            The pair `(missing, unused)`: the names of the arrays that the checkpoint lacks, and the names of the
            weights that no array takes.

        Raises:
            ValueError: With `strict`, a name is missing or unused. Also if a shape differs, or if two arrays are the
                same memory but the checkpoint has different values for them.
            TypeError: An array cannot hold its weight, as an integer array cannot hold floats.

        Example:
            >>> from interop import checkpoints
            >>> checkpoints.save("loaded", {"weight": np.float32([1, 2]), "bias": np.float32([0])})
            >>> arrays = {"weight": np.zeros(2, np.float16)}
            >>> checkpoints.open("loaded").load_into(arrays, strict=False)
            ([], ['bias'])
            >>> arrays["weight"].tolist()
            [1.0, 2.0]
        """
        if not isinstance(arrays, Mapping):
            advice = "; pass its state_dict()" if hasattr(arrays, "state_dict") else ""
            raise TypeError(f"arrays must be a mapping from names to arrays, got {type(arrays).__name__}{advice}")
        filled = {name: _checked_target(name, array, self[name]) for name, array in arrays.items() if name in self}
        memories = set(map(identity_key, filled.values()))
        missing = [name for name, array in arrays.items() if name not in filled and not _is_among(array, memories)]
        unused = [name for name in self if name not in filled]
        if strict and (missing or unused):
            faults = []
            if missing:
                faults.append(f"it lacks {_list_names(missing)}")
            if unused:
                faults.append(f"no array takes its {_list_names(unused)}")
            raise ValueError(
                f"the checkpoint does not fit: {', and '.join(faults)}; pass strict=False to load the rest"
            )
        for file in self._files:
            file.check()
        for name in filled:
            self[name]._matrix.check_readable()

        # Tied arrays are one memory, which is filled once, under the first of their names.
        first_names: dict[Hashable, str] = {}
        for name, target in filled.items():
            first = first_names.setdefault(identity_key(target), name)
            if not _hold_same_values(self[first], self[name]):
                raise ValueError(
                    f"arrays[{first!r}] and arrays[{name!r}] are the same memory, but the checkpoint has different "
                    "values for them; untie them, or leave one out and pass strict=False"
                )
        for name in first_names.values():
            convert(self[name], out=arrays[name])
        return missing, unused


def identity_key(x: Tensor | LazyArray) -> Hashable:
    """Return a key that is equal for tied weights, which are the same elements. Empty arrays are tied to nothing."""
    if 0 in x.shape:
        return object()
    if isinstance(x, LazyArray):
        return x._identity()
    return str(x.device), x.data_ptr, x.shape, x.strides, x.dtype


def _writable_tensor(array: Array) -> Tensor:
    """Return an array's memory as a Tensor, after the same checks as for any function's `out`."""
    given = Result(None, array).given
    if given is None:
        raise TypeError("out must be an array, got None")
    return given


def _checked_target(name: str, array: Array, weight: Weight) -> Tensor:
    """Return an array's memory as a Tensor, after checking that it is writable and can hold `weight`."""
    try:
        target = _writable_tensor(array)
    except (TypeError, ValueError, BufferError) as error:
        raise type(error)(f"arrays[{name!r}] cannot be filled: {error}") from None
    if target.shape != weight.shape:
        raise ValueError(f"arrays[{name!r}] has shape {target.shape}, but the checkpoint's has {weight.shape}")
    stored, wanted = describe_dtype(weight.dtype).kind, describe_dtype(target.dtype).kind
    is_integral = stored in ("bool", "int", "uint")
    may_change_kind = "opaque" not in (stored, wanted) and (is_integral or (stored, wanted) == ("float", "complex"))
    if wanted != stored and not may_change_kind:
        raise TypeError(f"arrays[{name!r}] is {target.dtype}, which cannot hold the checkpoint's {weight.dtype}")
    if is_integral and target.dtype is not weight.dtype:
        check_fits(load(weight, weight.dtype), target.dtype, f"the checkpoint's {name!r}")
    return target


def _hold_same_values(first: Weight, second: Weight) -> bool:
    """Return whether two weights of one shape have the same values, reading only a bounded part of them at a time."""
    if first._identity() == second._identity():
        return True
    if first.size > _COMPARED_ELEMENTS:
        if len(first) == 1:
            return _hold_same_values(first[0], second[0])
        half = len(first) // 2
        return _hold_same_values(first[:half], second[:half]) and _hold_same_values(first[half:], second[half:])
    return load(first, first.dtype).as_bytes() == load(second, first.dtype).as_bytes()


def _is_among(array: Array, memories: set[Hashable]) -> bool:
    """Return whether `array` is writable memory whose `identity_key` is one of `memories`."""
    with suppress(TypeError, ValueError, BufferError):  # a state_dict may hold other things than arrays
        return identity_key(_writable_tensor(array)) in memories
    return False


def _list_names(names: list[str]) -> str:
    """Return the first few names for an error message, with a count of the rest."""
    listed = ", ".join(map(repr, names[:_LISTED_NAMES]))
    if len(names) > _LISTED_NAMES:
        listed += f" and {len(names) - _LISTED_NAMES:,} more"
    return listed
