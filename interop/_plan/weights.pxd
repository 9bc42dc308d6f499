cimport cython
from libc.stdint cimport int64_t

from .._array.tensor cimport Tensor


cdef enum Method:
    NEAREST
    BOX
    BILINEAR
    BICUBIC
    LANCZOS
    OPENCV_DOWN
    OPENCV_ACROSS


@cython.final
cdef class Weights:
    cdef Tensor table  # int32, with an entry as kernels.h describes for each output
    cdef int taps
    cdef bint copies  # each output is one source pixel
    cdef bytes device_table  # the same weights as a GPU's kernel reads them; None until one has needed them


cdef Weights weights_for(Method method, int64_t extent, int64_t resized, int64_t start, int64_t count)
