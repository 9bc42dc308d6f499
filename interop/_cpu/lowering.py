"""Turns a Program into a chain of stages. Each is a kernel from `kernel_table`, or the formula interpreter.

A stage reads and writes *places*: the job's operands, by their numbers, and blocks of scratch for the values between.
"""

import struct
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from .._array.dtype import DType, describe_dtype, integer_limits
from .._plan import steps
from .._plan.program import Program
from .._plan.route import FLOAT32, expand_casts
from .._plan.steps import Cast, Clamp, DivideByScale, Dot, Fold, Input, LookUp, Normalize, Step, SwapBytes
from . import kernel_table
from .assembly import BOOL, HALVES, Assembly, assemble, is_interpreted, is_stored_by_interpreter
from .kernel_table import family_of

FIRST_INPUT, FIRST_BLOCK = 1, 16  # as `_plan/job.pxd` and `pipeline.pxd` number the places


class Call(NamedTuple):
    """A kernel that computes one step, or several."""

    kernel: str
    operands: tuple[Step | None, ...]  # its inputs; None for one that it does not read
    format: DType  # what a kernel that serves several formats is told
    within: bytes = b""  # the two intervals of its Params
    vanishing: bytes = b""


class Stage(NamedTuple):
    call: Call | None  # None for the interpreter
    results: tuple[int, ...]
    inputs: tuple[int | None, ...]


class Chain(NamedTuple):
    stages: list[Stage]
    formula: Assembly | None  # what the interpreter runs
    uniform_operands: int  # a mask of the inputs that the stages take as copies of one value, where they are constant
    blocks: int


def lower(program: Program, constant_operands: int = 0, across: bool = False) -> Chain:
    """Return the stages of `program`, for runs along which the operands in the mask `constant_operands` do not vary.

    With `across`, a fold adds a run to as many accumulators, and not into one.
    """
    outputs = program.outputs
    if not program.steps:
        return Chain([Stage(Call(f"copy{program.result.itemsize}", outputs, program.result), (0,), (1,))], None, 0, 0)
    if across and isinstance(fold := outputs[0], Dot):  # one kernel serves both 16-bit formats
        outputs = (Dot(Cast(fold.a, FLOAT32), Cast(fold.b, FLOAT32)),)

    builder = _ChainBuilder(across)
    for index, output in enumerate(expand_casts(steps.rewritten(outputs, _as_formula), _has_cast)):
        builder.write(output, len(program.inputs) + index if index else 0)
    formula = builder.add_interpreter(constant_operands) if builder.interpreted else None

    uniform = (1 << FIRST_BLOCK) - 1
    for call, _, inputs in builder.stages:
        if call is None:
            refused = [place for place in inputs if place is not None and not constant_operands >> place & 1]
        else:  # only kernels of several inputs know of uniform ones, and a fold's first input gives its length
            refused = [inputs[0] or 0] if len(inputs) == 1 or (inputs and isinstance(outputs[0], Fold)) else []
        uniform &= ~sum({1 << place for place in refused})
    stages, blocks = _reuse_blocks(builder.stages)
    return Chain(stages, formula, uniform, blocks)


def _as_formula(step: Step) -> Step:
    """Return a 16-bit step in float32, between casts, if it has no kernel because the interpreter is as quick."""
    if type(step) in kernel_table.INTERPRETED and step.dtype in HALVES:
        return Cast(type(step)(*[Cast(operand, FLOAT32) for operand in step.operands]), step.dtype)
    return step


class _ChainBuilder:
    """Collects stages, with a new block for each value between them."""

    def __init__(self, across: bool) -> None:
        self.across = across
        self.stages: list[Stage] = []
        self.interpreted: dict[int, Step] = {}  # what the interpreter is to store, by its place
        self.places: dict[Step, int] = {}
        self.new_blocks = count(FIRST_BLOCK)

    def place_of(self, step: Step) -> int:
        """Return the place of a step's result, after adding the stages for it if they are not there yet."""
        if isinstance(step, Input):
            return FIRST_INPUT + step.index
        if step not in self.places:
            self.places[step] = next(self.new_blocks)
            self.write(step, self.places[step])
        return self.places[step]

    def write(self, step: Step, place: int) -> None:
        """Add the stages that leave a step's result in `place`."""
        if is_stored_by_interpreter(step):
            self.interpreted[place] = step
            return
        call = _call_for(step, self.across)
        # The first operand is computed last, so that it is still in the cache.
        inputs = [None if operand is None else self.place_of(operand) for operand in reversed(call.operands)]
        self.stages.append(Stage(call, (place,), tuple(reversed(inputs))))

    def add_interpreter(self, constant_operands: int) -> Assembly:
        """Put the interpreter ahead of the stages so far, and the stages for its own inputs ahead of it."""
        uniform = [place - FIRST_INPUT for place in range(FIRST_BLOCK) if constant_operands >> place & 1]
        formula = assemble(list(self.interpreted.values()), uniform)
        later, self.stages = self.stages, []
        inputs = tuple([self.place_of(step) for step in formula.inputs])
        self.stages += [Stage(None, tuple(self.interpreted), inputs), *later]
        return formula


def _reuse_blocks(stages: list[Stage]) -> tuple[list[Stage], int]:
    """Number the blocks again, so that each is used anew once its value has been read. Also return their count."""
    last_readers = {place: index for index, stage in enumerate(stages) for place in stage.inputs}
    numbers = {place: place for place in range(FIRST_BLOCK)}
    free: list[int] = []
    renumbered, blocks = [], 0
    for index, (call, results, inputs) in enumerate(stages):
        for place in results:
            if place >= FIRST_BLOCK:
                if not free:
                    free, blocks = [FIRST_BLOCK + blocks], blocks + 1
                numbers[place] = free.pop()
        new_inputs = tuple([None if place is None else numbers[place] for place in inputs])
        renumbered.append(Stage(call, tuple([numbers[place] for place in results]), new_inputs))
        free += {numbers[place] for place in inputs if place and place >= FIRST_BLOCK and last_readers[place] == index}
    return renumbered, blocks


def _call_for(step: Step, across: bool) -> Call:
    for fusion in FUSIONS:
        if (call := fusion(step)) is not None:
            return call
    if isinstance(step, Cast):
        return _cast(step)
    if isinstance(step, steps.RandomBits):
        return Call("draw_random_bits", (), step.dtype, struct.pack("q", step.stream))
    if isinstance(step, steps.RoundStochastically):
        return Call("round_stochastically", step.operands, step.to)
    if is_interpreted(step):  # a bool, which the interpreter stores as a float
        return _cast(Cast(Cast(step, FLOAT32), BOOL))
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


def _fuse_stochastic_cast(step: Step) -> Call | None:
    """Round stochastically and narrow to 16 bits in one kernel."""
    match step:
        case Cast(x=steps.RoundStochastically() as rounded) if step.to.name in kernel_table.STOCHASTIC_KERNELS:
            return Call(kernel_table.STOCHASTIC_KERNELS[step.to.name], rounded.operands, step.to)
    return None


# Each gives one call for an expression that ends in the step, or None.
FUSIONS: list[Callable[[Step], Call | None]] = [
    _fuse_normalize,
    _fuse_quantize,
    _fuse_stochastic_cast,
    _compute_instead_of_looking_up,
]
