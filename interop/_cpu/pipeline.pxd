from .._kernels.declarations cimport Formula, Params
from .._plan.job cimport MAX_OPERANDS
from .._plan.program cimport Program


cdef enum:
    INTERPRETER = -1  # in place of a kernel: the stage runs the formula
    FIRST_BLOCK = 16  # a place below this is an operand of the job, and the others are blocks of scratch
    MAX_BLOCKS = 18  # one for each operand, and two between casts
    FORMULA_BYTES = 360 * 1024  # for the scalars and slots of the largest formula

cdef struct Stage:  # one call of a kernel
    int kernel  # its KernelId, or INTERPRETER
    int places[MAX_OPERANDS]  # of its results, and then of its inputs
    Params params

cdef struct Stages:  # a Program, as the engine runs it on each run of elements
    int count
    Stage* items  # in the order in which they run
    bint copies  # the Program only copies its source
    int uniform_operands  # a mask of the inputs that may be given as UNIFORM
    int blocks  # how many blocks of scratch the stages use
    int cost  # of an element, roughly, in simple kernels
    const Formula* formula  # what the INTERPRETER stage runs, or NULL


# Returns the stages that serve any element-wise job. They live as long as the Program.
cdef const Stages* stages_for(Program program) except NULL
# Returns the variant of those that suits one plan best.
cdef const Stages* stages_for_plan(Program program, int constant_operands, bint accumulates) except NULL
