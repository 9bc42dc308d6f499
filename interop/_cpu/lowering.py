"""Turns a Program into a chain of stages, each of which is one kernel from `kernel_table`.

The engine has a slot for each input. A stage reads some slots, and leaves its result in the first of them.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

from .._array.dtype import DType, as_dtype, describe_dtype, integer_limits
from .._plan import steps
from .._plan.program import Program
from .._plan.route import FLOAT32, expand_casts
from .._plan.steps import Cast, Clamp, DivideByScale, Dot, Fold, Input, LookUp, Normalize, Step, SwapBytes
from . import kernel_table
from .kernel_table import family_of

BOOL = as_dtype("bool")


class Call(NamedTuple):
    """A kernel that computes one step, or several."""

    kernel: str
    operands: tuple[Step | None, ...]  # its inputs; None for one that it does not read
    format: DType  # what a kernel that serves several formats is told
    within: bytes = b""  # the two intervals of its Params
    vanishing: bytes = b""


class Stage(NamedTuple):
    call: Call
    slots: tuple[int | None, ...]  # where the call's operands are


def lower(program: Program, across: bool) -> list[Stage]:
    """Return the stages of `program`. With `across`, a fold adds a run to as many accumulators, and not into one."""
    output, stages = program.output, []
    if not program.steps:
        return [Stage(Call(f"copy{program.result.itemsize}", (output,), program.result), (0,))]
    if across and isinstance(output, Dot):  # one kernel serves both 16-bit formats
        output = Dot(Cast(output.a, FLOAT32), Cast(output.b, FLOAT32))

    def compute(step: Step) -> int:
        """Append the stages that compute `step`, and return the slot in which they leave it."""
        if isinstance(step, Input):
            return step.index
        call = _call_for(step, across)
        # The first operand is computed last, so that it is still in the cache.
        slots = [None if operand is None else compute(operand) for operand in reversed(call.operands)][::-1]
        stages.append(Stage(call, tuple(slots)))
        return slots[0] or 0

    compute(expand_casts(output, _has_cast))
    return stages


def _call_for(step: Step, across: bool) -> Call:
    for fusion in FUSIONS:
        if (call := fusion(step)) is not None:
            return call
    if isinstance(step, Cast):
        return _cast(step)
    source = step.operands[0].dtype
    if isinstance(step, SwapBytes):
        return Call(f"swap{source.itemsize}", step.operands, source)
    table = kernel_table.ACCUMULATING_KERNELS if across and isinstance(step, Fold) else kernel_table.KERNELS
    name, order = table[type(step), tuple(operand.dtype.name for operand in step.operands)]
    operands = step.operands if order is None else tuple(None if k is None else step.operands[k] for k in order)
    return Call(name, operands, source, *_intervals_of(step))


def _intervals_of(step: Step) -> tuple[bytes, ...]:
    """Return a step's constants as the intervals of a kernel's Params."""
    match step:
        case Clamp(largest=largest):
            return (struct.pack("2f" if step.dtype is FLOAT32 else "2d", -largest, largest),)
        case steps.MagnitudeWithin(lowest_code=lowest, highest_code=highest):
            return (struct.pack("2q", lowest, highest),)
        case steps.Survey(fitting=fitting, vanishing=vanishing):
            return fitting, vanishing
    return ()


def _is_clamp(source: DType, result: DType) -> bool:
    """Say whether a cast only limits an integer of up to 32 bits to another range."""
    are_whole = all(
        facts.kind in ("bool", "int", "uint") and facts.bits >= 8 for facts in map(describe_dtype, (source, result))
    )
    return source.itemsize < 8 and are_whole and (source is not result or source is BOOL)


def _has_cast(source: DType, result: DType) -> bool:
    return _is_clamp(source, result) or (family_of(source), family_of(result)) in kernel_table.CASTS


def _cast(step: Cast) -> Call:
    source, result = step.x.dtype, step.to
    if not _is_clamp(source, result):
        kernel = kernel_table.CASTS[family_of(source), family_of(result)]
        return Call(kernel, step.operands, source if result is FLOAT32 else result)
    if BOOL in (source, result):  # read as unsigned, anything but zero clamps to true
        read_as, bounds = f"uint{8 * source.itemsize}", (0, 1)
    else:
        lows, highs = zip(integer_limits(source), integer_limits(result), strict=True)
        read_as, bounds = source.name, (max(lows), min(highs))
    return Call(f"{read_as}_within{result.itemsize}", step.operands, source, struct.pack("2q", *bounds))


def _fuse_normalize(step: Step) -> Call | None:
    """Normalise fp8, or bytes with finite coefficients, to a wider float in one kernel."""
    match step.x if isinstance(step, Cast) else step:
        case Normalize(x=Cast(x=source) as widened) as normalize if widened.dtype is FLOAT32:
            kernel = kernel_table.NORMALIZING_KERNELS.get((family_of(source.dtype), step.dtype.name))
            if kernel is not None and (normalize.is_finite or source.dtype != "uint8"):
                return Call(kernel, (source, normalize.subtract, normalize.scale), source.dtype)
    return None


def _fuse_quantize(step: Step) -> Call | None:
    """Divide by a scale and saturate to fp8 in one kernel, which also widens a 16-bit source."""
    match step:
        case Cast(x=Clamp(x=DivideByScale(x=source, scale=scale))) if (
            family_of(step.dtype) == "float8" and source.dtype is FLOAT32
        ):
            if isinstance(source, Cast) and source.x.dtype.name in kernel_table.QUANTIZING_KERNELS:
                source = source.x
            return Call(kernel_table.QUANTIZING_KERNELS[source.dtype.name], (source, scale), step.dtype)
    return None


def _compute_instead_of_looking_up(step: Step) -> Call | None:
    if isinstance(step, LookUp) and (key := (step.function or "", step.x.dtype.name)) in kernel_table.COMPUTING_KERNELS:
        return Call(kernel_table.COMPUTING_KERNELS[key], step.operands, step.x.dtype)
    return None


# Each gives one call for an expression that ends in the step, or None.
FUSIONS: list[Callable[[Step], Call | None]] = [_fuse_normalize, _fuse_quantize, _compute_instead_of_looking_up]
