"""A Program: the steps that make one element of each result from one element of each input. `steps` declares them."""
cimport cython

from .._array.dtype cimport ALL_DTYPES, COMPLEX, DTYPE_COUNT, component_of

from collections import deque
from weakref import WeakValueDictionary

from .steps import Clamp, Input, Number, RandomBits, Step, SwapBytes, cast, in_order, rewritten

cdef dict DTYPE_OF_SIZE = {dtype.itemsize: dtype for dtype in reversed(ALL_DTYPES)}
cdef object programs = WeakValueDictionary()  # users can make new formulas without end
cdef object recent = deque(maxlen=64)  # these outlive their callers, who may be about to make the same again
cdef list casts = [None] * (2 * DTYPE_COUNT * DTYPE_COUNT)
cdef list copies = [None] * DTYPE_COUNT


cdef class Program:
    """Immutable expressions of steps. Building one takes tens of microseconds, so callers keep theirs."""

    @staticmethod
    def of(inputs, formula, *, bint is_transient=False):
        """Return the Program whose result, or tuple of results, `formula` builds from one Input for each dtype.

        `is_transient` tells the backends that programs such as this one may come and go without end.
        """
        built = formula(*[Input(index, dtype) for index, dtype in enumerate(inputs)])
        cdef Program program = program_of(tuple(inputs), built if isinstance(built, tuple) else (built,))
        program.is_transient |= is_transient
        return program

    def then(self, formula):
        """Return the Program whose result is what `formula` builds from this one's results."""
        return program_of(self.inputs, (formula(*self.outputs),))

    def __repr__(self):
        steps = [f"{type(step).__name__} -> {step.dtype}" for step in self.steps]
        return f"<Program of {', '.join(map(str, self.inputs))}: {'; '.join(steps) or 'copy'}>"


cdef Program program_of(tuple inputs, tuple outputs):
    """Return the one Program for these expressions."""
    cdef dict places = {step: place for place, step in enumerate(in_order(outputs))}
    key = inputs, tuple([places[step] for step in outputs]), tuple([
        (type(step), *[places[value] if isinstance(value, Step) else value for value in step.values.values()])
        for step in places
    ])
    found = programs.get(key)
    if found is not None:
        return found
    cdef Program program = Program.__new__(Program)
    program.inputs, program.outputs, program.result, program.swapping = inputs, outputs, outputs[0].dtype, {}
    program.steps = tuple([step for step in places if type(step) is not Input])
    program.number_count = max([step.index + 1 for step in places if type(step) is Number], default=0)
    program.is_random = any([type(step) is RandomBits for step in places])
    recent.append(program)
    return programs.setdefault(key, program)


cdef int keep_first(list table, int index, Program program) except -1:
    """Enter a Program in a table for good, unless another thread has got there first and may be running its own."""
    with cython.critical_section(table):
        if table[index] is None:
            table[index] = program
    return 0


cpdef Program copying(DType dtype):
    """Return the Program that keeps every bit."""
    if copies[dtype.index] is None:
        keep_first(copies, dtype.index, program_of((dtype,), (Input(0, dtype),)))
    return <Program>copies[dtype.index]


cdef Program copying_items(int itemsize):
    """Return the one copy that serves every dtype of this size."""
    return copying(<DType>DTYPE_OF_SIZE[itemsize])


cpdef Program casting(DType source, DType result, bint saturate):
    """Return the Program of a cast. From one complex type to another, it is for one part."""
    cdef int index = 2 * (source.index * DTYPE_COUNT + result.index) + saturate
    if casts[index] is None:
        keep_first(casts, index, build_cast(source, result, saturate))
    return <Program>casts[index]


cdef Program build_cast(DType source, DType result, bint saturate):
    if source is result and source.kind == COMPLEX and not saturate:
        return copying(source)
    x = Input(0, component_of(source))
    output = cast(x, component_of(result), saturate=saturate)
    if result.kind == COMPLEX and source.kind != COMPLEX:
        if output is x:  # it is still a cast, so it quiets NaNs
            output = Clamp(x, float("inf"))
        output = cast(output, result)
    return program_of((x.dtype,), (output,))


cdef Program with_swaps(Program program, int swapped):
    """Return `program` for inputs of which those in the mask `swapped` are in foreign byte order."""
    found = program.swapping.get(swapped)
    if found is None:
        found = program.swapping.setdefault(swapped, build_swapping(program, swapped))
    return <Program>found


cdef Program build_swapping(Program program, int swapped):
    """The two parts of a complex number are swapped separately, so the new Program is for one part."""
    inputs = tuple([component_of(dtype) for dtype in program.inputs])

    def read_input(step):
        if type(step) is not Input:
            return step
        stored = Input(step.index, inputs[step.index])
        return SwapBytes(stored) if swapped >> step.index & 1 else stored

    cdef Program swapping = program_of(inputs, rewritten(program.outputs, read_input))
    swapping.is_transient |= program.is_transient
    return swapping
