"""The dtype that members of several dtypes share, and the checks that their integers fit another."""

from collections.abc import Collection

import numpy

from .._array.dtype import DType, as_dtype, check_has_values
from .._array.tensor import Tensor
from .._nests.narrowing import check_fits

_CATEGORIES = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}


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
    common = as_dtype(numpy.result_type(*names))
    return common if _CATEGORIES[common._kind] == highest else None


def fits(x: Tensor, dtype: DType) -> bool:
    """Say whether a cast from or to integers would keep every value of `x` in range."""
    try:
        check_fits(x, dtype, "x")
    except OverflowError:  # Its message has some of the values, which an error about a sample must not show.
        return False
    return True
