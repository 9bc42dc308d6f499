"""Tests `interop.profiling`: its ranges, its record of copies, and its NVTX output."""

import asyncio
import pickle
import threading

import numpy as np
import pytest

import interop
from interop.profiling import Copy, Range, annotate, flatten_ranges, record
from support import needs_posix, run_python

X = np.zeros((4, 6), np.float32)


def test_nested_ranges_keep_every_run():
    @annotate("decode")
    def decode(value):
        return value

    with record() as profile, annotate("run"):
        for index in range(3):
            with annotate("load"):
                assert decode(index) == index
        with pytest.raises(KeyError), annotate("infer"):
            raise KeyError
    flat = flatten_ranges(profile.ranges)
    counts = [(name, len(runs)) for name, runs in flat.items()]
    assert counts == [("run", 1), ("run/load", 3), ("run/load/decode", 3), ("run/infer", 1)]
    (whole,) = flat["run"]
    assert all(whole.start <= run.start < run.end <= whole.end for run in profile.ranges)


def test_copies_have_their_bytes_reason_and_range():
    with record() as profile:
        interop.to_numpy(interop.view(X)[::2])
        interop.convert(X, "float16")
        with annotate("outer"), annotate("inner"):
            interop.contiguous(X.T)
            interop.stack([X, X[1:]], pad=0)
    interop.convert(X)
    assert profile.copies == [
        Copy(48, "convert", None),
        Copy(96, "it is not row-major", "outer/inner"),
        Copy(192, "stack", "outer/inner"),
    ]
    assert profile.copied_bytes == 336
    assert "stack (in outer/inner): 1 x, 192 bytes" in str(pickle.loads(pickle.dumps(profile)))


def test_recordings_nest_and_may_cut_across_ranges():
    outlasting = annotate("late")
    with record() as outer, annotate("before"):
        with record() as inner:
            outlasting.__enter__()
            interop.convert(X)
        seen = inner.ranges
        interop.convert(X)
        outlasting.__exit__(None, None, None)
    assert [copy.range for copy in outer.copies + inner.copies] == ["before/late", "before/late", "late"]
    assert flatten_ranges(inner.ranges) == {"late": seen}
    assert seen[0].duration > 0


def test_threads_and_tasks_have_their_own_nesting():
    async def task(name):
        with annotate(name):
            await asyncio.sleep(0)
            interop.convert(X)

    async def both():
        await asyncio.gather(task("a"), task("b"))
        await asyncio.to_thread(annotate("pooled")(interop.convert), X)

    with record() as profile, annotate("main"):
        thread = threading.Thread(target=annotate("thread")(interop.convert), args=(X,))
        thread.start()
        thread.join()
        asyncio.run(both())
    assert [copy.range for copy in profile.copies] == ["thread", "main/a", "main/b", "pooled"]
    assert list(flatten_ranges(profile.ranges)) == ["main", "thread", "main/a", "main/b", "pooled"]


def test_ranges_reach_nvtx(monkeypatch):
    import nvtx

    calls = []
    monkeypatch.setattr(nvtx, "push_range", calls.append)
    monkeypatch.setattr(nvtx, "pop_range", lambda: calls.append("pop"))
    with pytest.raises(KeyError), annotate("a"), annotate("b"):
        raise KeyError
    assert calls == ["a", "b", "pop", "pop"]


@needs_posix
def test_works_without_nvtx_and_a_forked_child_starts_afresh():
    printed = run_python("""
        import os, sys
        sys.modules["nvtx"] = None
        import interop
        from interop.profiling import annotate, record
        with record() as inherited, annotate("parent"):
            if os.fork() == 0:
                with record() as own, annotate("child"):
                    interop.convert(b"abc")
                print(len(inherited.copies), own.copies[0].range, flush=True)
                os._exit(0)
            os.wait()
    """)
    assert printed.split() == ["0", "child"]


def test_flatten_takes_any_order_and_changes_nothing():
    ranges = [Range(3, "/decode", 2), Range(2, "load", 1), Range(1, "run", 0), Range(1, "other", thread=7)]
    for _ in range(2):
        assert list(flatten_ranges(ranges)) == ["run/load//decode", "run/load", "run", "other"]
    assert flatten_ranges([]) == {}


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ([Range(1, "a"), Range(2, "b", 1, thread=7)], "parent 1"),
        ([Range(1, "a", 2), Range(2, "b", 1)], "ancestor"),
        ([Range(1, "a"), Range(1, "b")], "twice"),
    ],
)
def test_flatten_refuses_a_broken_tree(ranges, message):
    with pytest.raises(ValueError, match=message):
        flatten_ranges(ranges)


def test_a_decorator_needs_its_name():
    with pytest.raises(TypeError, match="name must be a string"):
        annotate(print)
