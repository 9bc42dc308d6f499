"""ONNX Runtime's OrtValues, which are row-major and may be written."""

from typing import Any

import onnxruntime

from ..._array.dtype import DType, NoNumbers, check_whole_bytes
from ..._array.tensor import Tensor
from ..export import settled_capsule
from ..framework import Framework, Reading
from .for_tensor import Protocols

_LACKING = ("complex64", "complex128", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz")


class Reader(Protocols):
    def claims(self, cls: type) -> bool:
        return issubclass(cls, onnxruntime.OrtValue)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if not x.is_tensor() or x.data_type() == "tensor(string)":
            raise NoNumbers(f"{name} is an OrtValue of {x.data_type()}, not a dense tensor of numbers")
        return super().read(x, name, how)


class OnnxRuntime(Framework):
    def holds(self, x: Any, name: str) -> bool:
        return True

    def check_dtype(self, dtype: DType) -> int:
        check_whole_bytes(dtype, self.name)
        if dtype.name in _LACKING:
            raise TypeError(f"ONNX Runtime has no {dtype}; convert to a dtype that it has, such as 'float32'")
        return 0

    def wrap(self, tensor: Tensor) -> Any:
        return onnxruntime.OrtValue.from_dlpack(settled_capsule(tensor))


FRAMEWORK = Reader("a Tensor")
TARGET = OnnxRuntime("ONNX Runtime", reader=FRAMEWORK, any_order=False, readonly=False, misaligned=False)
