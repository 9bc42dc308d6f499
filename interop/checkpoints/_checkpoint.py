"""A published model: a mapping from names to Weights."""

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
from ._stored import File
from ._weight import Weight

_COMPARED_ELEMENTS = 1 << 20  # at a time


@final
class Checkpoint(Mapping[str, Weight]):
    """A read-only mapping from names to `Weight`s, as `open` returns it.

    It holds the model's own weights, not their stored parts: a quantised layer's codes and scales appear as one
    `weight`, with the name and the axis order of the unquantised model. `interop.to` turns it into a dict of arrays.
    """

    def __init__(
        self,
        weights: dict[str, Weight],
        scheme: str | None,
        config: dict[str, Any],
        files: list[File],
        folder: str | None,
    ) -> None:
        self._weights, self._scheme, self._config, self._files = weights, scheme, config, files
        self._folder = folder  # that of its config.json, if it has one

    @property
    def scheme(self) -> str | None:
        """The config's `quant_method`, "mlx" or "gguf", and None if nothing is quantised."""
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
        """Fill a mapping of any framework's writable arrays, such as a `state_dict()`, casting as needed.

        Return `(missing, unused)`: the names of the arrays that the checkpoint lacks, and those of the weights that no
        array takes. With `strict`, any such name is a ValueError. An array that is the same memory as one that is
        filled is not missing. Every name, shape and dtype is checked before anything is written.
        """
        if not isinstance(arrays, Mapping):
            advice = "; pass its state_dict()" if hasattr(arrays, "state_dict") else ""
            raise TypeError(f"arrays must be a mapping from names to arrays, got {type(arrays).__name__}{advice}")
        filled = {name: _checked_target(name, array, self[name]) for name, array in arrays.items() if name in self}
        memories = set(map(identity_of, filled.values()))
        missing = [name for name, array in arrays.items() if name not in filled and not _is_among(array, memories)]
        unused = [name for name in self if name not in filled]
        if strict and (missing or unused):
            faults = [f"it lacks {_listed(missing)}"] if missing else []
            faults += [f"no array takes its {_listed(unused)}"] if unused else []
            raise ValueError(
                f"the checkpoint does not fit: {', and '.join(faults)}; pass strict=False to load the rest"
            )
        for file in self._files:
            file.check()
        for name in filled:
            self[name]._matrix.check_readable()
        first_names: dict[Hashable, str] = {}
        for name, target in filled.items():
            first = first_names.setdefault(identity_of(target), name)
            if not _hold_same_values(self[first], self[name]):
                raise ValueError(
                    f"arrays[{first!r}] and arrays[{name!r}] are the same memory, but the checkpoint has different "
                    "values for them; untie them, or leave one out and pass strict=False"
                )
        for name in first_names.values():
            convert(self[name], out=arrays[name])
        return missing, unused


def identity_of(x: Tensor | LazyArray) -> Hashable:
    """Return a key that is equal for tied weights. Empty arrays are tied to nothing."""
    if 0 in x.shape:
        return object()
    return x._identity() if isinstance(x, LazyArray) else (str(x.device), x.data_ptr, x.shape, x.strides, x.dtype)


def _writable(array: Array) -> Tensor:
    given = Result(None, array).given
    if given is None:
        raise TypeError("out must be an array, got None")
    return given


def _checked_target(name: str, array: Array, weight: Weight) -> Tensor:
    """Return the memory of an array that can take a weight."""
    try:
        target = _writable(array)
    except (TypeError, ValueError, BufferError) as error:
        raise type(error)(f"arrays[{name!r}] cannot be filled: {error}") from None
    if target.shape != weight.shape:
        raise ValueError(f"arrays[{name!r}] has shape {target.shape}, but the checkpoint's has {weight.shape}")
    stored, wanted = describe_dtype(weight.dtype).kind, describe_dtype(target.dtype).kind
    is_whole = stored in ("bool", "int", "uint")
    if wanted != stored and (
        "opaque" in (stored, wanted) or not (is_whole or (stored, wanted) == ("float", "complex"))
    ):
        raise TypeError(f"arrays[{name!r}] is {target.dtype}, which cannot hold the checkpoint's {weight.dtype}")
    if is_whole and target.dtype is not weight.dtype:
        check_fits(load(weight, weight.dtype), target.dtype, f"the checkpoint's {name!r}")
    return target


def _hold_same_values(first: Weight, second: Weight) -> bool:
    """Compare two weights of one shape, a few rows at a time."""
    if first._identity() == second._identity():
        return True
    if first.size > _COMPARED_ELEMENTS:
        half = len(first) // 2
        parts = (slice(half), slice(half, None)) if half else (0,)
        return all(_hold_same_values(first[part], second[part]) for part in parts)
    return load(first, first.dtype).as_bytes() == load(second, first.dtype).as_bytes()


def _is_among(array: Array, memories: set[Hashable]) -> bool:
    with suppress(TypeError, ValueError, BufferError):  # a state_dict may hold other things than arrays
        return identity_of(_writable(array)) in memories
    return False


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
