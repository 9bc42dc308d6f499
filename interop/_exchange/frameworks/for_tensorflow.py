"""Reads and makes TensorFlow's tensors.

Their memory is read-only, since constants share it. TensorFlow aborts the process on memory that it cannot use, so the
Target refuses all such memory beforehand.
"""

from typing import Any

import tensorflow

from ..._array.dtype import DType, as_dtype, describe_dtype
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..export import Offer, lend, streamless_capsule
from ..handover import to_numpy
from ..reader import CopyNeeded, Reader, Reading, on_other_device
from ..reading import read_array, read_new_capsule
from ..target import Target

_FP8 = "TensorFlow shares no fp8 memory"
_SPARSE = (tensorflow.SparseTensor, tensorflow.RaggedTensor, tensorflow.IndexedSlices)


def _is_fp8(dtype: DType) -> bool:
    """Say whether `dtype` is an fp8 type, which TensorFlow's DLPack lacks, so that it must be copied through NumPy."""
    return dtype.name.startswith("float8")


def _checked_dtype(x: Any, name: str) -> DType:
    """Return the dtype of `x`, or raise TypeError if it is not a dense tensor of numbers that has memory."""
    if x.dtype == tensorflow.string:
        raise no_numbers(f"{name} is a TensorFlow tensor of strings, not numbers")
    if isinstance(x, _SPARSE):
        raise TypeError(f"{name} is a sparse or ragged TensorFlow tensor; make it dense first")
    if tensorflow.is_symbolic_tensor(x):
        raise TypeError(
            f"{name} is a symbolic TensorFlow tensor, which has no memory; call interop outside tf.function"
        )
    return as_dtype(x.dtype, f"the dtype of {name}")


def _is_on_other_device(x: Any) -> bool:
    """Say whether `x` is on a TPU, or on a GPU that is not CUDA's. `x.device` is a path that ends as "device:GPU:0"."""
    kind = x.device.split(":")[-2]
    return kind != "CPU" and not (kind == "GPU" and tensorflow.test.is_built_with_cuda())


def _copy(offer: Offer) -> Any:
    """Return a finished copy of the offered memory, in memory of TensorFlow's own.

    It uses Snapshot, the one copying operation that has a GPU kernel for every dtype.
    """
    with tensorflow.init_scope():  # which leaves any function that is being traced
        borrowed = tensorflow.experimental.dlpack.from_dlpack(offer.__dlpack__())
        with tensorflow.device(borrowed.device):
            result = tensorflow.raw_ops.Snapshot(input=borrowed)
        tensorflow.experimental.dlpack.to_dlpack(result)  # which waits for the copy, on this device alone
    return result


class TensorFlowReader(Reader):
    """Reads eager tensors, and variables through a copy. It claims sparse tensors only to refuse them with advice."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, (tensorflow.Tensor, tensorflow.Variable, *_SPARSE))

    def is_native(self, x: Any, name: str) -> bool:
        _checked_dtype(x, name)
        return not isinstance(x, tensorflow.Variable)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        dtype = _checked_dtype(x, name)
        if isinstance(x, tensorflow.Variable):
            reason = "TensorFlow hands out only copies of a variable"
        elif _is_on_other_device(x):
            raise on_other_device(name, x.device, x.numpy, dtype, how)
        elif _is_fp8(dtype):
            reason = _FP8
        else:  # not through `__dlpack__`, which arrived only in TensorFlow 2.20, and takes no stream
            return read_new_capsule(tensorflow.experimental.dlpack.to_dlpack(x), name, how, readonly=True)
        if how.ignores_values:
            return read_array(x.numpy(), name)
        raise CopyNeeded(reason, x.numpy, dtype)


class TensorFlowTarget(Target):
    """Makes eager tensors through DLPack. On a GPU, results are copied into TensorFlow's own memory."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        if describe_dtype(dtype).bits < 8 or dtype.name.startswith("float4"):
            raise self.missing_dtype_error(dtype, name, "bfloat16")
        if _is_fp8(dtype) and not hasattr(tensorflow.dtypes.experimental, dtype.name):
            raise self.missing_dtype_error(dtype, name, "bfloat16")
        return 0

    def copy_reason(self, tensor: Tensor, name: str) -> str | None:
        return _FP8 if _is_fp8(tensor.dtype) else None

    def wrap(self, tensor: Tensor) -> Any:
        if _is_fp8(tensor.dtype):
            return tensorflow.constant(to_numpy(tensor, copy=True))
        return tensorflow.experimental.dlpack.from_dlpack(streamless_capsule(tensor))

    def copy_in(self, tensor: Tensor, like: Any) -> Any:
        return self.wrap(tensor) if _is_fp8(tensor.dtype) else lend(tensor, _copy)


TARGET = TensorFlowTarget(
    "TensorFlow", refuses=["writable", "not row-major", "misaligned", "not aligned to 64", "noncanonical bools"]
)
READER = TensorFlowReader(TARGET, keeps_kind=True)
