"""CuPy arrays, which live on a device and cannot be read-only. `explain` needs no CuPy, so it is imported late."""

from typing import Any

from ..._array.dtype import DType
from ..._array.tensor import Tensor
from ..export import Handover
from ..framework import Framework, Reading
from ..reading import read_dlpack


class CuPy(Framework):
    def claims(self, cls: type) -> bool:
        import cupy

        return issubclass(cls, cupy.ndarray)

    def holds(self, x: Any, name: str) -> bool:
        return True

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        with x.device:  # CuPy orders the export after the current device's stream
            return read_dlpack(x, name, how)

    def check_dtype(self, dtype: DType) -> int:
        if dtype.name.startswith("float8"):
            raise TypeError(f"CuPy has no {dtype}; convert to a dtype that it has, such as 'float16'")
        return 0

    def wrap(self, tensor: Tensor) -> Any:
        import cupy

        with cupy.cuda.Device(tensor.__dlpack_device__()[1]):
            return cupy.from_dlpack(Handover(tensor))


FRAMEWORK = CuPy("CuPy", readonly=False, misaligned=False, host=False)
