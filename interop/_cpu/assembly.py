"""Turns the float32 steps of a Program into instructions for the interpreter in `_kernels/interpreter.h`.

The interpreter is an accumulator machine: it has one running value, in registers. Every other value that is still
needed lies in memory: in one of the stage's arrays, in a slot to which it was spilled, or in a scalar if it is the same
for a whole run. Scalars are computed once, ahead of the elements.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .._array.dtype import as_dtype
from .._plan.route import FLOAT32
from .._plan.steps import Cast, Function, Input, Number, PositiveNan, Step, in_order
from .._plan.work import FUNCTIONS
from .runtime import FORMULA_LAYOUT

BOOL, BFLOAT16 = as_dtype("bool"), as_dtype("bfloat16")
HALVES = as_dtype("float16"), BFLOAT16
# The array number that stands for the formula's own memory, and the sizes of a scalar and of a slot there.
MEMORY, SCALAR_BYTES, SLOT_BYTES = FORMULA_LAYOUT

MULTIPLY = FUNCTIONS["multiply"]

# A function's own opcode takes its first operand from the running value, or its second if it commutes. These opcodes
# take the operand at another place from there. The remaining operands follow in their order.
REORDERED_OPCODES = {
    "subtract": {1: "subtract_from"},
    "divide": {1: "divide_into"},
    "fma": {2: "add_product"},
    "less": {1: "greater"},
    "less_equal": {1: "greater_equal"},
    "greater": {1: "less"},
    "greater_equal": {1: "less_equal"},
}
# These have a variant for each kind of operand: see `Operand.kind`.
TYPED_OPCODES = {"load", "store", "add", "subtract", "subtract_from", "multiply", "divide", "divide_into"}


class Operand(NamedTuple):
    """A place in memory: a FormulaOperand of `_kernels/formula.h`, and the dtype of what lies there."""

    array: int = MEMORY  # the number of one of the stage's arrays, or MEMORY
    offset: int = 0  # in bytes
    itemsize: int = 0  # 0 for a slot or a scalar
    is_scalar: bool = False  # whether it is one value, which serves every element
    dtype: str = "float32"
    factor: "Operand | None" = None  # a scalar by which an input array is multiplied as it is read

    @property
    def kind(self) -> str:
        """The suffix of the opcodes that read or write this operand."""
        if self.is_scalar:
            return "scalar"
        return f"scaled_{self.dtype}" if self.factor else self.dtype


class Instruction(NamedTuple):
    """An opcode of `_kernels/opcodes.h`, with its second and third operands. The first is the running value."""

    opcode: str
    y: Operand = Operand()
    z: Operand = Operand()


class Assembly(NamedTuple):
    """A Formula of `_kernels/formula.h`, and the steps whose results are its input arrays."""

    once: list[Instruction]  # the instructions that compute the scalars
    for_each: list[Instruction]  # the instructions that compute the results
    number_count: int  # how many run-time numbers it reads
    result_count: int  # the results are the first arrays
    itemsizes: list[int]  # of the results, and then of the inputs; 0 for a uniform input
    inputs: list[Step]  # what other stages must compute first, or the job supply
    memory_bytes: int  # for the scalars and the slots


def is_interpreted(step: Step) -> bool:
    """Say whether the interpreter computes a step. It holds a bool as 1.0 or 0.0, so a cast of one is free."""
    if type(step) is PositiveNan or (isinstance(step, Function) and "FUSABLE" in step.properties):
        return all(operand.dtype is FLOAT32 or operand.dtype is BOOL for operand in step.operands)
    if type(step) is Cast:
        return step.to is FLOAT32 and step.x.dtype is BOOL and is_interpreted(step.x)
    return type(step) is Number


def _opcodes_of(step: Step) -> dict[int, str]:
    """Return a step's opcodes, by the place of the operand that is the running value.

    A cast of a bool needs none, and nor does PositiveNan, whose work every store does.
    """
    if not isinstance(step, Function):
        return {}
    name = type(step).__name__
    return dict.fromkeys((0, 1) if "COMMUTES" in step.properties else (0,), name) | REORDERED_OPCODES.get(name, {})


def is_stored_by_interpreter(step: Step) -> bool:
    """Say whether the interpreter can write a step's result to an array, which it rounds to 16 bits on the way."""
    value = _before_narrowing(step)
    return value.dtype is FLOAT32 and is_interpreted(value)


def _before_narrowing(step: Step) -> Step:
    """Return the operand of a cast to 16 bits, which a store does for free, or else the step itself."""
    return step.x if isinstance(step, Cast) and step.to in HALVES else step


