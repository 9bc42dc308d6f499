"""Finds out whether this process will still be there when the message that it is pickling is loaded.

Only then may the message hold a handle. `multiprocessing` tells a reducer nothing of where a message goes, so this
looks at what has called the pickler.
"""

import inspect
import os
import socket
import stat
import threading
import weakref
from contextlib import suppress
from multiprocessing import process, reduction
from multiprocessing.connection import Connection
from types import FrameType

from .exiting import has_hung_up, is_child, parent_has_gone
from .segment_pool import Route

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC, among the flags in /proc/self/stat
_FLAGS_FIELD = 6  # counted from the one after the command's name


def route_for_handle() -> Route | None:
    """Return the route of the message that is being pickled, or None if this process may end before that is loaded."""
    caller = _caller_of_pickler()
    if caller is None or not caller.f_globals.get("__name__", "").startswith(("multiprocessing.", "concurrent.")):
        return threading.current_thread()  # A program that calls the pickler itself also carries the handle itself.
    connection = caller.f_locals["self"] if caller.f_code is Connection.send.__code__ else None
    if not _can_stay(connection):
        return None
    return threading.current_thread() if connection is None else weakref.ref(connection)


def _can_stay(connection: "Connection[object, object] | None") -> bool:
    """Say whether this process is known to outlive the loading of a message. A queue's has no `connection`."""
    if connection is not None and has_hung_up(connection):
        return False  # The write will fail, and nobody would take the handle back.
    if connection is not None and _has_address(connection):
        return False  # Any process may be at the other end, on any machine.
    if is_child():
        return not parent_has_gone()  # It waits at its exit.

    # Any other process waits for the children that `multiprocessing` has started, and for nobody else.
    if connection is not None and os.get_inheritable(connection.fileno()):
        return False  # `Pipe` makes no such descriptor, so it has come from the program that started this one.
    return _has_children() or _is_alone()


def _caller_of_pickler() -> FrameType | None:
    """Return the frame that has called `dumps` or `dump` of `multiprocessing.reduction`, or None."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals is not vars(reduction):
        frame = frame.f_back
    return None if frame is None else frame.f_back


def _has_address(connection: "Connection[object, object]") -> bool:
    """Say whether a connection is a socket with an address, as those of a `Listener`, `Client` or manager are."""
    if not stat.S_ISSOCK(os.fstat(connection.fileno()).st_mode):
        return False
    # Without SOCK_NONBLOCK in its type, a socket would apply any default timeout, and so change the descriptor's mode.
    endpoint = socket.SocketType(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=connection.fileno())
    try:
        return bool(endpoint.getsockname() or endpoint.getpeername())
    except OSError:  # It is not connected, so sending will fail anyway.
        return True
    finally:
        endpoint.detach()


def _has_children() -> bool:
    """Say whether this process has children from `multiprocessing` that are yet to be joined.

    `active_children` would reap them, and from a queue's thread that can take an exit code away from `join`. If these
    private names go, batches merely travel as bytes.
    """
    children = list(getattr(process, "_children", ()))
    return any(getattr(child, "_parent_pid", None) == os.getpid() for child in children)


def _is_alone() -> bool:
    """Say whether no other process can hold this one's pipes, since it has no child and is not a fork itself."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # This neither waits nor reaps.
    except ChildProcessError:
        with suppress(OSError), open("/proc/self/stat", "rb") as file:
            return not int(file.read().rpartition(b")")[2].split()[_FLAGS_FIELD]) & _FORKED_WITHOUT_EXEC
    return False
