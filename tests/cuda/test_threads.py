"""Tests many Python threads on their own streams, which share the pool, the staging memory and some buffers."""

from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
import interop_cuda
from interop_cuda import Stream, to_cuda_buffer
from support import on_threads

pytestmark = pytest.mark.usefixtures("_any_schedule")
DTYPES = ["float16", "bfloat16", "int16", "float64"]


def test_each_thread_has_its_own_stream_and_dtype():
    shared = to_cuda_buffer(np.arange(64, dtype=np.float32))

    def work(number):
        dtype, stream = DTYPES[number % 4], Stream()
        for turn in range(150):
            x = np.full(40_000 if turn % 25 == 0 else 64, number + turn % 7, np.float32)
            assert_array_equal(to_cuda_buffer(x, dtype, stream=stream).to_host(), x.astype(interop.DType(dtype).numpy))
            copied = to_cuda_buffer(shared, dtype, stream=stream)
            interop.view(copied.__dlpack__(stream=stream.handle))
            assert copied.to_host().tolist() == list(range(64))
            if turn % 50 == number:
                interop_cuda.pinned_empty(64, dtype)
                interop_cuda.empty_cache()
                stream = Stream()

    on_threads(work)
    shared.close()
    interop_cuda.empty_cache()
    assert interop_cuda.memory_info().cached == 0


def test_a_buffer_may_be_closed_while_others_use_it():
    latest = [to_cuda_buffer(np.ones(8))]

    def work(number):
        for _ in range(2000):
            if number == 0:
                old, latest[0] = latest[0], to_cuda_buffer(np.ones(8))
                old.close()
                continue
            with suppress(ValueError):  # closed
                assert latest[0][2:].to_host().tolist() == [1] * 6

    on_threads(work, 4)
