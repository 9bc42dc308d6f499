"""TensorFlow's tensors. Their memory is read-only, as constants share it, and TensorFlow aborts on what it mislikes."""

from typing import Any

import tensorflow

from ..._array.dtype import DType, NoNumbers, as_dtype, check_whole_bytes
from ..._array.tensor import Tensor
from ..export import settled_capsule
from ..framework import CopyNeeded, Framework, Reading
from ..handover import to_numpy
from ..reading import read_array, read_dlpack
from .for_tensor import Protocols

_FP8 = "TensorFlow shares no fp8 memory"
_SPARSE = (tensorflow.SparseTensor, tensorflow.RaggedTensor, tensorflow.IndexedSlices)


def _is_beyond_dlpack(dtype: DType) -> bool:
    return dtype.name.startswith("float8")


def _checked_dtype(x: Any, name: str) -> DType:
    if isinstance(x, _SPARSE):
        raise TypeError(f"{name} is a sparse or ragged TensorFlow tensor; make it dense first")
    if x.dtype == tensorflow.string:
        raise NoNumbers(f"{name} is a TensorFlow tensor of strings, not numbers")
    if tensorflow.is_symbolic_tensor(x):
        raise TypeError(
            f"{name} is a symbolic TensorFlow tensor, which has no memory; call interop outside tf.function"
        )
    return as_dtype(x.dtype, f"the dtype of {name}")


class Reader(Protocols):
    def claims(self, cls: type) -> bool:
        return issubclass(cls, (tensorflow.Tensor, *_SPARSE))

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        dtype = _checked_dtype(x, name)
        if not _is_beyond_dlpack(dtype):
            return read_dlpack(x, name, how, readonly=True)
        if how.ignores_values:
            return read_array(x.numpy(), name)
        raise CopyNeeded(name, _FP8, x.numpy, dtype)


class TensorFlow(Framework):
    def holds(self, x: Any, name: str) -> bool:
        return _checked_dtype(x, name) is not None

    def check_dtype(self, dtype: DType) -> int:
        check_whole_bytes(dtype, self.name)
        if _is_beyond_dlpack(dtype) and not hasattr(tensorflow.dtypes.experimental, dtype.name):
            raise TypeError(f"TensorFlow has no {dtype}; convert to a dtype that it has, such as 'bfloat16'")
        return 0

    def own_copy(self, tensor: Tensor) -> str | None:
        return _FP8 if _is_beyond_dlpack(tensor.dtype) else None

    def wrap(self, tensor: Tensor) -> Any:
        if _is_beyond_dlpack(tensor.dtype):
            return tensorflow.constant(to_numpy(tensor, copy=True))
        return tensorflow.experimental.dlpack.from_dlpack(settled_capsule(tensor))


FRAMEWORK = Reader("a Tensor")
TARGET = TensorFlow("TensorFlow", reader=FRAMEWORK, any_order=False, misaligned=False, needs_wide_alignment=True)
