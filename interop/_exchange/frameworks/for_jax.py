"""JAX arrays, which are immutable, and share only dense memory aligned to 64 bytes, or to 16 on a GPU."""

from functools import partial
from typing import Any

import jax
import numpy

from ..._array.dtype import DType, as_dtype, describe_dtype
from ..._array.tensor import Tensor
from ..export import Handover
from ..framework import CopyNeeded, Framework, Reading
from ..reading import read_array, read_dlpack

_PACKED = "JAX packs two 4-bit elements into each byte"


def _is_packed(dtype: object) -> bool:
    return describe_dtype(dtype).bits < 8


def _unpack(x: Any) -> Tensor:
    codes = jax.lax.bitcast_convert_type(x, jax.numpy.uint4).astype(numpy.uint8)
    return read_array(codes, "x").reinterpret(x.dtype)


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
        if x.dtype.itemsize == 1 and _is_packed(x.dtype):
            raise CopyNeeded(name, _PACKED, partial(_unpack, x), x.dtype)
        return read_dlpack(x, name, how, readonly=True)

    def check_dtype(self, dtype: DType) -> int:
        if jax.dtypes.canonicalize_dtype(dtype.numpy) != dtype.numpy:
            raise TypeError(
                f"JAX would silently narrow {dtype} while jax_enable_x64 is off; "
                "call jax.config.update('jax_enable_x64', True), or convert to a 32-bit dtype"
            )
        return 0

    def stand_in_for(self, dtype: DType) -> DType:
        narrowed = as_dtype(jax.dtypes.canonicalize_dtype(dtype.numpy))
        if narrowed is not dtype and dtype.numpy.kind not in "iu":
            raise TypeError(
                f"x is {dtype}, which JAX would silently narrow while jax_enable_x64 is off; "
                f"pass dtype={{'{dtype}': '{narrowed}'}}, or turn that on"
            )
        return narrowed

    def own_copy(self, tensor: Tensor) -> str | None:
        return _PACKED if _is_packed(tensor.dtype) else None

    def wrap_like(self, tensor: Tensor, like: Any) -> Any:
        """The result lies where `like` does, or on each of its devices if the shapes differ."""
        result, sharding = self.wrap(tensor), like.sharding
        if sharding.device_set == result.sharding.device_set:
            return result
        if len(sharding.device_set) > 1 and like.shape != result.shape:
            if not hasattr(sharding, "mesh"):
                return jax.numpy.asarray(numpy.asarray(result))  # committed to no device
            sharding = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec())
        return jax.device_put(result, sharding)

    def wrap(self, tensor: Tensor) -> Any:
        if tensor.dtype.itemsize == 1 and _is_packed(tensor.dtype):
            codes = self.wrap(tensor.reinterpret("uint8")).astype(jax.numpy.uint4)
            return jax.lax.bitcast_convert_type(codes, tensor.dtype.numpy).block_until_ready()
        return jax.dlpack.from_dlpack(Handover(tensor))


FRAMEWORK = Jax("JAX", negative_strides=False, gaps=False, misaligned=False, needs_wide_alignment=True, has_views=False)
