"""The functions that work along one axis, and keep it: `softmax` and `top_k`."""

# mypy: disable-error-code="empty-body"

from typing import Any, SupportsIndex

from .._array.kinds import keeps_kind
from .._array.types import Array, AxisLike
from ._calls import run_softmax, run_top_k
from ._plans import implemented_by


@keeps_kind
@implemented_by(run_softmax)
def softmax(x: Array, axis: AxisLike = -1, *, out: Array = None) -> Array:
    """Compute `exp(x) / sum(exp(x))` along an axis.

    The largest element along the axis is subtracted first, so large inputs do not overflow. A 16-bit result is within
    one unit in the last place, and a float32 result that is a normal number is within 2e-6 of its true value. An
    element of minus infinity gives 0. All the results along the axis are NaN if it has a NaN or plus infinity, or only
    minus infinity.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The index or the label of the axis along which the results add up to 1.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.softmax(np.float16([[1000, 1000], [0, -np.inf]])).tolist()
        [[0.5, 0.5], [1.0, 0.0]]
    """


@implemented_by(run_top_k)
def top_k(x: Array, k: SupportsIndex, axis: AxisLike = -1) -> tuple[Any, Any]:
    """Find the `k` largest elements along an axis, and their indices, without sorting the rest.

    The largest comes first, and equal elements come in the order of their indices. A NaN counts as above everything,
    and +0 as above -0, so the first index is the one that `argmax` gives. As with `max`, a NaN among the values is
    the positive quiet one.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        k: How many elements to find, from 0 to the extent of the axis.
        axis: The index or the label of the axis.

    Returns:
        The pair `(values, indices)`: new arrays in the framework of `x`, with its shape but for an extent of `k` on the
        axis. The values have the dtype of `x`. The indices are int64, or int32 for JAX without `jax_enable_x64`.

    Raises:
        ValueError: `k` is negative, or is more than the axis has.

    Example:
        >>> values, indices = half.top_k(np.float32([0.25, 0.75, 0.5, 0.75]), 3)
        >>> values.tolist(), indices.tolist()
        ([0.75, 0.75, 0.5], [1, 3, 2])
    """
