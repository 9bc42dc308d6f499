"""Anonymous shared memory on Linux. Elsewhere `can_share` is false, and nothing else here may be used.

A *segment* is a file from `memfd_create`, which its sender keeps open. It holds a page of tickets, and then one batch.
A *ticket* is a random number that stands for one sending, from then until its `Handle` is loaded. Whoever maps the
batch holds a shared `flock` on the file. That lock lasts as long as the mapping, in forked children too, and the kernel
drops it when a process is killed. So a segment may be written again once it has neither a ticket nor a lock.
"""

import contextlib
import ctypes
import errno
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from .._cpu.files import MappedFile

if sys.platform == "linux":
    import fcntl
    import resource

    # For `prctl`, and for `memfd_create`, which conda's builds of Python leave out of `os`.
    _libc = ctypes.CDLL(None, use_errno=True)

HEADER_BYTES = 4096
TICKET_BYTES = 8
_NO_TICKET = bytes(TICKET_BYTES)
_NO_TICKETS = bytes(HEADER_BYTES)
_PR_GET_DUMPABLE = 3
_MFD_CLOEXEC = 1


class Handle(NamedTuple):
    """What another process needs to map a batch, once."""

    process: int  # the sender's process id
    descriptor: int  # of the segment, in the sender
    inode: int  # of the segment, which shows that the descriptor has not been reused for another file
    nbytes: int  # the size of the batch
    slot: int  # the ticket's offset in the header
    ticket: bytes  # what that slot holds until this handle is loaded


def can_share() -> bool:
    """Say whether other processes could open this one's segments.

    They open them through its folder in `/proc`, which is closed if the process is not dumpable, as after `setuid`.
    """
    return sys.platform == "linux" and hasattr(_libc, "memfd_create") and _libc.prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) == 1


def descriptor_limit() -> int:
    """Return how many descriptors this process may have open."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class Segment:
    """The sender's side of a segment with room for `capacity` bytes. Whatever the system refuses is an OSError."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._reserved = 0  # how many bytes of the batch the system has set pages aside for
        descriptor = _libc.memfd_create(b"interop.pack", _MFD_CLOEXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._file = open(descriptor, "r+b", buffering=0)  # noqa: SIM115 (`close` closes it)
        try:
            self._file.truncate(HEADER_BYTES + capacity)
            self._inode = os.fstat(self._file.fileno()).st_ino
            self._mapping = memoryview(MappedFile(self._file, HEADER_BYTES + capacity, shared=True))
        except BaseException:
            self._file.close()
            raise

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._file.closed

    def close(self) -> None:
        """Let go of the segment. It lives on for as long as any process maps it."""
        self._file.close()
        self._mapping = memoryview(b"")

    def reserve(self, nbytes: int) -> memoryview:
        """Return the first `nbytes` of the batch, to be written."""
        if nbytes > self._reserved:  # Writing to a page that the system cannot provide would be a SIGBUS.
            os.posix_fallocate(self._file.fileno(), 0, HEADER_BYTES + nbytes)
            self._reserved = nbytes
        return self._mapping[HEADER_BYTES : HEADER_BYTES + nbytes]

    def map_batch(self, nbytes: int) -> memoryview:
        """Map and lock the batch by the same path as a receiver, which also shows that this path works."""
        with _open_locked(os.getpid(), self._file.fileno(), self._inode) as file:
            return _map_batch(file, nbytes)

    def issue_handle(self, nbytes: int) -> Handle | None:
        """Write a new ticket and return its handle, or None if the header is full."""
        slot = next((slot for slot, ticket in self._slots() if ticket == _NO_TICKET), None)
        if slot is None:
            return None
        # It is never zero, even while it is half cleared.
        ticket = bytes(byte | 1 for byte in os.urandom(TICKET_BYTES))
        self._mapping[slot : slot + TICKET_BYTES] = ticket
        return Handle(os.getpid(), self._file.fileno(), self._inode, nbytes, slot, ticket)

    def withdraw(self, handle: Handle) -> None:
        """Clear the ticket of a handle that will never be loaded, if it is this segment's."""
        place = slice(handle.slot, handle.slot + TICKET_BYTES)
        if handle.inode == self._inode and self._mapping[place] == handle.ticket:
            self._mapping[place] = _NO_TICKET

    def has_tickets(self) -> bool:
        """Say whether any handle is yet to be loaded."""
        return self._mapping[:HEADER_BYTES].tobytes() != _NO_TICKETS

    def taken_slots(self) -> list[int]:
        """List the slots whose handles are yet to be loaded."""
        if not self.has_tickets():
            return []
        return [slot for slot, ticket in self._slots() if ticket != _NO_TICKET]

    def is_mapped(self) -> bool:
        """Say whether any process maps the batch. Ask only if there is no ticket, or a receiver could be shut out."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
        fcntl.flock(self._file, fcntl.LOCK_UN)
        return False

    def _slots(self) -> Iterator[tuple[int, bytes]]:
        """Iterate over the offset and the contents of each slot in the header."""
        header = self._mapping[:HEADER_BYTES].tobytes()
        return ((slot, header[slot : slot + TICKET_BYTES]) for slot in range(0, HEADER_BYTES, TICKET_BYTES))


def load(handle: Handle) -> memoryview:
    """Map a handle's batch copy-on-write, and clear its ticket. After an OSError, the ticket is as it was."""
    if sys.platform != "linux":
        raise OSError(errno.ENOENT, "it was sent from another machine")
    with _open_locked(handle.process, handle.descriptor, handle.inode) as file:
        if os.pread(file.fileno(), TICKET_BYTES, handle.slot) != handle.ticket:
            raise OSError(errno.ESTALE, "its handle has been loaded before")
        memory = _map_batch(file, handle.nbytes)
        with contextlib.suppress(OSError):  # The batch is here, and a ticket that is left only holds up its sender.
            os.pwrite(file.fileno(), _NO_TICKET, handle.slot)
        return memory


@contextlib.contextmanager
def _open_locked(process: int, descriptor: int, inode: int) -> Iterator[BinaryIO]:
    """Open a process's segment anew, with a shared lock."""
    # The number may by now stand for a pipe or a device, which merely opening could disturb. O_PATH opens nothing.
    path = os.open(f"/proc/{process}/fd/{descriptor}", os.O_PATH)
    try:
        own_path = f"/proc/self/fd/{path}"
        if os.fstat(path).st_ino != inode or not os.readlink(own_path).startswith("/memfd:interop.pack"):
            raise OSError(errno.ESTALE, "its sender no longer holds it")
        with open(own_path, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            yield file
    finally:
        os.close(path)


def _map_batch(file: BinaryIO, nbytes: int) -> memoryview:
    """Return a copy-on-write mapping of the batch in an open segment."""
    return memoryview(MappedFile(file, HEADER_BYTES + nbytes))[HEADER_BYTES:]
