"""Sets up the CUDA tests, which run on the simulated driver, or on a real GPU with INTEROP_TEST_GPU=1."""

import contextlib
import gc
import os
import subprocess
import sys
import textwrap

import pytest

import cuda_sim
import interop_cuda
from support import ROOT

ON_GPU = os.environ.get("INTEROP_TEST_GPU") == "1"

if sys.platform != "linux" and not ON_GPU:  # the simulator is a Linux library
    collect_ignore_glob = ["test_*.py"]
elif not ON_GPU:
    # Now, because the bindings keep the first driver that any test makes them look for.
    cuda_sim.load()
if not (ON_GPU or cuda_sim.TOOLKIT):  # those tests need the frameworks' CUDA builds
    collect_ignore = ["frameworks"]


@pytest.fixture(autouse=True)
def _fresh_cache_and_no_fault():
    """Start each test with an empty memory cache, and fail it if the simulated driver has seen a fault."""
    import cuda.bindings  # noqa: F401  every test here needs it, and this is the failure that --skip-missing knows

    # A collection in mid-test would return earlier tests' memory, and hide a reference cycle of ours.
    gc.disable()
    interop_cuda.empty_cache()
    yield
    gc.enable()
    if not ON_GPU:
        cuda_sim.set_eager(False)
        cuda_sim.finish_all()
        assert cuda_sim.take_fault() == ""


@pytest.fixture(params=["gpu"] if ON_GPU else ["lazy", "eager"])
def _any_schedule(request):
    """Run the test with simulated streams that work as late as they may, and again with ones that work at once."""
    if not ON_GPU:
        cuda_sim.set_eager(request.param == "eager")


@pytest.fixture
def sim():
    """Give the test the simulator's controls, or skip it on a real GPU."""
    if ON_GPU:
        pytest.skip("needs the simulated driver")
    return cuda_sim


@pytest.fixture
def _many_kernels():
    """Skip NVRTC on the simulator, for a test that would otherwise spend its time compiling."""
    with contextlib.nullcontext() if ON_GPU else cuda_sim.skipping_nvrtc():
        yield


@pytest.fixture
def huge():
    """Give the test a buffer of over 2³² bytes, of which the simulator backs only what is touched."""
    with contextlib.nullcontext() if ON_GPU else cuda_sim.device_capacity(20 << 30):
        yield interop_cuda.empty(5 << 30, "uint8")


@pytest.fixture
def end_blocks_only():
    """Give the test a context manager in which the simulator runs only the blocks at the ends of each launch."""
    return contextlib.nullcontext() if ON_GPU else cuda_sim.only_end_blocks(2)


@pytest.fixture
def _two_devices():
    """Skip the test unless there are two GPUs."""
    if interop_cuda.device_count() < 2:
        pytest.skip("needs two GPUs")


@pytest.fixture
def run_script(tmp_path):
    """Give the test a function that returns what code prints in a new process, on this run's driver or on none."""

    def run(code, *, simulated=not ON_GPU, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        runner = [ROOT / "tests" / "cuda_sim" / "run.py"] if simulated else []
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
        done = subprocess.run(
            [sys.executable, *runner, script], env=environment, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout

    return run
