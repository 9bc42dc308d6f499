# stack.pyx documents each function.
cimport cython
from libc.stdint cimport int64_t

from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._exchange.interface cimport Reading, Target
from .._ops.convert cimport Conversion, Options
from .._ops.operands cimport Result
from .numbers cimport Survey


@cython.final
cdef class Members:
    cdef object first  # as the user gave it; the result is of its framework
    cdef readonly Py_ssize_t count
    cdef bint are_python  # All are Python's numbers, or lists of them.
    cdef str prefix, suffix  # Errors put a member's index between these.
    cdef list given  # the members as the user gave them; None if they are the rows of a column
    cdef Tensor model  # has the form of the first member, and the greatest length
    cdef bint is_uniform
    cdef bint is_ragged  # The lengths differ.
    cdef bint has_images
    cdef bint are_resized
    cdef char** addresses  # NULL for the rows of `whole`, until `tabulate` is called
    cdef int64_t* lengths  # 1 at rank 0
    cdef Tensor whole  # the array whose rows the members are, or None
    cdef dict tensors  # by its index, each member that was read alone. Any other has the model's form.
    cdef list owners  # keeps the memory at `addresses` alive
    cdef bint are_unpacked  # The values are still Python's objects, so there are no addresses.
    cdef Survey survey  # of those objects

    cpdef str name_of(self, Py_ssize_t index)
    cpdef str describe(self, Py_ssize_t index)
    cdef Tensor source(self, Py_ssize_t index)
    cdef set dtypes(self)
    cdef int allocate_tables(self) except -1
    cdef int tabulate(self) except -1
    cdef bint read_numbers(self, int64_t most) except -1
    cdef char* write_list(self, Py_ssize_t index, char* out) except NULL
    cdef int pack(self) except -1
    cdef int read_each(self, Reading how, int depth) except -1
    cdef Tensor read_list(self, Py_ssize_t index, int depth)
    cdef int add(self, Py_ssize_t index, Tensor source) except -1
    cdef int read_list_column(self, list chunks) except -1
    cdef int read(self, object arrays, int64_t most, Reading how, int depth) except -1
    cdef void cut(self, int64_t most) noexcept
    cdef int raise_rank_if_empty(self, Py_ssize_t rank) except -1
    cdef tuple inputs(self, Tensor out)
    cdef DType checked_dtype(self, Target target, dict casts)
    cdef int check_integers_fit(self, DType dtype) except -1
    cdef int check_fits(self, DType dtype) except -1


@cython.final
cdef class Batch:
    cdef readonly Members members
    cdef list conversions  # one for each member, or one for them all
    cdef list pixels  # with one Conversion for each member, the Tensor that it reads; else None
    cdef Conversion leader  # the first Conversion
    cdef Tensor entry  # has the shape and the dtype of each member's part of the result
    cdef Tensor filler  # the pad value, which broadcasts to an entry; None if the members leave no margins
    cdef bint at_end  # Each member sits at the end of every axis. Otherwise it sits at the origin.

    cdef Conversion conversion_of(self, Py_ssize_t index)
    cdef int64_t extent_of(self, Py_ssize_t index, int axis) except -1
    cpdef tuple shape_of(self, Py_ssize_t index)
    cdef int plan(self, Members members, dtype, Options options, pad, pad_side, shape, pad_multiple) except -1
    cdef int plan_conversions(self, object dtype, Options options) except -1
    cdef bint make_room(self, Py_ssize_t index, bint checks_dtype) except -1
    cdef object mismatch(self, Py_ssize_t index, str what, object its, object firsts, str advice)
    cdef int length_axis(self, str option) except -1
    cdef Tensor mask(self)
    cdef object write(self, Result result)
    cdef int write_by_best_route(self, Result result) except -1
    cdef bint are_rows(self) except -1
    cdef bint share_last_stage(self) except -1
    cdef int write_alike(self, Result result) except -1
    cdef int write_rows(self, Tensor out, Py_ssize_t start, Tensor filler) except -1
    cdef int write_in_stages(self, Result result, Tensor filler, bint are_rows, bint converts_first) except -1
    cdef int write_each(self, Result result, Py_ssize_t start, Tensor filler) except -1


cdef Members read_members(object arrays, str prefix, str suffix, object max_length, bint is_cast, object resize)
cdef Batch plan_batch(Members members, dtype, Options options, pad, pad_side, shape, max_length, pad_multiple)
