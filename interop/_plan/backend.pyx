"""What a device must do for the operations. A backend knows no operation, and an operation no device."""
from cpython.ref cimport PyObject

from .._array.tensor cimport Tensor
from .._kernels.declarations cimport BLOCK_FORMAT_COUNT, block_formats
from .job cimport (BLOCK_OPERANDS, OUT, SOURCE, BlockWork, Job, add_input, count_work, simplify_axes, split_into_parts,
                   start_job)
from .program cimport Program, casting, with_swaps

import os
from collections import namedtuple

# The first two are NumPy scalars, which mean nothing if no element is finite. The others count elements.
SurveyResult = namedtuple("SurveyResult", "lowest highest nan inf overflow underflow")


cdef class Backend:
    cdef Tensor allocate(self, const Axes* axes, DType dtype):
        """A new row-major Tensor of this shape."""
        raise NotImplementedError

    cdef Tensor allocate_temporary(self, const Axes* axes, DType dtype):
        """`allocate`, for memory that no user will see. A device can reuse that without waiting for others' work."""
        return self.allocate(axes, dtype)

    cdef Tensor cast_at_once(self, Tensor source, DType dtype):
        """Return what `cast` would if this backend can make it without planning a job, and otherwise None."""
        return None

    cpdef Tensor cast(self, Tensor source, DType dtype):
        """Return a new row-major Tensor with the values of `source` in `dtype`, and with its labels."""
        cdef Tensor result = self.cast_at_once(source, dtype)
        if result is not None:
            return result
        result = self.allocate(&source.axes, dtype)
        result.layout = source.layout
        run_over(self, casting(source.dtype, dtype, False), result, source, True)
        return result

    cdef int check_runs(self, Program program) except -1:
        """Raise TypeError if this device cannot run `program`."""
        return 0

    cpdef int check_reduces(self, str operation) except -1:
        """Raise a TypeError that names `operation`, unless `can_reduce` is set."""
        return 0

    cdef uint64_t draw_seed(self) except? 0:
        """Return a new seed. It comes from the system, so that forked workers do not share a sequence of them."""
        return int.from_bytes(os.urandom(8), "little")

    cdef int run(self, Program program, Job* job) except -1:
        """Runs a job that is not empty, and may change it. Call `run_job` instead."""
        raise NotImplementedError

    cdef int run_copies(self, list pairs) except -1:
        """Casts the second Tensor of each pair into the first, which is new."""
        cdef Tensor out, source
        for out, source in pairs:
            run_over(self, casting(source.dtype, out.dtype, False), out, source, True)
        return 0

    cdef int run_blocks(self, Program program, Job* job, const BlockWork* work) except -1:
        """Encodes or decodes a simplified job that is not empty. Call `code_blocks` instead."""
        raise NotImplementedError

    cdef int run_resized(self, list jobs) except -1:
        """Runs ResizedJobs, of which there is at least one, and their margins, in any order."""
        raise NotImplementedError

    def temporary_copy(self, Tensor source not None):
        """Return a row-major copy of a host array in this device's working memory."""
        cdef Tensor copy = self.allocate_temporary(&source.axes, source.dtype)
        run_over(self, casting(source.dtype, source.dtype, False), copy, source, True)
        return copy

    cpdef int read_file(self, Tensor out, int descriptor, int64_t offset, int64_t pitch) except -1:
        """Fill a matrix that has dense rows and is not empty. In the file, its rows start `pitch` bytes apart.

        A file that is too short is an EOFError.
        """
        raise NotImplementedError

    cpdef int decode_codes(self, Tensor out, object rows, bint may_stream) except -1:
        """Fill a float16, bfloat16 or float32 matrix from CodeRows. It has dense rows, and is not empty."""
        raise NotImplementedError

    cpdef int multiply_matrices(self, Tensor product, Tensor a, Tensor b) except -1:
        """Fill `product`, which is not empty, from 16-bit `a` and `b` of its rank. It is summed in float32."""
        raise NotImplementedError

    cpdef object suppress_boxes(self, Tensor boxes, Tensor scores, double overlap, limit, class_limit):
        """Return the survivors of non-maximum suppression, as a NumPy array of places in the flattened scores."""
        raise NotImplementedError

    # The folds reduce their first input over a sorted tuple of axes, and any other input broadcasts to it. Rank 64 has
    # no room to spare, so a result leaves out those axes and any of extent 1, and if it is empty keeps one empty axis.
    # `numbers` holds the float32 values of any Number steps.

    cpdef object add_up(self, Program program, tuple inputs, tuple axes, bytes numbers):
        """Run a Program that ends in Sum or Dot. Return a float64 NumPy array, or a float if no axis is left."""
        raise NotImplementedError

    cpdef Tensor find_range(self, Program program, tuple inputs, tuple axes, bytes numbers):
        """Run a Program that ends in Range. Return the lowest and the highest value on a new last axis."""
        raise NotImplementedError

    cpdef object find_first(self, Program program, tuple inputs, tuple axes):
        """Run a Program that ends in Find. Return the positions, counted in row-major order, as NumPy's int64."""
        raise NotImplementedError

    cpdef object survey(self, Program program, Tensor x):
        """Run a Program that ends in Survey over all of `x`, and return its SurveyResult."""
        raise NotImplementedError


