cimport cython
from libc.stdint cimport int64_t

from .._runtime.devices cimport Device
from .._runtime.streams cimport Event


@cython.final
cdef class PinnedBlock:
    cdef Device device  # It was allocated in this device's context, but any device may use it.
    cdef char* address  # It is NULL once the block has been freed.
    cdef int64_t size
    cdef list fences  # After these, no GPU can be using it. It has none until it is dropped and fenced.


cdef enum:
    SLOT_BYTES = 2 << 20
    MAX_SLOTS = 32


@cython.final
cdef class Slot:
    cdef char* address  # The slot's SLOT_BYTES lie in `block` or in `pageable`.
    cdef PinnedBlock block  # It is None if all the pinned slots were taken.
    cdef bytearray pageable  # This ordinary memory is then used instead.
    cdef Event event  # This ends the last copy from or to the slot.


cdef int64_t pinned_bytes() noexcept
cdef int free_dropped_blocks(int64_t kept_bytes) except -1
cdef bint is_pinned(const char* address, int64_t nbytes) except -1
cdef int take_slots(list slots, Device device, int wanted, int needed) except -1
cdef int give_back_slots(list slots) except -1
cdef int free_idle_slots() except -1
