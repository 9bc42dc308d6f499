"""The commands `python -m interop inspect` and `python -m interop convert`."""

import os
import sys
from pathlib import Path

from ._checkpoint import Checkpoint
from ._opening import open
from ._saving import save

_BAR_WIDTH = 30
_LISTED_FILES = 50  # the most that are named as left behind
_MAX_COLUMN_WIDTH = 80  # a longer entry is printed whole, but the others are not padded to match it


def inspect(path: str, ignore: list[str]) -> None:
    """Print a checkpoint's scheme, its parameter count, and a line for each weight."""
    model = open(path, ignore=ignore)
    distinct = {weight._identity(): weight.size for weight in model.values()}  # tied weights count once
    print(f"scheme: {model.scheme or 'none'}")
    print(f"parameters: {sum(distinct.values()):,} in {len(model):,} weights")
    rows = [(printable(name), str(weight.shape), str(weight.dtype), weight.format) for name, weight in model.items()]
    widths = [min(max(map(len, column)), _MAX_COLUMN_WIDTH) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())


def convert(
    path: str, folder: str, ignore: list[str], scheme: str | None, dtype: str | None, include: list[str] | None
) -> None:
    """Save a checkpoint as a new folder, with a progress bar. Print the sizes, and the files that were left behind."""
    model = open(path, ignore=ignore)
    bar = _ProgressBar()
    try:
        save(folder, model, scheme=scheme, dtype=dtype, include=include, progress=bar.show)
    finally:
        bar.end()
    before = sum(file.size for file in model._files)
    after = sum(file.size for file in open(folder)._files)
    print(
        f"{_format_size(before)} ({model.scheme or 'floats'}) "
        f"became {_format_size(after)} ({scheme or 'floats'}) in {printable(folder)}"
    )
    if left := _left_behind(Path(path) if os.path.isdir(path) else Path(path).parent, Path(folder), model):
        more = f" and {len(left) - _LISTED_FILES:,} more" if len(left) > _LISTED_FILES else ""
        print(f"left behind: {printable(', '.join(left[:_LISTED_FILES]))}{more}")


def _left_behind(source: Path, saved: Path, model: Checkpoint) -> list[str]:
    """List what is in the folder `source` that is neither in `saved` nor one of the files of the weights."""
    converted = {*(file.path for file in model._files), model._origin.index, os.path.abspath(saved)}
    return sorted(
        entry.name + "/" * entry.is_dir()
        for entry in source.iterdir()
        if os.path.abspath(entry) not in converted and not (saved / entry.name).exists()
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


def printable(text: str) -> str:
    """Return text with control characters escaped, so that a name from a file cannot send commands to the terminal.

    So are the characters that the terminal's encoding lacks.
    """
    escaped = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)
