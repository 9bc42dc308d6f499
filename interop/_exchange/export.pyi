from collections.abc import Callable
from typing import TypeVar

from typing_extensions import CapsuleType, disjoint_base

from .._array.tensor import Tensor

_Result = TypeVar("_Result")

def export_dlpack(
    tensor: Tensor, stream: object, max_version: object, dl_device: object, copy: object
) -> CapsuleType: ...

@disjoint_base
class Offer:
    def __init__(self, tensor: Tensor) -> None: ...
    def loan_capsule(self, device: int) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self, *, stream: int | None = None, max_version: object = None, dl_device: object = None, copy: object = None
    ) -> CapsuleType: ...

def streamless_capsule(tensor: Tensor, device: int | None = None) -> object: ...
def lend(tensor: Tensor, borrow: Callable[[Offer], _Result]) -> _Result: ...
