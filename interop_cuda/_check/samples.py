"""The data for the checks, and their comparison."""

from typing import Any

import numpy

import interop

ROW_BYTES = 3 * 1024


class Skipped(Exception):
    """Raised by a check that cannot be tried here, with the reason."""


def noise(rows: int) -> interop.Tensor:
    """Return rows of random bytes, the same each time."""
    words = numpy.random.default_rng(0).integers(0, 2**64, (rows, ROW_BYTES // 8), numpy.uint64)
    return interop.view(words).reinterpret("uint8")


def compare(got: Any, expected: Any, what: str = "") -> None:
    """Raise a ValueError that starts with `what`, unless two arrays have the same bits."""
    first, second = (numpy.ascontiguousarray(interop.to_numpy(each)).ravel() for each in (got, expected))
    codes = f"u{first.itemsize}"
    (wrong,) = (first.view(codes) != second.view(codes)).nonzero()
    if wrong.size:
        raise ValueError(
            f"{what}{wrong.size} of {first.size} elements differ; element {wrong[0]} has the bits "
            f"{first.view(codes)[wrong[0]]:#x}, and on the CPU {second.view(codes)[wrong[0]]:#x}"
        )
