"""Writes the measured part of docs/performance.md, and its chart."""

import platform
from importlib.metadata import version

import cpuinfo
from matplotlib.figure import Figure

import interop
from benchmarks import ggml
from interop._cpu.runtime import get_instruction_set
from support import ROOT

PAGE, CHART = ROOT / "docs/performance.md", ROOT / "docs/performance.png"
MARKER = "<!-- `pytest tests/benchmarks` writes everything below. -->"
PACKAGES = ["numpy", "ml_dtypes", "torch", "jax", "numkong", "opencv-python-headless", "apache-tvm-ffi"]
PACKAGES += ["torchao", "gguf", "pillow", "compressed-tensors", "transformers", "bitsandbytes", "mlx", "cykooz.resizer"]


def duration(seconds):
    scale, unit = (1e9, "ns") if seconds < 1e-6 else (1e6, "µs") if seconds < 1e-3 else (1e3, "ms")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def lead(case, seconds):
    """The fastest peer, and its time over ours."""
    peer = min((name for name in case.peers if name != "memcpy"), key=lambda name: seconds[case, name])
    return peer, seconds[case, peer] / seconds[case, "interop"]


def table(cases, seconds):
    peers = sorted({peer for case in cases for peer in case.peers}, key=lambda name: (name == "memcpy", name.lower()))
    yield f"| Case | Ratio | interop | {' | '.join(peers)} |"
    yield "|---|" + "--:|" * (len(peers) + 2)
    for case in cases:
        ratio = lead(case, seconds)[1]
        times = [duration(seconds[case, name]) if (case, name) in seconds else "" for name in ("interop", *peers)]
        yield f"| {case.name} | {f'**{ratio:.2f}**' if ratio < 1 else f'{ratio:.2f}'} | {' | '.join(times)} |"


def draw(sections, seconds):
    figure = Figure(figsize=(17, 17), layout="constrained")
    columns = [], [], []
    for section in sections.items():
        min(columns, key=lambda members: sum(len(cases) for _, cases in members)).append(section)
    for column, members in zip(figure.subfigures(1, 3), columns, strict=True):
        panels = column.subplots(len(members), height_ratios=[len(cases) for _, cases in members], squeeze=False)
        for panel, (title, cases) in zip(panels[:, 0], members, strict=True):
            peers, ratios = zip(*(lead(case, seconds) for case in cases), strict=True)
            colours = ["#2a78b5" if ratio >= 1 else "#c8442f" for ratio in ratios]
            panel.barh([case.name for case in cases], [ratio - 1 for ratio in ratios], left=1, color=colours)
            for row, (peer, ratio) in enumerate(zip(peers, ratios, strict=True)):
                panel.text(max(ratio, 1) * 1.05, row, f"{ratio:.2f} ({peer})", va="center", fontsize=8)
            panel.set_title(title, loc="right")
            panel.set(
                xscale="log",
                xlim=(0.25, 20_000 if max(ratios) > 100 else 250),
                ylim=(len(cases) - 0.4, -0.6),
            )
            ticks = [1, 10, 100, 1000] if max(ratios) > 100 else [0.5, 1, 2, 4, 8, 16, 32]
            panel.set_xticks(ticks, map(str, ticks))
            panel.minorticks_off()
            panel.tick_params(labelsize=8)
            panel.axvline(1, color="black", linewidth=0.8)
    figure.suptitle("The fastest peer's time over interop's: above 1, interop is faster")
    figure.savefig(CHART, dpi=90)


def write_page(cases, seconds):
    sections = {}
    for case in cases:
        sections.setdefault(case.section, []).append(case)
    lines = [
        f"Measured on {interop.get_num_threads()} cores of an {cpuinfo.get_cpu_info()['brand_raw']} "
        f"({platform.machine()}, {platform.system()}, {get_instruction_set()} kernels), "
        f"with Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in PACKAGES)} and ggml {ggml.version()}.",
        "",
        f"![The ratio of each case]({CHART.name})",
    ]
    for title, members in sections.items():
        lines += ["", f"### {title}", "", *table(members, seconds)]
    draw(sections, seconds)
    PAGE.write_text(f"{PAGE.read_text().partition(MARKER)[0]}{MARKER}\n\n" + "\n".join(lines) + "\n")
