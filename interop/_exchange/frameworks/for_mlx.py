"""MLX arrays. MLX takes only memory of its own, and narrows 64-bit floats unless it is told the dtype."""

from typing import Any

import mlx.core

from ..._array.dtype import DType, check_whole_bytes
from ..._array.tensor import Tensor
from ..export import Handover
from ..framework import Framework
from .for_tensor import FRAMEWORK


def _dtype_for(dtype: DType) -> Any:
    return getattr(mlx.core, "bool_" if dtype.name == "bool" else dtype.name, None)


class Mlx(Framework):
    def holds(self, x: Any, name: str) -> bool:
        return isinstance(x, mlx.core.array)

    def check_dtype(self, dtype: DType) -> int:
        check_whole_bytes(dtype, self.name)
        if _dtype_for(dtype) is None:
            raise TypeError(f"MLX has no {dtype}; convert to a dtype that it has, such as 'bfloat16' or 'complex64'")
        return 0

    def own_copy(self, tensor: Tensor) -> str:
        return "MLX keeps arrays in memory of its own"

    def wrap(self, tensor: Tensor) -> Any:
        return mlx.core.asarray(Handover(tensor), _dtype_for(tensor.dtype), copy=True)


TARGET = Mlx("MLX", reader=FRAMEWORK, negative_strides=False, misaligned=False, cuda=False)
