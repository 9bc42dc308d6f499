"""Tests `CudaBuffer`: its creation, views and lifetime, and its export by DLPack and the CUDA array interface."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
import interop_cuda
from cuda_sim.peers import DLPackArray, InterfaceArray, PeerStream, call, context_of, on_device, tensor_in
from interop import half
from interop_cuda import CudaBuffer, Stream, as_cuda_buffer, empty, pinned_empty, prefetch, to_cuda_buffer
from support import NUMPY_HAS_DLPACK_1

VALUES = np.arange(24, dtype=np.int32).reshape(2, 3, 4)


def public_names(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_public_surface():
    assert public_names(interop_cuda) == set(interop_cuda.__all__)
    extra = {"close", "is_ready", "ready_event", "synchronize", "to_host"}
    assert public_names(CudaBuffer) == public_names(interop.Tensor) | extra
    assert public_names(Stream) == {"handle", "synchronize"}
    assert public_names(interop_cuda.Event) == {"handle", "is_ready", "synchronize"}


def test_empty():
    buffer = empty((2, 3), "bf16", layout="HW")
    assert (buffer.shape, buffer.strides, buffer.dtype, buffer.layout) == ((2, 3), (6, 2), "bfloat16", "HW")
    assert buffer.data_ptr % 256 == 0


def test_split_gives_buffers_that_share_memory_and_work():
    buffer = to_cuda_buffer(VALUES)
    parts = interop.split(buffer)
    assert parts[1].ready_event is buffer.ready_event
    assert [(type(part), part.data_ptr - buffer.data_ptr) for part in parts] == [(CudaBuffer, 0), (CudaBuffer, 48)]
    assert_array_equal(parts[1].to_host(), VALUES[1])


@pytest.mark.parametrize("read", [CudaBuffer.tolist, CudaBuffer.as_bytes, np.asarray, pickle.dumps, half.sum])
def test_the_host_cannot_read_a_buffer(read):
    with pytest.raises(TypeError, match=r"to_host\(\)"):
        read(to_cuda_buffer(VALUES, "float16"))


def test_close_drops_one_reference():
    before = interop_cuda.memory_info().in_use
    with to_cuda_buffer(VALUES) as buffer:
        row = buffer[1]
    buffer.close()
    for use in (buffer.to_host, buffer.is_ready, buffer.__dlpack__, lambda: buffer.__cuda_array_interface__):
        with pytest.raises(ValueError, match="closed"):
            use()
    to_cuda_buffer(-VALUES)
    assert_array_equal(row.to_host(), VALUES[1])
    row.close()
    assert interop_cuda.memory_info().in_use == before


def test_is_ready_follows_the_stream(sim):
    stream = Stream()
    buffer = to_cuda_buffer(VALUES, stream=stream)
    assert not buffer.is_ready()
    stream.synchronize()
    assert buffer.is_ready()
    buffer.to_host()
    assert buffer.is_ready()


def test_dlpack_describes_a_view():
    buffer = to_cuda_buffer(VALUES)[:, 1:, ::2]
    capsule = buffer.__dlpack__()
    tensor = tensor_in(capsule)
    assert (tensor.device_type, tensor.device_id) == buffer.__dlpack_device__() == (2, 0)
    assert (tensor.data, tensor.shape[:3], tensor.strides[:3]) == (buffer.data_ptr, [2, 2, 2], [12, 4, 2])


@pytest.mark.skipif(not NUMPY_HAS_DLPACK_1, reason="this NumPy cannot ask for a device")
def test_dlpack_to_the_cpu_downloads():
    assert_array_equal(np.from_dlpack(to_cuda_buffer(VALUES), device="cpu"), VALUES)


@pytest.mark.parametrize(("stream", "waits"), [(None, 1), (2, 1), (-1, 0)])
def test_dlpack_never_blocks_the_host(sim, stream, waits):
    buffer = to_cuda_buffer(VALUES, stream=Stream())
    with sim.call_log() as calls:
        buffer.__dlpack__(stream=stream)
    assert [call.name for call in calls if "Wait" in call.name or "Synchronize" in call.name] == [
        "cuStreamWaitEvent"
    ] * waits
    assert not buffer.is_ready()


def test_jax_gets_only_memory_aligned_to_16_bytes():
    buffer = to_cuda_buffer(VALUES).reshape(-1)
    (writable,) = interop.explain(buffer[4:], "jax").reasons
    assert interop.explain(buffer.broadcast_to(buffer.shape), "jax").reasons == (writable,)
    assert interop.explain(buffer[1:], "jax").reasons[1] == "its address is not aligned to 64 bytes, or on a GPU to 16"


def test_asking_about_a_shape_orders_no_stream():
    array = DLPackArray(VALUES)
    assert interop.is_row_major(array)
    assert array.consumer_stream == -1


def test_array_interface():
    buffer = to_cuda_buffer(VALUES)
    expected = {"version": 3, "typestr": "<i4", "data": (buffer.data_ptr, False), "stream": None}
    assert buffer.__cuda_array_interface__ == {**expected, "shape": (2, 3, 4), "strides": None}
    assert buffer[:, 0].__cuda_array_interface__ == {**expected, "shape": (2, 4), "strides": (48, 4)}
    assert buffer[:0].__cuda_array_interface__["data"] == (0, False)
    assert buffer.broadcast_to((2, 2, 3, 4)).__cuda_array_interface__["data"] == (buffer.data_ptr, True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_the_array_interface_is_absent_for_types_it_cannot_name(dtype):
    assert not hasattr(empty(2, dtype), "__cuda_array_interface__")


@pytest.mark.parametrize("foreign", [DLPackArray, InterfaceArray, lambda values: DLPackArray(values, managed=True)])
@pytest.mark.parametrize("take", [as_cuda_buffer, interop.view])
def test_import_shares_memory(foreign, take):
    array = foreign(VALUES)
    buffer = take(array)
    assert (type(buffer), buffer.data_ptr, str(buffer.device)) == (CudaBuffer, array.address, "cuda:0")
    assert_array_equal(buffer.to_host(), VALUES, strict=True)


@pytest.mark.parametrize(("stream", "sent"), [(None, 1), (0, 1), (2, 2)])
def test_a_producer_never_sees_stream_0(stream, sent):
    array = DLPackArray(VALUES)
    as_cuda_buffer(array, stream=stream)
    assert array.consumer_stream == sent


def test_import_of_an_empty_array_interface():
    assert as_cuda_buffer(InterfaceArray(VALUES, shape=(0, 3), data=(0, False))).to_host().shape == (0, 3)


@pytest.mark.usefixtures("_two_devices")
class TestTwoDevices:
    @pytest.mark.parametrize(
        "choose", [lambda: {"device": 1}, lambda: {"device": "cuda:1"}, lambda: {"stream": PeerStream(1).handle}]
    )
    def test_work_on_one_device_leaves_the_other_current(self, choose):
        before = int(call("cuCtxGetCurrent"))
        with on_device(0):
            buffer = to_cuda_buffer(VALUES, "float64", **choose())
            assert buffer.__dlpack_device__() == (2, 1)
            assert_array_equal(buffer.to_host(), VALUES)
            assert int(call("cuCtxGetCurrent")) == int(context_of(0))
        assert int(call("cuCtxGetCurrent")) == before

    def test_the_default_device_is_the_current_one(self):
        with on_device(1):
            assert str(empty(1, "uint8").device) == "cuda:1"

    @pytest.mark.parametrize("foreign", [DLPackArray, InterfaceArray])
    def test_an_import_finds_its_device(self, foreign):
        buffer = as_cuda_buffer(foreign(VALUES, PeerStream(1)))
        assert str(buffer.device) == "cuda:1"
        assert_array_equal(buffer.to_host(), VALUES)

    def test_conversion_from_one_device_to_another(self):
        source = to_cuda_buffer(VALUES, stream=Stream(0)).transpose(2, 0, 1)[::2]
        result = to_cuda_buffer(source, "float32", scale=2, device=1)
        assert str(result.device) == "cuda:1"
        assert_array_equal(result.to_host(), 2 * VALUES.transpose(2, 0, 1)[::2])

    def test_mismatches_are_refused(self):
        here, there = to_cuda_buffer(VALUES, device=0), to_cuda_buffer(VALUES, device=1)
        for refused in (
            lambda: to_cuda_buffer(VALUES, device=0, stream=Stream(1)),
            lambda: to_cuda_buffer(VALUES, device=0, out=there),
            lambda: to_cuda_buffer(VALUES, stream=Stream(0), out=there),
            lambda: as_cuda_buffer(here, stream=Stream(1)),
            lambda: interop.convert(here, out=there),
        ):
            with pytest.raises(ValueError, match="cuda:1"):
                refused()


@pytest.mark.parametrize(
    ("error", "words", "refused"),
    [
        (ValueError, "device is 99", lambda buffer: to_cuda_buffer(VALUES, device=99)),
        (ValueError, "device is -1", lambda buffer: Stream(-1)),
        (ValueError, "device is 'cpu'", lambda buffer: empty(1, "uint8", device="cpu")),
        (TypeError, "device is 0.5", lambda buffer: empty(1, "uint8", device=0.5)),
        (TypeError, "stream is 'main'", lambda buffer: to_cuda_buffer(-VALUES, out=buffer, stream="main")),
        (ValueError, "stream is -1", lambda buffer: to_cuda_buffer(-VALUES, out=buffer, stream=-1)),
        (ValueError, "stream is 0", lambda buffer: buffer.__dlpack__(stream=0)),
        (ValueError, "stream is -2", lambda buffer: buffer.__dlpack__(stream=-2)),
        (ValueError, "out", lambda buffer: to_cuda_buffer(-VALUES[:1], out=buffer)),
        (ValueError, "read-only", lambda buffer: to_cuda_buffer(-VALUES, out=buffer[0].broadcast_to((2, 3, 4)))),
        (ValueError, "out is in host memory", lambda buffer: to_cuda_buffer(VALUES, out=VALUES.copy())),
        (ValueError, "out is on cuda:0", lambda buffer: buffer.to_host(out=buffer)),
        (ValueError, "out", lambda buffer: buffer.to_host(out=VALUES[:1].copy())),
        (ValueError, "to_host", lambda buffer: interop.convert(buffer, out=VALUES.copy())),
        (ValueError, "pinned_empty", lambda buffer: buffer.to_host(wait=False)),
        (ValueError, "pinned_empty", lambda buffer: buffer.to_host(out=VALUES.copy(), wait=False)),
        (
            ValueError,
            "row-major",
            lambda buffer: buffer.to_host(out=pinned_empty((2, 3, 4), "int32")[::-1], wait=False),
        ),
        (TypeError, "to_cuda_buffer", lambda buffer: as_cuda_buffer(VALUES)),
        (
            BufferError,
            "address",
            lambda buffer: as_cuda_buffer(InterfaceArray(VALUES, data=(VALUES.ctypes.data, False))),
        ),
        (ValueError, "negative", lambda buffer: empty((2, -1), "uint8")),
        (OverflowError, "shape|size", lambda buffer: pinned_empty((1 << 40, 1 << 40), "uint8")),
        (ValueError, "depth is -1", lambda buffer: prefetch([], depth=-1)),
        (TypeError, "depth is 1.5", lambda buffer: prefetch([], depth=1.5)),
        (TypeError, "ready_event", lambda buffer: interop_cuda.Event()),
        (TypeError, "cannot be copied", lambda buffer: copy.copy(buffer.ready_event)),
        (TypeError, "cannot be copied", lambda buffer: copy.copy(Stream())),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_written(error, words, refused):
    buffer = to_cuda_buffer(VALUES)
    with pytest.raises(error, match=words):
        refused(buffer)
    assert_array_equal(buffer.to_host(), VALUES)
