"""Tests that memory lives exactly as long as its last view, and that exchange leaks nothing."""

import ctypes
import gc
import itertools
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import interop
from exchange.handmade import aligned
from support import needs_linux

TRIPS = {
    "view": (lambda x: interop.to_numpy(interop.view(x)[::-1]), 1_000_000),
    "torch": (lambda x: interop.to_numpy(interop.to_torch(x)), 1_000_000),
    "capsule": (lambda x: np.from_dlpack(interop.view(x.__dlpack__())), 100_000),
    "buffer": (lambda x: interop.view(memoryview(x)).reshape((1,) * 8 + (4,)), 50_000),
    "copy": (lambda x: interop.to_torch(x[::-1]), 50_000),
    "jax": (lambda x: interop.to_numpy(interop.to_jax(x)), 2_000),
}


class HeapInfo(ctypes.Structure):  # glibc's struct mallinfo2
    _fields_ = (("before", ctypes.c_size_t * 7), ("bytes_in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


@pytest.mark.slow
@pytest.mark.parametrize("route", TRIPS)
@needs_linux
@pytest.mark.unsanitized
def test_round_trips_leave_memory_and_reference_counts_flat(route):
    import torch

    trip, count = TRIPS[route]
    heap_info = ctypes.CFUNCTYPE(HeapInfo)(("mallinfo2", ctypes.CDLL(None)))
    array = aligned(np.arange(4, dtype=np.float32))
    watched = (array, array.dtype, interop.view(array).dtype, interop.Tensor, torch.float32)

    def state_after(count):
        for _ in itertools.repeat(None, count):
            trip(array)
        gc.collect()
        return [sys.getrefcount(each) for each in watched], sys.getallocatedblocks(), heap_info().bytes_in_use

    counts, blocks, heap = state_after(100)
    counts_later, blocks_later, heap_later = state_after(count)
    assert counts_later == counts
    assert blocks_later - blocks < 500
    assert heap_later - heap < 1_000_000


def test_copies_are_freed():
    array = np.ones(100_000, np.float32)[::-1]
    interop.to_torch(array)
    tracemalloc.start()
    try:
        for _ in range(50):
            interop.to_numpy(interop.to_torch(array))
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < array.nbytes < peak


def test_passing_an_array_to_and_fro_builds_no_chain():
    x = interop.to_numpy(interop.view(np.arange(3)))
    earlier = weakref.ref(x)
    for _ in range(100_000):
        x = interop.to_numpy(interop.view(x[:]))
    assert earlier() is None
    assert x.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: interop.view(x)[1:].transpose(),
        lambda x: interop.split(interop.view(x))[1],
        lambda x: interop.view(x).as_bytes(),
        lambda x: interop.view(interop.to_numpy(interop.view(x))[1:]),
        lambda x: interop.view(interop.to_torch(x)[1:]),
    ],
)
def test_memory_lives_as_long_as_its_last_view(derive):
    array = np.ones((2, 3))
    alive, derived = weakref.ref(array), derive(array)
    del array
    assert alive() is not None
    del derived
    assert alive() is None


def test_many_threads_exchange_one_array():
    array = np.arange(6.0)
    before = sys.getrefcount(array)

    def work(x):
        return sum(interop.to_numpy(interop.to_torch(x[::step]))[0] for step in (1, -1) * 500)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [array] * 8)) == [2500] * 8
    assert sys.getrefcount(array) == before