def _before_widening(step: Step) -> Step:
    """Return the operand of a cast from 16 bits, which a load does for free, or else the step itself."""
    return step.x if isinstance(step, Cast) and step.x.dtype in HALVES else step


def assemble(results: Sequence[Step], uniform_inputs: Collection[int]) -> Assembly:
    """Return the instructions that store `results`. The Inputs with an index in `uniform_inputs` do not vary."""
    values = [_before_narrowing(result) for result in results]
    order = _schedule(values)
    machine = _Machine(order, values)
    itemsizes = [result.dtype.itemsize for result in results]
    inputs: list[Step] = []
    scalars: set[Step] = set()
    scaled: dict[Step, tuple[Step, Step]] = {}  # the products of an input array and a scalar, which need no instruction
    computed_once, computed_for_each = [], []
    last_read = 0  # how many steps it takes to be done with the input arrays

    def is_read_from_input(step: Step) -> bool:
        return step in scaled or not (step in scalars or is_interpreted(step))

    # Sort the steps into scalars, input arrays, scaled inputs, and those that need an instruction for each element.
    for step in order:
        if isinstance(step, Number):
            scalars.add(step)
        elif not is_interpreted(step):
            stored = _before_widening(step)
            machine.places[step] = _array(len(itemsizes), stored)
            inputs.append(stored)
            if isinstance(stored, Input) and stored.index in uniform_inputs:
                scalars.add(step)
                if stored.dtype is FLOAT32:
                    machine.places[step] = Operand(len(itemsizes), is_scalar=True)
                if stored.dtype is not FLOAT32 or _is_read_as_vector(step, order):
                    computed_once.append(step)
            itemsizes.append(0 if step in scalars else stored.dtype.itemsize)
        elif scalars.issuperset(step.operands):
            scalars.add(step)
            computed_once.append(step)
        elif step not in values and (factors := _array_and_scalar(step, scalars)):
            scaled[step] = factors
        else:
            computed_for_each.append(step)
            if any(is_read_from_input(operand) for operand in step.operands):
                last_read = len(computed_for_each)

    for step in computed_once:
        machine.compute_scalar(step)
    once = machine.take_instructions()
    for step, (array, scalar) in scaled.items():
        machine.places[step] = machine.places[array]._replace(factor=machine.places[scalar])
        machine.finish_read(array)

    unstored = dict(enumerate(values))

    def store_finished_results() -> None:
        # The running value goes first, since storing another would replace it.
        for index in sorted(unstored, key=lambda index: unstored[index] is not machine.running):
            if machine.has(unstored[index]):
                machine.store(unstored.pop(index), _array(index, results[index]))

    # A result may be written over an input, so none is stored until every input has been read.
    for step in computed_for_each[:last_read]:
        machine.compute(step)
    store_finished_results()
    for step in computed_for_each[last_read:]:
        machine.compute(step)
        store_finished_results()
    for_each = machine.take_instructions()
    arrays = [*results, *inputs]
    if all(array.dtype is BFLOAT16 for array, itemsize in zip(arrays, itemsizes, strict=True) if itemsize):
        for_each = list(map(_unordered, for_each))
    return Assembly(once, for_each, machine.number_count, len(results), itemsizes, inputs, machine.used_bytes)


def _is_read_as_vector(scalar: Step, order: Sequence[Step]) -> bool:
    """Say whether some instruction needs a vector of a scalar's copies. TYPED_OPCODES take it where it lies."""
    readers = [step for step in order if is_interpreted(step) and scalar in step.operands]
    return not all(TYPED_OPCODES.issuperset(_opcodes_of(step).values()) for step in readers)


def _array_and_scalar(step: Step, scalars: Collection[Step]) -> tuple[Step, Step] | None:
    """Return the operands of a step that multiplies an input array by a scalar, in that order; otherwise None."""
    if type(step) is MULTIPLY:
        for array, scalar in (step.operands, step.operands[::-1]):
            if scalar in scalars and not is_interpreted(array):
                return array, scalar
    return None


def _unordered(instruction: Instruction) -> Instruction:
    """Return the variant of an instruction that takes a bfloat16 array's even elements ahead of its odd ones.

    That needs no shuffle, but every array of the formula must then be taken in the same order.
    """
    return instruction._replace(opcode=instruction.opcode.replace("_bfloat16", "_unordered_bfloat16"))


def _array(index: int, stored: Step) -> Operand:
    """Return the Operand for the stage's array number `index`, which holds the result of `stored`."""
    return Operand(index, itemsize=stored.dtype.itemsize, dtype=stored.dtype.name)


