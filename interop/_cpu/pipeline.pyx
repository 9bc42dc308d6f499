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
    for index, (call, slots) in enumerate(chosen):
        stage = &pipeline.stages.items[index]
        stage.kernel, stage.params.format = KERNEL_IDS[call.kernel], (<DType>call.format).format
        for place, slot in enumerate(slots):  # an input that the kernel does not read stays at slot 0
            stage.slots[place] = slot or 0
        memcpy(&stage.params.within, <const char*><bytes>call.within, len(call.within))
        memcpy(&stage.params.vanishing, <const char*><bytes>call.vanishing, len(call.vanishing))
    return pipeline
