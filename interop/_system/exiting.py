"""Makes a child of `multiprocessing` wait at its exit until its handles are loaded, since its segments end with it."""

import gc
import multiprocessing
import os
import sys
import threading
import time
from multiprocessing import util

from .segment_pool import SegmentPool

PATIENCE_SECONDS = 600  # with no load. Some handles are never loaded, as when the rest of a message fails to pickle.
_POLL_SECONDS = 0.01
_AFTER_QUEUES = -10  # a queue's thread, which may still be sending, is joined at priority -5


def wait_at_exit(pool: SegmentPool) -> None:
    """Arrange the wait in this process, and in each child that is forked from it.

    The first sending would be too late for that, because a queue's thread may send when the exit is under way.
    """
    _register(pool)
    util.register_after_fork(pool, _register)  # a child starts by forgetting its parent's finalizers


def _register(pool: SegmentPool) -> None:
    util.Finalize(None, _wait_for_loads, args=(pool, os.getppid()), exitpriority=_AFTER_QUEUES)


def _wait_for_loads(pool: SegmentPool, first_parent_id: int) -> None:
    parent = multiprocessing.parent_process()
    if parent is None or _is_data_loader_worker():
        return
    pool.stop_sending()  # what some other thread sends from now on travels inline
    if not pool.senders_of_unloaded():
        return
    cancelled = _threads_of_cancelled_queues()
    last_count, deadline = 0, 0.0
    while count := sum(sender not in cancelled for sender in pool.senders_of_unloaded()):
        if count != last_count:
            last_count, deadline = count, time.monotonic() + PATIENCE_SECONDS
        # `is_alive` watches a pipe, which the parent's later forks hold open too.
        if time.monotonic() > deadline or not parent.is_alive() or os.getppid() != first_parent_id:
            return
        time.sleep(_POLL_SECONDS)


def _is_data_loader_worker() -> bool:
    """Say whether this is a worker of torch's. It exits only when its loader wants no more of its batches."""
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
