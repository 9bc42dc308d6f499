# The part of work.pyx that makes Programs, and the classes of step for the rows of `functions.h`.


cdef extern from *:
    """
    static const struct { const char *name, *properties; int arity; } function_rows[] = {
    #define DECLARE(name, arity, properties) {#name, #properties, arity},
    #define FUNCTION(name, arity, properties, expression) {#name, "FUSABLE | " #properties, arity},
    #define HALF_FUNCTION(name, arity, properties, expression) {#name, #properties, arity},
    #define ON_BITS(name, expression) {#name, "ON_BITS", 0},
    #include "functions.h"
    };
    #define FUNCTION_ROW_COUNT (int)(sizeof function_rows / sizeof *function_rows)
    """
    ctypedef struct FunctionRow:
        const char* name
        const char* properties
        int arity

    const FunctionRow function_rows[]
    const int FUNCTION_ROW_COUNT


cdef dict read_functions():
    """Return a new class of step for each function. An ON_BITS row only adds a property to an earlier row's class."""
    cdef dict classes = {}
    cdef int row
    for row in range(FUNCTION_ROW_COUNT):
        name = function_rows[row].name.decode()
        if name not in classes:
            classes[name] = type(name, (Function,), {"arity": function_rows[row].arity, "properties": frozenset()})
        classes[name].properties |= set(function_rows[row].properties.decode().replace("|", " ").split()) - {"0"}
    return classes


FUNCTIONS = read_functions()

cdef dict DTYPE_OF_SIZE = {dtype.itemsize: dtype for dtype in reversed(ALL_DTYPES)}

# Every live Program, by the key of its expressions. The references are weak, since users can make formulas without end.
cdef object programs = WeakValueDictionary()
# This keeps the newest Programs alive, since their callers may be about to make the same again.
cdef object recent = deque(maxlen=64)

cdef list casts = [None] * (2 * DTYPE_COUNT * DTYPE_COUNT)  # the results of `casting`
cdef list copies = [None] * DTYPE_COUNT  # the results of `copying`


cdef class Program:
    """An immutable expression of steps for each result. Building one takes tens of microseconds, so callers keep it."""

    @staticmethod
    def of(inputs, formula, *, bint is_transient=False):
        """Return the Program whose result, or tuple of results, `formula` builds from one Input for each dtype.

        `is_transient` tells the backends that programs such as this one may come and go without end.
        """
        built = formula(*[Input(index, dtype) for index, dtype in enumerate(inputs)])
        cdef Program program = program_of(tuple(inputs), built if isinstance(built, tuple) else (built,))
        program.is_transient |= is_transient
        return program

    def then(self, formula, *more_inputs):
        """Return the Program whose result `formula` builds from this one's, and from a new Input for each dtype.

        The answer is kept for as long as this Program lives, so `formula` must be the same object on every call.
        """
        found = self.variants.get((formula, more_inputs))
        if found is None:
            added = [Input(index, dtype) for index, dtype in enumerate(more_inputs, len(self.inputs))]
            built = program_of(self.inputs + more_inputs, (formula(*self.outputs, *added),))
            found = self.variants.setdefault((formula, more_inputs), built)
        return found

    def __repr__(self):
        steps = [f"{type(step).__name__} -> {step.dtype}" for step in self.steps]
        return f"<Program of {', '.join(map(str, self.inputs))}: {'; '.join(steps) or 'copy'}>"


cdef Program program_of(tuple inputs, tuple outputs):
    """Return the Program for these input dtypes and result steps, which is made only if no equal one is alive."""
    cdef dict places = {step: place for place, step in enumerate(in_order(outputs))}
    # Steps compare by identity, so the key describes each by its class and its fields, with places for its operands.
    described_steps = tuple([
        (type(step), *[places[value] if isinstance(value, Step) else value for value in step.values.values()])
        for step in places
    ])
    key = inputs, tuple([places[step] for step in outputs]), described_steps
    found = programs.get(key)
    if found is not None:
        return found
    cdef Program program = Program.__new__(Program)
    program.inputs = inputs
    program.outputs = outputs
    program.result = outputs[0].dtype
    program.variants = {}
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
    """Return the Program that copies elements of `dtype` bit for bit."""
    if copies[dtype.index] is None:
        keep_first(copies, dtype.index, program_of((dtype,), (Input(0, dtype),)))
    return <Program>copies[dtype.index]


cdef Program copying_items(int itemsize):
    """Return a Program that copies elements of this size, whatever their dtype."""
    return copying(<DType>DTYPE_OF_SIZE[itemsize])


cpdef Program casting(DType source, DType result, bint saturate):
    """Return the Program that casts `source` to `result`. Between complex types, it casts one part.

    With `saturate`, a value that overflows a float type becomes its largest finite value.
    """
    cdef int index = 2 * (source.index * DTYPE_COUNT + result.index) + saturate  # as in casts[source][result][saturate]
    if casts[index] is None:
        keep_first(casts, index, build_cast(source, result, saturate))
    return <Program>casts[index]


cdef Program build_cast(DType source, DType result, bint saturate):
    """Build the Program that `casting` caches."""
    if source is result and source.kind == COMPLEX and not saturate:
        return copying(source)
    x = Input(0, component_of(source))
    output = cast_step(x, component_of(result), saturate=saturate)
    if result.kind == COMPLEX and source.kind != COMPLEX:
        if output is x:  # It is still a cast, so it quiets NaNs.
            output = Clamp(x, float("inf"))
        output = cast_step(output, result)
    return program_of((x.dtype,), (output,))


cdef Program with_swaps(Program program, int swapped):
    """Return a variant of `program` that first swaps the bytes of input k, if bit k of `swapped` is set."""
    found = program.variants.get(swapped)
    if found is None:
        found = program.variants.setdefault(swapped, build_swapping(program, swapped))
    return <Program>found


cdef Program build_swapping(Program program, int swapped):
    """Build the Program that `with_swaps` caches.

    The two parts of a complex number are swapped separately, so the new Program is for one part.
    """
    inputs = tuple([component_of(dtype) for dtype in program.inputs])

    def read_input(step):
        if type(step) is not Input:
            return step
        stored = Input(step.index, inputs[step.index])
        return SwapBytes(stored) if (swapped >> step.index) & 1 else stored

    cdef Program swapping = program_of(inputs, rewritten(program.outputs, read_input))
    swapping.is_transient |= program.is_transient
    return swapping
