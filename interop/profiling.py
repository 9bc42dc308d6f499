"""Named ranges of time, and the copies that the library makes in them."""

import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import _GeneratorContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ._array.allocation import set_copy_observer
from ._system.processes import call_in_forked_children

try:
    import nvtx as _nvtx
except ImportError:
    _nvtx = None

__all__ = ["Copy", "Profile", "Range", "annotate", "flatten_ranges", "record"]


class Range(NamedTuple):
    """One run of an annotated block. Times are `time.perf_counter` seconds; `parent` is an id, or None for a root."""

    id: int
    name: str
    parent: int | None = None
    start: float = 0.0
    end: float = 0.0
    process: int = 0
    thread: int = 0

    @property
    def duration(self) -> float:
        """The seconds taken, with those of the ranges inside."""
        return self.end - self.start


class Copy(NamedTuple):
    """One copy: the bytes written, why, and the full name of the range that it was made in, if any."""

    nbytes: int
    reason: str
    range: str | None


class Profile:
    """What `record` has collected: `ranges`, in the order of their starts, and `copies`. `str()` is a report."""

    def __init__(self) -> None:
        self.copies: list[Copy] = []
        self._ranges: dict[int, Range] = {}
        self._full_names: dict[int | None, str] = {}
        self._unfinished: set[int] = set()

    @property
    def ranges(self) -> list[Range]:
        """The ranges that began during the recording. One that outlasts it ends with it."""
        return list(self._ranges.values())

    @property
    def copied_bytes(self) -> int:
        """The bytes that all the copies wrote."""
        return sum(copy.nbytes for copy in self.copies)

    def __str__(self) -> str:
        lines = [
            f"{name}: {len(runs)} x, {sum(run.duration for run in runs) * 1e3:.3f} ms"
            for name, runs in flatten_ranges(self.ranges).items()
        ]
        sizes = defaultdict(list)
        for copy in self.copies:
            sizes[copy.reason if copy.range is None else f"{copy.reason} (in {copy.range})"].append(copy.nbytes)
        lines.append(f"copies: {len(self.copies)} x, {self.copied_bytes:,} bytes")
        lines += [f"  {cause}: {len(each)} x, {sum(each):,} bytes" for cause, each in sizes.items()]
        return "\n".join(lines)

    def _begin(self, run: Range) -> None:
        outer = self._full_names.get(run.parent)
        self._full_names[run.id] = run.name if outer is None else f"{outer}/{run.name}"
        self._ranges[run.id] = run._replace(parent=None) if outer is None else run
        self._unfinished.add(run.id)

    def _finish(self, range_id: int) -> None:
        if range_id in self._unfinished:
            self._unfinished.discard(range_id)
            self._ranges[range_id] = self._ranges[range_id]._replace(end=time.perf_counter())


_recording: tuple[Profile, ...] = ()
_recording_lock = threading.Lock()
_ids = itertools.count(1)
_innermost: ContextVar[Range | None] = ContextVar("innermost", default=None)


def annotate(name: str) -> _GeneratorContextManager[None]:
    """Name a `with` block, or as a decorator each call of a function, for `record` and, if it is installed, NVTX."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, as in annotate('load'), got {type(name).__name__}")
    return _annotated(name)


@contextmanager
def record() -> Iterator[Profile]:
    """Collect the ranges and the library's copies, on every thread of this process, during a `with` block."""
    profile = Profile()
    with _recording_lock:
        _set_recording((*_recording, profile))
    try:
        yield profile
    finally:
        with _recording_lock:
            _set_recording(tuple(other for other in _recording if other is not profile))
        for range_id in profile._unfinished.copy():
            profile._finish(range_id)


def flatten_ranges(ranges: Iterable[Range]) -> dict[str, list[Range]]:
    """Group ranges, in any order, by full name, such as "run/load/decode". Every run of a loop is kept.

    A parent is looked up within the range's own process and thread. None and 0 mean that there is none.
    """
    runs = list(ranges)
    for run in runs:
        if not isinstance(run, Range):
            raise TypeError(f"ranges must hold Range records, as Profile.ranges does, got {type(run).__name__}")
    by_id = {(run.process, run.thread, run.id): run for run in runs}
    if len(by_id) != len(runs):
        raise ValueError("ranges holds an id twice within one process and thread")
    flat: dict[str, list[Range]] = {}
    for run in runs:
        names, step = [run.name], run
        while step.parent:
            if (run.process, run.thread, step.parent) not in by_id:
                raise ValueError(f"range {step.name!r} has parent {step.parent}, which is not among its thread's")
            if len(names) > len(runs):
                raise ValueError(f"range {step.name!r} is its own ancestor")
            step = by_id[run.process, run.thread, step.parent]
            names.append(step.name)
        flat.setdefault("/".join(reversed(names)), []).append(run)
    return flat


@contextmanager
def _annotated(name: str) -> Iterator[None]:
    profiles, outer, now = _recording, _innermost.get(), time.perf_counter()
    run = Range(next(_ids), name, _current_id(), now, now, os.getpid(), threading.get_ident())
    if _nvtx is not None:
        _nvtx.push_range(name)
    for profile in profiles:
        profile._begin(run)
    _innermost.set(run)
    try:
        yield
    finally:
        _innermost.set(outer)
        for profile in profiles:
            profile._finish(run.id)
        if _nvtx is not None:
            _nvtx.pop_range()


def _current_id() -> int | None:
    run = _innermost.get()  # a context may have been copied from another thread
    return run.id if run is not None and run.thread == threading.get_ident() else None


def _note_copy(nbytes: int, reason: str) -> None:
    for profile in _recording:
        profile.copies.append(Copy(nbytes, reason, profile._full_names.get(_current_id())))


def _set_recording(profiles: tuple[Profile, ...]) -> None:
    global _recording
    _recording = profiles
    set_copy_observer(_note_copy if profiles else None)


def _stop_in_child() -> None:
    """Nobody would read, or end, the recordings that a forked worker inherits."""
    global _recording_lock
    _recording_lock = threading.Lock()
    _set_recording(())


call_in_forked_children(_stop_in_child)
