"""A simulated CUDA driver for tests: `load()` it before the first driver call, and `cuda.bindings` uses it.

It has two devices (sm_80 and sm_90) and is harsher than hardware: streams run only when the host waits for them, the
host cannot read device memory, new memory is poisoned, and a use of freed memory or of a stale handle is a fault.

Settings: CUDA_SIM_EAGER=1 runs work as it is queued, CUDA_SIM_DRIVER_VERSION=12040 plays an older driver,
CUDA_SIM_NO_DEVICE=1 a driver without a GPU, CUDA_SIM_ARCHITECTURE=103 another first GPU, and CUDA_SIM_REFUSE_IMAGES=209
a driver that answers every kernel with that error. Under .ci/cuda-frameworks, CUDA_SIM_VERBOSE=1 names each
function that a framework calls and the simulator lacks.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import signal
from typing import NamedTuple

from . import compiler, frameworks

DRIVER_FLAGS = ["-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-pthread"]
DRIVER_FLAGS += ["-Wall", "-Wextra", "-Werror", "-Wl,-Bsymbolic"]
TOOLKIT = os.environ.get("CUDA_SIM_TOOLKIT")  # where .ci/cuda-frameworks has built the driver for real frameworks
_DEVICE_MEMORY, _PINNED_MEMORY = 1, 2
_STREAM, _EVENT = 0, 1


class Call(NamedTuple):
    name: str
    nbytes: int
    stream: int
    thread: int  # as threading.get_ident gives it


class Usage(NamedTuple):
    device_bytes: int
    pinned_bytes: int
    streams: int
    events: int


class _LogEntry(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("nbytes", ctypes.c_size_t),
        ("stream", ctypes.c_uint64),
        ("thread", ctypes.c_uint64),
    )


class _Access(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_uint64),
        *((name, ctypes.c_uint32) for name in ("size", "launch", "block", "thread")),
    )


def _build():
    inputs = sorted(compiler.HERE.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs) + repr(DRIVER_FLAGS).encode()).hexdigest()
    arguments = [*DRIVER_FLAGS, "-Wl,-soname,libcuda.so.1", *(path for path in inputs if path.suffix == ".c")]
    return compiler.build_library(compiler.BUILDS / digest[:16] / "libcuda.so.1", arguments)


@functools.cache
def load():
    """Build the driver if its sources changed, and load it into this process for good."""
    library = ctypes.CDLL(f"{TOOLKIT}/lib/libcuda.so.1" if TOOLKIT else str(_build()))
    for name in ("sim_stop_log", "sim_stop_trace", "sim_bytes_held", "sim_open_handles", "sim_swap_capacity"):
        getattr(library, name).restype = ctypes.c_size_t
    library.sim_take_fault.restype = ctypes.c_char_p
    library.sim_set_builder(compiler.build_kernel)
    compiler.install()
    if TOOLKIT:
        frameworks.prepare(TOOLKIT)
    return library


def set_eager(eager):
    load().sim_set_eager(int(eager))


def finish_all():
    """Run everything that is queued, on every device."""
    load().sim_finish_all()


def reissue(destroyed_stream):
    """Give the next new stream this handle again, as a real driver may."""
    load().sim_reissue(ctypes.c_uint64(destroyed_stream))


def take_fault():
    """Describe and clear the first fault. Until then every wait fails, as after a real one. Empty if there was none."""
    return load().sim_take_fault().decode()


def usage():
    library = load()
    return Usage(
        library.sim_bytes_held(_DEVICE_MEMORY),
        library.sim_bytes_held(_PINNED_MEMORY),
        library.sim_open_handles(_STREAM),
        library.sim_open_handles(_EVENT),
    )


@contextlib.contextmanager
def call_log():
    """Yield a list that holds, once the block has ended, every driver call made in it."""
    calls = []
    load().sim_start_log()
    try:
        yield calls
    finally:
        entries = ctypes.POINTER(_LogEntry)()
        count = load().sim_stop_log(ctypes.byref(entries))
        calls += [Call(entry.name.decode(), entry.nbytes, entry.stream, entry.thread) for entry in entries[:count]]


def traced(work):
    """Run `work`. Return its result, and a ctypes array of every load and store that its kernels made."""
    finish_all()
    load().sim_start_trace()
    try:
        result = work()
        finish_all()
    finally:
        first = ctypes.POINTER(_Access)()
        count = load().sim_stop_trace(ctypes.byref(first))
    return result, (_Access * count).from_buffer_copy(ctypes.string_at(first, count * ctypes.sizeof(_Access)))


def driver_work(calls):
    """The names of the logged calls, without those that only ask or set the thread's state."""
    asking = ("Init", "Current", "GetDevice", "CaptureMode", "IsCapturing")
    return [call.name for call in calls if not call.name.endswith(asking)]


@contextlib.contextmanager
def failing_call(index, code):
    """Make the block's driver call with this index do nothing and return `code`."""
    load().sim_fail_after(ctypes.c_long(index), code)
    try:
        yield
    finally:
        load().sim_fail_after(ctypes.c_long(-1), 0)


def fail_next_call(code):
    load().sim_fail_after(ctypes.c_long(0), code)


@contextlib.contextmanager
def interrupted_call(index):
    """Send Ctrl-C during the block's driver call with this index."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    try:
        with failing_call(index, 0):
            yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def before_call(name, action):
    """Run `action` just before the block's first driver call of this name."""
    kept = name.encode(), ctypes.CFUNCTYPE(None)(action)
    load().sim_before_call(*kept)
    try:
        yield
    finally:
        load().sim_before_call(None, None)


@contextlib.contextmanager
def _setting(function, value):
    function(value)
    try:
        yield
    finally:
        function(0)


def only_end_blocks(count):
    """Run just the first and the last `count` blocks of each grid, for arrays too large to go through."""
    return _setting(load().sim_run_only_end_blocks, count)


def dropping_launches():
    """Check each launch and run none, to time the host alone."""
    return _setting(load().sim_drop_launches, 1)


def ignoring_waits():
    """Make no stream wait for an event, to show that a test would notice."""
    return _setting(load().sim_ignore_waits, 1)


def skipping_nvrtc():
    """Build kernels for the CPU alone, for sweeps over hundreds of them."""
    return _setting(functools.partial(setattr, compiler, "skips_nvrtc"), True)


@contextlib.contextmanager
def device_capacity(nbytes):
    previous = load().sim_swap_capacity(ctypes.c_size_t(nbytes))
    try:
        yield
    finally:
        load().sim_swap_capacity(ctypes.c_size_t(previous))
