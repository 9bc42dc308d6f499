"""`to` and `to_like`, in front of their compiled forms, so that torch.compile can pass tensors through them."""

from typing import Any

from .._nests.to import to as _to
from .._nests.to import to_like as _to_like
from .compiling import is_tensor, is_torch_compiling, stands_for
from .nests import ARRAY, Node, Splitter, join


class _OwnNestSplitter(Splitter):
    """Lists all the leaves of a nest under torch.compile. `is_torchs` turns False at one that may need converting."""

    def __init__(self) -> None:
        self.arrays = []
        self.is_torchs = True

    def split_leaf(self, x: Any) -> Node | None:
        if is_tensor(x) or x is None or isinstance(x, (bool, int, float, complex, str, bytes)):
            self.arrays.append(x)
            return ARRAY
        return None

    def split_other(self, x: Any) -> Node:
        self.is_torchs = False
        return ARRAY


def holds_only_tensors(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Say, under torch.compile, whether a call's arguments are sure to hold no array but torch's."""
    splitter = _OwnNestSplitter()
    splitter.split_arguments(arguments, keywords)
    return splitter.is_torchs


@stands_for(_to)
def to(
    x: Any, target: str, *, dtype: Any = None, device: Any = None, fields: Any = None, copy: bool | None = None
) -> Any:
    if target == "torch" and dtype is None and device is None and not (fields or copy) and is_torch_compiling():
        splitter = _OwnNestSplitter()
        root = splitter.split(x)
        if splitter.is_torchs and (root[0] != "array" or is_tensor(x)):
            return join(root, splitter.arrays)
    return _to(x, target, dtype=dtype, device=device, fields=fields, copy=copy)


@stands_for(_to_like)
def to_like(x: Any, other: Any, *, copy: bool | None = None) -> Any:
    if is_torch_compiling() and not copy and is_tensor(other):
        splitter = _OwnNestSplitter()
        root = splitter.split(x)
        is_in_place = all(leaf.device == other.device for leaf in splitter.arrays if is_tensor(leaf))
        if splitter.is_torchs and is_in_place and (root[0] != "array" or is_tensor(x)):
            return join(root, splitter.arrays)
    return _to_like(x, other, copy=copy)
