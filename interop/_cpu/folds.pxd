# The host's work along axes. folds.pyx documents each function.
cimport cython
from libc.stdint cimport int64_t, uint64_t

from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._kernels.axis_kernels cimport Fold, ItemType
from .._plan.work cimport Job, Program
from .lines cimport Source
from .tiles cimport Stages


@cython.final
cdef class Statistic:  # a row of `_kernels/statistics.h`
    cdef readonly str name
    cdef readonly bint is_fusable
    cdef readonly bint adds_terms  # Its fold is the plain sum.
    cdef int row
    cdef Fold fold
    cdef int properties
    cdef bint needs_elements  # It refuses an empty input.

cdef struct Recipe:  # all that a reduction needs but its Job
    Source source
    const Stages* other  # These bring the second input of a dot product, and are otherwise NULL.
    Fold fold
    int statistic  # its row, or -1 for softmax
    double option
    ItemType result_type
    const Stages* copy_results
    # How far a second result lies beyond the first, in bytes; 0 if there is none. That of moments is the mean.
    int64_t second_result


cdef int write_recipe(Recipe* recipe, Statistic statistic, double option, Program value, DType result) except -1
cdef bint run_recipe(const Recipe* recipe, Job* job, uint64_t reduced, char* scratch) noexcept nogil
cdef void aim_at_results(Job* job, uint64_t reduced, char* results, int64_t itemsize, int64_t step) noexcept nogil
cdef int64_t count_tasks(int64_t items, int64_t elements) noexcept nogil

cdef int reduce_into(
    Statistic statistic, double option, Tensor x, uint64_t reduced, DType dtype, char* first, char* second
) except -1
cdef double dot_product(Tensor a, Tensor b) except? -1
cdef double statistic_of_number(Statistic statistic, double option, double number) noexcept
cdef int softmax_into(Tensor out, Tensor x, int axis) except -1
cdef int select_into(Tensor values, Tensor indices, Tensor x, int axis) except -1
