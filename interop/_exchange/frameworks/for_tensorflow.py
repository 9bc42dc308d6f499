"""Reads and makes TensorFlow's tensors.

Their memory is read-only, since constants share it. TensorFlow aborts the process on memory that it cannot use, so the
Target refuses all such memory beforehand.
"""

import operator
from functools import partial
from typing import Any

import tensorflow

from ..._array.dtype import DType, as_dtype
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..devices import call_on_gpu
from ..handover import Offer, lend, streamless_capsule, to_numpy
from ..interface import CopyNeeded, Reader, Reading, Target, on_other_device
from ..reading import read_array, read_new_capsule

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


def _place_of(device: str) -> tuple[str, int]:
    """Return the kind and the number of a device, whose name is a path that ends as "device:GPU:0"."""
    kind, number = device.split(":")[-2:]
    return kind, int(number)


def _gpu_indices() -> list[int]:
    """Return CUDA's index for each of TensorFlow's GPUs, which a program may have chosen, reordered or split."""
    config = tensorflow.config
    return [
        _place_of(gpu.name)[1]
        for gpu in config.get_visible_devices("GPU")
        for _ in config.get_logical_device_configuration(gpu) or [gpu]
    ]


def _gpu_number(tensor: Tensor, like: Any = None) -> int:
    """Return TensorFlow's number for the GPU that holds `tensor`. If it has several, that of `like` is preferred."""
    index, indices = tensor.__dlpack_device__()[1], _gpu_indices()
    if index not in indices:
        raise ValueError(f"the array is on {tensor.device}, which TensorFlow does not use; its GPUs are {indices}")
    kind, number = ("", 0) if like is None else _place_of(like.device)
    return number if kind == "GPU" and indices[number] == index else indices.index(index)


def _moved(x: Any, device: str) -> Any:
    """Return a tensor on a device. Unlike `identity`, `identity_n` has a GPU kernel for fp8."""
    with tensorflow.init_scope(), tensorflow.device(device):  # `init_scope` leaves any function that is being traced.
        return tensorflow.identity_n([x])[0]


def _copy(number: int, offer: Offer) -> Any:
    """Return a finished copy of the offered memory, in TensorFlow's own on its GPU of that number.

    It uses Snapshot, the one copying operation that has a GPU kernel for every dtype.
    """
    with tensorflow.init_scope():
        borrowed = tensorflow.experimental.dlpack.from_dlpack(offer.loan_capsule(number))
        with tensorflow.device(borrowed.device):
            result = tensorflow.raw_ops.Snapshot(input=borrowed)
        tensorflow.experimental.dlpack.to_dlpack(result)  # This waits for the copy, on this device alone.
    return result


def _snapshot(variable: Any) -> Any:
    """Return a variable's present value, on its own device."""
    with tensorflow.init_scope(), tensorflow.device(variable.device):
        return variable.read_value()


class TensorFlowReader(Reader):
    """Reads eager tensors, and variables through a copy. It claims sparse tensors only to refuse them with advice."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, (tensorflow.Tensor, tensorflow.Variable, *_SPARSE))

    def is_native(self, x: Any, name: str) -> bool:
        _checked_dtype(x, name)
        return not isinstance(x, tensorflow.Variable)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        dtype = _checked_dtype(x, name)
        is_variable = isinstance(x, tensorflow.Variable)
        # An int32 tensor "on a GPU" has its memory on the host.
        kind, number = _place_of(x.device if is_variable else x.backing_device)
        call = operator.call if kind == "CPU" else call_on_gpu
        if is_variable and how.ignores_values:
            return self.read(call(_snapshot, x), name, how)
        if is_variable:
            raise CopyNeeded("TensorFlow hands out only copies of a variable", partial(call, _snapshot, x), dtype)
        if kind != "CPU" and not (kind == "GPU" and tensorflow.test.is_built_with_cuda()):
            raise on_other_device(name, x.device, x.numpy, dtype, how)
        if _is_fp8(dtype) and kind == "CPU" and how.ignores_values:
            return read_array(x.numpy(), name)
        if _is_fp8(dtype):
            raise CopyNeeded(_FP8, partial(call, x.numpy), dtype, is_download=kind != "CPU")
        # Not through `__dlpack__`, which arrived only in TensorFlow 2.20, and takes no stream.
        capsule = call(tensorflow.experimental.dlpack.to_dlpack, x)
        device = None if kind == "CPU" else _gpu_indices()[number]
        return read_new_capsule(capsule, name, how, constant=True, device=device)


class TensorFlowTarget(Target):
    """Makes eager tensors through DLPack. On a GPU, results are copied into TensorFlow's own memory."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        if dtype._bits < 8 or dtype.name.startswith("float4"):
            raise self.missing_dtype_error(dtype, name, "bfloat16")
        if _is_fp8(dtype) and not hasattr(tensorflow.dtypes.experimental, dtype.name):
            raise self.missing_dtype_error(dtype, name, "bfloat16")
        return 0

    def copy_reason(self, tensor: Tensor, name: str) -> str | None:
        return _FP8 if _is_fp8(tensor.dtype) else None

    def default_device(self) -> int | None:
        with tensorflow.init_scope():
            kind, number = _place_of(tensorflow.zeros(0).device)
        indices = _gpu_indices()
        return indices[number if kind == "GPU" else 0] if indices else None

    def places_arrays(self, like: Any) -> bool:
        return bool(like.device != like.backing_device or _is_fp8(as_dtype(like.dtype)))

    def is_placed_like(self, x: Any, like: Any) -> bool:
        return bool(x.device == like.device)

    def wrap(self, tensor: Tensor) -> Any:
        if _is_fp8(tensor.dtype):
            with tensorflow.init_scope():
                return tensorflow.constant(to_numpy(tensor, copy=True))
        if tensor.device == "cpu":
            return tensorflow.experimental.dlpack.from_dlpack(streamless_capsule(tensor))
        return call_on_gpu(tensorflow.experimental.dlpack.from_dlpack, streamless_capsule(tensor, _gpu_number(tensor)))

    def wrap_like(self, tensor: Tensor, like: Any) -> Any:
        result = self.wrap(tensor)
        if _place_of(like.device)[0] == "CPU" and tensor.device == "cpu":
            return result
        return call_on_gpu(_moved, result, like.device)

    def copy_in(self, tensor: Tensor, like: Any) -> Any:
        number = _gpu_number(tensor, like)
        result = self.wrap(tensor) if _is_fp8(tensor.dtype) else lend(tensor, partial(_copy, number))
        return _moved(result, f"GPU:{number}" if like is None else like.device)


TARGET = TensorFlowTarget(
    "TensorFlow", refuses=["writable", "not row-major", "misaligned", "not aligned to 64", "noncanonical bools"]
)
READER = TensorFlowReader(TARGET, makes_results=True, has_constant_arrays=True)
