from .._kernels.declarations cimport Formula, Params
from .._plan.job cimport MAX_OPERANDS
from .._plan.program cimport Program


cdef enum:
    INTERPRETER = -1  # in place of a kernel: the stage runs the formula
    FIRST_BLOCK = 16  # a place below this is an operand of the job, and the others are blocks of scratch
    MAX_BLOCKS = 18  # one for each operand, and two between casts
    FORMULA_BYTES = 360 * 1024  # for the scalars and slots of the largest formula

cdef struct Stage:
    int kernel
    int places[MAX_OPERANDS]  # of its results, and then of its inputs
    Params params

cdef struct Stages:
    int count
    Stage* items
    bint copies  # and does nothing else
    int uniform_operands  # a mask of the inputs that may be given as UNIFORM
    int blocks  # how many the stages use
    int cost  # of an element, roughly, in simple kernels
    const Formula* formula  # or NULL


cdef const Stages* stages_for(Program program) except NULL
cdef const Stages* stages_for_plan(Program program, int constant_operands, bint across) except NULL
