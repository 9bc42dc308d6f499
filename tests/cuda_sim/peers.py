"""Stand-ins for other GPU libraries, written on the driver alone, so that they run on the simulator and on a GPU."""

import contextlib
import ctypes
import functools
import os

import ml_dtypes
import numpy as np
from cuda.bindings import driver

ON_GPU = os.environ.get("INTEROP_TEST_GPU") == "1"
SCRIBBLE = 0xEE
_STALL_BYTES = 1 << 30


def call(function, *arguments):
    status, *results = getattr(driver, function)(*arguments)
    assert not status, f"{function}: {status!r}"
    return results[0] if results else None


@functools.cache
def context_of(device):
    call("cuInit", 0)
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", device))


@contextlib.contextmanager
def on_device(device):
    call("cuCtxPushCurrent", context_of(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


@functools.cache
def _stall_memory(device):
    return call("cuMemAlloc", _STALL_BYTES)


def stall(stream, device=0):
    """Keep a GPU's stream busy for a while. A lazy simulated stream needs no help to be late."""
    if ON_GPU:
        handle = stream if isinstance(stream, int) else stream.handle
        with on_device(device):
            for _ in range(200):
                call("cuMemsetD8Async", _stall_memory(device), 0, _STALL_BYTES, handle)


def host_bytes(address, nbytes):
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))


@functools.cache
def _mailbox():
    """Pinned up front, because pinning may wait for the GPU and so hide a race."""
    with on_device(0):
        return host_bytes(call("cuMemHostAlloc", 16 << 20, 1), 16 << 20).reshape(16, -1)


class PeerStream:
    """Another library's stream. `handle` 1 or 2 makes it a default stream, which a `blocking` one is tied to."""

    _reads = 0

    def __init__(self, device=0, handle=None, blocking=False):
        self.device = device
        _mailbox()
        with on_device(device):
            self.handle = handle or int(call("cuStreamCreate", 0 if blocking else 1))

    def __cuda_stream__(self):
        return 0, self.handle

    def call(self, function, *arguments):
        with on_device(self.device):
            return call(function, *arguments, self.handle)

    def synchronize(self):
        self.call("cuStreamSynchronize")

    def destroy(self):
        self.call("cuStreamDestroy")

    def wait(self, event_handle):
        with on_device(self.device):
            call("cuStreamWaitEvent", self.handle, event_handle, 0)

    def is_capturing(self):
        """Say whether work on it would go into a graph, or spoil one."""
        with on_device(self.device):
            return any(driver.cuStreamIsCapturing(self.handle))

    def order_before(self, other_handle):
        with on_device(self.device):
            event = call("cuEventCreate", 0)
            call("cuEventRecord", event, self.handle)
            call("cuStreamWaitEvent", other_handle, event, 0)
            call("cuEventDestroy", event)

    def fill(self, address, byte, nbytes):
        self.call("cuMemsetD8Async", address, byte, nbytes)

    def read_later(self, address, like):
        """Queue a read of as many bytes as `like` has. Calling the result waits for this stream and returns them."""
        PeerStream._reads += 1
        slot = _mailbox()[PeerStream._reads % len(_mailbox())][: like.nbytes]
        self.call("cuMemcpyDtoHAsync", slot.ctypes.data, address, like.nbytes)

        def result():
            self.synchronize()
            return slot.copy().view(like.dtype).reshape(like.shape)

        return result

    def read(self, address, like):
        return self.read_later(address, like)()


class Graph:
    """Captures what a `with` block queues on a stream: by default in global mode, as torch does."""

    def __init__(self, stream, mode="GLOBAL"):
        self.stream, self.mode = stream, getattr(driver.CUstreamCaptureMode, f"CU_STREAM_CAPTURE_MODE_{mode}")

    def __enter__(self):
        with on_device(self.stream.device):
            call("cuStreamBeginCapture", self.stream.handle, self.mode)
        return self

    def __exit__(self, *exception):
        self.graph = self.stream.call("cuStreamEndCapture")

    def node_count(self):
        return driver.cuGraphGetNodes(self.graph)[-1]

    def replay(self):
        with on_device(self.stream.device):
            self.stream.call("cuGraphLaunch", call("cuGraphInstantiate", self.graph, 0))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _DLManagedTensor(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("manager", ctypes.c_void_p), ("deleter", _Deleter))


