from typing import BinaryIO, Self, final

from .._array.tensor import Tensor

def read_rows(out: Tensor, descriptor: int, offset: int, pitch: int) -> None: ...

@final
class MappedFile:
    def __new__(cls, file: BinaryIO, nbytes: int, *, shared: bool = False) -> Self: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
