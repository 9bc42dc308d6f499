cimport cython

from interop._device cimport Program

from .._runtime.devices cimport Device
from .._runtime.driver cimport Handle
from .._runtime.streams cimport StreamRef
from .launch_config cimport Variant


@cython.final
cdef class KernelAttempt:
    cdef Device device


cdef Handle kernel_for(StreamRef stream, Program program, Variant* variant) except? 0
cdef int unload_dropped(Device device) except -1
