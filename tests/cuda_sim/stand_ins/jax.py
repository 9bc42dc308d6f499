"""JAX on a GPU, by these rules of its source and XLA's:

- A jitted function captures a stream of its own in thread-local mode, unasked, as command buffers do for cuBLAS.
- PJRT refuses to donate a buffer that has an external reference, which an unconsumed or live DLPack capsule is.
- _src/dlpack.py: `from_dlpack` passes a stream of JAX's, and nothing says when JAX's work on the memory has ended.
"""

import contextlib
import functools
import time
import weakref
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from ..peers import Graph, PeerStream
from . import core as _core

_CAPTURE_SECONDS = 0.002  # long enough for other threads to run


class _Device(NamedTuple):
    local_hardware_id: int
    platform = "gpu"
    client = SimpleNamespace(platform_version="cuda 13000")


class _Hold:
    pass


class Array(_core.Array):
    __module__ = "jax"
    addressable_shards, committed = (), True
    working_stream = staticmethod(functools.cache(PeerStream))
    dtype = property(lambda self: self.numpy_dtype)
    sharding = property(lambda self: SimpleNamespace(device_set={_Device(self.ordinal)}))

    def __init__(self, *description):
        super().__init__(*description)
        self.holds = weakref.WeakSet()

    def is_deleted(self):
        return self.owner is None

    def unsafe_buffer_pointer(self):
        return self.address

    def block_until_ready(self):
        self.working_stream(self.ordinal).synchronize()
        return self

    def __array__(self, dtype=None, copy=None):
        return self.values()

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream=None, **newer_options):
        assert stream != -1, "JAX takes -1 for a handle"
        if stream is None:
            self.block_until_ready()
        else:
            self.working_stream(self.ordinal).order_before(stream)
        self.holds.add(hold := _Hold())
        return self.capsule(hold)


def _from_dlpack(x):
    result = Array.of_capsule(x.__dlpack__(stream=Array.working_stream(x.__dlpack_device__()[1]).handle))
    assert result.address % 16 == 0, "XLA needs 16-byte alignment"
    return result


def jit(function, donate_argnums=()):
    """Evaluate `function` with NumPy, after what a real call does to the device."""
    traced_on = PeerStream()

    def run(*arrays):
        if any(arrays[index].holds for index in donate_argnums):
            raise RuntimeError("INVALID_ARGUMENT: Donation requested for buffer with external reference")
        with Graph(traced_on, "THREAD_LOCAL"):
            time.sleep(_CAPTURE_SECONDS)
        result = Array.of_values(function(*[x.values() for x in arrays]))
        for index in donate_argnums:
            arrays[index].owner = None
        return result

    return run


def default_backend():
    return "gpu"


def _canonical(dtype):
    return np.dtype(f"{dtype.kind}4") if dtype.kind in "iuf" and dtype.itemsize == 8 else dtype


device_put = Array.of_values
ensure_compile_time_eval = contextlib.nullcontext
core = SimpleNamespace(Tracer=type("Tracer", (), {}))
dlpack = SimpleNamespace(from_dlpack=_from_dlpack)
dtypes = SimpleNamespace(canonicalize_dtype=_canonical)
