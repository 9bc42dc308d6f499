"""The dtype of a batch that is given none of its own: what its members share, as the call and the target change it."""

from collections.abc import Collection
from functools import reduce
from typing import Protocol

import numpy

from .._array.dtype import DType, as_dtype, check_has_values
from .._array.tensor import Tensor
from .._exchange.interface import Target
from .._nests.narrowing import check_fits

_CATEGORIES = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}
_SINGLE_PRECISION = {as_dtype("float64"): as_dtype("float32"), as_dtype("complex128"): as_dtype("complex64")}


class Typed(Protocol):
    """Members, as the choice of a dtype needs them."""

    @property
    def are_python(self) -> bool: ...
    def name_of(self, index: int) -> str: ...
    def dtypes(self) -> set[DType]: ...
    def check_fits(self, dtype: DType) -> None: ...


def promoted(dtypes: Collection[DType]) -> DType | None:
    """Return the dtype that torch gives a stack of these, or None if it has none."""
    if len(dtypes) == 1:
        return next(iter(dtypes))
    for dtype in dtypes:
        check_has_values(dtype)
    highest = max(_CATEGORIES[dtype._kind] for dtype in dtypes)
    # Integers do not widen a float, but a float widens a complex number.
    deciding = {dtype for dtype in dtypes if _CATEGORIES[dtype._kind] >= min(highest, _CATEGORIES["float"])}
    if len(deciding) == 1:
        return deciding.pop()
    if any(dtype._bits < 8 or (dtype._kind == "float" and dtype.itemsize == 1) for dtype in deciding):
        return None
    names = ["float32" if dtype == "bfloat16" else dtype.name for dtype in deciding]
    common = as_dtype(reduce(numpy.promote_types, names))
    return common if _CATEGORIES[common._kind] == highest else None


def checked_dtype(members: Typed, target: Target, casts: dict[DType, DType] | None) -> DType | None:
    """Return the dtype that `to` would give the stacked members, after checking that their integers fit it.

    The result is None if they have no dtype in common.
    """
    dtypes = members.dtypes()
    common = promoted(dtypes)
    if common is None:
        return None
    dtype = common if casts is None else casts.get(common, common)
    try:
        dtype = target.substitute_dtype(dtype, members.name_of(0))
    except TypeError:
        if not members.are_python or dtype is not common or dtype not in _SINGLE_PRECISION:
            raise
        dtype = _SINGLE_PRECISION[dtype]  # A Python float has no width of its own to lose.
    if dtype is not common and any(_may_overflow(source, dtype) for source in dtypes):
        members.check_fits(dtype)
    return dtype


def _may_overflow(source: DType, result: DType) -> bool:
    """Say whether a cast is from or to integers, and the result does not hold every value of the source."""
    if not {source._kind, result._kind} & {"int", "uint"}:
        return False
    return not (source.numpy.kind in "biu" and numpy.can_cast(source.numpy, result.numpy))


def fits(x: Tensor, dtype: DType) -> bool:
    """Say whether a cast from or to integers would keep every value of `x` in range."""
    try:
        check_fits(x, dtype, "x")
    except OverflowError:  # Its message has some of the values, which an error about a sample must not show.
        return False
    return True
