"""Shows where time goes, and where and why the library copies.

`annotate` names ranges of time, and `record` collects them with the copies that are made in them.
"""

import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import _GeneratorContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ._array.tensor import set_copy_observer
from ._system.processes import call_in_forked_children

try:
    import nvtx as _nvtx
except ImportError:
    _nvtx = None

__all__ = ["Copy", "Profile", "Range", "annotate", "flatten_ranges", "record"]


class Range(NamedTuple):
    """One run of a block or a function that `annotate` has named.

    Attributes:
        id: A number that tells it from the other ranges of its process.
        name: The name that `annotate` was given.
        parent: The id of the range around it, or None for an outermost one.
        start, end: Its times, in the seconds of `time.perf_counter`.
        process, thread: The ids of the process and the thread that ran it.

    Example:
        >>> interop.profiling.Range(1, "load", start=2.0, end=2.5).duration
        0.5
    """

    id: int
    name: str
    parent: int | None = None
    start: float = 0.0
    end: float = 0.0
    process: int = 0
    thread: int = 0

    @property
    def duration(self) -> float:
        """The seconds from its start to its end, which include those of the ranges inside it."""
        return self.end - self.start


class Copy(NamedTuple):
    """One copy that the library has made during a recording.

    Attributes:
        nbytes: The bytes that were written.
        reason: The operation that made it, or why the memory could not be shared.
        range: The full name of the range that it was made in, such as "frame/flip", or None.

    Example:
        >>> with interop.profiling.record() as profile:
        ...     _ = interop.contiguous(np.zeros((2, 3), np.uint8).T)
        >>> profile.copies
        [Copy(nbytes=6, reason='it is not row-major', range=None)]
    """

    nbytes: int
    reason: str
    range: str | None


class Profile:
    """The ranges and the copies that `record` has collected. `str(profile)` is a report, with totals.

    Attributes:
        copies: A list with a `Copy` for each copy, in the order in which they were made.

    Example:
        >>> with interop.profiling.record() as profile:
        ...     _ = interop.convert(np.zeros(1000), "float16")
        >>> print(profile)
        copies: 1 x, 2,000 bytes
          convert: 1 x, 2,000 bytes
    """

    def __init__(self) -> None:
        self.copies: list[Copy] = []
        # These three go by a range's id.
        self._ranges: dict[int, Range] = {}
        self._full_names: dict[int | None, str] = {}
        self._unfinished: set[int] = set()

    @property
    def ranges(self) -> list[Range]:
        """The ranges that began during the recording, in order. One that outlasts the recording ends with it."""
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
        """Add a range that has just begun. If its parent began before this recording, it becomes an outermost one."""
        outer = self._full_names.get(run.parent)
        self._full_names[run.id] = run.name if outer is None else f"{outer}/{run.name}"
        self._ranges[run.id] = run._replace(parent=None) if outer is None else run
        self._unfinished.add(run.id)

    def _finish(self, range_id: int) -> None:
        """Set the end of a range to now, unless it has ended already."""
        if range_id in self._unfinished:
            self._unfinished.discard(range_id)
            self._ranges[range_id] = self._ranges[range_id]._replace(end=time.perf_counter())


_recording: tuple[Profile, ...] = ()  # the profiles being recorded; it is replaced whole, so readers need no lock
_recording_lock = threading.Lock()
_ids = itertools.count(1)
_innermost: ContextVar[Range | None] = ContextVar("innermost", default=None)  # the open range of this thread or task


