"""TensorFlow on a GPU, by these rules of its source:

- python/framework/ops.py: `__dlpack__` raises RuntimeError for any stream.
- c/eager/dlpack.cc: an export waits for the tensor's work, and an import waits for nothing.
- core/framework/tensor.h: an operation on memory that is not aligned to 64 bytes fails a check, which aborts.
"""

import contextlib
import functools
from types import SimpleNamespace

from ..peers import PeerStream
from . import core

SparseTensor = RaggedTensor = IndexedSlices = Variable = type("Unused", (), {})
string = "O"


class Tensor(core.Array):
    __module__ = "tensorflow"
    working_stream = staticmethod(functools.cache(PeerStream))
    device = property(lambda self: f"/job:localhost/replica:0/task:0/device:GPU:{self.ordinal}")
    dtype = property(lambda self: self.numpy_dtype)
    numpy = core.Array.values

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream is not None:
            raise RuntimeError("tf.Tensor does not support DLPack export with a non-None stream")
        self.working_stream(self.ordinal).synchronize()
        return self.capsule()


def _snapshot(input):
    assert input.address % 64 == 0, "Check failed: IsAligned()"
    return input.copy()


def is_symbolic_tensor(x):
    return False


constant = Tensor.of_values
init_scope = device = contextlib.nullcontext
experimental = SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=Tensor.__dlpack__, from_dlpack=Tensor.of_capsule))
raw_ops = SimpleNamespace(Snapshot=_snapshot)
test = SimpleNamespace(is_built_with_cuda=lambda: True)
config = SimpleNamespace(list_physical_devices=lambda kind: [kind])