new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CAPSULE_NAME = b"dltensor"
_USED_NAME = b"used_dltensor"
_BFLOAT = 4  # DLPack's code
_exports = {}


@_Deleter
def _delete_export(address):
    del _exports[address]


def describe_in(address, device, dtype, shape, strides=None):
    code = _BFLOAT if dtype == ml_dtypes.bfloat16 else "iuf".index(dtype.kind)
    return DLTensor(address, *device, len(shape), code, 8 * dtype.itemsize, 1, shape, strides)


def dtype_in(tensor):
    return np.dtype(ml_dtypes.bfloat16 if tensor.code == _BFLOAT else f"{'iuf'[tensor.code]}{tensor.bits // 8}")


def export_capsule(tensor, keep):
    managed = _DLManagedTensor(tensor, None, _delete_export)
    _exports[ctypes.addressof(managed)] = (keep, managed)
    return new_capsule(ctypes.addressof(managed), _CAPSULE_NAME, None)


class Managed:
    """Owns a producer's managed tensor."""

    def __init__(self, address, versioned):
        self.address = address
        self.tensor = DLTensor.from_address(address + 32 * versioned)
        self.deleter = _Deleter.from_address(address + (16 if versioned else _DLManagedTensor.deleter.offset))

    def __del__(self):
        self.deleter(self.address)


def consume_capsule(capsule):
    managed = Managed(_capsule_pointer(capsule, _CAPSULE_NAME), versioned=False)
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), _USED_NAME)
    return managed.tensor, managed


def tensor_in(capsule):
    """The DLTensor of a legacy capsule, valid while the capsule lives."""
    return _DLManagedTensor.from_address(_capsule_pointer(capsule, _CAPSULE_NAME)).tensor


@contextlib.contextmanager
def exported_through_table(array):
    """The DLTensor that the type's C exchange table exports."""
    table = _capsule_pointer(type(array).__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    export_type = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(ctypes.c_void_p))
    managed = ctypes.c_void_p()
    assert export_type.from_address(table + 24)(array, ctypes.byref(managed)) == 0
    yield (_owner := Managed(managed.value, versioned=True)).tensor


class PeerArray:
    """A device copy of `values`, still being written on `stream`.

    Like torch's allocator, it hands its memory to the next user of its stream as soon as it is dropped.
    """

    def __init__(self, values, stream=None, *, managed=False):
        self.values = values
        self.stream = stream or PeerStream()
        self.managed = managed
        with on_device(self.stream.device):
            allocation = call("cuMemAllocManaged", values.nbytes, 1) if managed else call("cuMemAlloc", values.nbytes)
        self.address = int(allocation)
        stall(self.stream, self.stream.device)
        self.stream.call("cuMemcpyHtoDAsync", self.address, values.ctypes.data, values.nbytes)

    def __del__(self):
        self.stream.fill(self.address, SCRIBBLE, self.values.nbytes)

    def read(self):
        return self.stream.read(self.address, self.values)


class DLPackArray(PeerArray):
    def __dlpack_device__(self):
        return (13, 0) if self.managed else (2, self.stream.device)

    def __dlpack__(self, *, stream=None, **newer_options):
        self.consumer_stream = stream
        if stream != -1:
            self.stream.order_before(stream or 1)
        shape = (ctypes.c_int64 * self.values.ndim)(*self.values.shape)
        return export_capsule(
            describe_in(self.address, self.__dlpack_device__(), self.values.dtype, shape), (self, shape)
        )


class InterfaceArray(PeerArray):
    """Offers the CUDA Array Interface, whose entries `overrides` replaces."""

    def __init__(self, values, stream=None, **overrides):
        super().__init__(values, stream)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": values.shape,
            "typestr": values.dtype.str,
            "data": (self.address, False),
            "stream": self.stream.handle,
            **overrides,
        }
