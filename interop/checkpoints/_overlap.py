"""Finds two of `load_into`'s targets that share memory."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy

from .._array.tensor import Tensor

_MAX_WORK = 100_000  # NumPy's bound on the search for a shared byte, which is otherwise exponential at worst


def find_overlap(targets: Mapping[str, Tensor]) -> tuple[str, str] | None:
    """Return the names of two arrays that have a byte in common, or None.

    Arrays may interleave without that, as the column slices of one fused weight do.
    """
    ranges = sorted((str(x.device), *_byte_range(x), name) for name, x in targets.items() if x.size)
    reaching: list[tuple[str, int, str]] = []  # the earlier arrays that may reach the next one, with where they end
    for device, start, end, name in ranges:
        reaching = [each for each in reaching if each[0] == device and each[1] > start]
        for *_, other in reaching:
            try:
                if numpy.shares_memory(_addresses(targets[other]), _addresses(targets[name]), max_work=_MAX_WORK):  # type: ignore[arg-type]
                    return other, name
            except numpy.exceptions.TooHardError:
                return other, name
        reaching.append((device, end, name))
    return None


def _byte_range(x: Tensor) -> tuple[int, int]:
    """Return the address of an array's lowest byte, and that after its highest."""
    spans = [(extent - 1) * stride for extent, stride in zip(x.shape, x.strides, strict=True)]
    low, high = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    return x.data_ptr + low, x.data_ptr + high + x.dtype.itemsize


def _addresses(x: Tensor) -> numpy.ndarray[Any, Any]:
    """Return a NumPy array with the addresses of `x`, which may be a device's, so that it must never be read."""
    described = {"data": (x.data_ptr, True), "shape": x.shape, "strides": x.strides, "typestr": f"|V{x.dtype.itemsize}"}
    return numpy.asarray(SimpleNamespace(__array_interface__=described | {"version": 3}))
