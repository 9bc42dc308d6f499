from ..._array.tensor import Tensor
from ..interface import Reader, Reading, Target

def read_by_array_method(x: object, name: str, how: Reading) -> Tensor: ...

class ProtocolReader(Reader): ...

READER: Reader
TARGET: Target
