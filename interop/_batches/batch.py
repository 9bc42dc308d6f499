"""`TensorBatch`: a list of Tensors that differ only in shape and strides."""

import operator
from collections.abc import Iterable, Iterator, MutableSequence
from typing import Any, Self, SupportsIndex, overload

from .._array.arguments import as_integer
from .._array.axes import Layout
from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array, LayoutLike
from .._exchange.views import view
from .collecting import iterate_members

STATE_VERSION = 2  # of the pickled form; the first was the object's attributes, with no number
# The attributes that all members share, and what errors call each.
_SHARED_ATTRIBUTES = {"ndim": "rank", "dtype": "dtype", "layout": "layout", "device": "device"}


class TensorBatch(MutableSequence[Tensor]):
    """A list of Tensors that share a rank, dtype, layout and device, and may differ in shape and strides.

    An array of any framework may be added, and is held as a view, so no element is copied. The methods are those of a
    list, but `in`, `index`, `count` and `remove` go by identity, and a slice is a plain list. Adding an array that does
    not match is a ValueError, and going past the capacity is an OverflowError. A call that fails changes nothing.

    Args:
        capacity: The most members that the batch can hold. It starts empty; `TensorBatch.of` makes a full one.

    Attributes:
        user_data: Any value that you want to keep with the batch. It starts as None.

    Example:
        >>> batch = interop.TensorBatch(4)
        >>> batch.append(np.zeros((30, 40), np.uint8))
        >>> batch.append(np.zeros((50, 20), np.uint8))
        >>> len(batch), [member.shape for member in batch]
        (2, [(30, 40), (50, 20)])
    """

    def __init__(self, capacity: SupportsIndex) -> None:
        self._capacity = as_integer(capacity, "capacity", least=0)
        self._members: list[Tensor] = []
        self.user_data: Any = None

    @classmethod
    def of(cls, arrays: Iterable[Array], layout: LayoutLike | None = None) -> Self:
        """Return a batch of views of some arrays, whose capacity is their number.

        Args:
            arrays: Arrays of any frameworks, of one rank, dtype and device.
            layout: The labels to give each array's axes, such as "HWC".

        Example:
            >>> interop.TensorBatch.of([np.zeros((2, 3)), np.zeros((4, 5))], layout="HW")
            TensorBatch(2 of 2, ndim=2, dtype=float64, layout=HW, device=cpu)
        """
        members = [view(array, layout=layout) for array in _distinct_members(arrays)]
        batch = cls(len(members))
        batch.extend(members)
        return batch

    @property
    def capacity(self) -> int:
        """The most members that the batch can hold."""
        return self._capacity

    @property
    def ndim(self) -> int | None:
        """The rank of every member; None while the batch is empty."""
        return self._members[0].ndim if self._members else None

    @property
    def dtype(self) -> DType | None:
        """The dtype of every member; None while the batch is empty."""
        return self._members[0].dtype if self._members else None

    @property
    def layout(self) -> Layout | None:
        """The layout of every member; None if they are unlabelled, and while the batch is empty."""
        return self._members[0].layout if self._members else None

    @property
    def device(self) -> str | None:
        """The device of every member; None while the batch is empty."""
        return self._members[0].device if self._members else None

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._members)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tensor]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Tensor | list[Tensor]:
        return self._members[index] if isinstance(index, slice) else self._members[self._position(index)]

    def __setitem__(self, index: SupportsIndex | slice, value: Array) -> None:
        if isinstance(index, slice):
            self._members[index] = self._checked_views(_distinct_members(value), replaced=len(self._members[index]))
        else:
            position = self._position(index)
            (self._members[position],) = self._checked_views([value], replaced=1)

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        del self._members[index if isinstance(index, slice) else self._position(index)]

    def insert(self, index: SupportsIndex, value: Array) -> None:
        """Add a view of an array before a position, as `list.insert` does.

        Args:
            index: The position, which may count from the end.
            value: An array that matches the members.
        """
        self._members.insert(index, *self._checked_views([value]))

    def append(self, value: Array) -> None:
        """Add a view of an array at the end.

        Args:
            value: An array that matches the members.
        """
        self._members += self._checked_views([value])

    def extend(self, values: Iterable[Array]) -> None:
        """Add views of several arrays at the end: all of them, or none if one is refused.

        Args:
            values: Arrays that match the members and one another.
        """
        self._members += self._checked_views(_distinct_members(values))

    def __contains__(self, value: object) -> bool:
        return self.count(value) > 0

    def count(self, value: object) -> int:
        """Return how many members are this very Tensor.

        Args:
            value: The Tensor to look for. It is compared by identity, since `==` would compare elements.
        """
        return sum(member is value for member in self._members)

    def index(self, value: object, start: int = 0, stop: int | None = None) -> int:
        """Return the first position of this very Tensor.

        Args:
            value: The Tensor to look for. It is compared by identity, since `==` would compare elements.
            start, stop: The positions to search, as in a slice.

        Raises:
            ValueError: It is not among them.
        """
        for position in range(len(self))[start:stop]:
            if self._members[position] is value:
                return position
        raise ValueError("value is not a member of the batch")

    def __getstate__(self) -> tuple[Any, ...]:
        others = {name: value for name, value in vars(self).items() if name not in ("_capacity", "_members")}
        return STATE_VERSION, self._capacity, self._members, others

    def __setstate__(self, state: tuple[Any, ...] | dict[str, Any]) -> None:
        if isinstance(state, dict):  # The first pickled form was a dict.
            others = dict(state)
            state = STATE_VERSION, others.pop("_capacity"), others.pop("_members"), others
        if state[0] != STATE_VERSION:
            raise ValueError(f"this TensorBatch was pickled in format {state[0]!r}; upgrade array-interop to load it")
        _, self._capacity, self._members, others = state
        vars(self).update(others)

    def __copy__(self) -> Self:
        duplicate = type(self)(self._capacity)
        duplicate._members, duplicate.user_data = self._members.copy(), self.user_data
        return duplicate

    def __repr__(self) -> str:
        parts = [f"{len(self)} of {self._capacity}"]
        shared = {name: getattr(self, name) for name in _SHARED_ATTRIBUTES}
        parts += [f"{name}={value}" for name, value in shared.items() if value is not None]
        return f"TensorBatch({', '.join(parts)})"

    def _position(self, index: SupportsIndex) -> int:
        """Return `index` as an int, or raise IndexError if there is no such member."""
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of range for a batch of {len(self)} members")
        return position

    def _checked_views(self, arrays: list[Array], replaced: int = 0) -> list[Tensor]:
        """Return views of `arrays`, after checking that they match, and fit once `replaced` members have gone."""
        length = len(self) - replaced + len(arrays)
        if length > self._capacity:
            raise OverflowError(
                f"the batch would hold {length} members, but its capacity is {self._capacity}; "
                "pop some, or make a larger batch"
            )
        tensors = [view(array) for array in arrays]
        for tensor in tensors:
            _check_alike(tensor, self._members[0] if self._members else tensors[0])
        return tensors


