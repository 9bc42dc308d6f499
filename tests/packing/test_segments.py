"""Tests when a batch is sent as a handle to shared memory, when that is reused, and running out of resources."""

import contextlib
import ctypes
import multiprocessing
import os
import pickle
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest

import interop
from packing.batches import (
    LARGE,
    deliver,
    is_handle,
    make,
    open_segments,
    segment_of,
    segment_under,
    send,
    tag_of,
)
from packing.isolation import call_of, in_new_process
from support import on_threads


@contextlib.contextmanager
def limited(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def assert_travels_inline(packed, tag):
    message = send(packed)
    assert len(message) > packed.nbytes
    assert tag_of(pickle.loads(message)) == tag


@in_new_process
def test_a_handle_from_256_kib_whatever_the_number_of_leaves():
    assert_travels_inline(make(1, 65_000), 1)
    assert open_segments() == set()
    assert tag_of(deliver(make(2, 65_536))) == 2
    leaves = interop.to(deliver(interop.pack([np.full(100, index) for index in range(1000)])), "numpy")
    assert [leaf[0] for leaf in leaves] == list(range(1000))


@in_new_process
def test_a_segment_is_used_again_after_its_last_view_and_never_before():
    packed = make(1)
    (first,) = open_segments()
    assert segment_of(make(2)) != first  # it is unsent
    message = send(packed)
    del packed
    assert segment_of(make(3)) != first  # it is unloaded
    batch = interop.to(pickle.loads(message), "numpy")
    view, labels = batch["x"][5:9], batch["labels"]
    del batch
    others = [make(4), make(5)]
    assert first not in map(segment_of, others)
    assert (segment_under(view), view.tolist()) == (first, [1] * 4)
    del view
    assert segment_of(make(6)) == first  # the labels do not hold it
    assert labels.tolist() == [1, 2, 3, 4, 5]


@in_new_process
def test_writes_reach_no_other_holder():
    packed = make(1)
    first, second = deliver(packed), deliver(packed)
    unloaded = send(packed)
    interop.to(first, "numpy")["x"][:] = -1
    assert tag_of(packed) == 1
    interop.to(packed, "numpy")["x"][:] = -2
    assert (tag_of(second), tag_of(pickle.loads(unloaded))) == (1, 1)


@in_new_process
def test_a_batch_is_sent_as_it_now_is_by_either_route():
    for packed in make(1, 10), make(1), deliver(make(1)):
        interop.to(packed, "numpy")["x"][0] = 9
        assert interop.to(pickle.loads(send(packed)), "numpy")["x"][:2].tolist() == [9, 1]


@in_new_process
def test_a_batch_sent_more_often_than_a_segment_has_tickets():
    packed = make(1)
    messages = [send(packed) for _ in range(515)]
    assert all(map(is_handle, messages))
    assert {tag_of(pickle.loads(message)) for message in messages} == {1}


@in_new_process
def test_a_batch_can_be_sent_after_its_segment_is_closed():
    kept = [make(tag) for tag in range(3)]
    for tag in range(3, 20):
        deliver(kept[-1])
        kept.append(make(tag))
    assert [tag_of(deliver(packed)) for packed in kept] == list(range(20))


@in_new_process
def test_a_spent_handle_never_gives_another_batch():
    message = send(make(1))
    segment = segment_of(pickle.loads(message))
    waiting = send(make(2))
    assert open_segments() == {segment}
    spent = pickle.loads(message)
    assert spent.nbytes == make(1).nbytes
    for use in (tag_of, lambda packed: tag_of(deliver(packed)), pickle.dumps):
        with pytest.raises(BufferError, match="is gone"):
            use(spent)
    assert tag_of(pickle.loads(waiting)) == 2


@in_new_process
def test_inline_while_32_are_unsent_or_unloaded():
    unsent, unloaded = [make(tag) for tag in range(16)], [send(make(tag)) for tag in range(16)]
    assert all(map(is_handle, unloaded))
    late = make(40)
    assert_travels_inline(late, 40)
    assert len(open_segments()) == 32
    pickle.loads(unloaded.pop())
    assert tag_of(deliver(late)) == 40
    assert [tag_of(deliver(packed)) for packed in unsent] == list(range(16))


@in_new_process
def test_idle_segments_and_descriptors_are_bounded():
    with limited(resource.RLIMIT_NOFILE, 64):
        kept = [deliver(make(tag)) for tag in range(150)]
        assert len(open_segments()) == 9
        assert list(map(tag_of, kept)) == list(range(150))
        kept.clear()
        make(0)
        assert len(open_segments()) == 5


@in_new_process
def test_a_backlog_leaves_most_descriptors_free():
    with limited(resource.RLIMIT_NOFILE, 32):
        messages = [send(make(tag)) for tag in range(40)]
        assert len(open_segments()) == 8
        assert [tag_of(pickle.loads(message)) for message in messages] == list(range(40))


@in_new_process
def test_with_no_free_descriptor_nothing_is_lost():
    message = send(make(1))
    assert tag_of(deliver(make(2))) == 2
    with limited(resource.RLIMIT_NOFILE, 3):
        assert_travels_inline(make(3), 3)
        packed = pickle.loads(message)
        with pytest.raises(BufferError, match="free descriptors"):
            tag_of(packed)
    assert tag_of(packed) == 1


@pytest.mark.unsanitized
@in_new_process
def test_a_batch_that_cannot_be_mapped_is_a_memory_error():
    message = send(make(1, 4_000_000))
    tag_of(deliver(make(2)))
    with open("/proc/self/statm") as file:
        in_use = int(file.read().split()[0]) * resource.getpagesize()
    with limited(resource.RLIMIT_AS, in_use + (4 << 20)):
        packed = pickle.loads(message)
        with pytest.raises(MemoryError, match="no room to map"):
            tag_of(packed)
    assert tag_of(packed) == 1


@in_new_process
def test_inline_where_no_segment_can_be_had():
    with limited(resource.RLIMIT_FSIZE, LARGE):
        assert_travels_inline(make(1), 1)
    assert open_segments() == set()


@in_new_process
def test_inline_from_a_process_that_others_may_not_open():
    earlier, set_dumpable = make(1), 4
    assert ctypes.CDLL(None).prctl(set_dumpable, 0, 0, 0, 0) == 0
    assert_travels_inline(earlier, 1)
    assert_travels_inline(make(2), 2)


@in_new_process
def test_inline_off_linux():
    make(0, 1)  # the standard library chooses its modules by the platform too
    sys.platform = "darwin"
    assert_travels_inline(make(1), 1)
    assert open_segments() == set()


@in_new_process
def test_threads_send_at_once():
    def work(number):
        tags = list(range(number * 100, number * 100 + 40))
        return [tag_of(deliver(make(tag))) for tag in tags] == tags

    assert all(on_threads(work))


def send_from_a_child():
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(make(1, 1_000_000)))
    child.start()
    packed = ours.recv()
    child.join()
    assert (tag_of(packed), segment_of(packed) is not None, os.listdir("/dev/shm")) == (1, True, [])


def test_a_tiny_dev_shm_is_no_limit_and_stays_empty():
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64k tmpfs /dev/shm && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace of its own")
    subprocess.run([*mounted, sys.executable, "-c", call_of(send_from_a_child)], check=True, timeout=120)


@in_new_process
def test_nothing_is_opened_in_dev_shm():
    packed = deliver(make(1))
    with open("/proc/self/maps") as maps:
        assert "/dev/shm" not in maps.read()
    assert segment_of(packed) in open_segments()
    files = [os.stat(entry) for entry in os.scandir("/proc/self/fd") if "memfd:interop" in os.readlink(entry)]
    assert [(file.st_nlink, file.st_dev == os.stat("/dev/shm").st_dev) for file in files] == [(0, False)]
