"""What the stand-ins share: a current stream for each thread, a caching allocator, and dense arrays."""

import ctypes
import math
import sys
import threading

import numpy as np
from cuda.bindings import driver

from ..peers import SCRIBBLE, PeerStream, call, consume_capsule, describe_in, dtype_in, export_capsule, on_device

_state = threading.local()
_idle = {}
destroyed_streams = set()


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
    """Once dropped it is the next user's, on the stream that it was made for. It does not keep that stream alive.

    With `has_graph_pools`, what is allocated during a capture is the graph's for good.
    """

    def __init__(self, nbytes, stream, has_graph_pools):
        self.stream, self.nbytes = PeerStream(stream.device, stream.handle), max(nbytes, 1)
        self.in_graph = has_graph_pools and self.stream.is_capturing()
        self.shelf = _idle.setdefault((stream.device, stream.handle, nbytes), [])
        if self.shelf and not self.in_graph:
            self.address = self.shelf.pop()
        else:
            mode = call("cuThreadExchangeStreamCaptureMode", driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            with on_device(stream.device):
                self.address = int(call("cuMemAlloc", self.nbytes))
            call("cuThreadExchangeStreamCaptureMode", mode)

    def __del__(self, is_finalizing=sys.is_finalizing):
        if is_finalizing() or self.in_graph or self.stream.handle in destroyed_streams:
            return
        if not self.stream.is_capturing():
            self.stream.fill(self.address, SCRIBBLE, self.nbytes)
        self.shelf.append(self.address)


class Array:
    has_graph_pools = False
    working_stream = staticmethod(current_stream)

    @classmethod
    def new(cls, shape, dtype, device):
        block = Block(math.prod(shape) * dtype.itemsize, cls.working_stream(device), cls.has_graph_pools)
        strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
        return cls(block, block.address, shape, strides, dtype, device)

    @classmethod
    def of_values(cls, values, device=0):
        """Return an array whose upload is still pending."""
        values = np.asarray(values, order="C")
        x = cls.new(values.shape, values.dtype, device)
        cls.working_stream(device).call("cuMemcpyHtoDAsync", x.address, values.ctypes.data, values.nbytes)
        return x

    @classmethod
    def of_managed(cls, tensor, owner):
        dtype = dtype_in(tensor)
        strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]]
        return cls(owner, tensor.data, tensor.shape[: tensor.ndim], strides, dtype, tensor.device_id)

    @classmethod
    def of_capsule(cls, capsule):
        return cls.of_managed(*consume_capsule(capsule))

    def __init__(self, owner, address, shape, strides, dtype, device):
        self.owner, self.address, self.numpy_dtype, self.ordinal = owner, address, dtype, device
        self.shape, self.strides = tuple(shape), tuple(strides)
        self.nbytes = math.prod(shape) * dtype.itemsize

    def copy(self):
        """Return a copy that is still pending."""
        result = self.new(self.shape, self.numpy_dtype, self.ordinal)
        self.working_stream(self.ordinal).call("cuMemcpyDtoDAsync", result.address, self.address, self.nbytes)
        return result

    def values(self):
        return self.working_stream(self.ordinal).read(self.address, np.empty(self.shape, self.numpy_dtype))

    def described(self):
        steps = [stride // self.numpy_dtype.itemsize for stride in self.strides]
        self.extents = [(ctypes.c_int64 * len(values))(*values) for values in (self.shape, steps)]
        return describe_in(self.address, (2, self.ordinal), self.numpy_dtype, *self.extents)

    def capsule(self, *kept):
        return export_capsule(self.described(), (self, self.extents, kept))
