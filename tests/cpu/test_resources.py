"""Tests how conversions use the machine: the thread pool, fork, environment variables and memory."""

import math
import mmap
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import interop
from convert_inputs import random_bits
from interop._system import processes
from oracles.convert import assert_same_bits, cast
from support import needs_linux, run_python

MEGABYTE = 1 << 20


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 32])
def test_thread_count_changes_nothing(threads, set_threads):
    set_threads(threads)
    assert interop.get_num_threads() == threads
    x = random_bits(np.random.default_rng(0), (3, 401, 333), "float32")
    expected = cast(x, "bfloat16")
    assert_same_bits(interop.convert(x, "bfloat16"), expected)
    assert_same_bits(interop.convert(x.T, "bfloat16"), expected.T)


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (-1, ValueError), (2**70, ValueError), (2.0, TypeError)])
def test_bad_thread_count(n, error):
    before = interop.get_num_threads()
    with pytest.raises(error, match="n must be"):
        interop.set_num_threads(n)
    assert interop.get_num_threads() == before


def test_many_python_threads_at_once(set_threads):
    def work(seed):
        x = random_bits(np.random.default_rng(seed), (300, 400), "float32")
        expected = cast(x, "float16").T.copy()
        for turn in range(25):
            set_threads(1 + (seed + turn) % 5)
            assert_same_bits(interop.convert(x.T, "float16"), expected)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@needs_linux
def test_fork_while_another_thread_converts():
    code = """
        import os, signal, threading, numpy as np, interop
        interop.set_num_threads(4)
        x = np.arange(1 << 19, dtype=np.int32)
        works = lambda: (interop.convert(x, "float32") == x).all()
        assert works()
        done = threading.Event()
        def convert_until_done():
            while not done.is_set():
                interop.convert(x, "float16")
        threading.Thread(target=convert_until_done, daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                signal.alarm(30)
                alone = interop.get_num_threads() == 1 and works() and len(os.listdir("/proc/self/task")) == 1
                interop.set_num_threads(3)
                os._exit(0 if alone and works() and len(os.listdir("/proc/self/task")) == 3 else 1)
            print(os.waitpid(child, 0)[1])
        done.set()
        assert interop.get_num_threads() == 4 and works()
    """
    assert run_python(code).split() == ["0"] * 10


@needs_linux
def test_the_pool_is_lazy_and_shrinks():
    code = """
        import os, time, numpy as np, interop
        count = lambda: len(os.listdir("/proc/self/task"))
        before = count()
        interop.set_num_threads(4)
        interop.convert(np.ones(1000), "float16")
        print(count() - before)
        interop.convert(np.ones(1 << 20), "float16")
        print(count() - before)
        interop.set_num_threads(1)
        while count() > before:
            time.sleep(0.01)
    """
    assert run_python(code).split() == ["0", "3"]


@needs_linux
@pytest.mark.parametrize("cores", ["os.sched_getaffinity(0)", "{min(os.sched_getaffinity(0))}"], ids=["all", "one"])
def test_a_woken_worker_keeps_the_cores_that_it_was_given(cores):
    code = f"""
        import os, pathlib, time, numpy as np, interop
        before = set(os.listdir("/proc/self/task"))
        interop.set_num_threads(2)
        x = np.ones(1 << 20)
        interop.convert(x, "float16")
        (worker,) = map(int, set(os.listdir("/proc/self/task")) - before)
        def wait_until_asleep():
            while "\\tS (" not in pathlib.Path(f"/proc/self/task/{{worker}}/status").read_text():
                time.sleep(0.001)
        wait_until_asleep()
        os.sched_setaffinity(worker, {cores})
        for _ in range(20):
            interop.convert(x, "float16")
            wait_until_asleep()
        print(os.sched_getaffinity(worker) == {cores})
    """
    assert run_python(code) == "True\n"


needs_two_cores = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="needs two cores and Linux"
)


