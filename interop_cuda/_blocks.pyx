"""Block formats on a GPU, which must be entered. Of the operands, only a global scale may be on the host."""
from libc.stdint cimport int64_t

from interop._device cimport BLOCK_OPERANDS, Axis, start_axis

from ._jit.launch cimport start_kernel
from ._jit.shapes cimport MAX_CONSTANT_BYTES, Launch, choose_blocks, describe_launch
from ._memory.ordering cimport await_job, note_job
from ._runtime.streams cimport Queue
from ._transfer.operands cimport place_inputs


cdef int code_on_device(Workspace space, Program program, Job* job, const BlockWork* work) except -1:
    cdef char constants[MAX_CONSTANT_BYTES]
    cdef Launch launch
    cdef int operand, mask = 0
    cdef Queue queue = space.queue
    place_inputs(space, job, constants, &mask, False, False)
    cdef Axis* within = &job.axes[job.ndim]
    job.ndim += 1
    start_axis(within, work.elements)
    for operand in range(BLOCK_OPERANDS):
        within.strides[operand] = work.strides[operand]
    describe_launch(&launch, job, mask, False)
    choose_blocks(&launch, work)
    cdef int64_t since = await_job(queue, job)
    try:
        return start_kernel(queue, program, &launch, constants)
    finally:
        note_job(queue, job, since, 0)