def _schedule(values: Sequence[Step]) -> list[Step]:
    """List the steps, each after its operands. Taking the deepest operand first leaves the fewest values waiting."""
    operands: dict[Step, list[Step]] = {}
    depths: dict[Step, int] = {}
    for step in in_order(values, lambda step: step.operands if is_interpreted(step) else ()):
        operands[step] = sorted(step.operands, key=depths.__getitem__) if is_interpreted(step) else []
        depths[step] = 1 + depths[operands[step][-1]] if operands[step] else 0
    return in_order(values, operands.__getitem__)


class _Machine:
    """Writes instructions, and follows where they leave each value: a register allocator for one register."""

    def __init__(self, order: Sequence[Step], stored: Sequence[Step]) -> None:
        """Prepare to compute the steps in `order`, and to store those in `stored`."""
        self.instructions: list[Instruction] = []
        self.running: Step | None = None
        # How many more times each value will be read or stored.
        self.reads_left = Counter(
            [*stored, *(each for step in order if is_interpreted(step) for each in step.operands)]
        )
        numbers = [step for step in order if isinstance(step, Number)]
        # Where each value that is in memory lies.
        self.places: dict[Step, Operand] = {
            number: Operand(offset=number.index * SCALAR_BYTES, is_scalar=True) for number in numbers
        }
        self.number_count = max((number.index + 1 for number in numbers), default=0)
        self.used_bytes = self.number_count * SCALAR_BYTES  # of the formula's own memory
        self.free_slots: list[Operand] = []

    def take_instructions(self) -> list[Instruction]:
        """Return the instructions so far, and start a new list, which has no running value yet."""
        taken, self.instructions, self.running = self.instructions, [], None
        return taken

    def has(self, value: Step) -> bool:
        """Say whether a value has been computed, and can be loaded."""
        return value is self.running or value in self.places

    def compute_scalar(self, step: Step) -> None:
        """Compute a step, or load a uniform input, and keep it as a scalar."""
        if is_interpreted(step):
            self.compute(step)
        else:
            self.load(step)
        self.places[step] = Operand(offset=self.allocate(SCALAR_BYTES), is_scalar=True)
        self.write("keep_scalar", self.places[step])

    def compute(self, step: Step) -> None:
        """Make a step's result the running value."""
        opcodes = _opcodes_of(step)
        # Prefer the variant whose first operand is already the running value.
        chosen = next((place for place in opcodes if step.operands[place] is self.running), 0)
        opcode, others = opcodes.get(chosen), list(step.operands)
        first = others.pop(chosen)
        if type(step) is MULTIPLY and others[0] is first:
            opcode, others = "square", []
            self.reads_left[first] -= 1
        if opcode not in TYPED_OPCODES:
            for other in others:
                self.widen(other)
        self.load(first)
        self.finish_read(first)
        self.save_running()
        if opcode is not None:
            self.write(opcode, *[self.places[other] for other in others])
        for other in others:
            self.finish_read(other)
        self.running = step

    def store(self, value: Step, result: Operand) -> None:
        """Write a value that has been computed to a result's array."""
        self.load(value)
        self.write("store", result)
        self.finish_read(value)

    def load(self, value: Step) -> None:
        """Make a value that has been computed the running one."""
        if value is not self.running:
            self.save_running()
            self.write("load", self.places[value])
            self.running = value

    def widen(self, value: Step) -> None:
        """Move a 16-bit or scaled input to a slot, for an instruction that reads only plain float32."""
        if value in self.places and self.places[value].kind not in ("float32", "scalar"):
            self.load(value)
            del self.places[value]
            self.save_running()

    def save_running(self) -> None:
        """Spill the running value, which is about to be replaced, if it will be read again and is nowhere else."""
        value = self.running
        if value is not None and self.reads_left[value] and value not in self.places:
            self.places[value] = self.free_slots.pop() if self.free_slots else Operand(offset=self.allocate(SLOT_BYTES))
            self.write("spill", self.places[value])

    def finish_read(self, value: Step) -> None:
        """Count one read of a value, and free its slot after the last."""
        self.reads_left[value] -= 1
        place = self.places.get(value)
        if not self.reads_left[value] and place is not None and place.array == MEMORY and not place.is_scalar:
            self.free_slots.append(place)

    def allocate(self, nbytes: int) -> int:
        """Reserve some of the formula's own memory, and return its offset."""
        self.used_bytes += nbytes
        return self.used_bytes - nbytes

    def write(self, opcode: str, *operands: Operand) -> None:
        """Append an instruction. One of TYPED_OPCODES gets the variant for its operand."""
        if opcode in TYPED_OPCODES:
            (y,) = operands
            self.instructions.append(Instruction(f"{opcode}_{y.kind}", y, y.factor or Operand()))
        else:
            self.instructions.append(Instruction(opcode, *operands))
