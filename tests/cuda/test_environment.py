"""Tests behaviour that depends on what is installed or on what the process did before, each in a new process."""

import re

import pytest

EVERYTHING_FAILS = """
    import numpy as np, interop_cuda as ic
    assert not ic.is_available()
    ones = np.ones(2)
    messages = set()
    for attempt in (
        ic.device_count, ic.Stream, ic.memory_info, ic.empty_cache, lambda: ic.to_cuda_buffer(ones),
        lambda: ic.as_cuda_buffer(ones), lambda: ic.empty(2, "uint8"), lambda: ic.pinned_empty(2, "uint8"),
        lambda: ic.prefetch([ones]),
    ):
        try:
            attempt()
        except ic.CudaError as error:
            messages.add(f"{error.code} {error}")
        else:
            raise AssertionError(attempt)
    (message,) = messages
    print(message)
"""


@pytest.mark.unsanitized
def test_import_does_not_load_the_bindings(run_script):
    assert run_script("import sys, interop_cuda; print('cuda.bindings' in sys.modules)") == "False\n"


@pytest.mark.unsanitized
def test_without_a_driver(run_script):
    probe = "import ctypes\ntry: ctypes.CDLL('libcuda.so.1')\nexcept OSError: print('none')"
    if not run_script(probe, simulated=False):
        pytest.skip("this machine has a driver")
    assert "no NVIDIA driver" in run_script(EVERYTHING_FAILS, simulated=False)


@pytest.mark.unsanitized
def test_without_a_device(run_script):
    printed = run_script(EVERYTHING_FAILS, CUDA_SIM_NO_DEVICE="1", CUDA_VISIBLE_DEVICES="")
    assert printed.startswith("100 cuInit failed with CUDA_ERROR_NO_DEVICE")


@pytest.mark.unsanitized
@pytest.mark.usefixtures("sim")
def test_with_a_driver_older_than_cuda_12(run_script):
    assert "driver is for CUDA 11.8; install" in run_script(EVERYTHING_FAILS, CUDA_SIM_DRIVER_VERSION="11080")


@pytest.mark.unsanitized
def test_without_the_bindings(run_script):
    assert "pip install" in run_script("\n    import sys; sys.modules['cuda.bindings'] = None" + EVERYTHING_FAILS)


def test_without_nvrtc_only_device_conversion_is_missing(run_script):
    printed = run_script("""
        import sys
        sys.modules["cuda.bindings.nvrtc"] = None
        import numpy as np, interop, interop_cuda as ic

        values = np.arange(120, dtype=np.uint8).reshape(4, 5, 6)
        buffer = ic.to_cuda_buffer(values, "float32", scale=2)
        assert (buffer.to_host() == 2.0 * values).all()
        for index in np.s_[1:, ::2, 1:4], np.s_[..., 0], np.s_[::-1, :, ::-2], np.s_[:, 1:]:
            assert (buffer[index].to_host() == 2.0 * values[index]).all()
            expected = np.zeros(values.shape, np.float32)
            canvas = ic.to_cuda_buffer(expected)
            ic.to_cuda_buffer(values[index], out=canvas[index])
            expected[index] = values[index]
            assert (canvas.to_host() == expected).all()
        try:
            interop.convert(buffer, "float16")
        except ic.CudaError as error:
            print(error)
    """)
    assert "needs an NVRTC" in printed


@pytest.mark.usefixtures("sim")
def test_an_old_driver_fences_on_the_host(run_script):
    code = """
        import numpy as np, interop_cuda as ic
        from cuda_sim.peers import PeerStream

        values, consumer = np.arange(9), PeerStream()
        buffer = ic.to_cuda_buffer(values)
        buffer.__dlpack__(stream=consumer.handle)
        address, read = buffer.data_ptr, consumer.read_later(buffer.data_ptr, values)
        del buffer
        again = ic.to_cuda_buffer(-values)
        again.synchronize()
        print(again.data_ptr == address, (read() == values).all())
    """
    assert run_script(code, CUDA_SIM_DRIVER_VERSION="12040") == "True True\n"


