cimport cython

from .._array.dtype cimport DType
from .._kernels.declarations cimport Params


cdef enum:
    MAX_STAGES = 16

cdef struct Stage:
    int kernel
    int input  # which input it reads first, and replaces with its result
    Params params

cdef struct Stages:
    int count
    Stage items[MAX_STAGES]


@cython.final
cdef class Pipeline:
    cdef Stages stages
    cdef list tables


cdef Stage* add_stage(Stages* stages, int kernel, int input) except NULL
cdef int add_swap(Stages* stages, int input, Py_ssize_t itemsize) except -1
cdef int add_copy(Stages* stages, Py_ssize_t itemsize) except -1
cdef bint is_copy(const Stages* stages) noexcept nogil
cdef bint find_direct_cast(Stage* stage, DType source, DType result) noexcept
cdef int add_clamp(Stages* stages, int input, DType wide, double largest) except -1
cdef int add_cast(Stages* stages, int input, DType source, DType result, bint saturate) except -1
cdef int add_normalize(Stages* stages, DType source, DType working, DType result, bint saturate, bint finite) except -1
cdef int extend_stages(Stages* stages, const Stages* more) except -1
