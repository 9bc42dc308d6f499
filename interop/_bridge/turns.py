"""Makes the calls of bridged torch functions take turns.

`torch.func.functional_call` swaps a module's parameters in place, and XLA runs callbacks on several threads. Two
bridges may use one module, so a single lock covers them all.

Ctrl-C may raise between any two Python calls. So only the lock itself knows who holds it, and only a `with` statement
on the lock takes it for a turn: a context manager written in Python could be left holding it.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from .._system.processes import call_in_forked_children

_T = TypeVar("_T")

_lock = threading.RLock()  # is never taken twice, but unlike a Lock it refuses to be released by another thread


def take_turn(function_lock: "threading.RLock", work: Callable[..., _T], *arguments: Any) -> _T:
    """Return `work(*arguments)`, which runs a torch function. `function_lock` stays held while it lets others run."""

    def work_with_locks() -> _T:
        with function_lock, _lock:
            return work(*arguments)

    return letting_others_run(work_with_locks)


def letting_others_run(work: Callable[..., _T], *arguments: Any) -> _T:
    """Return `work(*arguments)`, for which this thread gives up its turn if it has one.

    A torch function that calls another bridge needs this: what it waits for may be a torch function on another thread.
    """
    lock, had_turn = _lock, True
    try:
        try:
            lock.release()
        except RuntimeError:
            had_turn = False
        return work(*arguments)
    finally:
        if had_turn:
            lock.acquire()


def _forget_other_threads() -> None:
    """Make a new lock in a forked child, where the thread that held the old one may not exist."""
    global _lock
    _lock = threading.RLock()


call_in_forked_children(_forget_other_threads)
