"""Reads and makes ONNX Runtime's OrtValues, which are row-major and may be written."""

from typing import Any

import onnxruntime

from ..._array.dtype import DType
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..._plan.work import copying, run_into
from ..devices import backend_of
from ..handover import streamless_capsule
from ..interface import Reading, Target
from ..reading import from_buffer, read_array
from .for_tensor import ProtocolReader

_MISSING_DTYPES = ("complex64", "complex128", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float4_e2m1fn_x2")
_VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))


def _check_version(name: str) -> None:
    """Raise TypeError if the installed ONNX Runtime is too old to have DLPack."""
    if _VERSION < (1, 26):
        raise TypeError(
            f"{name} cannot be exchanged with ONNX Runtime {onnxruntime.__version__}, whose OrtValue has no DLPack; "
            "upgrade it to 1.26 or newer"
        )


class _BytesAsBools:
    """A DLPack producer that exports a Tensor of bools as uint8, with a `dtype` that says that they are bools.

    Before 1.32, that is the only way in which ONNX Runtime takes bools.
    """

    dtype = "bool"

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self) -> object:
        return streamless_capsule(self.tensor.reinterpret("uint8"))


class OnnxRuntimeReader(ProtocolReader):
    """Reads OrtValues that are dense tensors of numbers."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, onnxruntime.OrtValue)

    def is_native(self, x: Any, name: str) -> bool:
        return True

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if not x.is_tensor() or x.data_type() == "tensor(string)":
            raise no_numbers(f"{name} is an OrtValue of {x.data_type()}, not a dense tensor of numbers")
        _check_version(name)
        tensor = super().read(x, name, how)
        return tensor.reinterpret("bool") if x.data_type() == "tensor(bool)" else tensor  # It is uint8 before 1.32.


class OnnxRuntimeTarget(Target):
    """Makes OrtValues through DLPack. On a GPU, results are copied into ONNX Runtime's own memory."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        _check_version(name)
        if dtype.name in _MISSING_DTYPES or dtype._bits < 8:
            raise self.missing_dtype_error(dtype, name, "float32")
        if dtype.name.startswith("float8") and _VERSION < (1, 32):
            raise TypeError(
                f"ONNX Runtime {onnxruntime.__version__} has no {dtype} in its DLPack, which {name} needs; "
                "upgrade it to 1.32 or newer"
            )
        return 0

    def default_device(self) -> int:
        return 0

    def wrap(self, tensor: Tensor) -> Any:
        if tensor.dtype == "bool" and _VERSION < (1, 32):
            return onnxruntime.OrtValue.from_dlpack(_BytesAsBools(tensor))
        return onnxruntime.OrtValue.from_dlpack(streamless_capsule(tensor))

    def copy_in(self, tensor: Tensor, like: Any) -> Any:
        # Wrapping one element on the host finds ONNX's number for the dtype, with no table of those.
        onnx_type = self.wrap(from_buffer(bytearray(tensor.dtype.itemsize), tensor.dtype)).element_type()
        kind = str(tensor.device).partition(":")[0]
        index = tensor.__dlpack_device__()[1]
        result = onnxruntime.OrtValue.ortvalue_from_shape_and_type(tensor.shape, onnx_type, kind, index)
        # The call waits for this copy, as it does for all work on an array whose stream is unknown.
        memory = read_array(result, "the result")
        run_into(backend_of(tensor, None), copying(tensor.dtype), memory, (tensor,), table=None, is_new=True)
        return result


TARGET = OnnxRuntimeTarget("ONNX Runtime", refuses=["not row-major", "read-only", "misaligned", "noncanonical bools"])
READER = OnnxRuntimeReader(TARGET)
