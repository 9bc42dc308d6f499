"""The reductions. Over a whole array they give Python numbers, and with `axis` or `keepdims` they give arrays.

`_kernels/statistics.h` says how each is computed.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Sequence
from typing import Any, TypeAlias

from .._array.types import Array, AxisLike
from ._calls import run_dot
from ._plans import implemented_by, reduction

Axes: TypeAlias = AxisLike | Sequence[AxisLike] | None


@reduction
def sum(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Add up the elements, over the whole array or along axes.

    Before the last rounding, the error is at most 1e-6 of the sum of the elements' magnitudes, at any length.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[1, 2], [3, 4]])
        >>> half.sum(x)
        10.0
        >>> half.sum(x, axis=0).tolist()
        [4.0, 6.0]
    """


@reduction
def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Compute the arithmetic mean, over the whole array or along axes. The mean of no elements is NaN.

    Before the last rounding, the error is at most 1e-6 of the mean of the elements' magnitudes, at any length.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[1, 2], [3, 4]])
        >>> half.mean(x)
        2.5
        >>> half.mean(x, axis=0).tolist()
        [2.0, 3.0]
    """


@reduction
def var(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """Compute the variance, over the whole array or along axes.

    It is the sum of the squared deviations from the mean, taken in float64, divided by their number less `ddof`.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.
        ddof: What to subtract from the number of elements before dividing by it: 0 for a whole population, and 1 for a
            sample. The result is NaN unless the difference is positive.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[1, 2], [3, 4]])
        >>> half.var(x)
        1.25
        >>> half.var(x, axis=0, ddof=1).tolist()
        [2.0, 2.0]
    """


@reduction
def std(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """Compute the standard deviation, which is the square root of the variance, over the whole array or along axes.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.
        ddof: What to subtract from the number of elements before dividing by it: 0 for a whole population, and 1 for a
            sample. The result is NaN unless the difference is positive.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[1, 5], [1, 5]])
        >>> half.std(x)
        2.0
        >>> half.std(x, axis=0).tolist()
        [0.0, 0.0]
    """


@reduction
def norm(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Compute the Euclidean norm, over the whole array or along axes. The squares cannot overflow or underflow.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[300, 400], [0, 0]])
        >>> half.norm(x)
        500.0
        >>> half.norm(x, axis=1).tolist()
        [500.0, 0.0]
    """


@implemented_by(run_dot)
def dot(a: Array, b: Array) -> float:
    """Compute the dot product of two vectors. For matrices, use `matmul`.

    The error is at most 1e-6 of the sum of the products' magnitudes, at any length.

    Args:
        a, b: Vectors of one length on the CPU, both float16 or both bfloat16. Either or both may be float32 instead.

    Returns:
        A Python float.

    Example:
        >>> half.dot(np.float16([1, 2, 3]), np.float16([4, 5, 6]))
        32.0
    """


@reduction
def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Find the smallest element, over the whole array or along axes. A NaN gives NaN, and -0 counts as below +0.

    Args:
        x: A float16, bfloat16, float32 or float64 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise an array of the same framework and dtype
        as `x`.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> x = np.float16([[3, 1], [2, 4]])
        >>> half.min(x)
        1.0
        >>> half.min(x, axis=0).tolist()
        [2.0, 1.0]
    """


@reduction
def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Find the largest element, over the whole array or along axes. A NaN gives NaN, and +0 counts as above -0.

    Args:
        x: A float16, bfloat16, float32 or float64 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise an array of the same framework and dtype
        as `x`.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> x = np.float16([[3, 1], [2, 4]])
        >>> half.max(x)
        4.0
        >>> half.max(x, axis=0).tolist()
        [3.0, 4.0]
    """


@reduction
def minmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> tuple[Any, Any]:
    """Find the smallest and the largest element in one pass, over the whole array or along axes.

    A NaN gives NaN for both, and -0 counts as below +0.

    Args:
        x: A float16, bfloat16, float32 or float64 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        The pair `(smallest, largest)`. They are Python floats if neither `axis` nor `keepdims` is given, and otherwise
        arrays of the same framework and dtype as `x`.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> half.minmax(np.float16([3, -1, 2]))
        (-1.0, 3.0)
    """


@reduction
def argmin(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Find the index of the first smallest element, over the whole array or along axes.

    Where several axes are reduced, the index counts through them in row-major order. If there is a NaN, the index is
    that of the first NaN. -0 counts as below +0.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python int if neither `axis` nor `keepdims` is given, and otherwise an int64 array in the framework of `x`.
        For JAX without `jax_enable_x64`, that array is int32.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> x = np.float16([[3, 1], [2, 4]])
        >>> half.argmin(x)
        1
        >>> half.argmin(x, axis=0).tolist()
        [1, 0]
    """


@reduction
def argmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Find the index of the first largest element, over the whole array or along axes.

    Where several axes are reduced, the index counts through them in row-major order. If there is a NaN, the index is
    that of the first NaN. -0 counts as below +0.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python int if neither `axis` nor `keepdims` is given, and otherwise an int64 array in the framework of `x`.
        For JAX without `jax_enable_x64`, that array is int32.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> x = np.float16([[3, 1], [2, 4]])
        >>> half.argmax(x)
        3
        >>> half.argmax(x, axis=0).tolist()
        [0, 1]
    """
