cimport cython

from interop._device cimport Program

from .._runtime.devices cimport Device
from .._runtime.driver cimport Handle
from .._runtime.streams cimport Queue
from .launches cimport Variant


@cython.final
cdef class KernelAttempt:
    cdef Device device


cdef Handle kernel_for(Queue queue, Program program, Variant* variant) except? 0
cdef int unload_dropped(Device device) except -1
