"""A bounded set of pinned staging buffers, called slots, through which pageable memory crosses the bus.

All threads and devices share them.
"""
cimport cython

from .._runtime.events cimport new_event
from .pinned cimport pin, unpin

cdef list idle = []  # oldest first; their last copies may still be under way
cdef int slot_count = 0  # of pinned slots, whether idle or taken


@cython.no_gc
cdef class Slot:
    """One staging buffer."""


cdef int take_slots(list slots, Device device, int wanted, int needed) except -1:
    """Append up to `wanted` slots to `slots`, and at least `needed`. Give them back afterwards, even after an error.

    It never waits for another thread's slots: if too few pinned ones are free, the rest are in pageable memory.
    """
    cdef Slot slot
    # Finished slots come first and then new ones, so that one stalled stream does not hold up the others.
    for slot in idle.copy():
        if len(slots) < wanted and slot.event.has_finished() and slot in idle:
            idle.remove(slot)
            slots.append(slot)
    while len(slots) < wanted and slot_count < MAX_SLOTS:
        slots.append(new_slot(device, pinned=True))
    while len(slots) < wanted and idle:
        slots.append(idle.pop(0))
    while len(slots) < needed:
        slots.append(new_slot(device, pinned=False))
    for slot in slots:
        if slot.event.device is not device:  # an event can only be recorded on its own device
            slot.event.wait_on_host()
            slot.event = finished_event(device)
    return 0


cdef Event finished_event(Device device):
    """Return a new event that counts as done."""
    cdef Event event = new_event(device)
    event.done = True
    return event


cdef Slot new_slot(Device device, bint pinned):
    """Allocate a slot, in pinned or in pageable memory."""
    global slot_count
    cdef Slot slot = Slot.__new__(Slot)
    slot.event = finished_event(device)
    if not pinned:
        slot.pageable = bytearray(SLOT_BYTES)
        slot.address = slot.pageable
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
    """Make the pinned ones among `slots` idle again."""
    idle.extend([slot for slot in slots if (<Slot>slot).block is not None])
    return 0


cdef int free_idle_slots() except -1:
    """Wait for the last copy of each idle slot, and free it."""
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
