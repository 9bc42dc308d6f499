"""Tests that a failure of any one driver call, or Ctrl-C during it, leaks nothing and leaves the library usable."""

import time

import numpy as np
import pytest
from cuda.bindings import driver
from numpy.testing import assert_array_equal

import interop
from cuda_sim.peers import DLPackArray, InterfaceArray, PeerStream, call
from interop_cuda import CudaError, Stream, empty, empty_cache, memory_info, pinned_empty, prefetch, to_cuda_buffer

VALUES = np.arange(240, dtype=np.uint8).reshape(8, 10, 3)
GLOBAL_MODE = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


def upload_from_pinned():
    pinned_empty(VALUES.shape, "uint8")
    pinned = pinned_empty(VALUES.shape, "uint8")
    interop.to_numpy(pinned)[...] = VALUES
    return to_cuda_buffer(pinned, non_blocking=True)


def reuse_exported():
    for _ in range(3):
        empty(VALUES.shape, "uint8").__dlpack__()
    return to_cuda_buffer(VALUES)


def empty_the_cache():
    upload_from_pinned()
    to_cuda_buffer(np.zeros(100_000, np.uint8), stream=Stream())
    empty_cache()
    return to_cuda_buffer(VALUES)


JOBS = {
    "plain": lambda: to_cuda_buffer(VALUES),
    "own stream": lambda: to_cuda_buffer(VALUES, stream=Stream(1)),
    "two streams": lambda: to_cuda_buffer(to_cuda_buffer(VALUES), stream=2),
    "two devices": lambda: to_cuda_buffer(to_cuda_buffer(VALUES)[:, ::2], device=1),
    "widening": lambda: to_cuda_buffer(VALUES, "float32", scale=1),
    "strided out": lambda: to_cuda_buffer(VALUES[:, ::2], out=empty(VALUES.shape, "uint8")[:, ::2]),
    "pinned": upload_from_pinned,
    "reuse": reuse_exported,
    "prefetch": lambda: list(prefetch([VALUES] * 2))[-1],
    "range": lambda: interop.quantization_scale(to_cuda_buffer(VALUES), "int8"),
    "pieces": lambda: to_cuda_buffer(np.broadcast_to(VALUES, (9_000, 8, 10, 3))),
    "empty_cache": empty_the_cache,
}
each_job = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


def check_each_call(sim, job, run_with_trouble):
    job().to_host()
    empty_cache()
    before = sim.usage(), memory_info()
    with sim.call_log() as calls:
        job().to_host()
    for index, troubled in enumerate(calls):
        empty_cache()
        run_with_trouble(index, troubled.name)
        assert int(call("cuCtxGetCurrent")) == 0
        assert call("cuThreadExchangeStreamCaptureMode", GLOBAL_MODE) == GLOBAL_MODE
        assert_array_equal(to_cuda_buffer(VALUES).to_host(), VALUES)
        empty_cache()
        assert (sim.usage(), memory_info()) == before, (index, troubled)


@each_job
def test_a_failure_at_any_driver_call_is_reported(sim, set_threads, job):
    def fail(index, name):
        with sim.failing_call(index, 999), pytest.raises(CudaError, match=name) as caught:
            job().to_host()
        assert (caught.value.code, caught.value.name) == (999, "CUDA_ERROR_UNKNOWN")
        del caught

    set_threads(1)  # so that the calls come in one order
    check_each_call(sim, job, fail)


@each_job
def test_ctrl_c_at_any_driver_call(sim, set_threads, job):
    def interrupted(index):
        with sim.interrupted_call(index):
            job().to_host()
            time.sleep(10)  # the signal may land on another thread a moment later

    def interrupt(index, name):
        with pytest.raises(KeyboardInterrupt):
            interrupted(index)

    set_threads(1)
    check_each_call(sim, job, interrupt)


def test_a_failure_on_a_thread_of_the_pool_is_reported(sim, set_threads):
    set_threads(4)
    values = np.arange(2 << 20, dtype=np.float32)
    buffer = to_cuda_buffer(values)
    for index in range(8, 24):  # the number of calls varies with the threads' timing, but is never fewer
        for transfer in (buffer.to_host, lambda: to_cuda_buffer(values, out=buffer)):
            with sim.failing_call(index, 999), pytest.raises(CudaError, match="CUDA_ERROR_UNKNOWN"):
                transfer()
    assert_array_equal(to_cuda_buffer(values).to_host(), values)


@pytest.mark.parametrize("direction", ["HtoD", "DtoH"])
def test_a_long_transfer_stops_soon_after_ctrl_c(sim, set_threads, direction):
    set_threads(2)
    values = np.broadcast_to(np.uint8(7), 200 << 20)
    buffer = empty(values.shape, "uint8")
    transfer = buffer.to_host if direction == "DtoH" else lambda: to_cuda_buffer(values, out=buffer)
    with sim.call_log() as calls, pytest.raises(KeyboardInterrupt), sim.interrupted_call(30):
        transfer()
    assert 0 < sum(call.nbytes for call in calls if direction in call.name) < values.nbytes // 2


@pytest.mark.parametrize("size", [240, 200_000])
@pytest.mark.parametrize("pinned", [False, True])
def test_a_copy_whose_event_failed_does_not_read_its_source_later(sim, pinned, size):
    source = interop.to_numpy(pinned_empty(size, "uint8")) if pinned else np.empty(size, np.uint8)
    stream = PeerStream()
    out = empty(size, "uint8", stream=stream)
    source[...] = 7
    with (
        sim.before_call("cuEventRecord", lambda: sim.fail_next_call(999)),
        pytest.raises(CudaError, match="cuEventRecord"),
    ):
        to_cuda_buffer(source, out=out, non_blocking=True)
    source[...] = 0
    for _ in range(40):
        to_cuda_buffer(source).synchronize()
    assert (stream.read(out.data_ptr, source) == 7).all()


@pytest.mark.parametrize("foreign", [DLPackArray, InterfaceArray])
def test_one_failed_query_does_not_fail_later_calls(sim, foreign):
    result = interop.convert(interop.view(foreign(VALUES)), "float32")
    failure = sim.before_call("cuEventQuery", lambda: sim.fail_next_call(999))
    with failure, pytest.raises(CudaError, match="cuEventQuery"):
        empty(4, "uint8")
    with sim.call_log() as calls:
        empty(4, "uint8")
    assert "cuEventQuery" not in [call.name for call in calls]
    assert_array_equal(result.to_host(), VALUES)
