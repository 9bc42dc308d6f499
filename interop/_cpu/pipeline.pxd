from .._kernels.declarations cimport MAX_INPUTS, Params
from .._plan.program cimport Program


cdef enum:
    MAX_STAGES = 16

cdef struct Stage:
    int kernel
    int slots[MAX_INPUTS]  # that hold the kernel's inputs; its result replaces the first
    Params params

cdef struct Stages:
    int count
    bint copies  # and does nothing else
    Stage items[MAX_STAGES]


cdef const Stages* stages_for(Program program, bint across) except NULL
