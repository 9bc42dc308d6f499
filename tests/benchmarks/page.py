"""Writes the measured tables of docs/performance.md and the README."""

import re
import textwrap
from importlib.metadata import version
from statistics import geometric_mean

import cpuinfo

import interop
from interop._cpu.runtime import get_instruction_set
from support import ROOT

PAGE, README = ROOT / "docs/performance.md", ROOT / "README.md"
PACKAGES = {"NumPy": "numpy", "torch": "torch", "JAX": "jax", "OpenCV": "opencv-python-headless", "Pillow": "pillow"}
HEADLINES = [
    "torch to NumPy, bfloat16",
    "float32 to bfloat16, 30M",
    "bfloat16 to float32, 30M, out=",
    "transpose 4096 x 4096 float32",
    "32 photos to a float32 batch, bilinear",
    "DataLoader, 24 x 10 MB",
    "Adam's update, 4000 x 1000",
    "exp, float16",
    "decode mxfp4, against torchao",
    "decode q4_k, out=",
    "JAX in torch, 64 elements, with gradients",
]
HIGHEST_RATIO = 10  # so that one peer's own cliff cannot carry a mean
LOSS = 0.9


def duration(seconds):
    scale, unit = (1e9, "ns") if seconds < 1e-6 else (1e6, "µs") if seconds < 1e-3 else (1e3, "ms")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def fastest_peer(case, seconds):
    return min((name for name in case.peers if name != "memcpy"), key=lambda name: seconds[case, name])


def machine():
    cores, peers = interop.get_num_threads(), [f"{name} {version(package)}" for name, package in PACKAGES.items()]
    return (
        f"Measured on {cores} core{'s' * (cores > 1)} of an {cpuinfo.get_cpu_info()['brand_raw']} with the "
        f"{get_instruction_set()} kernels, beside {', '.join(peers)}."
    )


def replace_block(page, name, *paragraphs):
    """Put paragraphs between two marker comments. Each is a sentence, or the rows of a table."""
    text = "\n\n".join(textwrap.fill(each, 120) if isinstance(each, str) else "\n".join(each) for each in paragraphs)
    block = f"<!-- {name} -->\n{text}\n<!-- /{name} -->"
    written, count = re.subn(f"<!-- {name} -->.*<!-- /{name} -->", lambda _: block, page.read_text(), flags=re.DOTALL)
    assert count == 1, f"{page.name} has no block named {name}"
    page.write_text(written)


def write_headlines(cases, seconds):
    rows = ["| Case | interop | Fastest peer |", "|---|--:|--:|"]
    for case in cases:
        peer = fastest_peer(case, seconds)
        rows.append(f"| {case.name} | {duration(seconds[case, 'interop'])} | {duration(seconds[case, peer])}, {peer} |")
    replace_block(PAGE, "headlines", machine(), rows)


def write_sweep(cases, seconds, seed):
    ratios = {
        case: min(seconds[case, fastest_peer(case, seconds)] / seconds[case, "interop"], HIGHEST_RATIO)
        for case in cases
    }
    worst = min(cases, key=ratios.get)
    summary = (
        f"Over {len(cases)} calls, the geometric mean of the ratios is **{geometric_mean(ratios.values()):.1f}**, and "
        f"{sum(ratio < LOSS for ratio in ratios.values())} are below {LOSS}. The worst is **{ratios[worst]:.2f}**, "
        f"against {fastest_peer(worst, seconds)} ({worst.section.lower()}: {worst.name})."
    )
    rows = ["| Family | Mean | Worst |", "|---|--:|--:|"]
    for title in dict.fromkeys(case.section for case in cases):
        found = [ratios[case] for case in cases if case.section == title]
        rows.append(f"| {title} | {geometric_mean(found):.1f} | {min(found):.2f} |")
    replace_block(README, "sweep", summary, rows)
    replace_block(PAGE, "sweep", summary, rows, f"{machine()} The seed is {seed}.")
