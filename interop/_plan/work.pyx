"""The description of work that all devices share.

A Program says how one element of each result is made from one element of each input, and a Job lists the memory to run
it over. A device implements Backend to run them. A backend knows no operation, and an operation that runs on several
devices never asks which one it is on. Work that only the host can do is not part of this interface.

Equal expressions of steps give the same Program object. `FUNCTIONS` has the class of step for each row of
`_kernels/functions.h`, by its name, and `BLOCK_FORMATS` shows the kernels' table of block formats to Python.
"""
cimport cython
from cpython.ref cimport PyObject
from libc.string cimport memcpy, memmove

from .._array.dtype cimport ALL_DTYPES, COMPLEX, DTYPE_COUNT, DType, component_of
from .._array.tensor cimport Tensor
from .._kernels.block_format_table cimport BLOCK_FORMAT_COUNT, block_formats

import os
from collections import deque
from weakref import WeakValueDictionary

from .steps import Clamp, Function, Input, Number, RandomBits, Step, SwapBytes, in_order, rewritten
from .steps import cast as cast_step


include "programs.pxi"
include "jobs.pxi"


def _describe_block_format(int index):
    """Return one row of the table in block_formats.h as a dict of its fields, with its "index" added."""
    cdef dict row = block_formats[index]
    return row | {"name": row["name"].decode(), "index": index}


BLOCK_FORMATS = {row["name"]: row for row in map(_describe_block_format, range(<int>BLOCK_FORMAT_COUNT))}


cdef class Backend:
    """The base class of the objects that allocate memory and run Programs on one device."""

    cdef Tensor allocate(self, const Axes* axes, DType dtype):
        """Return a new, uninitialised, row-major Tensor with the shape of `axes`."""
        raise NotImplementedError

    cdef Tensor allocate_temporary(self, const Axes* axes, DType dtype):
        """Allocate a Tensor that no user will see. A device can reuse its memory without waiting for others' work."""
        return self.allocate(axes, dtype)

    cdef Tensor try_direct_cast(self, Tensor source, DType dtype):
        """Return what `cast` would if the array is so small that no other route would pay, and otherwise None."""
        return None

    cpdef Tensor cast(self, Tensor source, DType dtype):
        """Return a new row-major Tensor with the values of `source` in `dtype`, and with its labels."""
        cdef Tensor result = self.try_direct_cast(source, dtype)
        if result is not None:
            return result
        result = self.allocate(&source.axes, dtype)
        result.layout = source.layout
        run_unary(self, casting(source.dtype, dtype, False), result, source, True)
        return result

    cdef int check_runs(self, Program program) except -1:
        """Raise TypeError if this device cannot run `program`."""
        return 0

    cdef uint64_t draw_seed(self) except? 0:
        """Return a new seed. It comes from the system, so that forked workers do not share a sequence of them."""
        return int.from_bytes(os.urandom(8), "little")

    cdef int run(self, Program program, Job* job) except -1:
        """Run an element-wise job that is not empty, which may be changed. Operations call `run_job` instead."""
        raise NotImplementedError

    cdef int run_copies(self, list pairs) except -1:
        """Cast the second Tensor of each pair into the first, which has just been allocated."""
        cdef Tensor out, source
        for out, source in pairs:
            run_unary(self, casting(source.dtype, out.dtype, False), out, source, True)
        return 0

    def read_pinned_later(self):
        """Let uploads read a source in pinned memory after their call has returned."""

    def end_upload(self, Tensor tensor not None):
        """Note that `tensor` has been written, so that its users need not wait for what is queued after this."""

    cdef int run_blocks(self, Program program, Job* job, const BlockWork* work) except -1:
        """Encode or decode the blocks of a simplified job that is not empty. Operations call `code_blocks` instead."""
        raise NotImplementedError

    cdef int run_resized(self, list jobs) except -1:
        """Run a list of one or more ResizedJobs, and fill their margins, in any order."""
        raise NotImplementedError

    def temporary_copy(self, Tensor source not None):
        """Return a row-major copy of a host array in this device's working memory."""
        cdef Tensor copy = self.allocate_temporary(&source.axes, source.dtype)
        run_unary(self, casting(source.dtype, source.dtype, False), copy, source, True)
        return copy

    cpdef Tensor find_range(self, Program program, tuple inputs, tuple axes, bytes numbers):
        """Run a Program that ends in Range, and return the lowest and the highest value on a new last axis.

        The first input is reduced over `axes`, a sorted tuple, and any other broadcasts to it. `numbers` holds the
        float32 values of any Number steps. The result leaves out the reduced axes and every axis of extent 1, and an
        empty result keeps just one empty axis. That leaves room for the axes that a backend adds, at any rank.
        """
        raise NotImplementedError


cdef int run_job(Backend backend, Program program, Job* job) except -1:
    """Run any element-wise job, which may be changed.

    This deals with what backends need not know of: empty jobs, inputs in foreign byte order, and complex operands of a
    Program for real numbers.
    """
    if count_job_elements(job) == 0:
        return 0
    if job.swapped:
        program = with_swaps(program, job.swapped)
    if job.itemsize[OUT] != program.result.itemsize:
        split_into_parts(job, program)
    return backend.run(program, job)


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


cdef int run_unary(Backend backend, Program program, Tensor out, Tensor source, bint is_new) except -1:
    """Run a program of one input, which broadcasts to `out`. `is_new` says that `out` has just been allocated."""
    cdef Job job
    start_job(&job, out)
    add_input(&job, source)
    job.may_stream = not is_new
    return run_job(backend, program, &job)


def code_blocks(
    Backend backend not None, Program program not None, tuple operands not None, int format, bint encodes,
    bint rounds_up, bint is_new,
):
    """Encode values into the block format whose index is `format`, or decode them from it.

    `operands` are the Tensors that `BlockWork` lists. They share all axes but the last, which lies within a block.
    `program` casts the elements to the format's values, or from them. `encodes` and `rounds_up` are as in `BlockWork`,
    and `is_new` says that the output has just been allocated.
    """
    cdef Job job
    cdef BlockWork work
    cdef int operand
    start_job(&job, operands[0])
    for tensor in operands[1:]:
        add_input(&job, <Tensor?>tensor)
    job.may_stream = not is_new
    work.format = format
    work.encodes = encodes
    work.rounds_up = rounds_up
    work.elements = block_formats[format].elements
    work.bytes = block_formats[format].bytes

    # Move the last axis from the job to `work`, so that each element of the job is one block.
    job.ndim -= 1
    for operand in range(BLOCK_OPERANDS):
        work.strides[operand] = job.axes[job.ndim].strides[operand]
    simplify_axes(&job, SOURCE if encodes else OUT)
    if job.swapped:
        program = with_swaps(program, job.swapped)
    backend.run_blocks(program, &job, &work)
