"""What NVRTC makes of the common jobs, for want of a GPU to time them on: wide accesses, and few instructions a byte.

`python tests/cuda_sim/run.py tests/cuda/test_disassembly.py` prints the counts.
"""

import os
import re
import subprocess
import tempfile
from collections import Counter
from importlib import metadata

import numpy as np
import pytest

import interop
from cuda_sim import compiler
from interop_cuda import empty

pytestmark = [pytest.mark.usefixtures("sim"), pytest.mark.unsanitized]
MEAN, SCALE = np.float32([123.7, 116.3, 103.5]), 1 / np.float32([58.4, 57.1, 57.4])
AVERAGE = interop.half.fuse(lambda old, new, decay: decay * old + (1 - decay) * new)


@interop.half.fuse(rounding="stochastic")
def adam(p, m, v, g):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p - 0.001 * m / (interop.half.sqrt(v) + 1e-8), m, v


def array(dtype, shape=(256, 512)):
    return empty(shape, dtype, device=1)  # sm_90


def casting(source, result):
    return lambda: interop.convert(array(source), result)


def transposing(source, result):
    return lambda: interop.convert(array(source).transpose(), result)


def permuting(dtype, shape, layout, *arguments, **options):
    return lambda: interop.convert(array(dtype, shape), *arguments, layout=layout, **options)


# Each job, and the widths in bytes of one thread's loads and of its stores.
JOBS = {
    "float32>bfloat16": (casting("float32", "bfloat16"), [16, 16], [16]),
    "float32>float16": (casting("float32", "float16"), [16, 16], [16]),
    "bfloat16>float32": (casting("bfloat16", "float32"), [8, 8], [16, 16]),
    "float16>bfloat16": (casting("float16", "bfloat16"), [16], [16]),
    "bfloat16>float8_e4m3fn": (casting("bfloat16", "float8_e4m3fn"), [16, 16], [16]),
    "float8_e4m3fn>bfloat16": (casting("float8_e4m3fn", "bfloat16"), [8, 8], [16, 16]),
    "float64>float32": (casting("float64", "float32"), [16, 16], [16]),
    "transpose float32": (transposing("float32", "float32"), [4] * 16, [4] * 16),
    "transpose bfloat16": (transposing("bfloat16", "bfloat16"), [16, 16], [16, 16]),
    "transpose to bfloat16": (transposing("float32", "bfloat16"), [16] * 4, [16, 16]),
    "crop, odd offset": (lambda: interop.contiguous(array("bfloat16")[:, 3:-2]), [2] * 8, [16]),
    "swap sequence and heads": (permuting("bfloat16", (2, 16, 32, 128), "BSHD->BHSD"), [16], [16]),
    "NCHW>NHWC, 128 channels": (permuting("float16", (2, 128, 56, 56), "NCHW->NHWC"), [16, 16], [16, 16]),
    "normalise frames": (
        permuting("uint8", (2, 16, 32, 3), "NHWC->NCHW", "float16", subtract=MEAN, scale=SCALE),
        [4] * 3,
        [8] * 3,
    ),
    "model output to uint8": (permuting("float16", (2, 3, 16, 32), "NCHW->NHWC", "uint8", scale=255), [8] * 3, [4] * 3),
    "quantise to fp8": (lambda: interop.quantize(array("bfloat16"), "float8_e4m3fn", 0.01), [16, 16], [16]),
    "half.gelu": (lambda: interop.half.gelu(array("bfloat16")), [16] + [2] * 8, [16]),
    "half.add": (lambda: interop.half.add(array("bfloat16"), array("bfloat16")), [16, 16], [16]),
    "moving average": (lambda: AVERAGE(array("bfloat16"), array("bfloat16"), 0.999), [16, 16], [16]),
    "stochastic to bfloat16": (
        lambda: interop.convert(array("float32"), "bfloat16", rounding="stochastic", seed=1),
        [16, 16],
        [16],
    ),
}
# These take other ways through their code for special values, or loop, so only their memory is checked.
CODECS = {
    **{
        f"encode {name}": lambda name=name: interop.blocks.encode(array("bfloat16"), name)
        for name in ("mxfp4", "nvfp4", "q4_0", "q4_1")
    },
    **{
        f"decode {name}": lambda name=name, size=size: interop.blocks.decode(
            [array("uint8", (4, size))], name, "bfloat16"
        )
        for name, size in {"q8_0": 34, "q3_k": 110, "q5_k": 176}.items()
    },
    "Adam": lambda: adam(*[array("bfloat16") for _ in range(4)]),
    "resize": permuting("uint8", (50, 60, 3), "HWC->CHW", "float16", resize=(20, 30), subtract=MEAN, scale=SCALE),
}
TABLE_LOADS = {"half.gelu": 8 * 2}  # bytes that are not the arrays'


def disassemble(image):
    (program,) = (path.locate() for path in metadata.files("nvidia-cuda-nvdisasm") if path.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(image)
        cubin.flush()
        listing = subprocess.run([program, "-c", cubin.name], capture_output=True, text=True, check=True).stdout
    return re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4}\*/\s+(.*?) ?;", listing, re.MULTILINE)


def accesses(path, opcode):
    widths = {"128": 16, "64": 8, "U16": 2, "U8": 1, "": 4}
    found = (re.search(rf"\b{opcode}\.E(?:\.(128|64|U16|U8))?", instruction) for instruction in path)
    return Counter(widths[match[1] or ""] for match in found if match)


def paths(lines, start=0, taken=()):
    """Every way through a kernel that calls nothing and goes round no loop."""
    labels = {label: index for index, (label, _) in enumerate(lines) if label}
    taken = list(taken)
    for index in range(start, len(lines)):
        instruction = lines[index][1]
        taken += filter(None, [instruction])
        if "CALL" in instruction:
            return
        if "EXIT" in instruction:
            yield list(taken)
        elif (target := re.search(r"BRA .*`\((\.L\w+)\)", instruction)) and labels[target[1]] > index:
            yield from paths(lines, labels[target[1]], taken)
        elif not target:
            continue
        if not instruction.startswith("@"):
            return


def uses_local_memory(lines):
    return any(re.search(r"\b(LDL|STL)\b", instruction) for _, instruction in lines)


def measure(name):
    """The instructions for each byte that a whole thread moves, and the kernel's listing."""
    job, loads, stores = JOBS[name]
    job()
    lines = disassemble(compiler.compiled[-1].image)
    whole = [
        path
        for path in paths(lines)
        if (accesses(path, "LDG"), accesses(path, "STG")) == (Counter(loads), Counter(stores))
    ]
    assert whole, f"no thread of {name} makes just those loads and stores"
    return max(map(len, whole)) / (sum(loads) + sum(stores) - TABLE_LOADS.get(name, 0)), lines


def test_the_common_jobs_compile_to_lean_kernels(run_script):
    """In a new process, which has built no kernel yet."""
    printed = run_script(f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')")
    counts = {line[:26].strip(): float(line[26:]) for line in printed.splitlines()}
    assert list(counts) == list(JOBS)
    assert {name: count for name, count in counts.items() if count > 7} == {}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["INTEROP_CACHE_DIR"]:
        for name in JOBS:
            count, lines = measure(name)
            assert not uses_local_memory(lines), name
            print(f"{name:26} {count:.1f}")
        for name, job in CODECS.items():
            job()
            assert not uses_local_memory(disassemble(compiler.compiled[-1].image)), name
