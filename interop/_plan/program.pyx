"""A Program: the steps that make one element of a result from one element of each input.

Each input starts in a slot of its own. A step replaces the value in one slot, and the result is what slot 0 ends with.
A step of several operands works on slot 0, and finds the others in slots 1 and 2.
"""
from .._array.dtype cimport ALL_DTYPES, BOOL, COMPLEX, DTYPE_COUNT, FLOAT, check_has_values, component_of

from collections import namedtuple
from itertools import count

Step = namedtuple("Step", "op slot source result constants", defaults=((),))

cdef dict DTYPE_OF_SIZE = {dtype.itemsize: dtype for dtype in reversed(ALL_DTYPES)}
cdef dict programs = {}
cdef object serials = count()
cdef dict swapping = {}
cdef list casts = [None] * (2 * DTYPE_COUNT * DTYPE_COUNT)
cdef list copies = [None] * DTYPE_COUNT


cdef class Program:
    """Immutable. `Program.of` starts one, and each method gives a longer one."""

    @staticmethod
    def of(*inputs):
        return program_of(inputs, (), inputs)

    def cast(self, DType result not None, *, int slot=0, bint saturate=False):
        """Rounds a real slot once to `result`. Integers saturate without being asked."""
        cdef DType source = self.slots[slot]
        saturate &= result.kind == FLOAT
        if source is result and not saturate and result.kind != BOOL:
            return self
        check_has_values(source)
        check_has_values(result)
        return self.then("saturate" if saturate else "cast", result, slot=slot)

    def then(self, str op not None, DType result=None, *, int slot=0, tuple constants=()):
        """Any other step. Without `result`, the slot keeps its dtype."""
        step = Step(op, slot, self.slots[slot], result or self.slots[slot], constants)
        return self.extended((step,), (*self.slots[:slot], step.result, *self.slots[slot + 1:]))

    cdef Program extended(self, tuple steps, tuple slots):
        return program_of(self.inputs, self.steps + steps, slots)

    def __repr__(self):
        steps = [f"{step.op}[{step.slot}] -> {step.result}" for step in self.steps]
        return f"<Program of {', '.join(map(str, self.inputs))}: {'; '.join(steps) or 'copy'}>"


cdef Program program_of(tuple inputs, tuple steps, tuple slots):
    cdef Program program = Program.__new__(Program)
    program.inputs, program.steps, program.slots, program.result = inputs, steps, slots, slots[0]
    found = programs.get((inputs, steps))
    if found is not None:
        return found
    program.serial = next(serials)
    return programs.setdefault((inputs, steps), program)


cdef Program copying(DType dtype):
    """Keeps every bit."""
    if copies[dtype.index] is None:
        copies[dtype.index] = Program.of(dtype)
    return <Program>copies[dtype.index]


cdef Program copying_items(int itemsize):
    """The one copy that serves every dtype of this size."""
    return copying(<DType>DTYPE_OF_SIZE[itemsize])


cdef Program casting(DType source, DType result, bint saturate):
    """From one complex type to another, the program is for one part."""
    cdef int index = 2 * (source.index * DTYPE_COUNT + result.index) + saturate
    if casts[index] is None:
        casts[index] = build_cast(source, result, saturate)
    return <Program>casts[index]


cdef Program build_cast(DType source, DType result, bint saturate):
    if source is result and source.kind == COMPLEX and not saturate:
        return copying(source)
    program = Program.of(component_of(source)).cast(component_of(result), saturate=saturate)
    if result.kind != COMPLEX or source.kind == COMPLEX:
        return program
    if not program.steps:  # it is still a cast, so it quiets NaNs
        program = program.then("clamp", constants=(float("inf"),))
    return program.cast(result)


cdef Program with_swaps(Program program, int swapped):
    """`program`, for inputs of which those in the mask `swapped` are in foreign byte order."""
    found = swapping.get((program, swapped))
    if found is None:
        inputs = tuple([component_of(dtype) for dtype in program.inputs])
        swaps = tuple([Step("swap", slot, dtype, dtype) for slot, dtype in enumerate(inputs) if swapped >> slot & 1])
        slots = program.slots if program.steps else inputs
        found = swapping[program, swapped] = program_of(inputs, swaps + program.steps, slots)
    return <Program>found
