from ..._array.tensor import Tensor
from ..._array.types import Array
from ..framework import Framework, Reading

class Protocols(Framework):
    def read_without_dlpack(self, x: Array, name: str, how: Reading) -> Tensor: ...

FRAMEWORK: Framework
