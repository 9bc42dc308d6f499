"""Where a Packed's buffer lives, and how it goes through `multiprocessing`.

It goes as a *handle* to a *segment* of shared memory if it can, and otherwise *inline*, as bytes in the pipe.

Every Packed is made here, so `multiprocessing` knows of the class before it meets one, and is not imported until then.
"""

import errno
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .._array import hooks
from .._array.tensor import empty
from .._nests.packed import LARGE_BATCH_BYTES, Packed, packed_in
from .._ops.convert import convert
from . import segments
from .exiting import wait_at_exit
from .receivers import route_for_handle
from .segment_pool import POOL, Lease, Route

_issued: ContextVar[list[segments.Handle]] = ContextVar("issued")  # the handles in the message that is being pickled
_dump = ForkingPickler.dump


class _LocalStorage:
    """The Storage of a buffer that is in this process. With a `lease`, a segment holds the same bytes."""

    def __init__(self, memory: memoryview, lease: Lease | None = None) -> None:
        self.memory, self.lease, self.nbytes = memory, lease, memory.nbytes

    def open(self, name: str) -> memoryview:
        self.lease = None  # writes do not reach the segment, so from now on it may be out of date
        return self.memory

    def reduce_for_process(self) -> tuple[Any, ...]:
        """Return a handle if the receiver is sure to be able to load it, and otherwise the bytes."""
        route = route_for_handle() if self.nbytes >= LARGE_BATCH_BYTES and segments.can_share() else None
        handle = None if route is None else self.issue_handle(route)
        if handle is None:
            return hooks.load_inline, (bytes(self.memory),)
        _issued.get([]).append(handle)
        return hooks.load_handle, tuple(handle)

    def issue_handle(self, route: Route) -> segments.Handle | None:
        """Return a handle to the buffer's own segment, or else to a copy in a new one, or else None."""
        lease = self.lease
        handle = None if lease is None else POOL.issue_handle(lease, route)
        if handle is None:
            lease = _write_to_segment(self.nbytes, self.copy_to)
            if lease is not None:
                handle = POOL.issue_handle(lease, route)
        return handle

    def copy_to(self, memory: memoryview) -> None:
        """Copy the buffer to `memory`. `convert` does that on the thread pool."""
        convert(self.memory, out=memory)


class _UnloadedStorage:
    """The Storage of a buffer whose handle could not be loaded.

    Each use tries again, as a lack of descriptors or memory may pass.
    """

    def __init__(self, handle: segments.Handle) -> None:
        self.handle, self.nbytes = handle, handle.nbytes
        self.loaded: _LocalStorage | None = None
        self.lock = threading.Lock()  # a handle loads only once

    def load(self) -> _LocalStorage:
        """Return the buffer's storage in this process, or raise OSError if the handle still cannot be loaded."""
        with self.lock:
            if self.loaded is None:
                self.loaded = _LocalStorage(segments.load(self.handle))
            return self.loaded

    def open(self, name: str) -> memoryview:
        try:
            return self.load().open(name)
        except OSError as error:
            raise _load_failure(name, self.handle, error) from error

    def reduce_for_process(self) -> tuple[Any, ...]:
        with suppress(OSError):
            return self.load().reduce_for_process()
        return hooks.load_handle, tuple(self.handle)  # An error here would end in a queue's thread, and reach nobody.


def _load_failure(name: str, handle: segments.Handle, error: OSError) -> Exception:
    """Return the error for a batch that cannot be had."""
    batch = f"{name} is a batch of {handle.nbytes} bytes from process {handle.process}"
    if error.errno == errno.ENOMEM:
        return MemoryError(f"{batch}, which there is no room to map; drop some batches, and try again")
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return BufferError(f"{batch}, which takes two free descriptors to map; close some files, and try again")
    return BufferError(
        f"{batch}, and is gone or out of reach ({error.strerror}). Its sender must live until it is received, on the "
        "same machine, as the same user and in the same process namespace; otherwise send pickle.dumps(packed)"
    )


def _write_to_segment(nbytes: int, write: Callable[[memoryview], None]) -> Lease | None:
    """Have `write` fill a segment, and return its lease. Return None if the batch is small or no segment can be had."""
    leased = POOL.lease(nbytes) if nbytes >= LARGE_BATCH_BYTES else None
    if leased is None:
        return None
    lease, writable = leased
    write(writable)
    return lease


def from_writer(nbytes: int, write: Callable[[memoryview], None]) -> Packed:
    """Return a Packed whose new buffer has been filled by `write`."""
    lease = _write_to_segment(nbytes, write)
    if lease is not None:
        return packed_in(_LocalStorage(lease.memory, lease))
    memory = empty(nbytes, "uint8").as_bytes()
    write(memory)
    return from_bytes(memory)


def from_bytes(memory: memoryview) -> Packed:
    """Return a Packed that shares a finished buffer."""
    return packed_in(_LocalStorage(memory))


def from_handle(fields: tuple[Any, ...]) -> Packed:
    """Return the Packed for a handle, even if its batch is gone: an error while unpickling would hang a Pool."""
    handle = segments.Handle(*fields)
    try:
        return from_bytes(segments.load(handle))
    except OSError:
        return packed_in(_UnloadedStorage(handle))


def _reduce_for_process(packed: Packed) -> tuple[Any, ...]:
    return packed._storage.reduce_for_process()


def _dump_or_withdraw(pickler: ForkingPickler, message: object) -> None:
    """Pickle a message as `ForkingPickler.dump` does. If that fails, take back the handles that were put in it.

    Nobody will load those, so a child would wait for them for ever. A reducer cannot see that a later object fails.
    """
    issued: list[segments.Handle] = []
    outer = _issued.set(issued)
    try:
        _dump(pickler, message)
    except BaseException:
        for handle in issued:
            POOL.withdraw(handle)
        raise
    finally:
        _issued.reset(outer)


ForkingPickler.register(Packed, _reduce_for_process)
if sys.platform == "linux":  # elsewhere no segment is ever sent
    ForkingPickler.dump = _dump_or_withdraw  # type: ignore[assignment, method-assign]
    wait_at_exit(POOL)
