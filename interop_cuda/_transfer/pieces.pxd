from interop._device cimport Job

from .._runtime.streams cimport Queue


# Each is a Work for `submit`. Its context is the Program that the host runs on each piece.
cdef int stage_upload(Queue queue, Job* job, void* context) except -1
cdef int stage_download(Queue queue, Job* job, void* context) except -1
