"""Makes a child of `multiprocessing` wait at its exit until the batches that it has sent are loaded.

A receiver opens a shared memory segment through its sender's descriptor, so it cannot once the sender has gone.
"""

import gc
import multiprocessing
import os
import select
import sys
import threading
import time
from multiprocessing import util
from typing import Any

from .segment_pool import Route, SegmentPool

_POLL_SECONDS = 0.01
_AFTER_QUEUES = -10  # a queue's thread, which may still be sending, is joined at priority -5

_first_ids = (0, 0)  # of this process and its parent, from when the wait was arranged


def wait_at_exit(pool: SegmentPool) -> None:
    """Arrange the wait in this process, and in each child that is forked from it.

    The first sending would be too late for that, because a queue's thread may send when the exit is under way.
    """
    if util.is_exiting():  # A thread has outlived the finalizers, so it is too late.
        pool.stop_sending()
    _register(pool)
    util.register_after_fork(pool, _register)  # A child starts by forgetting its parent's finalizers.


def _register(pool: SegmentPool) -> None:
    """Have `multiprocessing` call `_wait_for_loads` when this process exits."""
    global _first_ids
    _first_ids = os.getpid(), os.getppid()
    util.Finalize(None, _wait_for_loads, args=(pool,), exitpriority=_AFTER_QUEUES)


def is_child() -> bool:
    """Say whether `multiprocessing` has started this very process. One from a plain `os.fork` runs no finalizers."""
    return multiprocessing.parent_process() is not None and os.getpid() == _first_ids[0]


def parent_has_gone() -> bool:
    """Say whether the parent of this child has ended."""
    parent = multiprocessing.parent_process()
    # `is_alive` is not enough: it watches a pipe, which the parent's later forks hold open too.
    return parent is None or not parent.is_alive() or os.getppid() != _first_ids[1]


def has_hung_up(connection: Any) -> bool:
    """Say whether a Connection, which may be None or closed, is known to have nobody left at its other end."""
    if connection is None or connection.closed:
        return False
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLHUP | select.POLLERR)
    return bool(poll.poll(0))


def _wait_for_loads(pool: SegmentPool) -> None:
    """Wait until this child's handles are all loaded or abandoned, or its parent has gone."""
    if not is_child() or _is_data_loader_worker():
        return
    pool.stop_sending()  # What some other thread sends from now on travels inline.
    if not pool.routes_of_unloaded():
        return
    cancelled = _threads_of_cancelled_queues()

    def is_abandoned(route: Route) -> bool:
        return route in cancelled if isinstance(route, threading.Thread) else has_hung_up(route())

    while not all(map(is_abandoned, pool.routes_of_unloaded())) and not parent_has_gone():
        time.sleep(_POLL_SECONDS)


def _is_data_loader_worker() -> bool:
    """Say whether this is a worker of a torch DataLoader, which exits only when no more batches are wanted."""
    loading = sys.modules.get("torch.utils.data")
    return loading is not None and loading.get_worker_info() is not None


def _threads_of_cancelled_queues() -> set[threading.Thread | None]:
    """Return the threads that feed the queues on which `cancel_join_thread` was called.

    Nothing lists a process's queues, and only their private attributes tell. If those go, the child merely waits.
    """
    queues = sys.modules.get("multiprocessing.queues")
    if queues is None:
        return set()
    return {
        getattr(candidate, "_thread", None)
        for candidate in gc.get_objects()
        if issubclass(type(candidate), queues.Queue) and getattr(candidate, "_joincancelled", False)
    }