@needs_two_cores
def test_an_affinity_that_is_set_just_after_a_call_stands():
    """A busy process holds the worker's core, so the worker is still waiting to run when the call returns."""
    code = """
        import os, subprocess, sys, time, numpy as np, interop
        first, second = sorted(os.sched_getaffinity(0))[:2]
        before = set(os.listdir("/proc/self/task"))
        interop.set_num_threads(2)
        x = np.ones(1 << 17)
        interop.convert(x, "float16")
        (worker,) = map(int, set(os.listdir("/proc/self/task")) - before)
        os.sched_setaffinity(0, {first})
        os.setpriority(os.PRIO_PROCESS, worker, 19)
        busy = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        try:
            os.sched_setaffinity(busy.pid, {second})
            overwritten = 0
            for wanted in [{first}, {second}] * 20:
                os.sched_setaffinity(worker, {first, second})
                time.sleep(0.005)
                interop.convert(x, "float16")
                os.sched_setaffinity(worker, wanted)
                time.sleep(0.02)
                overwritten += os.sched_getaffinity(worker) != wanted
        finally:
            busy.kill()
        print(overwritten)
    """
    assert run_python(code) == "0\n"


@needs_two_cores
@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("imports", ["torch, interop", "interop, torch"])
def test_workers_use_all_the_cores_when_openmp_binds_the_main_thread(imports):
    code = f"""
        import os, time
        at_start = os.sched_getaffinity(0)
        import {imports}
        import numpy as np
        torch.ones(1 << 20).exp()
        print(len(os.sched_getaffinity(0)), interop.get_num_threads())
        before = set(os.listdir("/proc/self/task"))
        interop.set_num_threads(2)
        interop.convert(np.ones(1 << 20), "float16")
        (worker,) = map(int, set(os.listdir("/proc/self/task")) - before)
        while "\\tS (" not in open(f"/proc/self/task/{{worker}}/status").read():
            time.sleep(0.001)
        print(os.sched_getaffinity(worker) == at_start)
    """
    printed = run_python(code, OMP_PROC_BIND="true", OMP_PLACES="threads", OMP_NUM_THREADS="", INTEROP_NUM_THREADS="")
    assert printed.split() == ["1", str(processes.usable_cores()), "True"]


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"), [("3", "5", "3"), ("", "5,2", "5"), ("", "many", "1"), ("", "0", "1")]
)
@needs_linux
@pytest.mark.unsanitized
def test_threads_come_from_the_environment_or_else_the_affinity(ours, openmp, expected):
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import interop
        print(interop.get_num_threads())
    """
    assert run_python(code, INTEROP_NUM_THREADS=ours, OMP_NUM_THREADS=openmp).strip() == expected


def test_instruction_set_comes_from_the_environment():
    assert "instruction set: scalar " in run_python("import interop; interop.show_config()", INTEROP_ISA="Scalar")


@pytest.mark.parametrize(("name", "value"), [("INTEROP_NUM_THREADS", "0"), ("INTEROP_ISA", "mmx")])
@pytest.mark.unsanitized
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(AssertionError, match=f"ValueError: {name}.*'{value}'"):
        run_python("import interop", **{name: value})


@needs_linux
@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/a/b", {"/a/b/cpu.max": "max 100000", "/a/cpu.max": "150000 100000", "//cpu.max": "400000 100000"}, 1.5),
        ("1:cpu,cpuacct:/", {"cpu,cpuacct//cpu.cfs_quota_us": "50", "cpu,cpuacct//cpu.cfs_period_us": "25"}, 2),
        ("1:cpu:/", {"cpu//cpu.cfs_quota_us": "-1", "cpu//cpu.cfs_period_us": "100000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_cgroup_quotas(groups, files, limit, monkeypatch):
    texts = {os.path.normpath(f"/sys/fs/cgroup/{path}"): text for path, text in files.items()}
    texts["/proc/self/cgroup"] = groups
    monkeypatch.setattr(processes, "_read", lambda path: texts.get(os.path.normpath(path), ""))
    assert processes._cgroup_cpu_limit() == limit


def test_a_failed_allocation_is_a_memory_error():
    with pytest.raises(MemoryError, match=f"cannot allocate {2**60} bytes"):
        interop.convert(np.broadcast_to(np.uint8(1), (2**58,)), "float32")
    with pytest.raises(OverflowError, match="overflows"):
        interop.convert(np.broadcast_to(np.uint8(1), (2**62,)), "float32")
    assert interop.convert(np.ones(2), "int8").tolist() == [1, 1]


@pytest.mark.parametrize("nbytes", [MEGABYTE // 4, 5 * MEGABYTE, 40 * MEGABYTE])
def test_a_freed_block_is_reused_and_wholly_overwritten(nbytes):
    first = interop.convert(np.broadcast_to(np.uint8(7), nbytes))
    address, view = first.ctypes.data, first[1:]
    del first
    assert interop.empty(nbytes, "uint8").data_ptr != address
    del view
    padded = interop.stack([np.ones(nbytes // 2 - 100, np.uint8), np.ones(3, np.uint8)], pad=0)
    assert padded.ctypes.data == address
    assert padded.sum() == nbytes // 2 - 100 + 3
    del padded
    assert interop.empty(nbytes // 2, "uint8").data_ptr != address


def test_threads_never_share_a_block():
    def work(tag):
        for turn in range(100):
            x = interop.convert(np.broadcast_to(np.uint8(tag), 200_000 + 10_000 * (turn % 12)))
            assert x.min() == x.max() == tag

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@needs_linux
@pytest.mark.unsanitized
def test_spare_blocks_are_bounded_and_give_way():
    code = """
        import os, re, resource, numpy as np, interop
        interop.set_num_threads(1)
        def megabytes(file, field):
            return int(re.search(field + r":\\s*(\\d+)", open(f"/proc/self/{file}").read())[1]) >> 10
        def fill_spares():
            [interop.empty(60 << 20, "uint8") for _ in range(12)]
        start = megabytes("status", "VmSize")
        interop.convert(np.broadcast_to(np.uint8(1), 14 << 20))
        assert megabytes("smaps_rollup", "LazyFree") == 0
        interop.convert(np.broadcast_to(np.uint8(1), 40 << 20))
        assert megabytes("smaps_rollup", "LazyFree") >= 48
        fill_spares()
        assert 200 < megabytes("status", "VmSize") - start < 270
        if not (child := os.fork()):
            os._exit(megabytes("status", "VmSize") - start > 20)
        assert os.waitpid(child, 0)[1] == 0
        fill_spares()
        resource.setrlimit(resource.RLIMIT_AS, ((start + 350) << 20, -1))
        print(interop.empty(300 << 20, "uint8").size >> 20)
    """
    assert run_python(code) == "300\n"


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_peak_memory_is_the_result_and_little_more():
    """Every array is traced, and any full-size temporary would exceed the allowance. Only scratch is not."""
    x = np.zeros(6 * MEGABYTE * 8 + 1, np.uint8)[1:].view(">f8").reshape(2048, 1024, 3)
    z, values = np.zeros(x.shape, np.complex64), np.zeros(x.shape, np.float32)
    for call, result_itemsize in [
        (lambda: interop.convert(x, "bf16", layout="HWC->CHW", channels=(1, 2, 0), subtract=x, scale=values), 2),
        (lambda: interop.convert(x[::-1], "float8_e4m3fn", saturate=True), 1),
        (lambda: interop.convert(x, out=values), 0),
        (lambda: interop.convert(values, out=values.view(np.int32)), 0),
        (lambda: interop.convert(x, "float32", subtract=values, out=values), 0),
        (lambda: interop.convert(z, scale=2, out=z), 0),
        (lambda: interop.quantize(x, "int8", [1, 2, 3], axis=2), 1),
        (lambda: interop.quantization_scale(x, "int8", axis=2), 0),
        (lambda: interop.cast_report(x, "float16"), 0),
    ]:
        assert 0 <= peak_bytes(call) - result_itemsize * x.size < 4 * MEGABYTE


@pytest.mark.exhaustive
def test_more_than_2_to_the_32_elements():
    """Needs 4.3 GB for the result. Pages of the source that are never written cost nothing."""
    count = 2**32 + 77
    x = np.frombuffer(mmap.mmap(-1, count, mmap.MAP_PRIVATE), np.uint8)
    marked = [0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, count - 1]
    x[marked] = 200
    for source, places in [(x, marked), (x[::-1], [count - 1 - place for place in marked])]:
        got = interop.convert(source, "int8")
        assert got[places].tolist() == [127] * len(marked)
        assert np.count_nonzero(got) == len(marked)
        del got
    assert interop.cast_report(x, "int8").overflow == len(marked)
    assert interop.cast_report(np.broadcast_to(np.float32(1e9), (count,)), "float16").overflow == count
