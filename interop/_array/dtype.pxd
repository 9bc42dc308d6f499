cimport cython
from libc.stdint cimport uint8_t

from .._kernels.declarations cimport FloatFormat


cdef enum:
    DTYPE_COUNT = 27

cdef enum Kind:
    BOOL
    INT
    UINT
    FLOAT
    COMPLEX
    OPAQUE  # a byte that can only be moved


@cython.final
cdef class DType:
    cdef readonly str name
    cdef readonly Py_ssize_t itemsize
    cdef int index
    cdef Kind kind
    cdef int bits  # of the item, that count
    cdef uint8_t dlpack_code
    cdef FloatFormat format  # of a real float
    cdef double largest  # finite value of a real number
    cdef object numpy_cache

    cdef object numpy_dtype(self)


# Inside the library each dtype is one object, so `is` compares them.
cdef tuple ALL_DTYPES
cdef DType UINT8, INT32, INT64, UINT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64

cpdef DType as_dtype(object dtype, str name=*)
cdef DType from_numpy_dtype(object dtype, str name)
cdef DType from_dlpack_dtype(int code, int bits, int lanes, str name)
cdef DType component_of(DType dtype)
cpdef int check_has_values(DType dtype) except -1
