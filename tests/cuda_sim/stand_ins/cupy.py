import contextlib
from types import SimpleNamespace

import numpy as np

from . import core

_devices = [0]


class ndarray(core.Array):
    __module__ = "cupy"
    data = property(lambda self: SimpleNamespace(ptr=self.address))
    device = property(lambda self: SimpleNamespace(id=self.ordinal))
    dtype = property(lambda self: self.numpy_dtype)

    def __getitem__(self, key):
        assert key == slice(None, None, -1)
        last = self.address + (self.shape[0] - 1) * self.strides[0]
        return ndarray(self.owner, last, self.shape, (-self.strides[0], *self.strides[1:]), self.dtype, self.ordinal)

    def __dlpack__(self, **options):
        raise AssertionError("CuPy's export garbles negative strides, and orders streams")


class _Stream(core.Stream):
    ptr = property(lambda self: self.handle)
    wait_event = core.Stream.wait

    def __init__(self, non_blocking):
        super().__init__(_devices[-1])


@contextlib.contextmanager
def _device(index):
    _devices.append(index)
    yield
    _devices.pop()


def _current_stream(device=0):
    handle = core.current_stream(device).handle
    return SimpleNamespace(ptr=0 if handle == 1 else handle)


def empty(shape, dtype):
    return ndarray.new(shape, np.dtype(dtype), _devices[-1])


def from_dlpack(x):
    return ndarray.of_capsule(x.__dlpack__(stream=core.current_stream(_devices[-1]).handle))


cuda = SimpleNamespace(
    Device=_device, Stream=_Stream, get_current_stream=_current_stream, runtime=SimpleNamespace(is_hip=False)
)
