from collections.abc import Mapping, Sequence
from mmap import mmap
from typing import Any, ClassVar, Literal, Protocol, TypeAlias, final, overload

from typing_extensions import CapsuleType

from .._array.kinds import CuPyArray, JaxArray, NumPyArray, TorchTensor
from .._array.tensor import Tensor
from .._array.types import DTypeLike
from .fields import Fields
from .packed import Packed

CONVERT_OPTIONS: tuple[str, ...]

class _ByMethod(Protocol):
    def __array__(self) -> Any: ...

class _ByInterface(Protocol):
    @property
    def __array_interface__(self) -> Any: ...

class _ByDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

# mypy gives Any where an array's type holds Any and two overloads differ on it, so none takes a plain `object`.
_Array: TypeAlias = _ByMethod | _ByInterface | _ByDLPack
_Other: TypeAlias = Mapping[Any, Any] | Sequence[Any] | _Dataclass | CapsuleType | mmap | Packed

@overload
def to(
    x: _Array,
    target: Literal["numpy"],
    *,
    dtype: DTypeLike = None,
    device: object = None,
    fields: Fields | None = None,
    copy: bool | None = None,
) -> NumPyArray: ...
@overload
def to(
    x: _Array,
    target: Literal["torch"],
    *,
    dtype: DTypeLike = None,
    device: object = None,
    fields: Fields | None = None,
    copy: bool | None = None,
) -> TorchTensor: ...
@overload
def to(
    x: _Array,
    target: Literal["jax"],
    *,
    dtype: DTypeLike = None,
    device: object = None,
    fields: Fields | None = None,
    copy: bool | None = None,
) -> JaxArray: ...
@overload
def to(
    x: _Array,
    target: Literal["cupy"],
    *,
    dtype: DTypeLike = None,
    device: object = None,
    fields: Fields | None = None,
    copy: bool | None = None,
) -> CuPyArray: ...
@overload
def to(
    x: _Array,
    target: Literal["tensor"],
    *,
    dtype: DTypeLike = None,
    device: object = None,
    fields: Fields | None = None,
    copy: bool | None = None,
) -> Tensor: ...
@overload
def to(
    x: _Array,
    target: str,
    *,
    dtype: DTypeLike = None,
    device: object = None,
    fields: Fields | None = None,
    copy: bool | None = None,
) -> Any: ...
@overload
def to(
    x: _Other,
    target: str,
    *,
    dtype: DTypeLike = None,
    device: object = None,
    fields: Fields | None = None,
    copy: bool | None = None,
) -> Any: ...
def to_like(x: object, other: object, *, copy: bool | None = None) -> Any: ...
def borrow_on_host(x: object) -> tuple[Any, list[Tensor]]: ...

@final
class Converter:
    def __init__(self, target: str, *, copy: bool | None = None, nobody_writes: bool = False) -> None: ...
    def __call__(self, x: object, name: str, like: object = None) -> Any: ...

def move(
    x: object,
    target: str,
    *,
    dtype: DTypeLike = None,
    device: object = None,
    fields: Fields | None = None,
    copy: bool | None = None,
    stream: object = None,
    non_blocking: bool = False,
    is_staged: bool = False,
) -> Any: ...
