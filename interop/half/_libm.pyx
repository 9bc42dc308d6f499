"""The float64 functions that the 16-bit tables need and NumPy lacks, from the C library."""
from libc.math cimport erf, erfc, lgamma, tgamma

from .._array.dtype cimport FLOAT64
from .._array.strides cimport count_elements
from .._array.tensor cimport HOST, Tensor, is_row_major_tensor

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


def apply_in_place(str name not None, Tensor values not None):
    cdef Function function = find_function(name)
    cdef double* elements = <double*>values.data
    if values.dtype is not FLOAT64 or values.device_index != HOST or values.readonly or not is_row_major_tensor(values):
        raise ValueError(f"values must be writable, row-major float64 on the host, got {values}")
    for index in range(count_elements(&values.axes)):
        elements[index] = function(elements[index])
