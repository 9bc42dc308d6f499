"""Holds the paths, lists of dtypes, skip marks and small helpers that tests in several folders share."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests/fixtures"

# The public modules.
SUBMODULES = ["blocks", "checkpoints", "half", "npy", "profiling", "safetensors", "shapes", "testing", "vision"]
MODULES = ["interop", *(f"interop.{name}" for name in SUBMODULES), "interop_cuda"]

# NumPy speaks DLPack 1.0, with its keywords and its read-only flag, from 2.1 on.
NUMPY_HAS_DLPACK_1 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX system")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler named cc")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FP8 = [
    f"float8_{name}" for name in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
]
HALVES = ["float16", "bfloat16"]
FLOATS = [*FP8, *HALVES, "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEX]


def numpy_dtype(name):
    """Return the NumPy dtype of a name, taking it from ml_dtypes if NumPy lacks it."""
    return np.dtype(getattr(ml_dtypes, name, name))


def bits(array):
    """Return the bit patterns of a NumPy array as unsigned integers. Its items may have up to 8 bytes."""
    return array.view(f"u{array.dtype.itemsize}")


def run_python(code, *, timeout=120, **environment):
    """Run code in a new interpreter, which must exit cleanly, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | environment,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def python_blocks(page):
    """Return the blocks of Python in a page of the manual."""
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def jax_x64(enabled):
    """Return a context manager that turns JAX's 64-bit types on or off, in old and new versions of JAX."""
    import jax.experimental

    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(enabled)


def on_threads(work, count=8):
    """Call `work(number)` on `count` threads that start together, and return the results in order."""
    start = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda number: (start.wait(), work(number))[1], range(count)))


def exhaustively(*values):
    """Return parameters of a test that only the exhaustive run tries."""
    return [pytest.param(value, marks=pytest.mark.exhaustive) for value in values]
