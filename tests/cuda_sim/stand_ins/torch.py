"""torch, whose graphs have private pools, and whose default streams all have the handle 0.

With STAND_IN_TORCH=old it has no C exchange table, like torch before 2.10.
"""

import ctypes
import math
import os
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from ..peers import DLTensor, Managed, new_capsule
from . import core

strided = object()
_NAMES = ("uint8", "int8", "int32", "int64", "float16", "float32", "float64")
_started = []
_streams = {}


class dtype:
    __module__ = "torch"

    def __init__(self, name):
        self.name = name

    def __str__(self):
        return f"torch.{self.name}"


globals().update({name: dtype(name) for name in _NAMES})


class device(NamedTuple):
    type: str
    index: int


class UntypedStorage:
    def __init__(self, owner):
        self.owner = owner

    def __len__(self):
        return 1 << 62


class Tensor(core.Array):
    __module__ = "torch"
    layout, is_nested, is_quantized, is_meta, _version = strided, False, False, False, 0
    has_graph_pools, clone = True, core.Array.copy
    requires_grad = property(lambda self: False)
    device = property(lambda self: device("cuda", self.ordinal))
    dtype = property(lambda self: globals()[self.numpy_dtype.name])

    def is_neg(self):
        return False

    is_conj = is_neg

    def detach(self):
        return self

    def untyped_storage(self):
        return UntypedStorage(self.owner)

    def numel(self):
        return math.prod(self.shape)

    def data_ptr(self):
        return self.address

    def stride(self):
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def storage_offset(self):
        return 0

    def element_size(self):
        return self.numpy_dtype.itemsize


class Stream:
    """The kind for any device, which has no CUDA handle."""

    def __init__(self, stream_id, device_index, device_type):
        self.stream_id, self.device_index, self.device_type = stream_id, device_index, device_type
        self.device = device("cuda", device_index)


class _CudaStream(core.Stream):
    cuda_stream = property(lambda self: self.handle)
    device_index, device_type = property(lambda self: self.device), 1

    def __init__(self, stream_id=None, device_index=0, device_type=1):
        super().__init__(device_index, stream_id and _streams[stream_id])
        self.stream_id = stream_id or len(_streams) + 1
        _streams[self.stream_id] = self.handle


def _current_handle(index):
    assert _started, "torch.cuda.init() has not been called"
    handle = core.current_stream(index).handle
    return 0 if handle == 1 else handle


def empty(shape, *, dtype, device):
    return Tensor.new(shape, np.dtype(dtype.name), device.index)


def _increment_version(x):
    x._version += 1


from_dlpack = Tensor.of_capsule
utils = SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=Tensor.capsule))
autograd = SimpleNamespace(
    graph=SimpleNamespace(increment_version=_increment_version), forward_ad=SimpleNamespace(_current_level=-1)
)
version = SimpleNamespace(hip=None)
_C = SimpleNamespace(_is_tracing=lambda: False)
cuda = SimpleNamespace(
    Stream=_CudaStream,
    current_stream=lambda place: SimpleNamespace(cuda_stream=_current_handle(place.index), device_index=place.index),
    init=lambda: _started.append(True),
    is_available=lambda: True,
    stream=lambda stream: stream,
)


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
def _to_object(address, out):
    managed = Managed(address, versioned=True)
    tensor = Tensor.of_managed(managed.tensor, managed)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(tensor))
    out[0] = id(tensor)
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(DLTensor))
def _describe(tensor, out):
    out[0] = tensor.described()
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))
def _current_work_stream(device_type, index, out):
    out[0] = _current_handle(index)
    return 0


_VERSION_1_3 = 3 << 32 | 1
_functions = (ctypes.cast(each, ctypes.c_void_p).value for each in (_to_object, _describe, _current_work_stream))
_table = (ctypes.c_uint64 * 7)(_VERSION_1_3, 0, 0, 0, *_functions)
_TABLE_NAME = b"dlpack_exchange_api"
if os.environ.get("STAND_IN_TORCH") != "old":
    Tensor.__dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(_table), _TABLE_NAME, None)
