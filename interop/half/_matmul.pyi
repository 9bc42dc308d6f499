from .._array.kinds import keeps_kind
from .._array.types import Array, DTypeLike

@keeps_kind
def matmul(a: Array, b: Array, *, dtype: DTypeLike = None, out: Array = None) -> Array: ...
