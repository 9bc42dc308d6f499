"""Tests which kernels get compiled, and the cache of compiled kernels on disk."""

import os
import re

import numpy as np
import pytest

import interop
from interop_cuda import to_cuda_buffer

pytestmark = pytest.mark.unsanitized
CONVERT = """
    import numpy as np, interop, interop_cuda
    from cuda.bindings import nvrtc

    compiled, compile_program = [], nvrtc.nvrtcCompileProgram
    nvrtc.nvrtcCompileProgram = lambda *arguments: compiled.append(arguments[2][0]) or compile_program(*arguments)
    values = np.arange(100, dtype=np.uint8)
    assert (interop_cuda.to_cuda_buffer(values, "float32", scale=3).to_host() == 3.0 * values).all()
    print(*(option.decode().partition("=")[2] for option in compiled))
"""


def test_a_kernel_serves_any_sizes_strides_and_coefficients(sim):
    def normalise(count, side, mean):
        photos = to_cuda_buffer(np.ones((2 * count, side, side, 3), np.uint8))[::2]
        interop.convert(photos, "float16", layout="NHWC->NCHW", subtract=mean, scale=1 / mean)

    normalise(2, 8, np.float32([1, 2, 3]))
    with sim.call_log() as calls:
        normalise(5, 20, np.float32([7, 8, 9]))
    assert [call.name for call in calls if "Module" in call.name or "Launch" in call.name] == ["cuLaunchKernel"]


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_a_damaged_file_is_rebuilt(run_script, tmp_path):
    def compilations():
        return len(run_script(CONVERT, INTEROP_CACHE_DIR=str(tmp_path / "cache")).split())

    assert [compilations(), compilations()] == [1, 0]
    (stored,) = (tmp_path / "cache").iterdir()
    whole = stored.read_bytes()
    for damaged in (b"", whole[:-9], whole[:99] + b"?" + whole[100:]):
        stored.write_bytes(damaged)
        assert compilations() == 1
        assert stored.read_bytes() == whole


@pytest.mark.slow
def test_a_stored_image_that_the_driver_refuses_is_rebuilt(run_script, tmp_path):
    run_script(CONVERT, INTEROP_CACHE_DIR=str(tmp_path / "cache"))
    (stored,) = (tmp_path / "cache").iterdir()
    replace = f"from interop_cuda._jit import disk; disk.store({stored.stem!r}, bytes(99))"
    run_script(replace, INTEROP_CACHE_DIR=str(tmp_path / "cache"))
    assert len(run_script(CONVERT, INTEROP_CACHE_DIR=str(tmp_path / "cache")).split()) == 1


def test_a_full_cache_loses_its_older_half_and_no_other_file(run_script, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    for age, name in enumerate([*(f"{index}.kernel" for index in range(4096)), "notes.txt"]):
        (cache / name).touch()
        os.utime(cache / name, (0, 10**6 - age))
    run_script(CONVERT, INTEROP_CACHE_DIR=str(cache))
    names = {path.name for path in cache.iterdir()}
    assert (len(names), {"0.kernel", "4095.kernel", "notes.txt"} & names) == (2050, {"0.kernel", "notes.txt"})


def test_a_cache_that_cannot_be_written_does_no_harm(run_script):
    assert len(run_script(CONVERT, INTEROP_CACHE_DIR=os.path.join(os.devnull, "cache")).split()) == 1


def test_the_default_cache_is_the_users(run_script, tmp_path):
    run_script(CONVERT, INTEROP_CACHE_DIR="", XDG_CACHE_HOME=str(tmp_path))
    assert len(list((tmp_path / "interop").iterdir())) == 1


@pytest.mark.usefixtures("sim")
@pytest.mark.parametrize(("architecture", "target"), [("91", "compute_90"), ("990", "compute_1")])
def test_a_gpu_that_nvrtc_does_not_know_gets_ptx(run_script, tmp_path, architecture, target):
    assert run_script(CONVERT, INTEROP_CACHE_DIR=str(tmp_path), CUDA_SIM_ARCHITECTURE=architecture).startswith(target)


@pytest.mark.usefixtures("sim")
def test_a_widened_nan_does_not_pass_through_the_hardwares_cast(run_script, tmp_path):
    """The cast leaves a NaN's sign unspecified, and for sm_100 and later NVRTC would fold a mere mask into it."""
    code = """
        import numpy, interop, interop_cuda
        from cuda_sim import compiler
        interop.convert(interop_cuda.to_cuda_buffer(numpy.ones(4, "float32"))[::2], "float64")
        print(compiler.compiled[-1].image.decode())
    """
    ptx = run_script(code, INTEROP_CACHE_DIR=str(tmp_path), CUDA_SIM_ARCHITECTURE="990")
    assert re.search(r"setp\.(nan|num)\.f32", ptx)
    assert "abs.f32" not in ptx


@pytest.mark.slow
@pytest.mark.usefixtures("sim")
@pytest.mark.parametrize("error", ["209", "300"])
def test_uploads_and_copies_do_without_a_kernel_that_will_not_load(run_script, error):
    assert run_script(f"{CONVERT}    print('done')", CUDA_SIM_REFUSE_IMAGES=error).endswith("done\n")
    code = """
        import numpy, interop, interop_cuda
        buffer = interop_cuda.to_cuda_buffer(numpy.arange(5))
        print(buffer[::2].to_host())
        try:
            interop.convert(buffer, "float32")
        except interop_cuda.CudaError as error:
            print(error.code, error)
    """
    copied, refusal = run_script(code, CUDA_SIM_REFUSE_IMAGES=error).splitlines()
    assert copied == "[0 2 4]"
    assert re.match(rf"{error} .* The driver, for CUDA 1\d\.\d+, refuses the kernels of NVRTC 1\d\.\d+", refusal)
