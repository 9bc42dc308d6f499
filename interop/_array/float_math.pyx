"""Helpers for floating-point arithmetic outside the kernels.

`DefaultFloatMode` sets the processor's rounding mode, and `apply_libm` offers four C functions that NumPy lacks.
"""
cimport numpy as cnp
from libc.math cimport erf, erfc, lgamma, tgamma

from .._system.float_mode cimport FloatMode, enter_default_float_mode, restore_float_mode

cnp.import_array()

ctypedef double (*Function)(double) noexcept nogil


cdef class DefaultFloatMode:
    """A context manager in which this thread rounds to nearest and keeps subnormal numbers.

    Other libraries may leave a thread in a mode that flushes subnormal numbers to zero.
    """

    cdef FloatMode saved  # the mode to restore

    def __enter__(self):
        self.saved = enter_default_float_mode()

    def __exit__(self, *_):
        restore_float_mode(self.saved)


cdef Function find_function(str name) except NULL:
    """Return the C library's function of this name, or raise KeyError."""
    if name == "erf":
        return erf
    if name == "erfc":
        return erfc
    if name == "lgamma":
        return lgamma
    if name == "tgamma":
        return tgamma
    raise KeyError(name)


def apply_libm(str name not None, cnp.ndarray x not None):
    """Apply "erf", "erfc", "lgamma" or "tgamma" to each element of `x`, and return a new float64 array."""
    cdef Function function = find_function(name)
    cdef cnp.ndarray result = x.astype("float64", order="C")
    cdef double* elements = <double*>cnp.PyArray_DATA(result)
    for index in range(cnp.PyArray_SIZE(result)):
        elements[index] = function(elements[index])
    return result