def _distinct_members(arrays: Iterable[Array]) -> list[Array]:
    """Return `arrays` as a list. Raise ValueError if an iterator reuses an array, as every view would show the last."""
    iterator, may_reuse = iterate_members(arrays)
    members = list(iterator)
    if not may_reuse:
        return members
    tensors = [view(member) for member in members]
    seen: dict[tuple[str, int], int] = {}
    for index, (member, tensor) in enumerate(zip(members, tensors, strict=True)):
        # An image may be read as a snapshot, so one object need not give one address.
        for key in (("object", id(member)), ("address", tensor.data_ptr)):
            if tensor.size and seen.setdefault(key, index) != index:
                raise ValueError(
                    f"an iterator gave the same memory as its arrays {seen[key]} and {index}, and a TensorBatch holds "
                    "only views; yield copies, or pass a list if they are meant to share it"
                )
    return tensors


def _check_alike(tensor: Tensor, model: Tensor) -> None:
    """Raise ValueError unless `tensor` can be in one batch with `model`."""
    for attribute, word in _SHARED_ATTRIBUTES.items():
        given, wanted = getattr(tensor, attribute), getattr(model, attribute)
        if given != wanted:
            remedy = "label it with interop.view(x, layout=...)" if word == "layout" else "use another batch for it"
            raise ValueError(f"an array of {word} {given} cannot join a batch of {word} {wanted}; {remedy}")
