"""Tests the command line that inspects and converts checkpoints."""

import subprocess
import sys

import numpy as np
import pytest

from interop import checkpoints
from oracles.checkpoints import make_layer, write_layer, write_model

pytestmark = pytest.mark.unsanitized


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "interop", *arguments], capture_output=True, text=True)


def test_inspect(tmp_path):
    layer = make_layer("awq")
    layer.parts["bias"] = np.ones(136, np.float32)
    done = command("inspect", write_layer(tmp_path, layer, dtype="float16"))
    assert done.stdout.splitlines() == [
        "scheme: awq",
        "parameters: 43,656 in 2 weights",
        "layer.weight  (136, 320)  float16  AWQ int4, groups of 32",
        "layer.bias    (136,)      float32  float32",
    ]


def test_a_name_cannot_command_the_terminal(tmp_path):
    assert "\x1b" not in command("inspect", write_model(tmp_path, {"\x1b[2J": np.ones(1)})).stdout


def test_convert(tmp_path):
    source = write_model(tmp_path / "in", {"up_proj.weight": np.ones((1000, 1024), np.float32)}, {})
    done = command("convert", source, tmp_path / "out", "--scheme", "fp8", "--dtype", "float16")
    assert done.stdout == f"4.1 MB (floats) became 1.0 MB (fp8) in {tmp_path / 'out'}\n"
    assert done.stderr.endswith(f"[{'#' * 30}] 100% of 1.0 MB\n")
    assert checkpoints.open(tmp_path / "out")["up_proj.weight"].dtype == "float16"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["nowhere", "out"], "No such file"), (["in", "in"], "new or empty"), (["in", "out", "--dtype", "x"], "dtype")],
)
def test_a_refusal_is_one_line(tmp_path, monkeypatch, arguments, cause):
    write_model(tmp_path / "in", {"x": np.ones(1)})
    monkeypatch.chdir(tmp_path)
    done = command("convert", *arguments)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line[:7], cause in line) == (1, "error: ", True)
