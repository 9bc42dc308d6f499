"""The float64 functions that the 16-bit tables need and NumPy lacks, from the C library."""
cimport numpy as cnp
from libc.math cimport erf, erfc, lgamma, tgamma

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


def evaluate(str name not None, cnp.ndarray x not None):
    """Return the C library's function of this name for each element of `x`, in float64."""
    cdef Function function = find_function(name)
    cdef cnp.ndarray result = x.astype("float64", order="C")
    cdef double* elements = <double*>cnp.PyArray_DATA(result)
    for index in range(cnp.PyArray_SIZE(result)):
        elements[index] = function(elements[index])
    return result
