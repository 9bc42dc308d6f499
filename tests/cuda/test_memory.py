import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from cuda_sim.peers import DLPackArray, PeerStream
from interop_cuda import CudaError, Stream, empty, empty_cache, memory_info, pinned_empty, to_cuda_buffer

VALUES = np.arange(240, dtype=np.uint8).reshape(8, 10, 3)
MIB = 1 << 20


def names(calls):
    return [call.name for call in calls]


def test_memory_info_follows_a_buffers_life():
    before = np.array(memory_info())
    buffer, pinned = empty(MIB, "uint8"), pinned_empty(1000, "uint8")
    assert_array_equal(memory_info() - before, (MIB, 0, 1000))
    del buffer, pinned
    assert_array_equal(memory_info() - before, (0, MIB, 1000))
    empty_cache()
    assert_array_equal(memory_info(), before)


@pytest.mark.usefixtures("_two_devices")
def test_empty_cache_frees_what_only_pending_work_held():
    before = memory_info()
    to_cuda_buffer(to_cuda_buffer(pinned_empty(1000, "uint8"), non_blocking=True), device=1)
    empty_cache()
    assert memory_info() == before


def test_a_stream_reuses_its_own_memory_at_once():
    stream = Stream()
    assert len({to_cuda_buffer(VALUES, stream=stream).data_ptr for _ in range(5)}) == 1


def test_another_stream_reuses_memory_once_the_fence_has_passed(sim):
    address = to_cuda_buffer(VALUES).data_ptr
    meanwhile = to_cuda_buffer(VALUES, stream=Stream())
    sim.finish_all()
    assert to_cuda_buffer(VALUES, stream=Stream()).data_ptr == address != meanwhile.data_ptr


def test_a_loop_of_exports_neither_grows_nor_blocks(sim):
    with sim.call_log() as calls:
        for _ in range(100):
            empty(MIB, "uint8").__dlpack__()
    assert names(calls).count("cuMemAlloc") == 3
    assert not [name for name in names(calls) if "Synchronize" in name]


def test_dropping_things_never_calls_the_driver(sim):
    stream = Stream()
    buffer = to_cuda_buffer(VALUES, stream=stream)
    things = [stream, buffer, buffer.__dlpack__(), buffer.ready_event, pinned_empty(4, "uint8")]
    del stream, buffer
    with sim.call_log() as calls:
        things.clear()
    assert calls == []


@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize("options", [{}, {"dtype": "float32", "subtract": (1, 2, 3), "axis": 2}], ids=["copy", "widen"])
def test_a_warm_out_loop_allocates_nothing(sim, options, foreign):
    stream = Stream()
    blank = np.zeros(VALUES.shape, options.get("dtype", "uint8"))
    out = DLPackArray(blank) if foreign else to_cuda_buffer(blank)

    def loop(times):
        with sim.call_log() as calls:
            for _ in range(times):
                to_cuda_buffer(VALUES, out=out, stream=stream, **options)
        return names(calls)

    loop(1)
    assert not [name for name in loop(40) if "Alloc" in name or "Free" in name]
    events = sim.usage().events
    loop(100)
    assert sim.usage().events == events


def test_when_memory_runs_out_the_cache_is_released_first(sim):
    consumer = PeerStream()
    with sim.device_capacity(sim.usage().device_bytes + 10 * MIB):
        buffer = to_cuda_buffer(np.full(6 * MIB, 7, np.uint8))
        buffer.__dlpack__(stream=consumer.handle)
        read = consumer.read_later(buffer.data_ptr, VALUES)
        del buffer
        assert empty(8 * MIB, "uint8").nbytes == 8 * MIB
    assert (read() == 7).all()


def test_out_of_memory_is_an_error_that_leaves_the_library_usable():
    with pytest.raises(CudaError, match="bytes were wanted on cuda:0") as caught:
        empty(1 << 44, "uint8")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.name, str(error)) == (2, "CUDA_ERROR_OUT_OF_MEMORY", str(caught.value))
    assert_array_equal(to_cuda_buffer(VALUES).to_host(), VALUES)


def test_one_fence_serves_many_small_blocks(sim):
    with sim.call_log() as calls:
        for _ in range(200):
            empty(4096, "uint8").__dlpack__()
    assert 0 < names(calls).count("cuCtxRecordEvent") < 20
    assert memory_info().cached < 20 * 4096


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda buffer: empty(100, "uint8"), []),
        (lambda buffer: to_cuda_buffer(VALUES), ["cuMemcpyHtoDAsync"]),
        (lambda buffer: buffer.to_host(), ["cuMemcpyDtoHAsync", "cuStreamSynchronize"]),
        (lambda buffer: interop.convert(buffer, "float16"), ["cuLaunchKernel"]),
        (lambda buffer: interop.convert(buffer, "float16", layout="HWC->CHW", scale=(1, 2, 3)), ["cuLaunchKernel"]),
        (lambda buffer: buffer.__dlpack__(), []),
    ],
)
def test_a_warm_small_call_asks_the_driver_for_just_its_work(sim, work, expected):
    buffer = to_cuda_buffer(VALUES)
    work(buffer)
    with sim.call_log() as calls:
        work(buffer)
    assert [name for name in names(calls) if not name.endswith(("Current", "CaptureMode"))] == expected


def test_dropped_pinned_memory_is_reused_without_waiting_and_stays_bounded(sim):
    before = memory_info().pinned
    with sim.call_log() as calls:
        for _ in range(50):
            pinned_empty(MIB, "uint8")
    assert names(calls).count("cuMemHostAlloc") == 1
    assert not [name for name in names(calls) if "Synchronize" in name]
    for size in range(40, 110, 10):
        pinned_empty(size * MIB, "uint8")
    assert memory_info().pinned - before <= (256 + 100) * MIB
