"""The commands `python -m interop inspect` and `python -m interop convert`."""

import sys
from pathlib import Path

from ._opening import open
from ._saving import save

_BAR_WIDTH = 30
_MAX_COLUMN_WIDTH = 80  # a longer entry is printed whole, but the others are not padded to match it


def inspect(path: str) -> None:
    """Print a checkpoint's scheme, its parameter count, and a line for each weight."""
    model = open(path)
    distinct = {weight._identity(): weight.size for weight in model.values()}  # tied weights count once
    print(f"scheme: {model.scheme or 'none'}")
    print(f"parameters: {sum(distinct.values()):,} in {len(model):,} weights")
    rows = [(_printable(name), str(weight.shape), str(weight.dtype), weight.format) for name, weight in model.items()]
    widths = [min(max(map(len, column)), _MAX_COLUMN_WIDTH) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())


def convert(path: str, folder: str, scheme: str | None, dtype: str | None) -> None:
    """Save a checkpoint as a new folder, with a progress bar, and print the sizes of the weights' files."""
    model = open(path)
    bar = _ProgressBar()
    try:
        save(folder, model, scheme=scheme, dtype=dtype, progress=bar.show)
    finally:
        bar.end()
    before = sum(file.size for file in model._files)
    after = sum(shard.stat().st_size for shard in Path(folder).glob("*.safetensors"))
    print(
        f"{_format_size(before)} ({model.scheme or 'floats'}) "
        f"became {_format_size(after)} ({scheme or 'floats'}) in {folder}"
    )


class _ProgressBar:
    """A progress bar on stderr. On a terminal it is redrawn in place, and in a log it gets a new line at each tenth."""

    def __init__(self) -> None:
        self.is_redrawn = sys.stderr.isatty()
        self.shown = -1  # the last thousandth or tenth that was drawn

    def show(self, done: int, total: int) -> None:
        """Draw the bar for `done` of `total` bytes, if it has moved far enough since the last time."""
        share = done / total if total else 1
        step = int(share * (1000 if self.is_redrawn else 10))
        if step > self.shown:
            self.shown = step
            line = f"[{'#' * int(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:4.0%} of {_format_size(total)}"
            print(f"\r{line}" if self.is_redrawn else f"{line}\n", end="", file=sys.stderr, flush=True)

    def end(self) -> None:
        """End the line that has been redrawn, if there is one."""
        if self.is_redrawn and self.shown >= 0:
            print(file=sys.stderr)


def _format_size(nbytes: int) -> str:
    """Return a size in GB, MB or kB, such as "1.5 GB"."""
    if nbytes >= 1e9:
        return f"{nbytes / 1e9:,.1f} GB"
    if nbytes >= 1e6:
        return f"{nbytes / 1e6:,.1f} MB"
    return f"{nbytes / 1e3:,.1f} kB"


def _printable(name: str) -> str:
    """Return a name with any control characters escaped, so that a file cannot send commands to the terminal."""
    return name if name.isprintable() else ascii(name)
