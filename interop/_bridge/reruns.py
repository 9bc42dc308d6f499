"""Checks that a function which has run again for its gradient gave the results that the caller already has."""

from collections.abc import Callable, Iterable
from typing import Any

import ml_dtypes
import numpy

from .._exchange.handover import to_numpy
from .._exchange.reading import read_array

_SAMPLE_SIZE = 4096  # how many elements tell the usual magnitude of an array

ADVICE = (
    "Its gradient would be that of another function. The usual causes are randomness, and state that has changed since "
    "the call: call .eval() on a module, seed a generator from an argument, and pass what changes as an argument"
)


def changed_error(name: str) -> RuntimeError:
    """Return the error for a result that was different the second time."""
    return RuntimeError(f"a bridged function had to run again for its gradient, and gave another {name}. {ADVICE}")


def find_changed(
    outputs: Iterable[tuple[str, Any, Any]], is_equal_on_gpu: Callable[[Any, Any], bool], *, is_strict: bool = False
) -> str | None:
    """Return the name of an output whose two values differ by more than rounding, or None if there is none.

    Each output is a name, the first value and the second. `is_equal_on_gpu` spares their download, and gives False for
    host arrays. With `is_strict`, both runs had the same kernels, so narrow floats get no more margin than float32.
    """
    for name, first, again in outputs:
        if not (is_equal_on_gpu(first, again) or _is_close(_on_host(first, name), _on_host(again, name), is_strict)):
            return name
    return None


def _on_host(x: Any, name: str) -> Any:
    """Return a NumPy array for use during the call, which leaves a torch tensor resizable."""
    return x if type(x) is numpy.ndarray else to_numpy(read_array(x, name))


def _is_close(first: Any, again: Any, is_strict: bool) -> bool:
    """Say whether two float or complex arrays agree in two thirds of their digits, with their NaNs in the same places.

    A sum's rounding error follows its terms and not its value, so a small element may be as far off as a usual one. The
    median stands for those, since the largest may be a mask's -1e9.
    """
    differs = first != again
    if not numpy.count_nonzero(differs):
        return True
    wide = numpy.complex128 if first.dtype.kind == "c" else numpy.float64
    with numpy.errstate(all="ignore"):
        sample = abs(first.flat[:: 1 + first.size // _SAMPLE_SIZE].astype(wide))
        sample = sample[numpy.isfinite(sample) & (sample > 0)]
        precision = numpy.float32 if is_strict and first.itemsize < 4 else first.dtype
        tolerance = float(ml_dtypes.finfo(precision).eps) ** (2 / 3)
        margin = tolerance * float(numpy.median(sample)) if sample.size else 0.0
        return numpy.allclose(again[differs].astype(wide), first[differs].astype(wide), tolerance, margin, True)
