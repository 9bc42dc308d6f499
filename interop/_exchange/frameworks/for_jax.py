"""Reads and makes JAX arrays. They are immutable, and share only dense memory aligned to 64 bytes, or 16 on a GPU."""

import operator
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy

from ..._array.dtype import DType, as_dtype
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..devices import call_on_gpu
from ..handover import Offer, lend, to_numpy
from ..interface import CopyNeeded, Reading, Target, on_other_device
from ..reading import ConstantBufferReader, read_array, read_dlpack, read_new_capsule
from .jax_internals import put_on_cpu, uncommitted

_PACKED = "JAX packs two 4-bit elements into each byte"
_sharding_on = lru_cache(jax.sharding.SingleDeviceSharding)


def is_packed(dtype: object) -> bool:
    """Say whether JAX stores two elements of this dtype in a byte, where we and NumPy store one."""
    return as_dtype(dtype)._bits < 8


def unpacked(x: Any) -> Any:
    """Return a 4-bit JAX array as uint8, with each element's bits in a byte, and any other array as it is."""
    return jax.lax.bitcast_convert_type(x, jax.numpy.uint4).astype(numpy.uint8) if is_packed(x.dtype) else x


def packed(x: Any, dtype: DType) -> Any:
    """Undo `unpacked` for an array that should have `dtype`."""
    return jax.lax.bitcast_convert_type(x.astype(jax.numpy.uint4), dtype.numpy) if is_packed(dtype) else x


def _read_packed(x: Any) -> Tensor:
    """Return a copy of a 4-bit JAX array with one element in each byte."""
    return read_array(unpacked(x), "x").reinterpret(x.dtype)


@cache
def _is_other_device(device: Any) -> bool:
    """Say whether a device is neither the CPU nor a CUDA GPU. JAX calls AMD's platform "gpu" too."""
    return device.platform not in ("cpu", "gpu") or "rocm" in device.client.platform_version.lower()


def _default_device(platform: str) -> Any:
    """Return the device of a platform, "cpu" or "gpu", on which JAX would now put an array."""
    chosen = jax.config.jax_default_device
    return chosen if getattr(chosen, "platform", None) == platform else jax.local_devices(backend=platform)[0]


def _is_default(gpu: Any) -> bool:
    """Say whether JAX would now run a computation on this GPU, if no argument decided that."""
    chosen = jax.config.jax_default_device or jax.default_backend()
    return bool(getattr(chosen, "platform", chosen) != "cpu" and gpu == _default_device("gpu"))


def _device_of(tensor: Tensor) -> Any:
    """Return JAX's device for the GPU that holds `tensor`, or its default one on the host."""
    if tensor.device == "cpu":
        return _default_device("cpu")
    _, index = tensor.__dlpack_device__()
    for device in jax.local_devices(backend="gpu"):
        if device.local_hardware_id == index:
            return device
    raise ValueError(f"the array is on {tensor.device}, which JAX has been told not to use")


def _first_device(x: Any) -> Any:
    """Return the device of a JAX array, or the first of several."""
    return min(x.devices(), key=lambda device: device.id)


def _sharding_for(shape: tuple[int, ...], like: Any) -> Any:
    """Return the sharding of a result that is placed as `like` is, or None if it is to be uncommitted.

    An axis is sharded as before if it has kept its position and its extent.
    """
    sharding = like.sharding
    if like.shape != shape and hasattr(sharding, "mesh"):
        axes = zip(sharding.spec, like.shape, shape, strict=False)
        kept = [mesh_axes if before == after else None for mesh_axes, before, after in axes]
        return jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec(*kept))
    return sharding if like.committed and (like.shape == shape or len(sharding.device_set) == 1) else None


