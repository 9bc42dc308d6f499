"""The pool of shared memory segments in which this process sends batches. It reuses them, and limits their number.

A segment is *pending* while its batch is yet to be sent or loaded, then *mapped* while some process still holds that
batch, and then *idle*, when it can take another.
"""

import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._system.processes import call_in_forked_children
from .segments import Handle, Segment, can_share, descriptor_limit

MAX_PENDING = 32  # with this many pending segments, a new batch gets none
MAX_MAPPED = 8  # mapped segments that are kept, in the hope that their batches will be dropped
MAX_IDLE = 4  # idle segments that are kept
DESCRIPTOR_SHARE = 4  # the pool takes at most one in this many of the descriptors that the process may have

# How a handle has left: through a Connection that the program writes to, or else from a thread such as a queue's.
Route: TypeAlias = weakref.ref[Any] | threading.Thread


@dataclass(eq=False)
class _Entry:
    """One segment in the pool, and the state of the batch that it holds."""

    segment: Segment
    unsent: "weakref.ref[Lease] | None" = None  # the lease of its batch, until that is first sent
    routes: dict[int, Route] = field(default_factory=dict)  # of the last handle that took each slot

    def is_pending(self) -> bool:
        """Say whether the batch is yet to be sent or loaded, so that the segment must stay open."""
        return (self.unsent is not None and self.unsent() is not None) or self.segment.has_tickets()


@dataclass(eq=False)
class Lease:
    """One batch's use of a segment."""

    entry: _Entry
    memory: memoryview  # a private mapping of the batch, whose lock keeps other batches out of the segment


class SegmentPool:
    """The segments of one process. Any thread may call its methods."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []  # the most recently leased is last
        self._lock = threading.Lock()
        self._is_sending = True

    def lease(self, nbytes: int) -> tuple[Lease, memoryview] | None:
        """Return a lease and the memory to write its batch to, or None if no segment can be had."""
        if not can_share():
            return None
        # Round up to a power of two, so that batches of similar sizes share segments. Unused pages cost nothing.
        capacity = 1 << (nbytes - 1).bit_length()
        with self._lock:
            try:
                entry = self._take(capacity)
                if entry is None:
                    return None
                writable = entry.segment.reserve(nbytes)
                lease = Lease(entry, entry.segment.map_batch(nbytes))
            except OSError:
                return None
            entry.unsent = weakref.ref(lease)
            return lease, writable

    def issue_handle(self, lease: Lease, route: Route) -> Handle | None:
        """Return a handle for one sending of a leased batch, or None if its segment can no longer serve for that."""
        entry = lease.entry
        with self._lock:
            if entry.segment.is_closed or not (self._is_sending and can_share()):
                return None
            handle = entry.segment.issue_handle(lease.memory.nbytes)
            if handle is not None:
                entry.unsent = None
                entry.routes[handle.slot] = route
            return handle

    def withdraw(self, handle: Handle) -> None:
        """Take back a handle that will never be loaded."""
        with self._lock:
            for entry in self._entries:
                entry.segment.withdraw(handle)

    def stop_sending(self) -> None:
        """Issue no more handles."""
        with self._lock:
            self._is_sending = False

    def routes_of_unloaded(self) -> list[Route]:
        """List the route of each handle that is yet to be loaded."""
        with self._lock:
            return [
                entry.routes[slot]
                for entry in self._entries
                for slot in entry.segment.taken_slots()
                if slot in entry.routes
            ]

    def reset_after_fork(self) -> None:
        """In a forked child, close the parent's segments. The batches that the child has inherited stay mapped."""
        for entry in self._entries:
            entry.segment.close()
        self._entries = []
        self._lock = threading.Lock()
        self._is_sending = True

    def _take(self, capacity: int) -> _Entry | None:
        """Return an idle or a new segment of this capacity, or None at a limit. Close any surplus segments."""
        idle: list[_Entry] = []
        mapped: list[_Entry] = []
        for entry in self._entries:
            if entry.is_pending():
                continue
            if entry.segment.is_mapped():
                mapped.append(entry)
            else:
                idle.append(entry)
        pending = len(self._entries) - len(idle) - len(mapped)

        chosen = next((entry for entry in reversed(idle) if entry.segment.capacity == capacity), None)
        spare = [entry for entry in idle if entry is not chosen]
        for entry in spare[:-MAX_IDLE] + mapped[:-MAX_MAPPED]:
            self._entries.remove(entry)
            entry.segment.close()

        if pending >= MAX_PENDING:
            return None
        if chosen is not None:
            self._entries.remove(chosen)
        elif len(self._entries) < descriptor_limit() // DESCRIPTOR_SHARE:
            chosen = _Entry(Segment(capacity))
        else:
            return None
        self._entries.append(chosen)
        return chosen


POOL = SegmentPool()
call_in_forked_children(POOL.reset_after_fork)
