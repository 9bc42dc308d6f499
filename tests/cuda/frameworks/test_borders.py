"""Tests the cases where CuPy, JAX, Numba and TensorFlow are stricter than their protocols, or differ from torch."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver
from numpy.testing import assert_array_equal

import cuda_sim
import interop
import interop_cuda
from cuda_sim.peers import ON_GPU, Graph, PeerStream, on_device, stall
from interop_cuda import CudaError, Stream, as_cuda_buffer, prefetch, to_cuda_buffer

VALUES = np.arange(4096, dtype=np.float32).reshape(64, 64)
FENCES = {"cuCtxRecordEvent", "cuCtxSynchronize"}


def test_a_buffer_outlives_the_cupy_stream_that_it_was_taken_on(cupy):
    with cupy.cuda.Stream():
        buffer = as_cuda_buffer(cupy.asarray(VALUES))
    assert_array_equal(buffer.to_host(), VALUES)


def test_a_buffer_keeps_the_producer_of_an_array_interface_and_so_its_stream(cupy):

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


def test_a_replay_leaves_later_cupy_arrays_alone(cupy):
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
def test_the_legacy_stream_is_refused_while_a_blocking_one_is_captured(cupy, loader):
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


def test_cupy_13_is_not_handed_bfloat16(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    with pytest.raises(TypeError, match=r"CuPy 13\.6\.0 .* has no bfloat16.*upgrade to CuPy 14"):
        interop.to(VALUES, "cupy", dtype="bfloat16")


@pytest.mark.parametrize("format", ["nvfp4", "mxfp8_e4m3", "mxfp8_e5m2"])
def test_cupy_gets_fp8_parts_as_bytes(cupy, format):
    parts = interop.blocks.encode(cupy.asarray(VALUES), format)
    expected = interop.blocks.encode(VALUES, format)
    assert [part.get().tobytes() for part in parts] == [part.tobytes() for part in expected]
    assert_array_equal(interop.blocks.decode(parts, format).get(), interop.blocks.decode(expected, format))


@pytest.mark.usefixtures("_two_devices")
def test_a_default_stream_says_which_device_it_is_on(torch):
    torch.cuda.init()
    assert to_cuda_buffer(VALUES, stream=torch.cuda.current_stream(torch.device("cuda", 1))).device == "cuda:1"


def test_a_jitted_step_runs_beside_a_loader_thread(jax):
    step, ones = jax.jit(lambda total, x: total + x.T @ x), np.ones((32, 32), np.uint8)
    total = jax.device_put(np.zeros(ones.shape, np.float32))
    x = jax.device_put(ones.astype(np.float32))
    steps = 0
    with ThreadPoolExecutor(1) as thread:
        loaded = thread.submit(lambda: sum(1 for _ in prefetch([ones] * 40, "float32", to="jax")))
        while not loaded.done():
            total, steps = step(total, x), steps + 1
    assert loaded.result() == 40
    assert interop.to_numpy(total)[0, 0] == 32 * steps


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
def test_a_jax_array_may_be_donated_once_it_has_been_read(jax, reading):
    x = jax.device_put(VALUES)
    result = reading(x)
    assert_array_equal(jax.jit(lambda x: x + 1, donate_argnums=(0,))(x), VALUES + 1)
    assert x.is_deleted()
    assert_array_equal(interop.to_numpy(result), interop.to_numpy(reading(VALUES)))


@pytest.mark.parametrize("copy", [lambda x: to_cuda_buffer(x, stream=Stream()), lambda x: next(prefetch([x]))])
def test_work_on_numbas_default_stream_is_awaited(numba_cuda, copy):
    x, source = numba_cuda.to_device(-VALUES), numba_cuda.to_device(VALUES)
    x.copy_to_host()
    stall(1)
    PeerStream(handle=1).call(
        "cuMemcpyDtoDAsync", *(each.__cuda_array_interface__["data"][0] for each in (x, source)), VALUES.nbytes
    )
    assert_array_equal(copy(x).to_host(), VALUES)


def test_numbas_arrays_on_its_explicit_default_stream_are_read(numba_cuda):
    stall(1)
    x = numba_cuda.to_device(VALUES, stream=numba_cuda.default_stream())
    assert_array_equal(to_cuda_buffer(x, stream=Stream()).to_host(), VALUES)


@pytest.mark.parametrize("kind", ["managed_array", "mapped_array"])
def test_numbas_arrays_for_both_the_host_and_the_device(numba_cuda, kind):
    x = getattr(numba_cuda, kind)(VALUES.shape, VALUES.dtype)
    assert as_cuda_buffer(x).data_ptr == x.ctypes.data
    stall(1)
    to_cuda_buffer(VALUES, out=x)
    assert interop.half.max(x) == VALUES.max()  # which runs on the host, once the upload has ended
    assert_array_equal(as_cuda_buffer(x).to_host(), VALUES)
    stall(1)
    to_cuda_buffer(-VALUES[1:, ::2], out=x[1:, ::2])
    assert_array_equal(interop.convert(x[2:, ::2], "float64"), -VALUES[2:, ::2])
    assert_array_equal(to_cuda_buffer(x + 1).to_host(), x + 1)  # which is of the same class, but in plain memory


def test_cupy_is_told_how_to_take_bfloat16(cupy):
    buffer = to_cuda_buffer(VALUES[0], "bfloat16")
    with pytest.raises(TypeError, match=r"cupy\.from_dlpack"):
        cupy.asarray(buffer)
    assert_array_equal(cupy.from_dlpack(buffer).get(), VALUES[0])


USES = {
    "convert": lambda view: interop.convert(view, "float16"),
    "a slice": lambda view: view[1:].to_host(),
    "out": lambda view: to_cuda_buffer(VALUES, out=view),
    "stack": lambda view: interop.stack([view, view]),
    "DLPack": lambda view: view.__dlpack__(),
    "DLPack with no stream": lambda view: view.__dlpack__(stream=-1),
    "to_torch": interop.to_torch,
    "the array interface": lambda view: view.__cuda_array_interface__,
    "the address": lambda view: view.data_ptr,
    "export_batch": lambda view: interop_cuda.export_batch(interop.TensorBatch.of([view])),
}
MOVES = {"grown": lambda x: x.resize_(1 << 20), "freed": lambda x: x.untyped_storage().resize_(0)}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("take", [interop.view, as_cuda_buffer, lambda x: interop.to(x, "tensor")])
def test_a_view_of_a_torch_storage_that_has_moved_is_refused(torch, take, use, move):
    x = torch.from_numpy(VALUES).cuda()
    view = take(x)
    use(view)
    move(x)
    with pytest.raises(BufferError, match="moved or freed"):
        use(view)


def test_a_view_outlives_the_tensors_change_of_storage(torch):
    x = torch.from_numpy(VALUES).cuda()
    view = interop.view(x)
    x.data = torch.zeros(3, device="cuda")
    assert_array_equal(view.to_host(), VALUES)


@pytest.mark.parametrize("name", ["torch", "cupy", "jax", "onnxruntime"])
def test_our_cache_gives_way_to_a_frameworks_allocator(with_gpu, sim, name):
    with_gpu(name)
    interop.to(VALUES, name, device="cuda")
    large = np.zeros(300 << 20, np.uint8)  # more than any of them has cached
    staging = interop_cuda.empty(large.shape, "uint8")
    interop_cuda.empty(1100 << 20, "uint8")
    with on_device(0):
        available, total = driver.cuMemGetInfo()[1:]
    with sim.device_capacity(total - available + (1 << 20)):
        del staging
        assert interop.view(interop.to(large, name, device="cuda")).device == "cuda:0"


def test_a_tensorflow_tensor_is_read_and_gets_its_own_kind_back(tensorflow):
    with tensorflow.device("GPU:0"):
        x = tensorflow.raw_ops.Snapshot(input=tensorflow.constant(VALUES))
    assert_array_equal(to_cuda_buffer(x, stream=Stream()).to_host(), VALUES)
    result = interop.convert(x, "float16")
    assert result.device == x.device
    assert_array_equal(result.numpy(), VALUES.astype(np.float16))


def test_tensorflow_gets_only_device_memory_aligned_to_64_bytes(tensorflow):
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
@pytest.mark.parametrize("name", ["torch", "cupy", "jax", "tensorflow", "onnxruntime"])
def test_a_loader_takes_no_fence_and_its_memory_stays_level(with_gpu, name, loader, nested):
    """A fence would spoil the capture that is held open on another thread."""
    with_gpu(name)
    images = (np.arange(1 << 18) % 1000).astype(np.float16).reshape(-1, 64)
    batches = [{"images": images, "scores": VALUES[0], "labels": np.int32([1, 2])} if nested else images] * 6

    def epoch():
        for batch in loader(batches, name):
            assert_array_equal(interop.to_numpy(batch["images"] if nested else batch), images)
        return sum(interop_cuda.memory_info()[:2])

    warm = epoch()
    log = contextlib.nullcontext([]) if ON_GPU else cuda_sim.call_log()
    with ThreadPoolExecutor(1) as thread, log as calls, Graph(PeerStream(), "THREAD_LOCAL"):
        held = [thread.submit(epoch).result() for _ in range(4)]
    assert not FENCES & {call.name for call in calls}
    assert max(held) <= warm + 4 * images.nbytes
