from libc.stdint cimport uint64_t


cdef extern from "float_format.h" nogil:
    ctypedef enum Specials:
        SPECIALS_IEEE
        SPECIALS_FN
        SPECIALS_FNUZ
        SPECIALS_FNU
        SPECIALS_NONE

    ctypedef struct FloatFormat:
        int mantissa_bits
        int bias
        Specials specials
        uint64_t largest_code