cpdef int run_into(Backend backend, Program program, Tensor out, tuple inputs, Tensor table, bint is_new) except -1:
    """Run a program whose inputs broadcast to `out`. `table` is None, or that of its LookUp step.

    `is_new` says that `out` has just been allocated.
    """
    cdef Job job
    start_job(&job, out)
    job.may_stream = not is_new
    for tensor in inputs:
        add_input(&job, <Tensor?>tensor)
    if table is not None:
        job.table = <PyObject*>table
    return run_job(backend, program, &job)


cdef int run_job(Backend backend, Program program, Job* job) except -1:
    if count_work(job) == 0:
        return 0
    if job.swapped:
        program = with_swaps(program, job.swapped)
    if job.itemsize[OUT] != program.result.itemsize:
        split_into_parts(job, program)
    return backend.run(program, job)


cdef int run_over(Backend backend, Program program, Tensor out, Tensor source, bint is_new) except -1:
    """Runs a program of one input, which broadcasts to `out`. `is_new` says that `out` has just been allocated."""
    cdef Job job
    start_job(&job, out)
    add_input(&job, source)
    job.may_stream = not is_new
    return run_job(backend, program, &job)


def _describe(int index):
    cdef dict row = block_formats[index]
    return row | {"name": row["name"].decode(), "index": index}


BLOCK_FORMATS = {row["name"]: row for row in map(_describe, range(<int>BLOCK_FORMAT_COUNT))}


def code_blocks(
    Backend backend not None, Program program not None, tuple operands not None, int format, bint encodes,
    bint rounds_up, bint is_new,
):
    """`operands` are as `BlockWork` lists them. They share all axes but the last, which lies within a block.

    `program` casts the elements to the format's values, or from them. `is_new` says that the output has just been
    allocated.
    """
    cdef Job job
    cdef BlockWork work
    cdef int operand
    start_job(&job, operands[0])
    for tensor in operands[1:]:
        add_input(&job, <Tensor?>tensor)
    work.format, work.encodes, work.rounds_up, job.may_stream = format, encodes, rounds_up, not is_new
    work.elements, work.bytes = block_formats[format].elements, block_formats[format].bytes
    job.ndim -= 1
    for operand in range(BLOCK_OPERANDS):
        work.strides[operand] = job.axes[job.ndim].strides[operand]
    simplify_axes(&job, SOURCE if encodes else OUT)
    backend.run_blocks(with_swaps(program, job.swapped) if job.swapped else program, &job, &work)
