"""Floating-point arithmetic outside the kernels: the mode that it runs in, and C functions that NumPy lacks."""
cimport numpy as cnp
from libc.math cimport erf, erfc, lgamma, tgamma

from .._kernels.declarations cimport FloatMode, enter_default_float_mode, restore_float_mode


cdef class DefaultFloatMode:
    """A context in which this thread rounds to nearest and keeps subnormals."""

    cdef FloatMode saved

    def __enter__(self):
        self.saved = enter_default_float_mode()

    def __exit__(self, *_):
        restore_float_mode(self.saved)


cnp.import_array()

ctypedef double (*Function)(double) noexcept nogil


cdef Function find_function(str name) except NULL:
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
    """Return the C library's function of this name for each element of `x`, in float64."""
    cdef Function function = find_function(name)
    cdef cnp.ndarray result = x.astype("float64", order="C")
    cdef double* elements = <double*>cnp.PyArray_DATA(result)
    for index in range(cnp.PyArray_SIZE(result)):
        elements[index] = function(elements[index])
    return result
