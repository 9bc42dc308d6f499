"""Prints the figures for checkpoints that are no benchmark's: peak memory, opening, and GPTQ's and AWQ's own decoders.

Run it on Linux, as `PYTHONPATH=tests python tests/benchmarks/measure_checkpoints.py`. The last part needs the gptqmodel
and autoawq packages, which are in no extra.
"""

import tempfile
import timeit
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import interop
from interop import checkpoints
from oracles.checkpoints import BFLOAT16, make_layer, write_gguf, write_layer, write_model
from support import run_python

PEAK = """
    import pathlib, re, numpy, interop
    from interop import checkpoints

    def megabytes(field):
        return int(re.search(field + r":\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024 / 1e6

    model = checkpoints.open({path!r})
    arrays = {{name: numpy.ones(weight.shape, "float16") for name, weight in model.items() if {fills}}}
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    {work}
    print(round(megabytes("VmHWM") - before))
"""


def best_seconds(call):
    return min(timeit.repeat(call, number=1, repeat=5))


def print_memory(folder, layers):
    weight = np.random.default_rng(0).standard_normal((4096, 4096), np.float32).astype(BFLOAT16)
    floats = str(write_model(folder / "floats", {f"{index}.up_proj.weight": weight for index in range(layers)}))
    int4 = str(folder / "int4")
    for task, path, work in (
        ("save as int4", floats, f"checkpoints.save({int4!r}, model, scheme='int4')"),
        ("save that as floats", int4, f"checkpoints.save({str(folder / 'back')!r}, model)"),
        ("load_into from int4", int4, "model.load_into(arrays)"),
    ):
        peak = run_python(PEAK.format(path=path, fills="load" in work, work=work))
        print(f"{task}, for {layers * weight.nbytes / 1e9:.2f} GB of floats: {peak.strip()} MB more")


def print_opening(folder):
    layer, count = make_layer("gptq4", (32, 32)), 100_000
    write_model(folder / "plain", {f"layers.{index}.weight": layer.values[0] for index in range(count)})
    tensors = {f"layers.{index}.{part}": x for index in range(count // 4) for part, x in layer.parts.items()}
    write_model(folder / "gptq", tensors, {"quantization_config": layer.settings})
    tokens = [f"token{index}" for index in range(500_000)]
    write_gguf(folder / "vocabulary.gguf", {"x": layer.values}, lambda writer: writer.add_array("tokens", tokens))
    for name in ("plain", "gptq", "vocabulary.gguf"):
        print(f"open {name}: {best_seconds(lambda name=name: checkpoints.open(folder / name)):.2f} s")


def print_decoders(folder):
    from awq.utils.packing_utils import dequantize_gemm
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear

    for scheme in ("awq", "gptq4", "gptq4, shuffled"):
        layer = make_layer(scheme, (4096, 4096))
        weight, parts = checkpoints.open(write_layer(folder, layer))["layer.weight"], interop.to(layer.parts, "torch")
        if scheme == "awq":
            theirs = best_seconds(lambda parts=parts: dequantize_gemm(*parts.values(), 4, 32))
        else:
            (linear := TorchLinear(4, 32, False, "shuffled" in scheme, 4096, 4096)).load_state_dict(parts, strict=False)
            linear.post_init()
            theirs = best_seconds(linear.dequantize_weight)
        ours = best_seconds(lambda weight=weight: interop.convert(weight, "float16"))
        print(f"{scheme}: {ours * 1e3:.1f} ms, and its writer {theirs * 1e3:.0f} ms")


if __name__ == "__main__":
    for layers in (8, 80):
        with tempfile.TemporaryDirectory() as scratch:
            print_memory(Path(scratch), layers)
    with tempfile.TemporaryDirectory() as scratch:
        print_opening(Path(scratch))
        if find_spec("gptqmodel") and find_spec("awq"):
            print_decoders(Path(scratch))
