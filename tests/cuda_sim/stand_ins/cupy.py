"""CuPy, by these rules of its source:

- cuda/stream.pyx: a Stream is blocking by default, and is destroyed with its object. A default one's device_id is -1.
- cuda/memory.pyx: the pool knows nothing of graphs, and does not keep streams alive.
- _core/dlpack.pyx: release 13 refuses bfloat16.
"""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np

from . import core

__version__ = "14.2.0"
_devices = [0]


class ndarray(core.Array):
    __module__ = "cupy"
    data = property(lambda self: SimpleNamespace(ptr=self.address))
    device = property(lambda self: SimpleNamespace(id=self.ordinal))
    dtype = property(lambda self: self.numpy_dtype)
    get = core.Array.values

    def __getitem__(self, key):
        assert key == slice(None, None, -1)
        last = self.address + (self.shape[0] - 1) * self.strides[0]
        return ndarray(self.owner, last, self.shape, (-self.strides[0], *self.strides[1:]), self.dtype, self.ordinal)

    def __dlpack__(self, **options):
        raise AssertionError("CuPy's export garbles negative strides, and orders streams")


class _Stream(core.Stream):
    ptr = property(lambda self: self.handle)
    device_id = property(lambda self: self.device)
    wait_event = core.Stream.wait

    def __init__(self, non_blocking=False):
        super().__init__(_devices[-1], blocking=not non_blocking)

    def __del__(self, is_finalizing=sys.is_finalizing):
        if not is_finalizing():
            core.destroyed_streams.add(self.handle)
            self.destroy()


@contextlib.contextmanager
def _device(index):
    _devices.append(index)
    yield
    _devices.pop()


def _current_stream(device=0):
    stream = core.current_stream(device)
    return stream if isinstance(stream, _Stream) else SimpleNamespace(ptr=0, device_id=-1)


def _checked(x):
    if x.dtype.name == "bfloat16" and __version__.startswith("13"):
        raise NotImplementedError("bfloat16")
    return x


def empty(shape, dtype):
    return _checked(ndarray.new(shape, np.dtype(dtype), _devices[-1]))


def asarray(values):
    return _checked(ndarray.of_values(values, _devices[-1]))


def from_dlpack(x):
    return _checked(ndarray.of_capsule(x.__dlpack__(stream=core.current_stream(_devices[-1]).handle)))


cuda = SimpleNamespace(
    Device=_device, Stream=_Stream, get_current_stream=_current_stream, runtime=SimpleNamespace(is_hip=False)
)
