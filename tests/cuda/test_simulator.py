"""Tests that the simulated driver detects the mistakes that the other tests rely on it to detect."""

import ctypes
import signal
import subprocess
import sys

import numpy as np
import pytest
from cuda.bindings import driver

import interop
import interop_cuda
from cuda_sim import run
from cuda_sim.peers import Graph, InterfaceArray, PeerStream, call, context_of, on_device

pytestmark = pytest.mark.usefixtures("sim")
SEVENS = np.full(64, 7, np.uint8)
Status = driver.CUresult


@pytest.fixture
def address():
    with on_device(0):
        return int(call("cuMemAlloc", SEVENS.nbytes))


@pytest.mark.parametrize("eager", [False, True])
def test_only_an_eager_stream_runs_unasked(sim, address, eager):
    sim.set_eager(eager)
    writer = PeerStream()
    writer.fill(address, 7, 64)
    assert (PeerStream().read(address, SEVENS) == (7 if eager else 0xCD)).all()
    assert (writer.read(address, SEVENS) == 7).all()


def test_the_legacy_stream_waits_for_blocking_streams(address):
    PeerStream(handle=2).fill(address, 7, 64)
    assert (PeerStream(handle=1).read(address, SEVENS) == 7).all()


def test_freeing_memory_under_queued_work_is_a_fault(sim, address):
    stream = PeerStream()
    stream.fill(address, 7, 64)
    with on_device(0):
        call("cuMemFree", address)
        assert driver.cuStreamSynchronize(stream.handle) == (Status.CUDA_ERROR_ILLEGAL_ADDRESS,)
    assert "was freed" in sim.take_fault()


def test_a_stale_handle_is_a_fault(sim):
    stream = PeerStream()
    stream.destroy()
    with on_device(0):
        assert driver.cuStreamSynchronize(stream.handle) == (Status.CUDA_ERROR_INVALID_HANDLE,)
    assert "stale" in sim.take_fault()


def test_bounds_and_contexts_are_checked(address):
    assert driver.cuMemsetD8Async(address, 0, 64, 1) == (Status.CUDA_ERROR_INVALID_CONTEXT,)
    with on_device(0):
        assert driver.cuMemsetD8Async(address, 0, 65, 1) == (Status.CUDA_ERROR_INVALID_VALUE,)
    with on_device(1):
        assert driver.cuMemsetD8Async(address, 0, 64, 1) == (Status.CUDA_ERROR_INVALID_VALUE,)


def test_a_kernel_that_overruns_is_a_fault(sim):
    too_long = interop_cuda.as_cuda_buffer(InterfaceArray(SEVENS, shape=(65,)))
    with pytest.raises(interop_cuda.CudaError, match="ILLEGAL_ADDRESS"):
        interop.convert(too_long, "float32").to_host()
    assert "a kernel touched 1 unallocated bytes" in sim.take_fault()


EXCHANGE = """// Each thread writes its word of shared memory, and then reads its neighbour's.
.version 8.0
.visible .entry exchange(.param .u64 out) {{
    .reg .b32 %r<4>;
    .reg .b64 %rd<2>;
    .shared .align 4 .b8 words[256];
    mov.u32 %r0, %tid.x;
    mov.u32 %r3, words;
    mad.lo.s32 %r1, %r0, 4, %r3;
    st.shared.u32 [%r1], %r0;
    {between}
    xor.b32 %r1, %r1, 4;
    ld.shared.u32 %r2, [%r1];
    ld.param.u64 %rd0, [out];
    cvt.u64.u32 %rd1, %r0;
    add.s64 %rd0, %rd0, %rd1;
    st.global.u8 [%rd0], %r2;
    ret;
}}"""


@pytest.mark.parametrize(
    ("between", "fault"),
    [
        ("bar.sync 0;", ""),
        ("", "race in shared memory"),
        ("bar.sync 0; add.s32 %r1, %r1, 256;", "astray"),
        ("bar.sync 0; sin.approx.f32 %r2, %r2;", "sin.approx.f32 %r2, %r2, which is not simulated"),
    ],
)
def test_ptx_runs_and_its_mistakes_are_faults(sim, address, between, fault):
    with on_device(0):
        module = call("cuModuleLoadData", EXCHANGE.format(between=between).encode() + b"\0")
        kernel = call("cuModuleGetFunction", module, b"exchange")
        call("cuLaunchKernel", kernel, 1, 1, 1, 64, 1, 1, 0, 1, ((address,), (ctypes.c_ulonglong,)), 0)
    sim.finish_all()
    found = sim.take_fault()
    assert fault in found if fault else not found
    assert fault or (PeerStream().read(address, SEVENS) == np.arange(64) ^ 1).all()


def relaxed(action):
    mode = call("cuThreadExchangeStreamCaptureMode", driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        return action()
    finally:
        call("cuThreadExchangeStreamCaptureMode", mode)


def recorded(stream):
    event = call("cuEventCreate", 0)
    call("cuEventRecord", event, stream)
    return event


@pytest.mark.parametrize(
    ("code", "action"),
    [
        (900, lambda stream, event: driver.cuMemAlloc(8)),
        (900, lambda stream, event: driver.cuMemHostAlloc(8, 0)),
        (900, lambda stream, event: driver.cuEventQuery(event)),
        (900, lambda stream, event: driver.cuEventSynchronize(event)),
        (900, lambda stream, event: driver.cuStreamSynchronize(1)),
        (900, lambda stream, event: driver.cuCtxSynchronize()),
        (900, lambda stream, event: relaxed(lambda: driver.cuCtxRecordEvent(context_of(0), event))),
        (905, lambda stream, event: driver.cuStreamWaitEvent(stream, event, 0)),
        (907, lambda stream, event: driver.cuEventQuery(recorded(stream))),
        (0, lambda stream, event: relaxed(lambda: driver.cuMemAlloc(8))),
        (0, lambda stream, event: relaxed(lambda: driver.cuEventQuery(event))),
    ],
)
def test_a_capture_is_spoilt_by_what_spoilt_one_on_an_h200(sim, code, action):
    stream = PeerStream().handle
    with on_device(0):
        event = recorded(1)
        sim.finish_all()
        call("cuStreamBeginCapture", stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        status = action(stream, event)[0]
        assert (status, driver.cuStreamEndCapture(stream)[0]) == (code, 901 if code else 0)


def test_captured_work_runs_only_when_replayed_and_a_pageable_upload_is_then_a_fault(sim, address):
    stream = PeerStream()
    with Graph(stream) as fill:
        stream.fill(address, 7, 64)
    assert (stream.read(address, SEVENS) == 0xCD).all()
    fill.replay()
    assert (stream.read(address, SEVENS) == 7).all()
    with Graph(stream) as upload:
        stream.call("cuMemcpyHtoDAsync", address, SEVENS.ctypes.data, 64)
    upload.replay()
    sim.finish_all()
    assert "pageable" in sim.take_fault()


@pytest.mark.unsanitized
def test_the_host_cannot_read_device_memory(tmp_path):
    script = tmp_path / "peek.py"
    script.write_text(
        "import ctypes, resource\n"
        "from cuda_sim.peers import call, context_of, on_device\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "with on_device(0): ctypes.string_at(int(call('cuMemAlloc', 8)), 8)"
    )
    assert subprocess.run([sys.executable, run.__file__, script], check=False).returncode == -signal.SIGSEGV
