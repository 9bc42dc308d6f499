from typing import Any

import numpy as np

from .._array.tensor import Tensor

def find_survivors(
    boxes: Tensor, scores: Tensor, threshold: float, limit: int, class_limit: int
) -> np.ndarray[Any, Any]: ...
