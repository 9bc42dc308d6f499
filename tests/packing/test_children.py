"""Tests batches between real processes, with each start method, each route, and each way for a process to end."""

import contextlib
import itertools
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Client, Connection, Listener

import pytest

import interop
from packing.batches import START_METHODS, is_handle, make, open_segments, segment_of, send, tag_of
from packing.isolation import call_of, in_new_process

each_start_method = pytest.mark.parametrize("method", START_METHODS)


def started(method, target, *arguments):
    child = multiprocessing.get_context(method).Process(target=target, args=arguments, daemon=True)
    child.start()
    return child


def assert_exits(child):
    child.join(60)
    assert child.exitcode == 0


def assert_shared(packed, tag):
    assert (tag_of(packed), segment_of(packed) is not None) == (tag, True)


def assert_gone(packed):
    with pytest.raises(BufferError, match=r"x is a batch of \d+ bytes from process \d+, and is gone"):
        interop.to(packed, "numpy")


def following(packed):
    return make(tag_of(packed) + 1)


def report_the_exit_wait(connection):
    """Make this process send "waiting" when it first sleeps, which is in the wait for its batches."""
    sleep = time.sleep

    def report(seconds):
        time.sleep = sleep
        connection.send("waiting")

    time.sleep = report


@pytest.mark.slow
@pytest.mark.unsanitized
@each_start_method
@in_new_process
def test_pools_take_and_return_handles(method):
    context = multiprocessing.get_context(method)
    with context.Pool(1, maxtasksperchild=3) as pool:
        results = pool.map(following, [make(tag) for tag in range(6)], chunksize=2)  # the worker exits after these
    with ProcessPoolExecutor(1, context) as executor:
        results = list(executor.map(following, results))
    for tag, packed in enumerate(results):
        assert_shared(packed, tag + 2)


def put_and_exit(queue, connection, given):
    report_the_exit_wait(connection)
    queue.put(given)
    queue.put(make(2))


@each_start_method
@in_new_process
def test_an_exiting_child_waits_until_its_batches_are_loaded(method):
    queue, (ours, theirs) = multiprocessing.get_context(method).Queue(), multiprocessing.Pipe()
    child = started(method, put_and_exit, queue, theirs, make(1))
    theirs.close()
    assert ours.recv() == "waiting"
    batches = [queue.get(), queue.get()]
    assert_exits(child)
    for tag, packed in enumerate(batches):
        assert_shared(packed, tag + 1)


def cancel_one_queue(cancelled, kept, connection):
    report_the_exit_wait(connection)
    cancelled.put(make(1))
    connection.recv()  # the handle is in the pipe
    cancelled.cancel_join_thread()
    kept.put(make(2))


@each_start_method
@in_new_process
def test_only_a_cancelled_queue_is_not_waited_for(method):
    context, (ours, theirs) = multiprocessing.get_context(method), multiprocessing.Pipe()
    cancelled, kept = context.Queue(), context.Queue()
    child = started(method, cancel_one_queue, cancelled, kept, theirs)
    theirs.close()
    while cancelled.empty():
        time.sleep(0.001)
    ours.send("go on")
    assert ours.recv() == "waiting"
    assert_shared(kept.get(), 2)
    assert_exits(child)
    assert_gone(cancelled.get())


def send_if_possible(connection):
    with contextlib.suppress(BrokenPipeError):
        connection.send(make(1))


@pytest.mark.parametrize("is_written", [False, True])
@in_new_process
def test_a_closed_pipe_is_not_waited_for(is_written):
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if not is_written:
        ours.close()
    child = started("spawn", send_if_possible, theirs)
    if is_written:
        assert ours.poll(None)
        ours.close()
    assert_exits(child)


@in_new_process
def test_the_wait_has_no_time_limit():
    ours, theirs = multiprocessing.Pipe()

    def send_and_let_days_pass():
        theirs.send(make(1))
        days, monotonic, sleep = [], time.monotonic, time.sleep

        def pass_a_day(seconds):
            days.append(86400)
            if len(days) == 5:
                theirs.send("still here")
            sleep(seconds)

        time.monotonic, time.sleep = lambda: monotonic() + sum(days), pass_a_day

    child = started("fork", send_and_let_days_pass)
    theirs.close()
    message = ours.recv_bytes()
    assert ours.recv() == "still here"
    assert_shared(pickle.loads(message), 1)
    assert_exits(child)


def make_with_what_cannot_be_pickled(tag):
    return make(tag), threading.Lock()


@in_new_process
def test_a_message_that_fails_to_pickle_holds_up_no_exit():
    pool = multiprocessing.get_context("fork").Pool(1)
    with pytest.raises(multiprocessing.pool.MaybeEncodingError):
        pool.apply(make_with_what_cannot_be_pickled, [1])
    assert_shared(pool.apply(make, [2]), 2)
    pool.close()
    pool.join()


def send_as_a_script(address=None, descriptor=None, with_a_pool=False):
    pool = multiprocessing.get_context("fork").Pool(1) if with_a_pool else contextlib.nullcontext()
    with pool, Connection(descriptor) if address is None else Client(address) as connection:
        connection.send(make(1))


@pytest.mark.parametrize("route", ["AF_UNIX", "AF_INET", "inherited"])
@pytest.mark.parametrize("with_a_pool", [False, True])
def test_a_plain_script_may_end_before_its_batch_is_loaded(route, with_a_pool):
    def script(**arguments):
        return [sys.executable, "-c", call_of(send_as_a_script, with_a_pool=with_a_pool, **arguments)]

    if route == "inherited":
        ours, theirs = multiprocessing.Pipe(duplex=False)
        with theirs:
            sender = subprocess.Popen(script(descriptor=theirs.fileno()), pass_fds=[theirs.fileno()])
    else:
        with Listener(family=route) as listener:
            sender = subprocess.Popen(script(address=listener.address))
            ours = listener.accept()
    with ours:
        message = ours.recv_bytes()
    assert sender.wait(60) == 0
    assert tag_of(pickle.loads(message)) == 1


