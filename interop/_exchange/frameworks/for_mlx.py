"""Reads and makes MLX arrays. They always count as host memory, which on a Mac the CPU and the GPU share."""

from typing import Any

import mlx.core

from ..._array.dtype import DType
from ..._array.tensor import Tensor
from ..handover import to_numpy
from ..interface import Reader, Reading, Target
from ..reading import read_new_capsule

_VERSION = tuple(map(int, mlx.core.__version__.split(".")[:2]))
_CPU = (1, 0)  # as DLPack numbers it


def _dtype_for(dtype: DType) -> Any:
    """Return MLX's dtype for one of ours, or None if it has none."""
    return getattr(mlx.core, "bool_" if dtype.name == "bool" else dtype.name, None)


class MlxReader(Reader):
    """Reads MLX's arrays through DLPack."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, mlx.core.array)

    def is_native(self, x: Any, name: str) -> bool:
        return True

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if _VERSION >= (0, 32):
            return read_new_capsule(x.__dlpack__(dl_device=_CPU), name, how, keep=x)
        if x.dtype == mlx.core.bfloat16:
            raise TypeError(f"{name} is bfloat16, which MLX exports from 0.32 on; this is MLX {mlx.core.__version__}")
        return read_new_capsule(x.__dlpack__(), name, how, keep=x)


class MlxTarget(Target):
    """Makes MLX arrays, which are always copies."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        if _dtype_for(dtype) is None:
            raise self.missing_dtype_error(dtype, name, "complex64" if dtype == "complex128" else "bfloat16")
        return 0

    def copy_reason(self, tensor: Tensor, name: str) -> str:
        return "MLX keeps arrays in memory of its own"

    def wrap(self, tensor: Tensor) -> Any:
        if tensor.dtype == "bfloat16":  # NumPy cannot name this dtype to MLX.
            return mlx.core.array(to_numpy(tensor.reinterpret("uint16"))).view(mlx.core.bfloat16)
        return mlx.core.array(to_numpy(tensor), _dtype_for(tensor.dtype))  # float64 is narrowed unless it is named.


TARGET = MlxTarget("MLX", refuses=["negative strides", "misaligned", "noncanonical bools", "on a GPU"])
READER = MlxReader(TARGET, makes_results=True)
