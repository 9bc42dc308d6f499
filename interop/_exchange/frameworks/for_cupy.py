"""Reads and makes CuPy arrays, which live on a device and cannot be read-only.

CuPy is imported inside each function, because `explain` must work without it.
"""

from contextlib import suppress
from typing import Any

from numpy import __version__ as numpy_version
from numpy.lib import NumpyVersion

from ..._array.dtype import DType, as_dtype
from ..._array.tensor import Tensor
from ..devices import import_from_framework
from ..handover import Offer
from ..interface import Reader, Reading, Target
from ..views import wrap_memory


class CuPyReader(Reader):
    """Reads CuPy's arrays, unless CuPy was built for AMD's GPUs."""

    def claims(self, cls: type) -> bool:
        import cupy

        return issubclass(cls, cupy.ndarray) and not cupy.cuda.runtime.is_hip

    def is_native(self, x: Any, name: str) -> bool:
        return True

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        # Not by DLPack, in which CuPy 13.4 to 14.2 garble a negative stride.
        dtype = as_dtype(x.dtype, f"the dtype of {name}")
        raw = wrap_memory(Tensor, x.data.ptr, x.shape, x.strides, dtype, device=x.device.id, owner=x)
        return import_from_framework(TARGET, raw, how)


def _check_has_bfloat16(name: str) -> None:
    """Raise TypeError if the installed CuPy or NumPy is too old for CuPy to have bfloat16."""
    with suppress(ImportError):
        import cupy

        if int(cupy.__version__.partition(".")[0]) < 14 or NumpyVersion(numpy_version) < "2.1.2":
            raise TypeError(
                f"CuPy {cupy.__version__} with NumPy {numpy_version} has no bfloat16, the dtype of {name}; "
                "upgrade to CuPy 14 and NumPy 2.1.2, or convert to a dtype that it has, such as 'float32'"
            )


class CuPyTarget(Target):
    """Makes CuPy arrays, and lends CuPy's allocator and current stream to work on them."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        if dtype.name.startswith(("float8", "float4")) or dtype._bits < 8:
            raise self.missing_dtype_error(dtype, name, "float16")
        if dtype == "bfloat16":
            _check_has_bfloat16(name)
        return 0

    def wrap(self, tensor: Tensor) -> Any:
        import cupy

        with cupy.cuda.Device(tensor.__dlpack_device__()[1]):
            return cupy.from_dlpack(Offer(tensor))

    def default_device(self) -> int:
        import cupy

        return int(cupy.cuda.Device().id)

    def empty_on_device(self, shape: tuple[int, ...], dtype: DType, device: int) -> Any:
        import cupy

        with cupy.cuda.Device(device):
            return cupy.empty(shape, dtype.numpy)

    def current_stream(self, device: int) -> tuple[int, object]:
        import cupy

        stream = cupy.cuda.get_current_stream(device)
        return int(stream.ptr), stream


TARGET = CuPyTarget("CuPy", refuses=["read-only", "misaligned", "on the host"], has_streams=True)
READER = CuPyReader(TARGET, makes_results=True, has_views=True)
