cimport cython

from .._runtime.devices cimport Device
from .._runtime.events cimport Event
from .pinned cimport PinnedBlock


cdef enum:
    SLOT_BYTES = 2 << 20
    MAX_SLOTS = 32


@cython.final
cdef class Slot:
    cdef char* address  # of SLOT_BYTES, in one of the next two
    cdef PinnedBlock block  # None if all the pinned slots were taken
    cdef bytearray pageable  # the ordinary memory that is then used instead
    cdef Event event  # of the last copy from or to it


cdef int take_slots(list slots, Device device, int wanted, int needed) except -1
cdef int give_back_slots(list slots) except -1
cdef int free_idle_slots() except -1
