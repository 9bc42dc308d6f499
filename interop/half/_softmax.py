"""`softmax`, which makes three passes over each slab of its input: for the maxima, the sums and the results."""

from functools import cache, partial

from .._array.dtype import DType
from .._array.kinds import keeps_kind
from .._array.types import Array, AxisLike
from .._cpu.folds import STATISTICS, Statistic, reciprocal_of_total
from .._ops.elementwise import CallPlan, Pass, Reducer
from .._plan.route import FLOAT32
from .._plan.steps import ScaledExp, cast
from .._plan.work import Program
from ._calls import run_along_axis
from ._plans import implemented_by

_X, _ONE, _PEAK, _SCALE = range(4)  # These are the indices of the plan's operands.


@cache
def _plan(dtype: DType, axis: int) -> CallPlan:
    """Return the plan for an axis that is counted from the end."""

    def scaled_exp(result: DType) -> Program:
        """Return the Program of `exp(x - peak) * scale`, worked out in float32."""
        return Program.of((dtype, FLOAT32, FLOAT32), lambda *operands: cast(ScaledExp(*operands), result))

    highest = STATISTICS["max"]._replace(needs_elements=False)
    peak = Reducer(highest, (), (axis,), Program.of((dtype,), lambda x: x), (_X,), _PEAK)
    scale = Reducer(Statistic(reciprocal_of_total), (), (axis,), scaled_exp(FLOAT32), (_X, _PEAK, _ONE), _SCALE)
    return CallPlan.of_passes((Pass(scaled_exp(dtype), (0,), (_X, _PEAK, _SCALE), None, (peak, scale)),))


@keeps_kind
@implemented_by(partial(run_along_axis, "softmax", _plan))
def softmax(x: Array, axis: AxisLike = -1, *, out: Array = None) -> Array:
    """Compute `exp(x) / sum(exp(x))` along an axis, within one unit in the last place.

    The largest element along the axis is subtracted first, so large inputs do not overflow.

    Args:
        x: A float16 or bfloat16 array on the CPU.
        axis: The index or the label of the axis along which the results add up to 1.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.softmax(np.float16([[1000, 1000], [0, -np.inf]])).tolist()
        [[0.5, 0.5], [1.0, 0.0]]
    """
