"""`python -m interop inspect` and `convert`."""

import sys
from pathlib import Path

from ._opening import open
from ._saving import save

_BAR_WIDTH = 30


def inspect(path: str) -> None:
    """Print a checkpoint's scheme, its parameter count, and a line for each weight."""
    model = open(path)
    distinct = {weight._identity(): weight.size for weight in model.values()}
    print(f"scheme: {model.scheme or 'none'}")
    print(f"parameters: {sum(distinct.values()):,} in {len(model):,} weights")
    rows = [(_printable(name), str(weight.shape), str(weight.dtype), weight.format) for name, weight in model.items()]
    widths = [min(max(map(len, column)), 80) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())


def convert(path: str, folder: str, scheme: str | None, dtype: str | None) -> None:
    """Save a checkpoint as a new folder, with a progress bar, and print the sizes of the weights' files."""
    model, bar = open(path), _ProgressBar()
    try:
        save(folder, model, scheme=scheme, dtype=dtype, progress=bar.show)
    finally:
        bar.end()
    before = sum(file.size for file in model._files)
    after = sum(shard.stat().st_size for shard in Path(folder).glob("*.safetensors"))
    print(f"{_size(before)} ({model.scheme or 'floats'}) became {_size(after)} ({scheme or 'floats'}) in {folder}")


class _ProgressBar:
    """A line on stderr that is redrawn on a terminal, and in a log is repeated at each tenth."""

    def __init__(self) -> None:
        self.is_redrawn, self.shown = sys.stderr.isatty(), -1

    def show(self, done: int, total: int) -> None:
        share = done / total if total else 1
        step = int(share * (1000 if self.is_redrawn else 10))
        if step > self.shown:
            self.shown = step
            line = f"[{'#' * int(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:4.0%} of {_size(total)}"
            print(f"\r{line}" if self.is_redrawn else f"{line}\n", end="", file=sys.stderr, flush=True)

    def end(self) -> None:
        if self.is_redrawn and self.shown >= 0:
            print(file=sys.stderr)


def _size(nbytes: int) -> str:
    scale, unit = (1e9, "GB") if nbytes >= 1e9 else (1e6, "MB") if nbytes >= 1e6 else (1e3, "kB")
    return f"{nbytes / scale:,.1f} {unit}"


def _printable(name: str) -> str:
    """Keep a stranger's file from sending commands to the terminal."""
    return name if name.isprintable() else ascii(name)
