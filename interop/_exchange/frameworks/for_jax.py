"""JAX arrays, which are immutable, and share only dense memory aligned to 64 bytes, or to 16 on a GPU."""

from functools import partial
from typing import Any

import jax
import numpy

from ..._array.dtype import DType, as_dtype
from ..._array.tensor import Tensor
from ..export import Handover
from ..framework import CopyNeeded, Framework, Reading
from ..reading import read_dlpack


class Jax(Framework):
    def claims(self, cls: type) -> bool:
        return issubclass(cls, jax.core.Tracer) or hasattr(cls, "addressable_shards")

    def holds(self, x: Any, name: str) -> bool:
        if isinstance(x, jax.core.Tracer):
            raise TypeError(f"{name} is a JAX tracer, which has no memory; call interop outside jit, grad and vmap")
        if not isinstance(x.dtype, numpy.dtype):
            raise TypeError(f"{name} holds JAX's {x.dtype}, not numbers; jax.random.key_data gives the bits of a key")
        as_dtype(x.dtype, name)
        return True

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        self.holds(x, name)
        if x.is_deleted():
            raise ValueError(f"{name} is a JAX array that has been deleted or donated")
        if len(x.sharding.device_set) > 1:
            raise CopyNeeded(name, "it is spread over several devices", partial(numpy.array, x), x.dtype)
        return read_dlpack(x, name, how, readonly=True, takes_no_stream=False)

    def check_dtype(self, dtype: DType) -> int:
        if jax.dtypes.canonicalize_dtype(dtype.numpy) != dtype.numpy:
            raise TypeError(
                f"JAX would silently narrow {dtype} while jax_enable_x64 is off; "
                "call jax.config.update('jax_enable_x64', True), or convert to a 32-bit dtype"
            )
        return 0

    def wrap(self, tensor: Tensor) -> Any:
        return jax.dlpack.from_dlpack(Handover(tensor))


FRAMEWORK = Jax("JAX", negative_strides=False, gaps=False, misaligned=False, needs_wide_alignment=True, has_views=False)
