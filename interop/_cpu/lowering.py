"""Turns a Program into a chain of stages. Each is a kernel from `kernel_table`, or the formula interpreter.

A stage reads and writes *places*: the job's operands, by their numbers, and blocks of scratch for the values between.
"""

import struct
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from .._array.dtype import DType, integer_limits
from .._plan import steps
from .._plan.route import FLOAT32, expand_casts
from .._plan.steps import Cast, Clamp, DivideByScale, Fold, Function, Input, LookUp, Normalize, Step, SwapBytes
from .._plan.work import Program
from . import kernel_table
from .assembly import BOOL, HALVES, Assembly, assemble, is_interpreted, is_stored_by_interpreter
from .kernel_table import family_of

FIRST_OUTPUT, FIRST_INPUT, FIRST_BLOCK = 0, 1, 16  # as `_plan/work.pxd` and `tiles.pxd` number the places


class Call(NamedTuple):
    """A kernel that computes one step, or several. The last three fields make its Params."""

    kernel: str  # its name in `_kernels/list.h`
    operands: tuple[Step | None, ...]  # its inputs; None for one that it does not read
    format: DType  # what a kernel that serves several formats is told
    within: bytes = b""  # the two ends of `Params.within`
    vanishing: bytes = b""  # the two ends of `Params.vanishing`


class Stage(NamedTuple):
    """One call of a kernel, or of the interpreter, with the places that it writes and reads."""

    call: Call | None  # None for the interpreter
    results: tuple[int, ...]
    inputs: tuple[int | None, ...]


class Chain(NamedTuple):
    """A lowered Program."""

    stages: list[Stage]  # in the order in which they run
    formula: Assembly | None  # what the interpreter runs
    uniform_operands: int  # a mask of the inputs that the stages take as copies of one value, where they are constant
    single_operands: int  # a mask of those of them that need no copies, since one element is read
    blocks: int  # how many blocks of scratch the stages use


def lower(program: Program, constant_operands: int = 0) -> Chain:
    """Return a Program's stages, for runs along which the operands in the mask `constant_operands` do not vary."""
    outputs = program.outputs
    if not program.steps:
        copy = Call(f"copy{program.result.itemsize}", outputs, program.result)
        stage = Stage(copy, (FIRST_OUTPUT,), (FIRST_INPUT,))
        return Chain([stage], formula=None, uniform_operands=0, single_operands=0, blocks=0)

    builder = _ChainBuilder()
    for index, output in enumerate(expand_casts(steps.rewritten(outputs, _as_formula), _has_cast)):
        # A job's operands are its first output, then its inputs, and then its other outputs.
        builder.write(output, FIRST_OUTPUT if index == 0 else len(program.inputs) + index)
    formula = builder.add_interpreter(constant_operands) if builder.interpreted else None

    uniform = (1 << FIRST_BLOCK) - 1
    for stage in builder.stages:
        for place in _places_read_in_full(stage, constant_operands, is_fold=isinstance(outputs[0], Fold)):
            uniform &= ~(1 << place)
    floats = {FIRST_INPUT + index for index, dtype in enumerate(program.inputs) if dtype is FLOAT32}
    read_by_kernels = {place for stage in builder.stages if stage.call is not None for place in stage.inputs}
    single = sum(1 << place for place in floats - read_by_kernels)
    stages, blocks = _reuse_blocks(builder.stages)
    return Chain(stages, formula, uniform, uniform & single, blocks)


def _places_read_in_full(stage: Stage, constant_operands: int, is_fold: bool) -> list[int]:
    """List the inputs that a stage cannot take as a few copies of one value."""
    if stage.call is None:  # The formula was assembled with exactly the constant operands as scalars.
        return [place for place in stage.inputs if place is not None and not constant_operands >> place & 1]
    # Only kernels of several inputs know of uniform ones, and a fold's first input gives its length.
    if len(stage.inputs) == 1 or is_fold:
        return [place for place in stage.inputs[:1] if place is not None]
    return []


def _as_formula(step: Step) -> Step:
    """Return a 16-bit function that has no kernel as a float32 step between casts, which the interpreter runs."""
    if not isinstance(step, Function) or _key_of(step) in kernel_table.KERNELS:
        return step
    wide = type(step)(*[Cast(each, FLOAT32) if each.dtype in HALVES else each for each in step.operands])
    return Cast(wide, step.dtype) if step.dtype in HALVES else wide


def _key_of(step: Step) -> kernel_table.Key:
    return type(step), tuple([operand.dtype.name for operand in step.operands])


