"""All that the library assumes of JAX beyond its public interface. Each assumption is checked before its use."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import FunctionType
from typing import Any

import jax
import numpy

from ..._array.tensor import empty
from ..handover import to_numpy


def _unsupported(what: str) -> RuntimeError:
    return RuntimeError(
        f"this part of interop does not work with JAX {jax.__version__}, in which {what}; "
        "upgrade interop, or use an older JAX"
    )


def _outside_traces(probe: Callable[[], bool]) -> bool:
    """Run a probe on a new thread, which none of the caller's traces or blocks of settings reach."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(probe).result()


def uncommitted(x: Any) -> Any:
    """Return an array that shares the memory of a row-major array on one device, and is not committed to that device.

    JAX has a public way to do that only for NumPy's arrays.
    """
    result = type(x)(x.aval, x.sharding, [x], committed=False)
    if result.committed:
        raise _unsupported("an array on a GPU cannot be made uncommitted")
    return result


def put_on_cpu(values: Any, sharding: Any, *, committed: bool) -> Any:
    """Return the array that `jax.device_put` would for a NumPy array and one CPU device, or None if it must be asked.

    This calls the compiled function in which `device_put` ends, and so takes a tenth of its time.
    """
    # Only `device_put` counts as an explicit transfer.
    if jax.config.jax_transfer_guard_host_to_device not in (None, "allow") or (put := _compiled_put()) is None:
        return None
    return put(_abstract_value(values.shape, values.dtype), sharding, [values], list(sharding.device_set), committed)


_abstract_value = functools.lru_cache(4096)(jax.core.ShapedArray)


@functools.cache
def _compiled_put() -> Any:
    """Return the compiled function in which `jax.device_put` ends, or None unless it is seen to work as we expect."""
    values = to_numpy(empty((2, 8), "int32"))  # It is aligned, so JAX shares it.
    device = jax.local_devices(backend="cpu")[0]
    sharding = jax.sharding.SingleDeviceSharding(device)
    try:
        put = import_module("jax._src.lib").xla_client.batched_device_put
        for committed in (False, True):
            x = put(_abstract_value(values.shape, values.dtype), sharding, [values], [device], committed)
            found = x.shape, x.dtype, x.weak_type, x.sharding, x.committed, x.unsafe_buffer_pointer()
            if found != (values.shape, values.dtype, False, sharding, committed, values.ctypes.data):
                return None
    except (ImportError, AttributeError, TypeError, RuntimeError):
        return None
    return put


def is_jitted(fn: Any) -> bool:
    """Say whether `jax.jit` itself has returned `fn`. Other libraries' wrappers look the same, but run Python too."""
    sample = jax.jit(abs)
    if not isinstance(sample, jax.stages.Wrapped) or isinstance(sample, FunctionType | functools.partial):
        raise _unsupported("a jitted function has no type of its own")
    return type(fn) is type(sample)


@functools.cache
def check_results_are_new() -> None:
    """Raise unless each result of a jitted function on the CPU is new memory, even an argument that it returns."""

    def probe() -> bool:
        x = to_numpy(empty(64, "uint8"))  # It is aligned, so JAX shares it.
        with jax.disable_jit(False), jax.transfer_guard("allow"):
            results = jax.jit(lambda x: (x, x, (y := x + x), y))(x)
        return len({x.ctypes.data, *[result.unsafe_buffer_pointer() for result in results]}) == 1 + len(results)

    if not _outside_traces(probe):
        raise _unsupported("the results of a jitted function share memory")


@contextmanager
def under_settings(settings: dict[str, Any]) -> Iterator[None]:
    """Give this thread the settings that `jax.config.values` once showed. Only some have a public context manager."""
    present = jax.config.values
    holders = jax.config._value_holders
    # The rest are flags, which JAX reads when it starts.
    changed = [name for name, value in settings.items() if present[name] != value and callable(holders[name])]
    with ExitStack() as stack:
        for name in changed:
            stack.enter_context(holders[name](settings[name]))
        restored = jax.config.values
        if any(restored[name] != settings[name] for name in changed):
            raise _unsupported(f"the settings {changed} cannot be restored for a backward pass")
        yield


def varying_axes(x: Any) -> frozenset[Any]:
    """Return the axes of a `shard_map` over which an array varies. An old JAX does not record them."""
    if not isinstance(x, jax.core.Tracer) or not (hasattr(jax.lax, "pcast") or hasattr(jax.lax, "pvary")):
        return frozenset()
    _check_varying_axes()
    return _read_varying_axes(x)


def _read_varying_axes(x: Any) -> frozenset[Any]:
    aval = jax.typeof(x)
    return frozenset(aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else getattr(aval, "vma", ()))


@functools.cache
def _check_varying_axes() -> None:
    """Raise unless `_read_varying_axes` tells a sharded argument from a replicated one."""

    def probe() -> bool:
        found: list[frozenset[Any]] = []
        mesh, spec = jax.sharding.Mesh(jax.local_devices()[:1], ["axis"]), jax.sharding.PartitionSpec
        module = jax if hasattr(jax, "shard_map") else import_module("jax.experimental.shard_map")
        note = module.shard_map(
            lambda *arrays: found.extend(map(_read_varying_axes, arrays)),
            mesh=mesh,
            in_specs=(spec("axis"), spec()),
            out_specs=None,
        )
        jax.eval_shape(note, *numpy.ones((2, 1), "float32"))
        return found == [{"axis"}, set()]

    if not _outside_traces(probe):
        raise _unsupported("an array does not show the axes of a shard_map over which it varies")
