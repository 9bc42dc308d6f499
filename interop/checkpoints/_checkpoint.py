"""`Checkpoint`, the mapping from names to Weights that stands for a published model."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, final

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array
from .._exchange.decision import identity_of
from .._exchange.lazy import LazyArray, load
from .._files.arrays import pieces_of
from .._nests.narrowing import check_fits
from .._ops.convert import convert
from .._ops.operands import Result
from ._casting import check_stays_finite, may_overflow
from ._other_files import USUAL_STEM
from ._overlap import find_overlap
from ._picklable import Picklable
from ._stored_tensors import File
from ._weight import Weight

_COMPARED_ELEMENTS = 1 << 20  # the most that are read at once to compare two weights
_LISTED_NAMES = 5  # the most that an error spells out


@dataclass
class Origin(Picklable):
    """What `save` needs to know about where a Checkpoint's weights came from."""

    folder: str | None = None  # the model's own folder, if the weights did not merely lie in one
    stem: str = USUAL_STEM  # of the file names that the model's loader looks for
    has_config: bool = False  # whether `Checkpoint.config` is the contents of a config.json
    is_from_mlx: bool = False
    index: str | None = None  # the path of the index of its shards, if it has one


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
        origin: Origin,
    ) -> None:
        self._weights = weights
        self._scheme = scheme
        self._config = config
        self._files = files  # those that hold the weights
        self._origin = origin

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

        Everything is checked before anything is written, so a weight that is narrowed is read twice. An array that the
        checkpoint lacks does not count as missing if it is the same memory as one that is filled, as tied weights are.

        Args:
            arrays: A mapping from names to any framework's writable arrays, such as a torch module's `state_dict()`.
            strict: Whether a missing or an unused name is an error.

        Returns:
            The pair `(missing, unused)`: the names of the arrays that the checkpoint lacks, and the names of the
            weights that no array takes.

        Raises:
            ValueError: With `strict`, a name is missing or unused. Also if a shape differs, or if two arrays share
                memory without being tied weights for which the checkpoint has the same values.
            OverflowError: A finite value does not fit its array's dtype.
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
            advice = _prefix_advice(missing, unused) or (
                "pass strict=False to load the rest" if filled else "no name is in both, so rename the arrays' keys"
            )
            raise ValueError(f"the checkpoint does not fit: {', and '.join(faults)}; {advice}")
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
        if overlap := find_overlap({name: filled[name] for name in first_names.values()}):
            raise ValueError(
                f"arrays[{overlap[0]!r}] and arrays[{overlap[1]!r}] share memory without being the same array, so one "
                "would overwrite the other; give each its own, or leave one out and pass strict=False"
            )
        for name in first_names.values():
            _check_range(self[name], filled[name].dtype, f"the checkpoint's {name!r}")
        for name in first_names.values():
            convert(self[name], out=arrays[name])
        return missing, unused


def identity_key(x: Array) -> Hashable:
    """Return a key that is equal for tied weights, which are the same elements. Empty arrays are tied to nothing."""
    if not isinstance(x, Tensor | LazyArray) or 0 in x.shape:
        return object()
    return x._identity() if isinstance(x, LazyArray) else identity_of(x.with_layout(None))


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
    stored, wanted = weight.dtype._kind, target.dtype._kind
    is_integral = stored in ("bool", "int", "uint")
    may_change_kind = "opaque" not in (stored, wanted) and (is_integral or (stored, wanted) == ("float", "complex"))
    if wanted != stored and not may_change_kind:
        raise TypeError(f"arrays[{name!r}] is {target.dtype}, which cannot hold the checkpoint's {weight.dtype}")
    return target


def _check_range(weight: Weight, dtype: DType, name: str) -> None:
    """Raise OverflowError if `dtype` cannot hold a finite value of a weight, reading a bounded part of it at a time."""
    exact = weight._exact_dtype
    is_float = exact._kind in ("float", "complex")
    if may_overflow(exact, dtype) if is_float else exact is not dtype:
        check = check_stays_finite if is_float else check_fits
        for piece in pieces_of(weight, weight.shape, exact.itemsize):
            check(load(piece, exact), dtype, name)


def _prefix_advice(missing: list[str], unused: list[str]) -> str | None:
    """Return how to rename the arrays, if most names that do not fit differ only by a prefix, and otherwise None."""
    for longer, shorter, adds in ((missing, set(unused), False), (unused, set(missing), True)):
        splits = ((name[: dot + 1], name[dot + 1 :]) for name in longer for dot, each in enumerate(name) if each == ".")
        for prefix, count in Counter(prefix for prefix, rest in splits if rest in shorter).most_common(1):
            if 2 * count >= min(len(missing), len(unused)):
                key = f"{prefix!r} + name" if adds else f"name.removeprefix({prefix!r})"
                return f"the names differ by the prefix {prefix!r}, so pass {{{key}: x for name, x in arrays.items()}}"
    return None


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
