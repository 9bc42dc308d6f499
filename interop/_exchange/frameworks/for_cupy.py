"""CuPy arrays, which live on a device and cannot be read-only. `explain` needs no CuPy, so it is imported late."""

from typing import Any

from ..._array.dtype import DType, as_dtype, check_whole_bytes
from ..._array.tensor import Tensor
from ..addresses import wrap_memory
from ..devices import adopt_from
from ..export import Handover
from ..framework import Framework, Reading


class CuPy(Framework):
    def claims(self, cls: type) -> bool:
        import cupy

        return issubclass(cls, cupy.ndarray) and not cupy.cuda.runtime.is_hip

    def holds(self, x: Any, name: str) -> bool:
        return True

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        # Not by DLPack, in which CuPy 13.4 to 14.2 garble a negative stride.
        dtype = as_dtype(x.dtype, f"the dtype of {name}")
        raw = wrap_memory(Tensor, x.data.ptr, x.shape, x.strides, dtype, device=x.device.id, owner=x)
        return adopt_from(self, raw, how)

    def check_dtype(self, dtype: DType) -> int:
        check_whole_bytes(dtype, self.name)
        if dtype.name.startswith("float8"):
            raise TypeError(f"CuPy has no {dtype}; convert to a dtype that it has, such as 'float16'")
        return 0

    def wrap(self, tensor: Tensor) -> Any:
        import cupy

        with cupy.cuda.Device(tensor.__dlpack_device__()[1]):
            return cupy.from_dlpack(Handover(tensor))

    def empty_on_device(self, shape: tuple[int, ...], dtype: DType, device: int) -> Any:
        import cupy

        with cupy.cuda.Device(device):
            return cupy.empty(shape, dtype.numpy)

    def current_stream(self, device: int) -> int:
        import cupy

        return int(cupy.cuda.get_current_stream(device).ptr)


FRAMEWORK = CuPy("CuPy", readonly=False, misaligned=False, host=False, has_streams=True)
