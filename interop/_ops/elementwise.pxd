# Running element-wise work. elementwise.pyx documents each name.
cimport cython
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_SET_ITEM


cdef enum:
    MAX_RESULTS = 4


@cython.final
cdef class CallPlan:
    cdef tuple dtypes
    cdef int operands_by_result[MAX_RESULTS]  # masks, in which bit k stands for operand k
    cdef tuple passes
    cdef object find_passes
    cdef tuple reducers
    cdef bytes constants


cdef tuple open_outs(tuple outs)
cdef object run_call(CallPlan plan, tuple arrays, like, tuple outs, const float* numbers, seed)


cdef inline void put_item(tuple new, Py_ssize_t index, object item) noexcept:
    """Fill one place of a tuple from PyTuple_New. On a small call, going through a list would take much of the time."""
    Py_INCREF(item)
    PyTuple_SET_ITEM(new, index, item)
