import numpy
from numpy.typing import NDArray
from typing_extensions import disjoint_base

@disjoint_base
class DefaultFloatMode:
    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...

def apply_libm(name: str, x: NDArray[numpy.float64]) -> NDArray[numpy.float64]: ...
