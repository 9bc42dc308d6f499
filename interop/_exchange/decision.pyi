from collections.abc import Hashable

from .._array.tensor import Tensor

def identity_of(tensor: Tensor) -> Hashable: ...
