import ctypes
import math
import threading

import numpy as np
from cuda.bindings import driver

from ..peers import SCRIBBLE, PeerStream, call, consume_capsule, describe_in, export_capsule, on_device

_state = threading.local()
_idle = {}
allocations = []  # the address of each array made


def current_stream(device=0):
    stream = getattr(_state, "stream", None)
    return stream if stream is not None and stream.device == device else PeerStream(device, handle=1)


class Stream(PeerStream):
    """As in older releases, it has no `__cuda_stream__`. A `with` block makes it current."""

    __cuda_stream__ = property()

    def __enter__(self):
        self.previous, _state.stream = getattr(_state, "stream", None), self
        return self

    def __exit__(self, *exception):
        _state.stream = self.previous


class Block:
    """Once dropped it is the next user's, on the stream that it was made for.

    A graph's memory is the graph's for good.
    """

    def __init__(self, nbytes, device):
        self.stream, self.nbytes = current_stream(device), max(nbytes, 1)
        self.in_graph = self.stream.is_capturing()
        self.shelf = _idle.setdefault((device, self.stream.handle, nbytes), [])
        if self.shelf and not self.in_graph:
            self.address = self.shelf.pop()
        else:
            mode = call("cuThreadExchangeStreamCaptureMode", driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            with on_device(device):
                self.address = int(call("cuMemAlloc", self.nbytes))
            call("cuThreadExchangeStreamCaptureMode", mode)
        allocations.append(self.address)

    def __del__(self):
        if not self.in_graph and not self.stream.is_capturing():
            self.stream.fill(self.address, SCRIBBLE, self.nbytes)
            self.shelf.append(self.address)


class Array:
    @classmethod
    def new(cls, shape, dtype, device):
        block = Block(math.prod(shape) * dtype.itemsize, device)
        strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
        return cls(block, block.address, shape, strides, dtype, device)

    @classmethod
    def of_managed(cls, tensor, owner):
        dtype = np.dtype(f"{'iuf'[tensor.code]}{tensor.bits // 8}")
        strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]]
        return cls(owner, tensor.data, tensor.shape[: tensor.ndim], strides, dtype, tensor.device_id)

    @classmethod
    def of_capsule(cls, capsule):
        return cls.of_managed(*consume_capsule(capsule))

    def __init__(self, owner, address, shape, strides, dtype, device):
        self.owner, self.address, self.numpy_dtype, self.ordinal = owner, address, dtype, device
        self.shape, self.strides = tuple(shape), tuple(strides)

    def described(self):
        steps = [stride // self.numpy_dtype.itemsize for stride in self.strides]
        self.extents = [(ctypes.c_int64 * len(values))(*values) for values in (self.shape, steps)]
        return describe_in(self.address, (2, self.ordinal), self.numpy_dtype, *self.extents)

    def capsule(self):
        return export_capsule(self.described(), (self, self.extents))
