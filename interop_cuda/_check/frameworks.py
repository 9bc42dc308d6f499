"""Checks the exchange with each installed framework, where a fault shows as a race or an invalidated CUDA graph."""

import importlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy

import interop

from .._backend import to_cuda_buffer
from .._buffer import empty
from .._prefetch import prefetch
from .._runtime.streams import Stream
from .samples import Skipped, compare, noise

# This many copies of this many bytes keep a stream busy for about a millisecond, so that a missing wait shows.
_BALLAST_COPIES, _BALLAST_BYTES = 32, 32 << 20
_STEPS = 50  # The loader beside JAX runs for this many steps.


class _Calls(NamedTuple):
    """What a check needs of a framework."""

    share: Callable[[Any], Any]  # This makes the framework's array of a CudaBuffer, without a copy.
    copy: Callable[[Any], Any]  # This queues a copy of the framework's array, and does not wait.


@contextmanager
def _torch_side_stream(torch: Any) -> Iterator[_Calls]:
    with torch.cuda.stream(torch.cuda.Stream()):
        yield _Calls(interop.to_torch, torch.Tensor.clone)


@contextmanager
def _cupy_side_stream(cupy: Any) -> Iterator[_Calls]:
    def copy(x: Any) -> Any:  # CuPy's own copy compiles a kernel, which needs CUDA's headers.
        result = cupy.empty_like(x)
        result.data.copy_from_device_async(x.data, x.nbytes, stream)
        return result

    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield _Calls(interop.to_cupy, copy)


@contextmanager
def _numba_side_stream(cuda: Any) -> Iterator[_Calls]:
    stream = cuda.stream()

    def copy(x: Any) -> Any:
        result = cuda.device_array_like(x, stream=stream)
        result.copy_to_device(x, stream=stream)
        return result

    yield _Calls(cuda.as_cuda_array, copy)


@contextmanager
def _jax_side_stream(jax: Any) -> Iterator[_Calls]:
    yield _Calls(partial(interop.to_jax, copy=False), partial(jax.device_put, may_alias=False))


@contextmanager
def _tensorflow_side_stream(tensorflow: Any) -> Iterator[_Calls]:
    yield _Calls(partial(interop.to, target="tensorflow", copy=False), lambda x: tensorflow.raw_ops.Snapshot(input=x))


class _Framework(NamedTuple):
    """How to import a framework and put it to work. Both functions take the imported module."""

    module: str
    has_gpu: Callable[[Any], bool]
    side_stream: Callable[[Any], AbstractContextManager[_Calls]]  # JAX and TensorFlow always work on a side stream.


_FRAMEWORKS = {
    "torch": _Framework("torch", lambda torch: torch.cuda.is_available(), _torch_side_stream),
    "cupy": _Framework("cupy", lambda cupy: not cupy.cuda.runtime.is_hip, _cupy_side_stream),
    "numba": _Framework("numba.cuda", lambda cuda: cuda.is_available(), _numba_side_stream),
    "jax": _Framework("jax", lambda jax: jax.default_backend() == "gpu", _jax_side_stream),
    "tensorflow": _Framework("tensorflow", lambda tf: tf.config.list_physical_devices("GPU"), _tensorflow_side_stream),
}


def framework_checks() -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield the checks of the frameworks, with their names."""
    # By default each of these two takes most of the device for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    for name, framework in _FRAMEWORKS.items():
        yield f"side stream: {name}", partial(_try_on_gpu, framework, _check_side_stream)
    yield "a loader beside jax.jit", partial(_try_on_gpu, _FRAMEWORKS["jax"], _check_loader)


def _try_on_gpu(framework: _Framework, check: Callable[[_Framework, Any], None]) -> str:
    """Import a framework and run a check on it, or raise Skipped if it is absent or has no GPU."""
    if not find_spec(framework.module.partition(".")[0]):
        raise Skipped("it is not installed")
    module = importlib.import_module(framework.module)
    if not framework.has_gpu(module):
        raise Skipped("it sees no CUDA GPU")
    check(framework, module)
    return ""


def _check_side_stream(framework: _Framework, module: Any) -> None:
    """Pass an array from a busy stream of ours to a busy one of the framework's, and back through a conversion."""
    host, ours = noise(64).reinterpret("float32"), Stream()
    expected = interop.convert(host, "float16")
    ballast = empty(_BALLAST_BYTES, "uint8", stream=ours)
    interop.convert(to_cuda_buffer(host[::-1]), "float16")  # Building the kernel would give both streams time to end.
    with framework.side_stream(module) as calls:
        their_ballast = calls.share(empty(_BALLAST_BYTES, "uint8"))
        for _ in range(_BALLAST_COPIES):
            interop.convert(ballast)
        buffer = to_cuda_buffer(host, stream=ours)
        shared = calls.share(buffer)
        early = calls.copy(shared)
        for _ in range(_BALLAST_COPIES):
            calls.copy(their_ballast)
        compare(interop.convert(calls.copy(early), "float16"), expected)
        if interop.view(shared).data_ptr != buffer.data_ptr:
            raise ValueError("the memory was copied")


def _check_loader(framework: _Framework, jax: Any) -> None:
    """Feed a jitted step from another thread. XLA captures its matrix product, and it donates what we have read."""
    batches = numpy.random.default_rng(0).integers(0, 2, (_STEPS, 64, 64), numpy.uint8)
    step = jax.jit(lambda total, x: total + x.T @ x, donate_argnums=(0,))
    expected = numpy.zeros((64, 64), numpy.float32)
    total = interop.to(expected, "jax", device="cuda")
    loaded = prefetch(batches, "float32", to="jax")
    with ThreadPoolExecutor(1) as loader:
        coming = loader.submit(next, loaded)
        for batch in batches.astype(numpy.float32):
            on_device, coming = coming.result(), loader.submit(next, loaded, None)
            total = step(total, on_device)
            expected += batch.T @ batch
            compare(total, expected)
