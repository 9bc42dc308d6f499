"""Makes the calls of bridged torch functions take turns.

`torch.func.functional_call` swaps a module's parameters in place, and XLA runs callbacks on several threads. Two
bridges may use one module, so a single lock covers them all.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from .._system.processes import call_in_forked_children

_lock = threading.Lock()
_holder: int | None = None  # the thread that has the lock
_NOTHING = nullcontext()


def _acquire() -> None:
    global _holder
    _lock.acquire()
    _holder = threading.get_ident()


def _release() -> None:
    global _holder
    _holder = None
    _lock.release()


@contextmanager
def turn(function_lock: AbstractContextManager[object]) -> Iterator[None]:
    """Run one call of a torch function. Its own `function_lock` stays held even while it lets others run."""
    with letting_others_run(), function_lock:
        _acquire()
        try:
            yield
        finally:
            _release()


def letting_others_run() -> AbstractContextManager[None]:
    """Return a context in which this thread gives up its turn, if it has one.

    A torch function that calls another bridge needs this: what it waits for may be a torch function on another thread.
    """
    return _released() if _holder == threading.get_ident() else _NOTHING


@contextmanager
def _released() -> Iterator[None]:
    _release()
    try:
        yield
    finally:
        _acquire()


def _forget_other_threads() -> None:
    """Free the lock in a forked child, where the thread that held it does not exist."""
    if _lock.locked() and _holder != threading.get_ident():
        _release()


call_in_forked_children(_forget_other_threads)
