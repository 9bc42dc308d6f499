"""The reductions that quantisation needs: the range, which every device can find, and slabs to find it in."""

import math
from collections.abc import Iterator
from functools import cache

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._exchange.devices import backend_of
from .._exchange.interface import Target
from .._plan.route import FLOAT32, FLOAT64, fits_float32
from .._plan.steps import Range, cast
from .._plan.work import Program

ORDERED_DTYPES = ("float16", "bfloat16", "float32", "float64")  # those whose range a backend finds without a cast
SLAB_RESULTS = 2**16  # the most results that the reduction of one slab has


def slabs(x: Tensor, axes: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Yield indices that cut `x` into *slabs*, each of which can be reduced over `axes` by itself.

    Only the other axes are cut. A slab has at most SLAB_RESULTS results, so that its accumulators take no more than a
    few MiB. The index `()` stands for all of `x`.
    """
    if x.size <= SLAB_RESULTS or (len(axes) == 1 and x.size <= SLAB_RESULTS * x.extent(axes[0])):
        yield ()
        return
    shape, strides = x.shape, x.strides
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    results = math.prod([shape[axis] for axis in kept])
    if results <= SLAB_RESULTS or not backend_of(x, None).is_synchronous:  # A GPU does best in one piece.
        yield ()
        return
    # Cut the kept axis that is outermost in memory. If even one index of it has too many results, cut the next too.
    outer = max((axis for axis in kept if shape[axis] > 1), key=lambda axis: abs(strides[axis]))
    step = max(1, SLAB_RESULTS * shape[outer] // results)
    for start in range(0, shape[outer], step):
        index = [slice(start, start + step) if axis == outer else slice(None) for axis in range(x.ndim)]
        for inner in slabs(x[tuple(index)], axes):
            if inner:
                yield (*inner[:outer], index[outer], *inner[outer + 1 :])
            else:
                yield tuple(index)


@cache
def _range_program(dtype: DType) -> Program:
    """Return the Program that finds the lowest and the highest value of its input."""
    if dtype.name in ORDERED_DTYPES:
        ordered = dtype
    elif fits_float32(dtype):
        ordered = FLOAT32
    else:
        ordered = FLOAT64
    return Program.of([dtype], lambda x: Range(cast(x, ordered)))


def find_range(x: Tensor, axes: tuple[int, ...], allocator: Target | None = None) -> Tensor:
    """Return the lowest and the highest element, as floats on a new last axis.

    The result leaves out `axes`, which are sorted, and every axis of extent 1. A NaN among the elements gives NaN,
    though on a GPU at only one of the two ends. On a GPU, the working memory comes from the framework of the Target
    `allocator`, if that has any to give.
    """
    return backend_of(x, allocator).find_range(_range_program(x.dtype), (x,), axes, None)
