"""Each Program's chain of kernels, in the form that the engine runs. A chain is made once and never freed."""
cimport cython
from libc.string cimport memcpy

from .._array.dtype cimport DType

from .lowering import lower
from .runtime import KERNEL_IDS

cdef list pipelines = []


@cython.final
@cython.internal
cdef class Pipeline:
    cdef Stages stages


cdef const Stages* stages_for(Program program, bint across) except NULL:
    cdef Py_ssize_t index = 2 * program.serial + across
    if index >= len(pipelines) or pipelines[index] is None:
        pipeline = build_pipeline(program, across)
        with cython.critical_section(pipelines):
            pipelines.extend([None] * (index + 1 - len(pipelines)))
            if pipelines[index] is None:  # another thread may be running the one that it built meanwhile
                pipelines[index] = pipeline
    return &(<Pipeline>pipelines[index]).stages


cdef Pipeline build_pipeline(Program program, bint across):
    cdef Pipeline pipeline = Pipeline.__new__(Pipeline)
    cdef Stage* stage
    chosen = lower(program, across)
    assert len(chosen) <= MAX_STAGES
    pipeline.stages.count, pipeline.stages.copies = len(chosen), not program.steps
    for index, (kernel, slot, dtype, constants) in enumerate(chosen):
        stage = &pipeline.stages.items[index]
        stage.kernel, stage.input, stage.params.format = KERNEL_IDS[kernel], slot, (<DType>dtype).format
        set_constants(&stage.params, kernel, constants)
    return pipeline


cdef int set_constants(Params* params, str kernel, tuple constants) except -1:
    if kernel == "clamp_float32":
        params.within.float32[0], params.within.float32[1] = -constants[0], constants[0]
    elif kernel == "clamp_float64":
        params.within.float64[0], params.within.float64[1] = -constants[0], constants[0]
    elif "_within" in kernel:
        params.within.int64[0], params.within.int64[1] = constants
    elif kernel.startswith("survey"):
        memcpy(&params.within, <const char*><bytes>constants[0], len(constants[0]))
        memcpy(&params.vanishing, <const char*><bytes>constants[1], len(constants[1]))
    return 0