def receive_from_a_plain_fork():
    ours, theirs = multiprocessing.Pipe()
    if not (child := os.fork()):
        theirs.send(make(1))
        os._exit(0)
    message = ours.recv_bytes()
    os.waitpid(child, 0)
    assert tag_of(pickle.loads(message)) == 1


@in_new_process
def test_a_plain_fork_may_end_before_its_batch_is_loaded():
    make(0)
    receive_from_a_plain_fork()
    assert_exits(started("fork", receive_from_a_plain_fork))


def send_within_one_process():
    ours, theirs = multiprocessing.Pipe()
    socket.setdefaulttimeout(5)
    ours.send(make(1))  # the bytes would fill the pipe, and block
    assert_shared(theirs.recv(), 1)
    assert os.get_blocking(ours.fileno())


def test_a_script_can_send_to_itself():
    subprocess.run([sys.executable, "-c", call_of(send_within_one_process)], check=True, timeout=60)


def send_and_exit(connection):
    report_the_exit_wait(connection)
    connection.send(make(1))


def start_a_sender(method, connection):
    multiprocessing.get_context(method).Process(target=send_and_exit, args=(connection,)).start()
    signal.pause()


@each_start_method
@in_new_process
def test_the_wait_ends_with_the_parent(method):
    ours, theirs = multiprocessing.Pipe()
    parent = multiprocessing.get_context("fork").Process(target=start_a_sender, args=(method, theirs))
    parent.start()
    theirs.close()
    _, report = ours.recv_bytes(), ours.recv()
    assert report == "waiting"
    parent.kill()
    assert ours.poll(60)
    with pytest.raises(EOFError):  # the sender held the last other end
        ours.recv()


@pytest.mark.parametrize("packs_early", [True, False])
@in_new_process
def test_a_thread_that_sends_during_the_exit_loses_nothing(packs_early):
    ours, theirs = multiprocessing.Pipe()

    def leave_a_thread():
        packed = make(1) if packs_early else None
        threading.Thread(target=lambda: (threading.main_thread().join(), theirs.send(packed or make(1)))).start()

    child = started("fork", leave_a_thread)
    message = ours.recv_bytes()
    if is_handle(message):  # newer Pythons join a child's threads first, so that it can still wait
        child.join(0.2)
    else:
        assert_exits(child)
    assert tag_of(pickle.loads(message)) == 1
    assert_exits(child)


def send_two_and_pause(connection):
    connection.send(make(1))
    connection.send(make(2))
    signal.pause()


@each_start_method
@in_new_process
def test_a_killed_sender(method):
    ours, theirs = multiprocessing.Pipe()
    child = started(method, send_two_and_pause, theirs)
    loaded, unloaded = ours.recv(), ours.recv_bytes()
    child.kill()
    child.join()
    assert_shared(loaded, 1)
    assert_gone(pickle.loads(unloaded))


@in_new_process
def test_a_batch_that_is_gone_does_not_hang_a_pool():
    message = send(make(1))
    pickle.loads(message)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        with pytest.raises(BufferError, match="is gone"):
            pool.apply(tag_of, [pickle.loads(message)])
        assert_gone(pool.apply(pickle.loads, [message]))


def hold_a_batch(connection):
    packed = connection.recv()
    while connection.recv():
        connection.send(tag_of(packed))


@each_start_method
@in_new_process
def test_a_killed_receiver_frees_its_segment(method):
    ours, theirs = multiprocessing.Pipe()
    child = started(method, hold_a_batch, theirs)
    ours.send(make(1))
    (held,) = open_segments()
    others = []
    for tag in (2, 3):
        ours.send("check")
        assert ours.recv() == 1
        others.append(make(tag))
    assert held not in map(segment_of, others)
    child.kill()
    child.join()
    assert segment_of(make(4)) == held


@in_new_process
def test_a_forked_child_keeps_what_it_inherits_and_none_of_the_descriptors():
    (ours, theirs), inherited = multiprocessing.Pipe(), [make(1)]

    def check_later():
        theirs.recv()
        theirs.send((open_segments(), tag_of(inherited[0])))

    child = started("fork", check_later)
    inherited.clear()
    make(2)
    ours.send("check")
    assert ours.recv() == (set(), 1)
    assert_exits(child)


@pytest.mark.slow
@pytest.mark.unsanitized
@in_new_process
def test_a_data_loader():
    from torch.utils.data import DataLoader

    for method in START_METHODS:
        options = {"batch_size": None, "collate_fn": make, "multiprocessing_context": method}
        batches = list(DataLoader(range(12), num_workers=2 if method == "fork" else 1, **options))
        for tag, packed in zip(range(12), batches, strict=True):
            assert_shared(packed, tag)

    # A worker that waited for the batches that nobody wants would be terminated, which torch reports as status 0 too.
    ours, theirs = multiprocessing.Pipe()

    def leave_a_handle(worker):
        send(make(0))
        multiprocessing.util.Finalize(None, theirs.send, ["did not wait"], exitpriority=-1000)

    options |= {"multiprocessing_context": "fork", "worker_init_fn": leave_a_handle}
    assert list(map(tag_of, itertools.islice(DataLoader(range(12), num_workers=1, **options), 2))) == [0, 1]
    assert ours.poll()
