from interop._device cimport BlockWork, Job, Program

from ._runtime.streams cimport Queue


cdef int code_on_device(Queue queue, Program program, Job* job, const BlockWork* work) except -1