class _ChainBuilder:
    """Collects stages, with a new block for each value between them."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.interpreted: dict[int, Step] = {}  # what the interpreter is to store, by its place
        self.places: dict[Step, int] = {}  # where each step that has its stages is left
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
        call = _call_for(step)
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
    """Renumber the blocks so that each is reused once its value has been read.

    Return the stages and their block count.
    """
    last_readers = {place: index for index, stage in enumerate(stages) for place in stage.inputs}
    numbers = {place: place for place in range(FIRST_BLOCK)}
    free: list[int] = []
    renumbered, blocks = [], 0
    for index, (call, results, inputs) in enumerate(stages):
        for place in results:
            if place >= FIRST_BLOCK:
                if not free:
                    free.append(FIRST_BLOCK + blocks)
                    blocks += 1
                numbers[place] = free.pop()
        new_inputs = tuple([None if place is None else numbers[place] for place in inputs])
        renumbered.append(Stage(call, tuple([numbers[place] for place in results]), new_inputs))
        free += {numbers[place] for place in inputs if place and place >= FIRST_BLOCK and last_readers[place] == index}
    return renumbered, blocks


def _call_for(step: Step) -> Call:
    """Return the kernel call that computes a step, together with any steps before it that can be fused in."""
    for fusion in FUSIONS:
        if (call := fusion(step)) is not None:
            return call
    if isinstance(step, Cast):
        return _cast(step)
    if isinstance(step, steps.RandomBits):
        return Call("draw_random_bits", (), step.dtype, struct.pack("q", step.stream))
    if isinstance(step, steps.RoundStochastically):
        return Call("round_stochastically", step.operands, step.to)
    if is_interpreted(step):  # This is a bool, which the interpreter stores as a float.
        return _cast(Cast(Cast(step, FLOAT32), BOOL))
    source = step.operands[0].dtype
    if isinstance(step, SwapBytes):
        return Call(f"swap{source.itemsize}", step.operands, source)
    name, order = kernel_table.KERNELS[_key_of(step)]
    operands: tuple[Step | None, ...] = step.operands
    if order is not None:
        operands = tuple(None if index is None else step.operands[index] for index in order)
    return Call(name, operands, source, *_intervals_of(step))


def _intervals_of(step: Step) -> tuple[bytes, ...]:
    """Return a step's constants as the intervals of a kernel's Params."""
    match step:
        case Clamp(largest=largest):
            return (struct.pack("2f" if step.dtype is FLOAT32 else "2d", -largest, largest),)
        case steps.CastStatistics(fitting=fitting, vanishing=vanishing):
            return fitting, vanishing
    return ()


def _is_clamp(source: DType, result: DType) -> bool:
    """Say whether a cast only limits an integer of up to 32 bits to another range."""
    are_whole = all(each._kind in ("bool", "int", "uint") and each._bits >= 8 for each in (source, result))
    return source.itemsize < 8 and are_whole and (source is not result or source is BOOL)


def _has_cast(source: DType, result: DType) -> bool:
    """Say whether one kernel casts from `source` to `result`."""
    return _is_clamp(source, result) or (family_of(source), family_of(result)) in kernel_table.CASTS


def _cast(step: Cast) -> Call:
    """Return the call for a cast that takes one kernel."""
    source, result = step.x.dtype, step.to
    if not _is_clamp(source, result):
        kernel = kernel_table.CASTS[family_of(source), family_of(result)]
        narrow = source if result is FLOAT32 else result
        return Call(kernel, step.operands, format=narrow)
    if BOOL in (source, result):  # Read as unsigned, anything but zero clamps to true.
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
    """Divide by a scale and saturate to fp8, or to an integer of up to 8 bits, in one kernel."""
    if not isinstance(step, Cast) or step.x.dtype is not FLOAT32 or step.dtype.itemsize != 1:
        return None
    match step.x:
        case Clamp(x=DivideByScale(x=source, scale=scale)) if family_of(step.dtype) == "float8":
            source = _unwidened(source)
            return Call(kernel_table.QUANTIZING_KERNELS[source.dtype.name, "float8"], (source, scale), step.dtype)
        case steps.RoundAndShift(x=DivideByScale(x=source, scale=scale), zero_point=zero_point):
            source, bounds = _unwidened(source), struct.pack("2q", *integer_limits(step.dtype))
            kernel = kernel_table.QUANTIZING_KERNELS[source.dtype.name, "byte"]
            return Call(kernel, (source, scale, zero_point), step.dtype, bounds)
    return None


def _unwidened(step: Step) -> Step:
    """Return the 16-bit float that a float32 step only widens, or else that step."""
    return step.x if isinstance(step, Cast) and step.x.dtype in HALVES else step


def _compute_instead_of_looking_up(step: Step) -> Call | None:
    """Replace a table look-up by the kernel that computes the same function, where there is one."""
    if not isinstance(step, LookUp) or step.function is None:
        return None
    kernel = kernel_table.COMPUTING_KERNELS.get((step.function, step.x.dtype.name))
    return None if kernel is None else Call(kernel, step.operands, step.x.dtype)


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
