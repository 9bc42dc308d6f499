"""Tests that NVRTC compiles the common jobs to wide accesses and few instructions a byte, which needs no GPU.

`python tests/cuda_sim/run.py tests/cuda/test_disassembly.py` prints the counts. Each is that of a thread's longest
ordinary path through the code for sm_90. On an H200, a kernel can execute about 7 instructions for each byte that it
moves before arithmetic, and not memory, limits its speed. Casts, layouts and 16-bit functions take 1 to 4. Encoding
NVFP4 takes 10, for a correctly rounded division of each element. Resizing takes 10 to 30, because Pillow's 22-bit
weights cost a load and a multiplication for each tap.

Most kernels follow the structure of short trial kernels that reached 0.9 to 1.0 of the speed of a plain copy on an
H200. Those for ranges, block formats and resizing follow no measured trial.
"""

import math
import multiprocessing
import os
import tempfile
from collections import Counter
from functools import partial

import numpy as np
import pytest

import cuda_sim
import interop
from cuda_sim import compiler
from cuda_sim.sass import accesses, disassemble, longest_run, paths, uses_local_memory
from interop_cuda import empty
from oracles.blocks import GGUF_BLOCKS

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
TABLE_LOADS = {"half.gelu": 8 * 2}  # bytes that are not the arrays'
THREADS = 256
ENCODED = ("mxfp4", "mxfp8_e4m3", "nvfp4", "q8_0", "q4_0", "q4_1")


def measure_job(name):
    """The instructions for each byte that a whole thread moves."""
    job, loads, stores = JOBS[name]
    job()
    whole = [
        path
        for path in paths(disassemble(compiler.compiled[-1].image))
        if (accesses(path, "LDG"), accesses(path, "STG")) == (Counter(loads), Counter(stores))
    ]
    assert whole, f"no thread of {name} makes just those loads and stores"
    return max(map(len, whole)) / (sum(loads) + sum(stores) - TABLE_LOADS.get(name, 0))


def trace_ends(work):
    """Run the first and the last block of each launch. Return the result, and the first launch's accesses."""
    with cuda_sim.only_end_blocks(1):
        result, trace = cuda_sim.traced(work)
    trace = np.ctypeslib.as_array(trace)
    return result, trace[trace["launch"] == trace["launch"].min()]


def per_byte(instructions, trace, nbytes):
    return instructions * THREADS * (trace["block"].max() + 1) / nbytes


def measure_encoding(format):
    x = array("bfloat16")
    parts = interop.blocks.encode(x, format)
    block = 16 if format == "nvfp4" else 32
    nbytes = x.nbytes + sum(part.nbytes for part in parts)
    return longest_run(disassemble(compiler.compiled[-1].image)) * x.size / block / nbytes


def measure_decoding(format):
    if format in GGUF_BLOCKS:
        parts = [array("uint8", (256, 8 * GGUF_BLOCKS[format][1]))]
    else:
        parts = interop.blocks.encode(array("bfloat16"), format)
    x = interop.blocks.decode(parts, format, "bfloat16")
    nbytes = x.nbytes + sum(part.nbytes for part in parts)
    return longest_run(disassemble(compiler.compiled[-1].image)) * x.size / 8 / nbytes


def measure_ranges(shape, **groups):
    """The loops' trips come from what the first block's threads load and store."""
    x = array("bfloat16", shape)
    scale, trace = trace_ends(lambda: interop.quantization_scale(x, "int8", **groups))
    first = trace[trace["block"] == 0]
    is_load = (first["address"] >= x.data_ptr) & (first["address"] < x.data_ptr + x.nbytes)
    packs, loose = (np.bincount(first["thread"], is_load & (first["size"] == size)).max() for size in (16, 2))
    exchanges = math.log2(THREADS / len(set(first["thread"][~is_load])))
    # Members of a team along the rows are in one warp, up to 32 of them. Across the rows, each is in another.
    in_warp = 0 if groups.get("axis") == 1 else min(exchanges, 5)

    def trips_of(loop):
        if "LDG" in loop:
            return packs / loop.count("LDG") if "LDG.E.128" in loop else loose
        return in_warp if "SHFL" in loop else exchanges - in_warp

    instructions = longest_run(disassemble(compiler.compiled[0].image), trips_of)
    return per_byte(instructions, trace, x.nbytes + scale.nbytes)


def measure_shrinking(method, taps):
    """1080p frames to a third, for which each pass has this many taps."""
    x = array("uint8", (8, 1080, 1920, 3))
    result, trace = trace_ends(lambda: interop.convert(x, resize=interop.Resize((360, 640), method=method)))
    rounds = math.ceil((31 * 3 + taps) / 4) / 8  # a tile's source lines, of which each of 8 warps takes 4 at a time

    def trips_of(loop):
        return rounds if "BAR" in loop else taps if "LDS" in loop else rounds * (taps // 2)

    instructions = longest_run(disassemble(compiler.compiled[-1].image), trips_of)
    return per_byte(instructions, trace, x.nbytes + result.nbytes)


def measure_adam():
    arrays = [array("bfloat16") for _ in range(4)]
    adam(*arrays)
    return longest_run(disassemble(compiler.compiled[-1].image)) / (7 * 16)  # a pack of each array and each result


MEASURES = {
    **{name: partial(measure_job, name) for name in JOBS},
    **{f"encode {name}": partial(measure_encoding, name) for name in ENCODED},
    **{f"decode {name}": partial(measure_decoding, name) for name in ("mxfp4", "nvfp4", *GGUF_BLOCKS)},
    "range of everything": partial(measure_ranges, (8192, 8192)),
    "ranges of rows": partial(measure_ranges, (8192, 8192), axis=0),
    "ranges of columns": partial(measure_ranges, (8192, 8192), axis=1),
    "ranges of 128": partial(measure_ranges, (8192, 8192), block=(1, 128)),
    "ranges of 32": partial(measure_ranges, (8192, 8192), block=(1, 32)),
    "ranges of 63": partial(measure_ranges, (1 << 20, 63), axis=0),
    "shrink, box": partial(measure_shrinking, "box", 3),
    "shrink, bilinear": partial(measure_shrinking, "bilinear", 5),
    "shrink, bicubic": partial(measure_shrinking, "bicubic", 11),
    "shrink, lanczos": partial(measure_shrinking, "lanczos", 17),
    "Adam": measure_adam,
}
# Over 7 are those that must divide exactly, unpack 6-bit scales, or load and multiply for each of Pillow's taps.
LIMITS = {"encode nvfp4": 11, "shrink, box": 11, "shrink, bilinear": 14, "shrink, bicubic": 22, "shrink, lanczos": 31}
LIMITS |= {"Adam": 11} | dict.fromkeys(
    ["encode q4_1", "decode q3_k", "decode q4_k", "decode q5_k", "decode iq4_xs"], 8.5
)


def measure(name):
    """Needs a new process, so that it builds its kernels itself."""
    with tempfile.TemporaryDirectory() as os.environ["INTEROP_CACHE_DIR"]:
        count = MEASURES[name]()
    assert not any(uses_local_memory(disassemble(kernel.image)) for kernel in compiler.compiled), name
    return f"{name:26} {count:.1f}"


@pytest.mark.slow
def test_the_common_jobs_compile_to_lean_kernels(run_script):
    printed = run_script(f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')")
    counts = {line[:26].strip(): float(line[26:]) for line in printed.splitlines()}
    assert list(counts) == list(MEASURES)
    assert {name: count for name, count in counts.items() if not 0 < count <= LIMITS.get(name, 7.5)} == {}


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        print(*pool.imap(measure, MEASURES), sep="\n")