def _from_host(tensor: Tensor, like: Any) -> Any:
    """Return the array for a Tensor that is row-major on the host, or 4-bit, by a route that never compiles.

    It shares aligned host memory. It is placed as any `like` is, and otherwise where the Tensor is.
    """
    values = to_numpy(tensor, copy=is_packed(tensor.dtype) or None)  # JAX may read them later, to pack them
    if like is not None and (sharding := _sharding_for(tensor.shape, like)) is not None:
        return jax.device_put(values, sharding)
    if like is None and tensor.device != "cpu" and not _is_default(_device_of(tensor)):
        return jax.device_put(values, _device_of(tensor))
    with jax.default_device(_device_of(tensor) if like is None else _first_device(like)):
        return jax.device_put(values)


def _on_one_cpu(tensor: Tensor, like: Any) -> Any:
    """Return the array for a host Tensor as `_from_host` would, by a quicker way, or None if that way does not apply.

    It applies to a row-major Tensor, if any `like` is on a single CPU device.
    """
    if not tensor.is_row_major or tensor.dtype._bits < 8:
        return None
    if like is None or isinstance(like, jax.core.Tracer):
        return put_on_cpu(to_numpy(tensor), _sharding_on(_default_device("cpu")), committed=False)
    if type(like.sharding) is not jax.sharding.SingleDeviceSharding:
        return None
    return put_on_cpu(to_numpy(tensor), like.sharding, committed=like.committed)


def _placed(result: Any, like: Any) -> Any:
    """Place an array that has come through DLPack, and so is committed, as any `like` is."""
    if like is None:
        return result
    sharding = _sharding_for(result.shape, like)
    if sharding is not None:
        return result if sharding == result.sharding else jax.device_put(result, sharding)
    return result if result.devices() <= like.devices() else jax.device_put(result, _first_device(like))


def _make(tensor: Tensor, like: Any, *, copies: bool) -> Any:
    """Return the array for a Tensor, placed as any `like` is. With `copies`, JAX copies device memory into its own.

    With no `like`, it is uncommitted on the host and on JAX's default GPU, as one from `jax.numpy.asarray` is.
    """

    def copy(offer: Offer) -> Any:
        # Unlike `Array.copy`, this compiles nothing.
        return jax.device_put(jax.dlpack.from_dlpack(offer), may_alias=False).block_until_ready()

    if isinstance(like, jax.core.Tracer):  # A tracer is not on any device.
        like = None
    with jax.ensure_compile_time_eval():  # A function that is being traced may be making a constant.
        if (tensor.device == "cpu" and tensor.is_row_major) or (tensor.dtype.itemsize == 1 and is_packed(tensor.dtype)):
            return _from_host(tensor, like)
        result = _placed(lend(tensor, copy) if copies else jax.dlpack.from_dlpack(Offer(tensor)), like)
        # JAX takes any uncommitted array to be row-major.
        if not tensor.is_row_major:
            return result
        is_free = _is_default(_device_of(tensor)) if like is None else not like.committed
        return uncommitted(result) if is_free else result


def _is_on_host(x: Any) -> bool:
    """Say whether a JAX array is on no GPU. A tracer is on no device at all."""
    return isinstance(x, jax.core.Tracer) or all(device.platform == "cpu" for device in x.sharding.device_set)


