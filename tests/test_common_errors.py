"""Each row of the getting-started page's table of common errors: the message is real, and the solution works."""

import re
import subprocess
import sys

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.utils.data import DataLoader

import interop
from support import ROOT

pytestmark = pytest.mark.unsanitized

VALUES = np.arange(8, dtype=np.float32).reshape(2, 4)
BFLOAT16 = torch.tensor(VALUES).bfloat16()

# The start of a row's message: an array that holds VALUES, and the call that fails on it.
FAILURES = {
    "Got unsupported ScalarType BFloat16": (BFLOAT16, torch.Tensor.numpy),
    "Got unsupported ScalarType Float8": (BFLOAT16.to(torch.float8_e4m3fn), torch.Tensor.numpy),
    "Unsupported dtype in DLTensor": (BFLOAT16, np.from_dlpack),
    "can't convert np.ndarray": (VALUES.astype(ml_dtypes.bfloat16), torch.from_numpy),
    "At least one stride": (VALUES[::-1].copy()[::-1], torch.from_numpy),
    "given numpy array has byte order": (VALUES.astype(">f4"), torch.from_numpy),
    "Only DLPack tensors": (torch.tensor(VALUES).repeat_interleave(2, 1)[:, ::2], jax.dlpack.from_dlpack),
    "Can't call numpy()": (torch.tensor(VALUES, requires_grad=True), torch.Tensor.numpy),
}


def table_row(start):
    """Return the message and the solution of the row whose message starts with `start`."""
    page = (ROOT / "docs/getting-started.md").read_text("utf-8")
    (row,) = re.findall(rf"^\| `({re.escape(start)}[^`]*)`.* \| `([^`]+)` \|$", page, re.MULTILINE)
    return row


def solve(solution, **names):
    """Evaluate a solution from the table, with the variables that it mentions."""
    return eval(solution, {"interop": interop, **names})


def assert_holds(array, expected):
    """Assert that an array of any framework and dtype has the expected values."""
    assert_array_equal(interop.to_numpy(array).astype(np.float32), expected)


@pytest.mark.parametrize("start", FAILURES)
def test_a_refused_conversion(start):
    if "DLTensor" in start and np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        pytest.skip("a newer NumPy may take bfloat16 through DLPack")
    (x, failing_call), (message, solution) = FAILURES[start], table_row(start)
    with pytest.raises(Exception, match=re.escape(message)):
        failing_call(x)
    assert_holds(solve(solution, x=x), VALUES)


def test_a_read_only_array():
    message, solution = table_row("The given NumPy array is not writable")
    # torch warns only once in a process.
    script = "import numpy, torch; torch.from_numpy(numpy.frombuffer(bytes(8)))"
    assert message in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert_holds(solve(solution, x=np.broadcast_to(VALUES, VALUES.shape)), VALUES)


def test_a_numpy_function_under_jit():
    message, solution = table_row("The numpy.ndarray conversion method")
    with pytest.raises(TypeError, match=re.escape(message)):
        jax.jit(lambda x: np.cbrt(x))(VALUES)
    assert_holds(jax.jit(lambda x: solve(solution, f=np.cbrt, x=x))(VALUES), np.cbrt(VALUES))


def test_tensors_of_different_lengths():
    message, solution = table_row("stack expects")
    xs = [torch.ones(1), torch.ones(2)]
    with pytest.raises(RuntimeError, match=message):
        torch.stack(xs)
    assert_holds(solve(solution, xs=xs), [[1, 0], [1, 1]])


def test_a_file_that_lost_its_dtype(tmp_path):
    (message, solution), path = table_row("V2"), tmp_path / "x.npy"
    np.save(path, VALUES.astype(ml_dtypes.bfloat16))
    assert message in str(np.load(path).dtype)
    assert_holds(solve(solution, path=path), VALUES)


def test_the_collate_function():
    """Only the solution is run, because the error needs a small /dev/shm."""
    _, solution = table_row("unable to allocate shared memory")
    (packed,) = DataLoader([(row, np.int64(7)) for row in VALUES], batch_size=2, **solve(f"dict({solution})"))
    images, labels = interop.to(packed, "torch")
    assert_holds(images, VALUES)
    assert_holds(labels, [7, 7])
