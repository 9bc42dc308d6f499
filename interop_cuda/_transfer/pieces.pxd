from interop._device cimport Job

from .._runtime.streams cimport StreamRef


cdef int stage_upload(StreamRef stream, Job* job, void* context) except -1
cdef int stage_download(StreamRef stream, Job* job, void* context) except -1
