"""The table of block formats, and the job of coding one."""
from .._array.tensor cimport Tensor
from .._kernels.declarations cimport BLOCK_FORMAT_COUNT, block_formats
from .backend cimport Backend
from .job cimport BLOCK_OPERANDS, OUT, SOURCE, BlockWork, Job, add_input, simplify_axes, start_job
from .program cimport Program, with_swaps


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
