# Running element-wise work. elementwise.pyx documents each name.
cimport cython


cdef enum:
    MAX_RESULTS = 4


@cython.final
cdef class CallPlan:
    cdef tuple dtypes
    cdef tuple operands_by_result
    cdef tuple passes
    cdef object find_passes
    cdef tuple reducers
    cdef bytes constants


cdef tuple run_call(CallPlan plan, tuple arrays, like, tuple outs, bytes numbers=*, seed=*)
