"""Guesses how an extent of a result depends on those of the arguments, from its values at a few sizes.

A bridge's `result` takes plain integers, so torch's symbols cannot pass through it. A guess is Python source, in the
names of the sizes. It may be wrong, and `symbolic_shapes` checks it.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import TypeAlias

Sizes: TypeAlias = dict[str, int]

_STEP = 960  # is a multiple of the common strides, so that rounding does not disturb a slope measured over it


def guesses(extent_at: Callable[[Sizes], int], sizes: Sizes) -> Iterator[str]:
    """Yield formulas that give `extent_at(sizes)`, and may hold for other sizes too."""
    yield from _linear_guesses(extent_at, sizes)
    yield from _product_guesses(extent_at, sizes)


def _linear_guesses(extent_at: Callable[[Sizes], int], sizes: Sizes) -> Iterator[str]:
    """Yield formulas like `(a * n + b * m + c) // d`, as for padding, concatenation, strides and real FFTs."""
    extent = extent_at(sizes)
    slopes = {name: Fraction(extent_at(sizes | {name: size + _STEP}) - extent, _STEP) for name, size in sizes.items()}
    divisor = math.lcm(*[slope.denominator for slope in slopes.values()])
    factors = {name: int(slope * divisor) for name, slope in slopes.items() if slope}
    terms = [f"{factor} * {name}" for name, factor in factors.items()]
    offset = extent * divisor - sum(factor * sizes[name] for name, factor in factors.items())
    for remainder in range(divisor):
        total = " + ".join([*terms, str(offset + remainder)])
        yield total if divisor == 1 else f"({total}) // {divisor}"


def _product_guesses(extent_at: Callable[[Sizes], int], sizes: Sizes) -> Iterator[str]:
    """Yield a formula like `c * n * n * m`, as for flattening, if doubling each size suggests one."""
    extent = extent_at(sizes)
    if extent == 0:
        return
    names = []
    for name, size in sizes.items():
        growth = extent_at(sizes | {name: 2 * size}) // extent
        names += [name] * (growth.bit_length() - 1)
    factor, remainder = divmod(extent, math.prod(sizes[name] for name in names))
    if remainder == 0:
        yield " * ".join([str(factor), *names])
