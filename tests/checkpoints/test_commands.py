"""Tests the command line that inspects and converts checkpoints."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import interop
from interop import checkpoints
from interop.__main__ import main
from oracles.checkpoints import make_layer, write_layer, write_model
from support import needs_posix

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line in this process, and return its exit status and what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["interop", *map(str, arguments)])
        status = 0
        try:
            main()
        except SystemExit as stop:
            status = stop.code
        if isinstance(status, str):  # as Python treats it
            print(status, file=sys.stderr)
            status = 1
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return run


def test_inspect(command, tmp_path):
    layer = make_layer("awq")
    layer.parts["bias"] = np.ones(136, np.float32)
    done = command("inspect", write_layer(tmp_path, layer, dtype="float16"))
    assert done.stdout.splitlines() == [
        "scheme: awq",
        "parameters: 43,656 in 2 weights",
        "layer.weight  (136, 320)  float16  AWQ int4, groups of 32",
        "layer.bias    (136,)      float32  float32",
    ]


@needs_posix
def test_a_name_cannot_command_the_terminal(command, tmp_path):
    source = write_model(tmp_path / "in", {"\x1b[2J": np.ones(1)})
    (source / "\x1b[2J.onnx").touch()
    runs = [command("inspect", source), command("convert", source, tmp_path / "\x1b[2J")]
    (source / "\x1b[2J.safetensors").touch()
    (source / "a.index.json").write_text(json.dumps({"weight_map": {"x": "\x1b[2J.safetensors"}}))
    for done in (*runs, command("inspect", source / "a.index.json")):
        assert ("\x1b" in done.stdout + done.stderr, "\\x1b[2J" in done.stdout + done.stderr) == (False, True)


def test_convert(command, tmp_path):
    source = write_model(tmp_path / "in", {"up_proj.weight": np.ones((1000, 1024), np.float32)}, {})
    done = command("convert", source, tmp_path / "out", "--scheme", "fp8", "--dtype", "float16")
    assert done.stdout == f"4.1 MB (floats) became 1.0 MB (fp8) in {tmp_path / 'out'}\n"
    assert done.stderr.endswith(f"[{'#' * 30}] 100% of 1.0 MB\n")
    assert checkpoints.open(tmp_path / "out")["up_proj.weight"].dtype == "float16"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["nowhere", "out"], "No such file"), (["in", "in"], "new or empty"), (["in", "out", "--dtype", "x"], "dtype")],
)
def test_a_refusal_is_one_line(command, tmp_path, monkeypatch, arguments, cause):
    write_model(tmp_path / "in", {"x": np.ones(1)})
    monkeypatch.chdir(tmp_path)
    done = command("convert", *arguments)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line[:7], cause in line) == (1, "error: ", True)


def test_include_ignore_and_the_files_left_behind(command, tmp_path):
    config = {"quantization_config": {"quant_method": "fp8", "new": 1}}
    source = write_model(tmp_path / "in", {f"{name}.weight": np.ones((2, 8), "f4") for name in "abc"}, config)
    for name in ("LICENSE", "model.onnx", "train.py", "onnx/model.onnx"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).touch()
    assert "--ignore" in command("inspect", source).stderr
    options = "--ignore", "new", "--scheme", "fp8", "--include", "a.*", "--include", "c.*"
    done = command("convert", source, tmp_path / "out", *options)
    assert done.stdout.splitlines()[1:] == ["left behind: model.onnx, onnx/, train.py"]
    assert [weight.format[:3] for weight in checkpoints.open(tmp_path / "out").values()] == ["fp8", "flo", "fp8"]


@pytest.mark.parametrize(
    "arguments",
    [("--check", "inspect", "in"), ("convert", "in", "out.gguf"), ("convert", "in", "out", "--include", "*")],
)
def test_usage_errors(command, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(write_model(tmp_path / "in", {"x": np.ones(1)}).parent)
    done = command(*arguments)
    assert (done.returncode, done.stderr[:6], os.listdir()) == (2, "usage:", ["in"])


def test_version(command):
    assert command("--version").stdout == f"interop {interop.__version__}\n"


@pytest.mark.parametrize("variable", ["INTEROP_ISA", "INTEROP_NUM_THREADS"])
def test_a_bad_variable_is_one_line(variable):
    arguments, environment = [sys.executable, "-m", "interop", "inspect", "x"], os.environ | {variable: "bad"}
    done = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.startswith(f"error: {variable}")) == (1, True)
