# Element types. dtype.pyx has their table, and documents each function.
cimport cython
from libc.stdint cimport uint8_t

from .._kernels.float_format cimport FloatFormat


cdef enum:
    DTYPE_COUNT = 27  # the number of rows in TABLE

cdef enum Kind:
    BOOL
    INT
    UINT
    FLOAT
    COMPLEX
    OPAQUE  # a byte that packs two values, and so can be copied but not cast


@cython.final
cdef class DType:
    cdef readonly str name
    cdef readonly Py_ssize_t itemsize  # in bytes
    cdef int index  # its place in ALL_DTYPES
    cdef Kind kind
    cdef int bits  # how many bits of an element are used. A 4-bit type still takes a whole byte.
    cdef uint8_t dlpack_code  # DLPack's number for its family of types
    cdef FloatFormat format  # the bit layout, if the kind is FLOAT
    cdef double largest  # the largest finite value, if the type is real
    cdef object numpy_cache  # the result of `numpy_dtype`, or None before its first call

    cdef object numpy_dtype(self)


# Inside the library each dtype is one object, so `is` compares them.
cdef tuple ALL_DTYPES
cdef DType UINT8, INT32, INT64, UINT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64

cpdef DType as_dtype(object dtype, str name=*)
cdef DType from_numpy_dtype(object dtype, str name)
cdef DType from_dlpack_dtype(int code, int bits, int lanes, str name)
cdef DType component_of(DType dtype)
cpdef int check_has_values(DType dtype) except -1


cdef inline bint is_integer(DType dtype) noexcept:
    return dtype.kind == INT or dtype.kind == UINT


cdef inline bint is_quantized(DType dtype) noexcept:
    """Say whether a dtype is an fp8 or 4-bit one, whose arrays come with scales."""
    return dtype.bits < 8 or dtype.kind == OPAQUE or (dtype.kind == FLOAT and dtype.itemsize == 1)
