from .._kernels.declarations cimport Params
from .._plan.program cimport Program


cdef enum:
    MAX_STAGES = 16

cdef struct Stage:
    int kernel
    int input  # which input it reads first, and replaces with its result
    Params params

cdef struct Stages:
    int count
    bint copies  # and does nothing else
    Stage items[MAX_STAGES]


cdef const Stages* stages_for(Program program, bint across) except NULL
