"""Reads and makes JAX arrays. They are immutable, and share only dense memory aligned to 64 bytes, or 16 on a GPU."""

from functools import cache, partial
from typing import Any

import jax
import numpy

from ..._array.dtype import DType, as_dtype, describe_dtype
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..export import Offer, lend
from ..handover import to_numpy
from ..reader import CopyNeeded, Reader, Reading, on_other_device
from ..reading import read_array, read_dlpack
from ..target import Target

_PACKED = "JAX packs two 4-bit elements into each byte"


def _is_packed(dtype: object) -> bool:
    """Say whether JAX stores several elements of this dtype in a byte, where we store one."""
    return describe_dtype(dtype).bits < 8


def _unpack(x: Any) -> Tensor:
    """Return a copy of a 4-bit JAX array with one element in each byte."""
    codes = jax.lax.bitcast_convert_type(x, jax.numpy.uint4).astype(numpy.uint8)
    return read_array(codes, "x").reinterpret(x.dtype)


def _pack(codes: Any, dtype: DType) -> Any:
    """Return the finished JAX array of a 4-bit `dtype` whose elements have the bits of the uint8 `codes`."""
    return jax.lax.bitcast_convert_type(codes.astype(jax.numpy.uint4), dtype.numpy).block_until_ready()


@cache
def _is_other_device(device: Any) -> bool:
    """Say whether a device is neither the CPU nor a CUDA GPU. JAX calls AMD's platform "gpu" too."""
    return device.platform not in ("cpu", "gpu") or "rocm" in device.client.platform_version.lower()


def _can_stay_uncommitted(tensor: Tensor, like: Any) -> bool:
    """Say whether JAX can take a result without binding it to a device, as DLPack would, and without a copy."""
    is_plain = tensor.device == "cpu" and tensor.is_row_major and not _is_packed(tensor.dtype)
    return is_plain and all(device.platform == "cpu" for device in like.sharding.device_set)


def _placed(result: Any, like: Any) -> Any:
    """Place a result as `like` is. An axis is sharded as before if it has kept its position and its extent."""
    sharding = like.sharding
    if sharding == result.sharding:
        return result
    if like.shape != result.shape and hasattr(sharding, "mesh"):
        axes = zip(sharding.spec, like.shape, result.shape, strict=False)
        kept = [mesh_axes if before == after else None for mesh_axes, before, after in axes]
        sharding = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec(*kept))
    elif like.shape != result.shape and len(sharding.device_set) > 1:
        return jax.numpy.asarray(numpy.asarray(result))  # committed to no device
    return jax.device_put(result, sharding)


class JaxReader(Reader):
    """Reads JAX arrays. A tracer counts as one, so that it can pass unchanged, but it cannot be read."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, jax.core.Tracer) or hasattr(cls, "addressable_shards")

    def is_native(self, x: Any, name: str) -> bool:
        if not isinstance(x.dtype, numpy.dtype):
            raise no_numbers(f"{name} holds JAX's {x.dtype}, not numbers; jax.random.key_data gives the bits of a key")
        as_dtype(x.dtype, name)
        return True

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        self.is_native(x, name)  # refuses random keys and unknown dtypes
        if isinstance(x, jax.core.Tracer):
            raise TypeError(
                f"{name} is a JAX tracer, which has no memory; call interop outside jit, grad and vmap, "
                "or wrap the function that needs the values in interop.bridge"
            )
        if x.is_deleted():
            raise ValueError(f"{name} is a JAX array that has been deleted or donated")
        device, *more_devices = x.sharding.device_set
        if _is_other_device(device):
            raise on_other_device(name, device, partial(numpy.array, x), x.dtype, how)
        if more_devices:
            reason = "it is spread over several devices"
            raise CopyNeeded(reason, partial(numpy.array, x), x.dtype, is_download=device.platform != "cpu")
        if x.dtype.itemsize == 1 and _is_packed(x.dtype):
            raise CopyNeeded(_PACKED, partial(_unpack, x), x.dtype)
        return read_dlpack(x, name, how, readonly=True)


class JaxTarget(Target):
    """Makes JAX arrays, and refuses the dtypes that JAX would silently narrow."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        if describe_dtype(dtype).kind == "opaque":
            raise self.missing_dtype_error(dtype, name, "uint8")
        if jax.dtypes.canonicalize_dtype(dtype.numpy) != dtype.numpy:
            raise TypeError(
                f"JAX would silently narrow {dtype}, the dtype of {name}, while jax_enable_x64 is off; "
                "call jax.config.update('jax_enable_x64', True), or convert to a 32-bit dtype"
            )
        return 0

    def substitute_dtype(self, dtype: DType, name: str) -> DType:
        if dtype.itemsize < 8:
            return super().substitute_dtype(dtype, name)
        narrowed = as_dtype(jax.dtypes.canonicalize_dtype(dtype.numpy))
        if narrowed is not dtype and dtype.numpy.kind not in "iu":  # the caller checks that integers fit
            raise TypeError(
                f"{name} is {dtype}, which JAX would silently narrow while jax_enable_x64 is off; "
                f"pass dtype={{'{dtype}': '{narrowed}'}}, or turn that on"
            )
        return narrowed

    def copy_reason(self, tensor: Tensor, name: str) -> str | None:
        return _PACKED if tensor.dtype.itemsize == 1 and _is_packed(tensor.dtype) else None

    def relocates(self, tensor: Tensor, like: Any) -> bool:
        if isinstance(like, jax.core.Tracer):  # which is on no device
            return False
        _, device_number = tensor.__dlpack_device__()
        wanted = {(device.platform == "cpu", device.local_hardware_id) for device in like.sharding.device_set}
        return wanted != {(tensor.device == "cpu", device_number)}

    def wrap_like(self, tensor: Tensor, like: Any) -> Any:
        if isinstance(like, jax.core.Tracer):
            return self.wrap(tensor)
        if not like.committed and _can_stay_uncommitted(tensor, like):
            return jax.device_put(to_numpy(tensor))  # which shares aligned, row-major memory too
        return _placed(self.wrap(tensor), like)

    def copy_in(self, tensor: Tensor, like: Any) -> Any:
        is_packed = _is_packed(tensor.dtype)

        def copy(offer: Offer) -> Any:
            borrowed = jax.dlpack.from_dlpack(offer)
            return _pack(borrowed, tensor.dtype) if is_packed else borrowed.copy().block_until_ready()

        with jax.ensure_compile_time_eval():  # a function that is being traced may be making a constant
            result = lend(tensor.reinterpret("uint8") if is_packed else tensor, copy)
            return result if like is None or isinstance(like, jax.core.Tracer) else _placed(result, like)

    def wrap(self, tensor: Tensor) -> Any:
        if tensor.dtype.itemsize == 1 and _is_packed(tensor.dtype):
            return _pack(self.wrap(tensor.reinterpret("uint8")), tensor.dtype)
        return jax.dlpack.from_dlpack(Offer(tensor))


TARGET = JaxTarget(
    "JAX", refuses=["writable", "negative strides", "gaps", "misaligned", "not aligned for XLA", "noncanonical bools"]
)
READER = JaxReader(TARGET, keeps_kind=True, has_cheap_slices=True)
