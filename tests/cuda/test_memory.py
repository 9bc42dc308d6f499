"""Tests the pools of device and pinned memory: accounting, reuse across streams, and running out."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import __version__ as cuda_bindings_version
from numpy.testing import assert_array_equal

import interop
from cuda_sim.peers import DLPackArray, PeerStream, call
from interop_cuda import CudaError, Stream, empty, empty_cache, memory_info, pinned_empty, prefetch, to_cuda_buffer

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
    assert sim.driver_work(calls) == expected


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


def test_each_epochs_loader_reuses_the_scratch_of_the_one_before():
    def epoch():
        for batch in prefetch([np.ones(MIB, np.uint8)] * 4, "float32"):
            batch.synchronize()
        return sum(memory_info()[:2])

    held = [epoch() for _ in range(8)]
    assert held[-1] == held[2]


def test_the_cache_stays_within_a_quarter_of_the_device(sim):
    with sim.device_capacity(400 * MIB):
        for size in range(20, 60, 4):
            empty(size * MIB, "uint8")
            assert memory_info().cached <= (100 + size) * MIB


def test_memory_of_a_context_that_is_not_the_primary_one_is_refused():
    arguments = (None, 0, 0) if int(cuda_bindings_version.partition(".")[0]) >= 13 else (0, 0)
    context = call("cuCtxCreate", *arguments)
    interface = {"version": 3, "shape": (4,), "typestr": "|u1", "data": (int(call("cuMemAlloc", 4)), False)}
    assert int(call("cuCtxPopCurrent")) == int(context)
    with pytest.raises(BufferError, match="CUDA context of its own"):
        interop.convert(SimpleNamespace(__cuda_array_interface__=interface), "float32")


def test_copies_between_devices_enable_peer_access_once_each_way(sim, run_script):
    printed = run_script("""
        import numpy, cuda_sim, interop_cuda
        buffer = interop_cuda.to_cuda_buffer(numpy.arange(5))
        with cuda_sim.call_log() as calls:
            copies = [interop_cuda.to_cuda_buffer(buffer, device=1) for _ in range(3)]
        print([call.name for call in calls].count("cuCtxEnablePeerAccess"), copies[2].to_host())
    """)
    assert printed == "2 [0 1 2 3 4]\n"
