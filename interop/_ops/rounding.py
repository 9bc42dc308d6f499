"""The `rounding` and `seed` arguments, and the steps of a stochastic cast."""

import operator
from typing import SupportsIndex

from .._array.dtype import DType
from .._plan.route import FLOAT32
from .._plan.steps import RandomBits, RoundStochastically, Step, cast


def is_stochastic(rounding: str) -> bool:
    """Check the `rounding` argument, and say whether it is "stochastic"."""
    if not isinstance(rounding, str) or rounding not in ("nearest", "stochastic"):
        raise ValueError(f"rounding must be 'nearest' or 'stochastic', got {rounding!r}")
    return rounding == "stochastic"


def read_seed(seed: SupportsIndex, rounds_stochastically: bool) -> int:
    """Check a `seed` argument that is not None, and return it as an int."""
    if not rounds_stochastically:
        raise ValueError(f"seed is {seed!r}, but rounding to nearest draws nothing; pass rounding='stochastic' too")
    try:
        number = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or None, got {type(seed).__name__}") from None
    if not 0 <= number < 2**64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, got {number}")
    return number


def is_narrow_float(dtype: DType) -> bool:
    """Say whether `dtype` is a float of at most 16 bits, as the result of stochastic rounding must be."""
    return dtype._kind == "float" and dtype.itemsize <= 2


def stochastic_cast(x: Step, dtype: DType, stream: int = 0, *, saturate: bool = False) -> Step:
    """Return the steps that round `x` stochastically to `dtype`. Each result of a call has its own `stream`."""
    return cast(RoundStochastically(cast(x, FLOAT32), RandomBits(stream), dtype), dtype, saturate=saturate)
