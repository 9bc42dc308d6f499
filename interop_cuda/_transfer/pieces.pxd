from interop._device cimport Job, Program

from .._runtime.streams cimport Queue


cdef int stage_job(Queue queue, Program program, Job* job, int on_device) except -1
