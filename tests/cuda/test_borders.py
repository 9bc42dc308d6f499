"""Tests the cases where CuPy, JAX, Numba and TensorFlow are stricter than their protocols, or differ from torch.

On a GPU these tests take the real frameworks. On the simulator they take stand-ins, in a process of their own, since
this one has the CPU builds of JAX and TensorFlow.
"""

import contextlib
import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
import interop_cuda
from cuda_sim import stand_ins
from cuda_sim.peers import ON_GPU, Graph, PeerStream, stall
from interop_cuda import CudaError, Stream, as_cuda_buffer, prefetch, to_cuda_buffer

HAS_STAND_INS = os.environ.get("STAND_INS") == "1"
VALUES = np.arange(4096, dtype=np.float32).reshape(64, 64)
FENCES = {"cuCtxRecordEvent", "cuCtxSynchronize"}
HAS_GPU = {
    "torch": lambda torch: torch.cuda.is_available(),
    "cupy": lambda cupy: True,
    "jax": lambda jax: jax.default_backend() == "gpu",
    "tensorflow": lambda tensorflow: tensorflow.config.list_physical_devices("GPU"),
    "numba.cuda": lambda cuda: cuda.is_available(),
}
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
if HAS_STAND_INS:
    stand_ins.install("torch", "cupy", "jax", "tensorflow", "numba")


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.skipif(ON_GPU or HAS_STAND_INS, reason="this process runs them itself")
def test_all_of_these_with_the_stand_ins():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not exhaustive", __file__]
    done = subprocess.run(command, env=os.environ | {"STAND_INS": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " 1 skipped" in done.stdout


def framework(name):
    if not ON_GPU and not HAS_STAND_INS:
        pytest.skip("needs a GPU, or the stand-ins' process")
    module = pytest.importorskip(name) if ON_GPU else importlib.import_module(name)
    if not HAS_GPU[name](module):
        pytest.skip(f"{name} was built without CUDA")
    return module


def test_a_buffer_outlives_the_cupy_stream_that_it_was_taken_on():
    cupy = framework("cupy")
    with cupy.cuda.Stream():
        buffer = as_cuda_buffer(cupy.asarray(VALUES))
    assert_array_equal(buffer.to_host(), VALUES)


def test_a_buffer_keeps_the_producer_of_an_array_interface_and_so_its_stream():
    cupy = framework("cupy")

    class Producer:
        def __init__(self):
            self.stream = cupy.cuda.Stream()
            with self.stream:
                self.array = cupy.asarray(VALUES)
            self.__cuda_array_interface__ = {"version": 3, "shape": VALUES.shape, "typestr": "<f4"}
            self.__cuda_array_interface__ |= {"data": (self.array.data.ptr, False), "stream": self.stream.ptr}

    doubled = interop.convert(Producer(), scale=2)
    doubled.synchronize()
    interop_cuda.empty_cache()
    assert_array_equal(doubled.to_host(), 2 * VALUES)


def test_a_replay_leaves_later_cupy_arrays_alone():
    cupy = framework("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(VALUES)
        interop.quantization_scale(x, "int8", axis=0)
        with Graph(PeerStream(handle=stream.ptr), "RELAXED") as graph:
            scale = interop.quantization_scale(x, "int8", axis=0)
        later = [cupy.asarray(np.full(2**size, 7, np.uint8)) for size in range(2, 15) for _ in range(3)]
        graph.replay()
        assert_array_equal(scale.get(), interop.quantization_scale(VALUES, "int8", axis=0))
        assert all((each.get() == 7).all() for each in later)


@pytest.mark.parametrize("loader", [lambda: to_cuda_buffer(VALUES), lambda: interop.to(VALUES, "cupy")])
def test_the_legacy_stream_is_refused_while_a_blocking_one_is_captured(loader):
    cupy = framework("cupy")
    loader()
    with cupy.cuda.Stream() as stream, ThreadPoolExecutor(1) as thread:
        x = cupy.asarray(VALUES)
        interop.convert(x, scale=2, out=x)
        with Graph(PeerStream(handle=stream.ptr), "RELAXED") as graph:
            interop.convert(x, scale=2, out=x)
            with pytest.raises(CudaError, match=r"default stream cannot be used.*as prefetch does"):
                thread.submit(loader).result()
            loaded = thread.submit(lambda: next(prefetch([VALUES], to="numpy"))).result()
        graph.replay()
        assert_array_equal([x.get(), loaded], [4 * VALUES, VALUES])


def test_cupy_13_is_not_handed_bfloat16(monkeypatch):
    monkeypatch.setattr(framework("cupy"), "__version__", "13.6.0")
    with pytest.raises(TypeError, match=r"CuPy 13\.6\.0 .* has no bfloat16.*upgrade to CuPy 14"):
        interop.to(VALUES, "cupy", dtype="bfloat16")


@pytest.mark.parametrize("format", ["nvfp4", "mxfp8_e4m3", "mxfp8_e5m2"])
def test_cupy_gets_fp8_parts_as_bytes(format):
    parts = interop.blocks.encode(framework("cupy").asarray(VALUES), format)
    expected = interop.blocks.encode(VALUES, format)
    assert [part.get().tobytes() for part in parts] == [part.tobytes() for part in expected]
    assert_array_equal(interop.blocks.decode(parts, format).get(), interop.blocks.decode(expected, format))


@pytest.mark.usefixtures("_two_devices")
def test_a_default_stream_says_which_device_it_is_on():
    torch = framework("torch")
    torch.cuda.init()
    assert to_cuda_buffer(VALUES, stream=torch.cuda.current_stream(torch.device("cuda", 1))).device == "cuda:1"


def test_a_jitted_step_runs_beside_a_loader_thread():
    jax = framework("jax")
    step, ones = jax.jit(lambda total, x: total + x.T @ x), np.ones((512, 512), np.uint8)
    total = jax.device_put(np.zeros(ones.shape, np.float32))
    x = jax.device_put(ones.astype(np.float32))
    steps = 0
    with ThreadPoolExecutor(1) as thread:
        loaded = thread.submit(lambda: sum(1 for _ in prefetch([ones] * 40, "float32", to="jax")))
        while not loaded.done():
            total, steps = step(total, x), steps + 1
    assert loaded.result() == 40
    assert interop.to_numpy(total)[0, 0] == 512 * steps


READINGS = {
    "convert": lambda x: interop.convert(x, "float16"),
    "to_numpy": interop.to_numpy,
    "to_cuda_buffer": lambda x: to_cuda_buffer(x, stream=Stream()),
    "a scale": lambda x: interop.quantization_scale(x, "int8"),
    "stack": lambda x: interop.stack([x, x]),
    "a formula": lambda x: interop.half.fuse(lambda x: 2 * x)(x),
    "prefetch": lambda x: next(prefetch([x])),
}


@pytest.mark.parametrize("reading", READINGS.values(), ids=READINGS)
def test_a_jax_array_may_be_donated_once_it_has_been_read(reading):
    jax = framework("jax")
    x = jax.device_put(VALUES)
    result = reading(x)
    assert_array_equal(jax.jit(lambda x: x + 1, donate_argnums=(0,))(x), VALUES + 1)
    assert x.is_deleted()
    assert_array_equal(interop.to_numpy(result), interop.to_numpy(reading(VALUES)))


@pytest.mark.parametrize("copy", [lambda x: to_cuda_buffer(x, stream=Stream()), lambda x: next(prefetch([x]))])
def test_work_on_numbas_default_stream_is_awaited(copy):
    cuda = framework("numba.cuda")
    x, source = cuda.to_device(-VALUES), cuda.to_device(VALUES)
    x.copy_to_host()
    stall(1)
    PeerStream(handle=1).call(
        "cuMemcpyDtoDAsync", *(each.__cuda_array_interface__["data"][0] for each in (x, source)), VALUES.nbytes
    )
    assert_array_equal(copy(x).to_host(), VALUES)


def test_a_tensorflow_tensor_is_read_and_gets_its_own_kind_back():
    tensorflow = framework("tensorflow")
    with tensorflow.device("GPU:0"):
        x = tensorflow.raw_ops.Snapshot(input=tensorflow.constant(VALUES))
    assert_array_equal(to_cuda_buffer(x, stream=Stream()).to_host(), VALUES)
    result = interop.convert(x, "float16")
    assert result.device == x.device
    assert_array_equal(result.numpy(), VALUES.astype(np.float16))


def test_tensorflow_gets_only_device_memory_aligned_to_64_bytes():
    tensorflow = framework("tensorflow")
    view = to_cuda_buffer(VALUES).reshape(-1).broadcast_to(VALUES.size)[4:]  # read-only, and aligned to 16
    with pytest.raises(BufferError, match="not aligned to 64 bytes"):
        interop.to(view, "tensorflow", copy=False)
    assert_array_equal(tensorflow.raw_ops.Snapshot(input=interop.to(view, "tensorflow")).numpy(), VALUES.ravel()[4:])


LOADERS = {
    "to": lambda batches, name: (interop.to(batch, name, device="cuda", dtype="float32") for batch in batches),
    "prefetch": lambda batches, name: prefetch(batches, "float32", to=name),
}


@pytest.mark.parametrize("nested", [False, True], ids=["array", "nest"])
@pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)
@pytest.mark.parametrize("name", ["torch", "cupy", "jax", "tensorflow"])
def test_a_loader_takes_no_fence_and_its_memory_stays_level(name, loader, nested):
    """A fence would spoil the capture that is held open on another thread."""
    framework(name)
    images = (np.arange(1 << 18) % 1000).astype(np.float16).reshape(-1, 64)
    batches = [{"images": images, "scores": VALUES[0], "labels": np.int32([1, 2])} if nested else images] * 6

    def epoch():
        for batch in loader(batches, name):
            assert_array_equal(interop.to_numpy(batch["images"] if nested else batch), images)
        return sum(interop_cuda.memory_info()[:2])

    warm = epoch()
    log = contextlib.nullcontext([]) if ON_GPU else sys.modules["cuda_sim"].call_log()
    with ThreadPoolExecutor(1) as thread, log as calls, Graph(PeerStream(), "THREAD_LOCAL"):
        held = [thread.submit(epoch).result() for _ in range(4)]
    assert not FENCES & {call.name for call in calls}
    assert max(held) <= warm + 4 * images.nbytes