def annotate(name: str) -> _GeneratorContextManager[None]:
    """Name a `with` block, or as a decorator each call of a function, as a range of time.

    `record` collects the ranges, which nest within a thread or an asyncio task. If the `nvtx` package is installed,
    they are also sent to NVTX. Times are the host's, so a range does not wait for GPU work.

    Args:
        name: The name of the range.

    Returns:
        A context manager that is also a decorator.

    Example:
        >>> from interop import profiling
        >>> @profiling.annotate("decode")
        ... def decode():
        ...     pass
        >>> with profiling.record() as profile, profiling.annotate("load"):
        ...     decode()
        >>> [run.name for run in profile.ranges]
        ['load', 'decode']
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, as in annotate('load'), got {type(name).__name__}")
    return _annotated(name)


@contextmanager
def record() -> Iterator[Profile]:
    """Collect the annotated ranges and the library's copies during a `with` block.

    It covers every thread of this process. Recordings may nest, and a forked child inherits none.

    Yields:
        A `Profile`, which fills as the block runs.

    Example:
        >>> with interop.profiling.record() as profile:
        ...     _ = interop.convert(np.zeros(1000), "float16")
        >>> profile.copied_bytes
        2000
    """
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
    """Group ranges by their full names, such as "run/load/decode".

    Args:
        ranges: `Range` records in any order, from one profile or several. A parent is looked up within the range's own
            process and thread, and None or 0 means that there is none.

    Returns:
        A dict from each full name to the list of all its runs.

    Raises:
        ValueError: A parent is missing, an id is repeated, or a range is its own ancestor.

    Example:
        >>> from interop.profiling import Range, flatten_ranges
        >>> ranges = [Range(1, "epoch"), Range(2, "step", parent=1), Range(3, "step", parent=1)]
        >>> {name: len(runs) for name, runs in flatten_ranges(ranges).items()}
        {'epoch': 1, 'epoch/step': 2}
    """
    runs = list(ranges)
    for run in runs:
        if not isinstance(run, Range):
            raise TypeError(f"ranges must hold Range records, as Profile.ranges does, got {type(run).__name__}")
    by_id = {(run.process, run.thread, run.id): run for run in runs}
    if len(by_id) != len(runs):
        raise ValueError("ranges holds an id twice within one process and thread")
    flat: dict[str, list[Range]] = {}
    full_names: dict[int, str] = {}  # by the `id()` of a run
    for run in runs:
        unnamed: list[Range] = []
        current = run
        while current.parent and id(current) not in full_names:
            parent = by_id.get((run.process, run.thread, current.parent))
            if parent is None:
                raise ValueError(f"range {current.name!r} has parent {current.parent}, which is not among its thread's")
            if len(unnamed) > len(runs):
                raise ValueError(f"range {current.name!r} is its own ancestor")
            unnamed.append(current)
            current = parent
        name = full_names.get(id(current), current.name)
        for inner in reversed(unnamed):
            name = full_names[id(inner)] = f"{name}/{inner.name}"
        flat.setdefault(name, []).append(run)
    return flat


@contextmanager
def _annotated(name: str) -> Iterator[None]:
    """Open a range for the `with` block. This is apart from `annotate` so that a bad name is refused at once."""
    profiles = _recording  # The profiles that see the range begin also see it end.
    if not profiles and _nvtx is None:
        yield
        return
    outer = _innermost.get()
    now = time.perf_counter()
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
    """Return the id of this thread's innermost open range, or None."""
    run = _innermost.get()  # A context may have been copied from another thread.
    return run.id if run is not None and run.thread == threading.get_ident() else None


def _note_copy(nbytes: int, reason: str) -> None:
    """Add a copy to every profile that is being recorded. The library calls this for each copy that it makes."""
    for profile in _recording:
        profile.copies.append(Copy(nbytes, reason, profile._full_names.get(_current_id())))


def _set_recording(profiles: tuple[Profile, ...]) -> None:
    """Make these the profiles that are being recorded. With none, the library stops reporting its copies."""
    global _recording
    _recording = profiles
    set_copy_observer(_note_copy if profiles else None)


def _stop_in_child() -> None:
    """Drop the recordings that a forked child inherits, since nobody would read or end them."""
    global _recording_lock
    _recording_lock = threading.Lock()
    _set_recording(())


call_in_forked_children(_stop_in_child)
