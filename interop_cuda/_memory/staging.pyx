"""A bounded stock of pinned slots, shared by all threads and devices, through which pageable memory crosses the bus."""
cimport cython

from .._runtime.events cimport new_event
from .pinned cimport pin, unpin

cdef list idle = []  # oldest first; their last copies may still be under way
cdef int slot_count = 0


@cython.no_gc
cdef class Slot:
    pass


cdef int take_slots(list slots, Device device, int wanted, int needed) except -1:
    """Fills `slots`, which must be given back even after an error. No call waits for another thread's slots."""
    cdef Slot slot
    # Finished slots come first and then new ones, so that one stalled stream does not hold up the others.
    for slot in idle.copy():
        if len(slots) < wanted and slot.event.has_finished() and slot in idle:
            idle.remove(slot)
            slots.append(slot)
    while len(slots) < wanted and slot_count < MAX_SLOTS:
        slots.append(new_slot(device, True))
    while len(slots) < wanted and idle:
        slots.append(idle.pop(0))
    while len(slots) < needed:
        slots.append(new_slot(device, False))
    for slot in slots:
        if slot.event.device is not device:
            slot.event.wait_on_host()
            slot.event = finished_event(device)
    return 0


cdef Event finished_event(Device device):
    cdef Event event = new_event(device)
    event.done = True
    return event


cdef Slot new_slot(Device device, bint pinned):
    global slot_count
    cdef Slot slot = Slot.__new__(Slot)
    slot.event = finished_event(device)
    if not pinned:
        slot.stopgap = bytearray(SLOT_BYTES)
        slot.address = slot.stopgap
        return slot
    slot_count += 1
    try:
        slot.block = pin(device, SLOT_BYTES)
    except BaseException:
        slot_count -= 1
        raise
    slot.address = slot.block.address
    return slot


cdef int give_back_slots(list slots) except -1:
    idle.extend([slot for slot in slots if (<Slot>slot).block is not None])
    return 0


cdef int free_idle_slots() except -1:
    global slot_count
    cdef Slot slot
    while idle:
        slot = idle.pop()
        try:
            slot.event.synchronize()
            unpin(slot.block)
        finally:
            if slot.block.address:
                idle.append(slot)
            else:
                slot_count -= 1
    return 0
