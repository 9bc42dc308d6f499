import numpy
from numpy.typing import NDArray

def evaluate(name: str, x: NDArray[numpy.float64]) -> NDArray[numpy.float64]: ...
