"""Tests the types that mypy and pyright infer for users' code, with the frameworks installed and without them."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from support import ROOT

pytestmark = pytest.mark.neighbours
PLAIN = """
from typing import Any, assert_type
import numpy as np
import interop
from interop import Tensor, half

def check(a: np.ndarray[Any, Any], ours: Tensor, known: np.ndarray[tuple[int], np.dtype[np.uint8]]) -> None:
    assert_type(interop.convert(known, "float16", scale=2), np.ndarray[Any, Any])
    assert_type(interop.to_numpy(ours), np.ndarray[Any, Any])
    assert_type(half.gelu(ours), Tensor)
    assert_type(interop.stack([ours, ours], pad=0), Tensor)
    assert_type(interop.convert(known, out=ours), Tensor)
    assert_type(interop.to(a, "tensor"), Tensor)
    interop.to_torch(a).anything_goes_if_it_is_absent  # type: ignore
    interop.to({"a": a}, "jax")
    interop.convert(x=a, dtype="float16")
    assert_type(interop.convert(known, "float16", to="tensor"), Tensor)
    assert_type(interop.stack([ours], to="numpy"), np.ndarray[Any, Any])
    assert_type(interop.stack([ours], to=None), Tensor)
    interop.convert(known, to="pillow").save("photo.png")
    interop.stack([known], to=str()).whatever_the_target_has
"""
WITH_FRAMEWORKS = """
import jax, torch

def check_more(a: np.ndarray[Any, Any], t: torch.Tensor, j: jax.Array) -> None:
    assert_type(interop.convert(t, "float16"), torch.Tensor)
    assert_type(half.add(torch.nn.Parameter(t), 1.0), torch.Tensor)
    assert_type(interop.quantize(t, "int8", 0.1), torch.Tensor)
    assert_type(interop.stack([t, t]), torch.Tensor)
    assert_type(half.softmax(j), jax.Array)
    assert_type(interop.to_torch(a), torch.Tensor)
    assert_type(interop.to_jax(t), jax.Array)
    assert_type(interop.convert(j, "bfloat16", to="torch"), torch.Tensor)
    interop.convert(a, "bfloat16", to="torch").requires_grad_()  # mypy gives Any, since the type of `a` holds Any
    interop.stack([a, a], "bfloat16", to="torch").requires_grad_()
    assert_type(interop.stack([t, t], to="jax"), jax.Array)
    assert_type(interop.to(a, "torch", dtype="bfloat16"), torch.Tensor)
"""
WRONG = "\ninterop.convert(np.zeros(1), 'float16', saturate='yes')\n"


def errors_found(checker, source, python, folder):
    (folder / "user.py").write_text(source)
    (folder / "mypy.ini").write_text(f"[mypy]\nmypy_path = {ROOT}\nfollow_imports = silent\n")
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)], "include": ["user.py"]}))
    option = {"mypy": "--python-executable", "pyright": "--pythonpath"}[checker]
    command = [sys.executable, "-m", checker, option, str(python), "user.py"]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return [line for line in printed.splitlines() if "user.py:" in line and "error" in line]


@pytest.mark.parametrize("frameworks", [True, False], ids=["with frameworks", "with NumPy alone"])
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_results_have_their_frameworks_types(checker, frameworks, tmp_path):
    pytest.importorskip(checker)
    python = sys.executable
    if not frameworks:
        venv.create(tmp_path / "bare")
        (next((tmp_path / "bare").glob("lib/*/site-packages")) / "numpy").symlink_to(Path(np.__file__).parent)
        python = tmp_path / "bare/bin/python"
    source = PLAIN + WITH_FRAMEWORKS * frameworks + WRONG
    errors = errors_found(checker, source, python, tmp_path)
    assert errors
    assert [error for error in errors if f"user.py:{len(source.splitlines())}:" not in error] == []
