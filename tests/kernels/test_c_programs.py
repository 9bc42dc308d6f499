"""Builds and runs the C checks beside this file: natively, and for the other architecture under emulation."""

import os
import platform
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from interop._cpu import runtime
from support import ROOT, needs_cc, needs_linux

HERE = Path(__file__).parent
KERNELS = ROOT / "interop" / "_kernels"
VECTOR_SET = {"x86_64": "avx2", "aarch64": "neon"}
OTHER_MACHINE = "aarch64" if platform.machine() == "x86_64" else "x86_64"
USES_LIBM = ("pow_", "hypot_", "atan2_")  # their last place may differ between C libraries
CALL_MAIN = """
import ctypes, os, sys
sys.exit(ctypes.CDLL(sys.argv[1]).main(2, (ctypes.c_char_p * 2)(*map(os.fsencode, sys.argv[1:]))))
"""

pytestmark = [needs_linux, needs_cc, pytest.mark.unsanitized]

# The suite may run with a sanitizer preloaded, which the compilers and the emulator must not inherit.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


def run(*command, check=True):
    """Run a command and return its CompletedProcess. With `check`, it must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=600)
    if check:
        assert done.returncode == 0, f"{command}: status {done.returncode}\n{done.stdout[-300:]}\n{done.stderr}"
    return done


@pytest.fixture(scope="module")
def flags():
    """The compiler flags of the real build, with warnings as errors."""
    setup = runpy.run_path(str(ROOT / "setup.py"))
    return [
        *setup["FLAGS"],
        *setup["WARNINGS"],
        "-Werror",
        *(f"-I{ROOT / folder}" for folder in setup["INCLUDED"]),
        "-pthread",
    ]


def run_checks(start_of):
    """Run the C checks on every vector instruction set that runs here.

    `start_of` builds a program, and returns the command that starts it. The result maps each instruction set to each
    kernel's digest, and to how often each copy kernel and each method of multiplying has run.
    """

    def report(program):
        """Return a program's lines as a dict, for each instruction set ahead of the scalar one."""
        start, reports = start_of(program), {}
        while True:
            isa, *lines = run(*start, str(len(reports))).stdout.splitlines()
            if isa == "scalar":
                return reports
            reports[isa] = dict(line.split() for line in lines)

    digests, tiles = report("check_kernels"), report("check_tile_copies")
    products, along_axes = report("check_products"), report("check_axis_kernels")
    return {isa: (digests[isa] | along_axes[isa], tiles[isa] | products[isa]) for isa in digests}


@pytest.fixture(scope="module")
def native(tmp_path_factory, flags):
    """Checks the very kernels that were built. Their module needs Python, so Python calls the check's `main`."""

    def build(program):
        library = tmp_path_factory.mktemp("native") / f"{program}.so"
        run(
            "cc",
            *flags,
            "-fvisibility=default",
            "-shared",
            "-fPIC",
            HERE / f"{program}.c",
            runtime.__file__,
            "-lm",
            "-o",
            library,
        )
        return sys.executable, "-c", CALL_MAIN, library

    return run_checks(build)


@pytest.fixture(scope="module")
def emulated(tmp_path_factory, flags):
    """The results of `run_checks` for the other architecture, cross-compiled and run under QEMU."""
    compiler, emulator = f"{OTHER_MACHINE}-linux-gnu-gcc", f"qemu-{OTHER_MACHINE}"
    if missing := [tool for tool in (compiler, emulator) if not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    folder = tmp_path_factory.mktemp("emulated")
    objects = {source: folder / f"{source.stem}.o" for source in KERNELS.glob("*.c")}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda source: run(compiler, *flags, "-c", source, "-o", objects[source]), objects))

    def build(program):
        run(compiler, "-static", *flags, HERE / f"{program}.c", *objects.values(), "-lm", "-o", folder / program)
        return emulator, "-cpu", "max", folder / program

    return run_checks(build)


def assert_everything_ran(digests, tiles):
    """Assert that a report has kernels of every family, and that each copy kernel and method ran many times."""
    assert {"copy1", "float32_to_float8", "fma_bfloat16", "statistics_uint64", "q6_k", "resampling"} <= digests.keys()
    assert {"opcode_gelu", "fold_0", "softmax", "top_k"} <= digests.keys()
    assert {"copy_elements", "transpose", "widened_panels", "narrow_panels", "dots"} <= tiles.keys()
    assert all(int(count) > 100 for count in tiles.values()), tiles


def test_native_vector_kernels_and_copies_match_scalar(native):
    if not native:
        pytest.skip("this CPU runs no vector instruction set")
    for digests, tiles in native.values():
        assert_everything_ran(digests, tiles)


@pytest.mark.slow
def test_emulated_vector_kernels_and_copies_match_scalar(emulated):
    assert_everything_ran(*emulated[VECTOR_SET[OTHER_MACHINE]])


@pytest.mark.slow
def test_both_architectures_give_the_same_bits(native, emulated):
    if not native:
        pytest.skip("this CPU runs no vector instruction set")
    theirs, _ = emulated[VECTOR_SET[OTHER_MACHINE]]
    for ours, _ in native.values():
        assert ours.keys() == theirs.keys()
        assert [name for name in ours if ours[name] != theirs[name] and not name.startswith(USES_LIBM)] == []


def test_pool_under_thread_sanitizer(tmp_path, flags):
    compiler, program = ["cc", *flags, "-g", "-fsanitize=thread"], tmp_path / "program"
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }\n")
    for command in ([*compiler, tmp_path / "empty.c", "-o", program], [program]):
        if (probe := run(*command, check=False)).returncode:
            pytest.skip(f"ThreadSanitizer does not run here: {probe.stderr.strip()[:200]}")
    run(*compiler, HERE / "stress_pool.c", KERNELS / "pool.c", "-o", program)
    done = run(program)
    assert "ThreadSanitizer" not in done.stderr
    assert int(done.stdout) > 0, "no worker ever ran a task"
