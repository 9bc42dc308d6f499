"""Makes a child of `multiprocessing` wait at its exit until the batches that it has sent are loaded.

A receiver opens a shared memory segment through its sender's descriptor, so it cannot once the sender has gone.
"""

import gc
import multiprocessing
import os
import sys
import threading
import time
from multiprocessing import util

from .segment_pool import SegmentPool

# The wait ends after this long with no handle loaded. Some never are, as when the rest of a message fails to pickle.
TIMEOUT_SECONDS = 600
_POLL_SECONDS = 0.01
_AFTER_QUEUES = -10  # a queue's thread, which may still be sending, is joined at priority -5


def wait_at_exit(pool: SegmentPool) -> None:
    """Arrange the wait in this process, and in each child that is forked from it.

    The first sending would be too late for that, because a queue's thread may send when the exit is under way.
    """
    _register(pool)
    util.register_after_fork(pool, _register)  # a child starts by forgetting its parent's finalizers


def _register(pool: SegmentPool) -> None:
    """Have `multiprocessing` call `_wait_for_loads` when this process exits."""
    util.Finalize(None, _wait_for_loads, args=(pool, os.getppid()), exitpriority=_AFTER_QUEUES)


def _wait_for_loads(pool: SegmentPool, first_parent_id: int) -> None:
    """Wait until this child's handles are all loaded, its parent has gone, or the time is up."""
    parent = multiprocessing.parent_process()
    if parent is None or _is_data_loader_worker():
        return
    pool.stop_sending()  # what some other thread sends from now on travels inline
    if not pool.senders_of_unloaded():
        return
    cancelled = _threads_of_cancelled_queues()
    last_count = 0
    deadline = 0.0
    while True:
        count = sum(sender not in cancelled for sender in pool.senders_of_unloaded())
        if count == 0:
            return
        if count != last_count:
            last_count = count
            deadline = time.monotonic() + TIMEOUT_SECONDS
        # `is_alive` is not enough: it watches a pipe, which the parent's later forks hold open too.
        parent_has_gone = not parent.is_alive() or os.getppid() != first_parent_id
        if parent_has_gone or time.monotonic() > deadline:
            return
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