def test_fork(run_script):
    printed = run_script("""
        import os, warnings, numpy as np, interop_cuda as ic
        warnings.simplefilter("ignore", DeprecationWarning)

        def in_child(action):
            if not os.fork():
                try:
                    print(action(), flush=True)
                except ic.CudaError as error:
                    print(error, flush=True)
                finally:
                    things.clear()
                    os._exit(0)
            assert os.wait()[1] == 0

        things = []
        in_child(lambda: ic.to_cuda_buffer(np.arange(3)).to_host())
        things += [ic.to_cuda_buffer(np.arange(3), stream=ic.Stream()), ic.pinned_empty(3, "uint8")]
        in_child(ic.is_available)
        in_child(lambda: things[0].to_host())
        print(things[0].to_host())
    """)
    before, available, refusal, parent = printed.splitlines()
    assert (before, available, parent) == ("[0 1 2]", "False", "[0 1 2]")
    assert "forked" in refusal
    assert "spawn" in refusal


def test_exit_with_live_buffers_and_pending_work_is_silent(run_script):
    printed = run_script("""
        import builtins, interop, interop_cuda as ic
        pinned = ic.pinned_empty(8, "uint8")
        buffer = ic.to_cuda_buffer(pinned, stream=ic.Stream(), non_blocking=True)
        builtins.late = [buffer.__dlpack__(), buffer.ready_event, pinned]
        interop.show_config()
    """)
    assert "driver 1" in printed


WITHOUT_FRAMEWORKS = "sys.modules.update(dict.fromkeys(['torch', 'cupy', 'numba', 'jax', 'tensorflow']))"
CHECK = """
    import runpy, sys
    sys.argv[1:] = ["--check"]
    {}
    try:
        runpy.run_module("interop", run_name="__main__")
    except SystemExit as exit:
        print("exit", exit.code)
"""


@pytest.mark.slow
@pytest.mark.unsanitized
def test_the_check_passes(run_script, tmp_path):
    """With a cache of its own, every kernel is NVRTC's PTX, also one that a sweep has built from its source before."""
    code = (
        CHECK.format(WITHOUT_FRAMEWORKS)
        + """
    import re
    from cuda_sim import compiler
    # ptxas may fuse float operations that name no rounding, which would change the bits unseen by the simulator.
    assert not any(re.search(r"\\b(add|sub|mul|mad)\\.f(32|64)", kernel.ptx) for kernel in compiler.compiled)
    """
    )
    printed = run_script(code, INTEROP_CACHE_DIR=str(tmp_path))
    for name in ("upload", "download", "rows: a fused formula", "tiles: float32", "pixels: from planes"):
        assert re.search(rf"^{name} +ok +[\d.]+ GB/s$", printed, re.MULTILINE), name
    assert re.search(r"^codec: float8_e4m3fn +ok$", printed, re.MULTILINE)
    assert re.search(r"^side stream: cupy +skipped +it is not installed$", printed, re.MULTILINE)
    assert re.search(r"^(\d+) of \1 checks gave the CPU's bits, and 6 more were skipped$", printed, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.usefixtures("sim")
def test_the_check_says_what_differs_and_what_it_did_not_try(run_script):
    code = CHECK.format("import cuda_sim; cuda_sim.load().sim_drop_launches(1)")
    printed = run_script(code, TF_ENABLE_ONEDNN_OPTS="0")  # With AVX-512, TensorFlow would announce them on stderr.
    assert re.search(r"^codec: bfloat16 +FAILED .* from float32, \d+ of 262144 elements differ", printed, re.MULTILINE)
    assert re.search(r"^side stream: jax +skipped +it (sees no CUDA GPU|is not installed)$", printed, re.MULTILINE)
    assert printed.endswith("exit 1\n")


@pytest.mark.unsanitized
def test_the_check_fails_without_a_gpu(run_script):
    printed = run_script(CHECK.format(""), CUDA_SIM_NO_DEVICE="1", CUDA_VISIBLE_DEVICES="")
    assert "CUDA: not available" in printed
    assert printed.endswith("exit 1\n")
