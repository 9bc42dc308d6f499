"""Each Program's chain of stages, in the form that the engine runs. A chain lives as long as its Program."""
cimport cython
from libc.string cimport memcpy

from .._array.dtype cimport DType
from .._kernels.declarations cimport FormulaOperand, Instruction
from .._plan.job cimport SOURCE

from .lowering import lower
from .runtime import KERNEL_IDS, OPCODES

cdef enum:
    MAX_VARIANTS = 32  # of one Program
    INSTRUCTIONS_TO_A_KERNEL = 4  # take about as long

assert FIRST_BLOCK == <int>MAX_OPERANDS


@cython.final
@cython.internal
cdef class Pipeline:
    """One lowered Program. It owns the memory that its Stages point to."""

    cdef Stages stages
    cdef Formula formula
    cdef list memory  # bytearrays
    cdef dict variants  # of the Program's first Pipeline: the others, by the arguments of `stages_for_plan`

    cdef void* allocate(self, size_t nbytes) except NULL:
        """Return zeroed memory."""
        self.memory.append(bytearray(nbytes))
        return <char*>self.memory[-1]


cdef const Stages* stages_for(Program program) except NULL:
    """Return the stages that serve any element-wise job."""
    if program.host_code is None:
        pipeline = build_pipeline(program, 0, False)
        with cython.critical_section(program):
            if program.host_code is None:  # Another thread may be running the one that it built meanwhile.
                program.host_code = pipeline
    return &(<Pipeline>program.host_code).stages


cdef const Stages* stages_for_plan(Program program, int constant_operands, bint accumulates) except NULL:
    """Return the best stages for runs along which the inputs in the mask `constant_operands` do not vary.

    With `accumulates`, a fold adds each element of a run to an accumulator of its own.
    """
    cdef const Stages* plain = stages_for(program)
    cdef dict variants = (<Pipeline>program.host_code).variants
    if not plain.formula or len(variants) >= MAX_VARIANTS:
        constant_operands = 0
    if not (constant_operands or accumulates):
        return plain
    key = 2 * constant_operands + accumulates
    found = variants.get(key)
    if found is None:
        found = variants.setdefault(key, build_pipeline(program, constant_operands, accumulates))
    return &(<Pipeline>found).stages


cdef Pipeline build_pipeline(Program program, int constant_operands, bint accumulates):
    """Lower a Program, and copy the resulting Chain into C structs."""
    cdef Pipeline pipeline = Pipeline.__new__(Pipeline)
    cdef Stages* stages = &pipeline.stages
    cdef Stage* stage
    chain = lower(program, constant_operands, accumulates)
    assert chain.blocks <= MAX_BLOCKS and (chain.formula is None or chain.formula.memory_bytes <= FORMULA_BYTES)
    pipeline.memory, pipeline.variants = [], {}
    stages.count = stages.cost = len(chain.stages)
    stages.copies = not program.steps
    stages.uniform_operands = chain.uniform_operands
    stages.blocks = chain.blocks
    stages.items = <Stage*>pipeline.allocate(stages.count * sizeof(Stage))
    for index, (call, results, inputs) in enumerate(chain.stages):
        stage = &stages.items[index]
        places = results + inputs
        for slot in range(<int>MAX_OPERANDS):
            place = places[slot] if slot < len(places) else None
            stage.places[slot] = SOURCE if place is None else place  # An input that is not read may be anywhere.
        if call is None:
            stage.kernel = INTERPRETER
            continue
        stage.kernel = KERNEL_IDS[call.kernel]
        stage.params.format = (<DType>call.format).format
        memcpy(&stage.params.within, <const char*><bytes>call.within, len(call.within))
        memcpy(&stage.params.vanishing, <const char*><bytes>call.vanishing, len(call.vanishing))
    if chain.formula is not None:
        load_formula(pipeline, chain.formula)
    return pipeline


cdef int load_formula(Pipeline pipeline, assembly) except -1:
    """Copy an Assembly into the pipeline's Formula."""
    cdef Formula* formula = &pipeline.formula
    formula.once = load_instructions(pipeline, assembly.once)
    formula.for_each = load_instructions(pipeline, assembly.for_each)
    formula.number_count = assembly.number_count
    formula.result_count = assembly.result_count
    formula.array_count = len(assembly.itemsizes)
    for index, itemsize in enumerate(assembly.itemsizes):
        formula.itemsizes[index] = itemsize
    pipeline.stages.formula = formula
    pipeline.stages.cost += len(assembly.for_each) // INSTRUCTIONS_TO_A_KERNEL
    return 0


cdef Instruction* load_instructions(Pipeline pipeline, list given) except NULL:
    """Return a list of Instructions as a C array that the pipeline owns, with the closing `end`."""
    cdef Instruction* instructions = <Instruction*>pipeline.allocate((len(given) + 1) * sizeof(Instruction))
    for index, (opcode, y, z) in enumerate(given):
        instructions[index].opcode = OPCODES[opcode]
        load_operand(&instructions[index].y, y)
        load_operand(&instructions[index].z, z)
    instructions[len(given)].opcode = OPCODES["end"]
    return instructions


cdef int load_operand(FormulaOperand* operand, given) except -1:
    """Copy an Operand into its C struct."""
    operand.offset, operand.array = given.offset, given.array
    operand.itemsize, operand.is_scalar = given.itemsize, given.is_scalar
    return 0
