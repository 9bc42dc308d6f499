"""Numba's CUDA target, by these rules of its source:

- cudadrv/devicearray.py: an array of the default stream exports `stream: None`, though that stream is asynchronous.
- cudadrv/driver.py: a new stream is a blocking one.
"""

from types import SimpleNamespace

import numpy as np

from ..peers import PeerStream
from . import core


class DeviceNDArray(core.Array):
    stream = 0
    dtype = property(lambda self: self.numpy_dtype)

    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, False),
            "stream": self.stream.handle if self.stream else None,
        }

    def copy_to_device(self, source, stream=0):
        _named(stream or self.stream).call("cuMemcpyDtoDAsync", self.address, source.address, self.nbytes)

    def copy_to_host(self):
        return _named(self.stream).read(self.address, np.empty(self.shape, self.dtype))


def _named(stream):
    return stream or PeerStream(handle=1)


def _device_array_like(x, stream=0):
    result = DeviceNDArray.new(x.shape, x.dtype, 0)
    result.stream = stream
    return result


def _to_device(values, stream=0):
    result = _device_array_like(values, stream)
    _named(stream).call("cuMemcpyHtoDAsync", result.address, values.ctypes.data, values.nbytes)
    return result


def _as_cuda_array(x):
    said = x.__cuda_array_interface__
    return DeviceNDArray(x, said["data"][0], said["shape"], said["strides"] or (), np.dtype(said["typestr"]), 0)


cuda = SimpleNamespace(
    as_cuda_array=_as_cuda_array,
    device_array_like=_device_array_like,
    is_available=lambda: True,
    stream=lambda: PeerStream(blocking=True),
    to_device=_to_device,
)