class JaxReader(ConstantBufferReader):
    """Reads JAX arrays. A tracer counts as one, so that it can pass unchanged, but it cannot be read."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, jax.core.Tracer) or hasattr(cls, "addressable_shards")

    def is_native(self, x: Any, name: str) -> bool:
        if not isinstance(x.dtype, numpy.dtype):
            raise no_numbers(f"{name} holds JAX's {x.dtype}, not numbers; jax.random.key_data gives the bits of a key")
        as_dtype(x.dtype, name)
        return True

    def read_without_buffer(self, x: Any, name: str, how: Reading) -> Tensor:
        """Read an array that is not on one CPU device, or whose dtype the buffer protocol lacks."""
        self.is_native(x, name)  # This refuses random keys and unknown dtypes.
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
        call = operator.call if device.platform == "cpu" else call_on_gpu
        if more_devices:
            reason = "it is spread over several devices"
            raise CopyNeeded(reason, partial(call, numpy.array, x), x.dtype, is_download=device.platform != "cpu")
        if x.dtype.itemsize == 1 and is_packed(x.dtype):
            raise CopyNeeded(_PACKED, partial(call, _read_packed, x), x.dtype)
        if device.platform == "cpu":
            return read_new_capsule(x.__dlpack__(), name, how, True)
        tensor: Tensor = call(read_dlpack, x, name, how, True)
        return tensor


class JaxTarget(Target):
    """Makes JAX arrays, and refuses the dtypes that JAX would silently narrow."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        if dtype._kind == "opaque":
            raise self.missing_dtype_error(dtype, name, "uint8")
        if dtype.itemsize >= 8 and jax.dtypes.canonicalize_dtype(dtype.numpy) != dtype.numpy:
            raise TypeError(
                f"JAX would silently narrow {dtype}, the dtype of {name}, while jax_enable_x64 is off; "
                "call jax.config.update('jax_enable_x64', True), or convert to a 32-bit dtype"
            )
        return 0

    def substitute_dtype(self, dtype: DType, name: str) -> DType:
        if dtype.itemsize < 8:
            return super().substitute_dtype(dtype, name)
        narrowed = as_dtype(jax.dtypes.canonicalize_dtype(dtype.numpy))
        if narrowed is not dtype and dtype.numpy.kind not in "iu":  # The caller checks that integers fit.
            raise TypeError(
                f"{name} is {dtype}, which JAX would silently narrow while jax_enable_x64 is off; "
                f"turn that on, or cast it first, as interop.to does with dtype={{'{dtype}': '{narrowed}'}}"
            )
        return narrowed

    def copy_reason(self, tensor: Tensor, name: str) -> str | None:
        return _PACKED if tensor.dtype.itemsize == 1 and is_packed(tensor.dtype) else None

    def needs_row_major(self, tensor: Tensor) -> bool:
        # Any other would be committed to the CPU, which matters as soon as there is another device.
        return tensor.device == "cpu" and jax.devices() != [_default_device("cpu")]

    def places_arrays(self, like: Any) -> bool:
        if isinstance(like, jax.core.Tracer):
            return True
        device, *more_devices = like.sharding.device_set
        return bool(more_devices) or _is_other_device(device)

    def is_placed_like(self, x: Any, like: Any) -> bool:
        if isinstance(x, jax.core.Tracer) or isinstance(like, jax.core.Tracer):
            return True
        sharding = _sharding_for(x.shape, like)
        return bool(
            x.devices() == like.devices() if sharding is None else sharding.is_equivalent_to(x.sharding, x.ndim)
        )

    def commit(self, array: Any) -> Any:
        return array if array.committed else call_on_gpu(jax.device_put, array, array.sharding)

    def default_device(self) -> int:
        return int(_default_device("gpu").local_hardware_id)

    def relocates(self, tensor: Tensor, like: Any) -> bool:
        if isinstance(like, jax.core.Tracer):  # A tracer is not on any device.
            return False
        _, device_number = tensor.__dlpack_device__()
        wanted = {(device.platform == "cpu", device.local_hardware_id) for device in like.sharding.device_set}
        return wanted != {(tensor.device == "cpu", device_number)}

    def wrap(self, tensor: Tensor) -> Any:
        return self.wrap_like(tensor, None)

    def wrap_like(self, tensor: Tensor, like: Any) -> Any:
        if tensor.device == "cpu" and (like is None or _is_on_host(like)):
            result = _on_one_cpu(tensor, like)
            return _make(tensor, like, copies=False) if result is None else result
        return call_on_gpu(partial(_make, copies=False), tensor, like)

    def copy_in(self, tensor: Tensor, like: Any) -> Any:
        return _make(tensor, like, copies=True)


TARGET = JaxTarget(
    "JAX", refuses=["writable", "negative strides", "gaps", "misaligned", "not aligned for XLA", "noncanonical bools"]
)
READER = JaxReader(TARGET, makes_results=True, has_cheap_slices=True, has_constant_arrays=True)
