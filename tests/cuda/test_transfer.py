"""Tests uploads and downloads, with any strides, sizes and conversions."""

import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
import interop_cuda
from cuda_sim.peers import DLPackArray, InterfaceArray, PeerStream, stall
from interop_cuda import CudaBuffer, Stream, pinned_empty, prefetch, to_cuda_buffer

pytestmark = pytest.mark.usefixtures("_any_schedule")
VALUES = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-1],
    "gaps": lambda x: x[1:, ::2, 1:4],
    "scalar": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


def pinned_copy(values):
    pinned = interop.to_numpy(pinned_empty(values.shape, values.dtype))
    pinned[...] = values
    return pinned


def noise(nbytes):
    return np.random.default_rng(0).integers(0, 1 << 63, nbytes // 8).view(np.uint8)


@each_view
def test_upload_is_row_major_with_the_same_values(view):
    buffer = to_cuda_buffer(view(VALUES))
    assert type(buffer) is CudaBuffer
    assert (str(buffer.device), buffer.dtype, buffer.is_row_major) == ("cuda:0", "float32", True)
    assert_array_equal(PeerStream(handle=1).read(buffer.data_ptr, view(VALUES)), view(VALUES), strict=True)


@each_view
def test_download_of_a_view(view):
    assert_array_equal(view(to_cuda_buffer(VALUES)).to_host(), view(VALUES), strict=True)


def test_download_of_a_broadcast():
    buffer = to_cuda_buffer(VALUES[0, 0]).broadcast_to((3, 6))
    assert_array_equal(buffer.to_host(), np.broadcast_to(VALUES[0, 0], (3, 6)))


@each_view
@pytest.mark.parametrize("make_host", [np.copy, pinned_copy])
def test_download_into_a_view(view, make_host):
    host, expected = make_host(np.zeros_like(VALUES)), np.zeros_like(VALUES)
    view(expected)[...] = view(VALUES)
    out = view(host)
    assert to_cuda_buffer(view(VALUES)).to_host(out=out) is out
    assert_array_equal(host, expected)


@each_view
@pytest.mark.parametrize("source_type", [np.float32, np.uint8])
def test_upload_into_a_view(view, source_type):
    buffer, expected = to_cuda_buffer(np.zeros_like(VALUES)), np.zeros_like(VALUES)
    view(expected)[...] = view(VALUES)
    out = view(buffer)
    assert to_cuda_buffer(view(VALUES).astype(source_type), out=out) is out
    assert_array_equal(buffer.to_host(), expected)


@pytest.mark.parametrize("foreign", [DLPackArray, InterfaceArray])
def test_upload_into_another_frameworks_array(foreign):
    out = foreign(np.zeros_like(VALUES))
    assert to_cuda_buffer(VALUES, out=out, stream=out.stream).data_ptr == out.address
    assert_array_equal(out.read(), VALUES)


@pytest.mark.parametrize("shape", [(-1,), (3, -1), (1, 9, 5, -1)])
def test_arrays_of_many_pieces(shape):
    values = noise(45 << 19).reshape(shape)
    assert np.array_equal(to_cuda_buffer(values).to_host(), values)


def test_an_array_larger_than_the_slots_stays_within_the_staging_limit():
    row = noise(1 << 20)
    values = np.lib.stride_tricks.sliding_window_view(row, row.size - 159)
    buffer = to_cuda_buffer(values)
    for size in (1 << 10, 1 << 19):
        to_cuda_buffer(row[:size])
    assert 0 < interop_cuda.memory_info().pinned < 128_000_000 < buffer.nbytes
    assert np.array_equal(buffer.to_host(), values)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
@pytest.mark.parametrize("source_type", ["uint8", "float32", ">i2"])
def test_conversion_on_the_way_up(source_type, dtype):
    images = noise(2 * 20 * 24 * 4).reshape(2, 20, 24, 4).astype(source_type)
    buffer = to_cuda_buffer(images, dtype, layout="NHWC->NCHW", channels=(2, 1, 0), subtract=(0, -1, -2), scale=0.5)
    exact = (images[..., 2::-1].astype(float) + np.arange(3)).transpose(0, 3, 1, 2) / 2
    assert buffer.layout == "NCHW"
    assert_array_equal(buffer.to_host(), (np.rint(exact) if dtype == "uint8" else exact).astype(dtype), strict=True)


def test_torch_bfloat16_both_ways():
    import torch

    tensor = torch.arange(12, dtype=torch.bfloat16)
    buffer, out = to_cuda_buffer(tensor), torch.zeros(12, dtype=torch.bfloat16)
    assert_array_equal(interop.to_numpy(buffer), np.arange(12).astype(ml_dtypes.bfloat16), strict=True)
    assert buffer.to_host(out=out) is out
    assert torch.equal(out, tensor)
    assert out._version > 0


@pytest.mark.parametrize(("source_type", "dtype"), [("uint8", "float32"), ("float32", "uint8")])
def test_the_narrower_type_crosses_the_bus(sim, source_type, dtype):
    with sim.call_log() as calls:
        to_cuda_buffer(VALUES.astype(source_type), dtype)
    assert [call.nbytes for call in calls if call.name == "cuMemcpyHtoDAsync"] == [VALUES.size]


@pytest.mark.parametrize("nbytes", [1 << 10, 9 << 20])
@pytest.mark.parametrize("make_host", [np.copy, pinned_copy])
def test_the_source_may_change_as_soon_as_the_upload_returns(make_host, nbytes):
    source, stream = make_host(noise(nbytes)), Stream()
    stall(stream)
    buffer = to_cuda_buffer(source, stream=stream)
    source[:] = 0
    assert np.array_equal(buffer.to_host(), noise(nbytes))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_non_blocking_upload_reads_pinned_memory_directly_and_keeps_it_alive(dtype):
    stream = Stream()
    source = pinned_copy(noise(1024))
    before = interop_cuda.memory_info().pinned
    stall(stream)
    buffer = to_cuda_buffer(source, dtype, stream=stream, non_blocking=True)
    assert interop_cuda.memory_info().pinned == before
    del source
    pinned_copy(np.zeros(1024, np.uint8))
    assert_array_equal(buffer.to_host(), noise(1024))


def test_a_non_blocking_upload_of_pageable_memory_is_read_at_once():
    source = VALUES.copy()
    buffer = to_cuda_buffer(source, non_blocking=True)
    source[:] = 0
    assert_array_equal(buffer.to_host(), VALUES)


def test_download_without_waiting():
    out = pinned_empty((6, 5, 4), "float32")
    event = to_cuda_buffer(VALUES).transpose(2, 1, 0).to_host(out=out, wait=False)
    assert isinstance(event, interop_cuda.Event)
    while not event.is_ready():
        pass
    assert_array_equal(interop.to_numpy(out), VALUES.T)


def test_pinned_memory_goes_to_torch_as_a_cpu_tensor():
    import torch

    pinned = pinned_empty((2, 3), "bfloat16", layout="HW")
    assert (type(pinned), str(pinned.device), pinned.layout) == (interop.Tensor, "cpu", "HW")
    assert torch.from_dlpack(pinned).data_ptr() == pinned.data_ptr


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_prefetch_runs_ahead_by_depth(depth):
    produced = []

    def refilled():
        array = np.empty(4, np.float32)
        for index in range(6):
            array[:] = index
            produced.append(index)
            yield array

    seen = [(buffer.to_host()[0], len(produced)) for buffer in prefetch(refilled(), "float16", depth=depth, scale=2)]
    assert seen == [(2 * index, min(index + 1 + depth, 6)) for index in range(6)]


def test_prefetch_raises_in_the_bad_arrays_turn():
    buffers = prefetch([VALUES, object(), VALUES])
    assert_array_equal(next(buffers).to_host(), VALUES)
    with pytest.raises(TypeError):
        next(buffers)


def test_threads_share_the_slots_and_the_cache():
    right = []

    def work(seed):
        stream = Stream() if seed % 2 else 2
        for size in (100, 100_000, 9 << 20, 100):
            values = np.full(size, seed, np.uint8)
            right.append(np.array_equal(to_cuda_buffer(values, stream=stream).to_host(), values))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(10)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 40


def test_prefetch_picks_an_iterators_channels_from_every_array():
    first, second = prefetch([VALUES, VALUES], channels=reversed(range(4)), axis=0)
    assert_array_equal(first.to_host(), VALUES[::-1])
    assert_array_equal(second.to_host(), VALUES[::-1])


@pytest.mark.parametrize("seed", range(8))
def test_large_transfers_with_any_strides_picks_and_threads(set_threads, seed):
    rng = np.random.default_rng(seed)
    set_threads(int(rng.choice([1, 2, 5])))
    host = rng.integers(0, 100, rng.permutation([3, 517, 1200])).astype(np.float32).transpose(rng.permutation(3))
    axis = int(rng.integers(3))
    picks, shift = rng.permutation(host.shape[axis]).tolist(), rng.integers(0, 9, (host.shape[0], 1, 1))
    expected = (host.take(picks, axis) - shift).astype(np.float16)
    buffer = to_cuda_buffer(host, "float16", channels=picks, axis=axis, subtract=shift, stream=[None, 2][seed % 2])
    out = np.zeros(expected.shape[::-1], np.float16).T[:, ::-1]
    assert np.array_equal(buffer.to_host(out=out), expected)


def test_a_large_transfer_runs_no_python():
    values, called = noise(20 << 20), []
    to_cuda_buffer(values).to_host()
    sys.setprofile(lambda frame, event, argument: called.append(frame.f_code.co_name) if event == "call" else None)
    try:
        to_cuda_buffer(values).to_host()
    finally:
        sys.setprofile(None)
    assert called == []


@pytest.mark.parametrize("direction", ["up", "down"])
def test_only_the_caller_waits_for_the_work_ahead_of_a_large_transfer(sim, set_threads, direction):
    """A wait in the driver spins, so the pool's threads would each burn a core for as long as that work takes."""
    set_threads(4)
    values = noise(64 << 20)
    buffer = to_cuda_buffer(values)
    buffer.synchronize()
    with sim.call_log() as calls:
        to_cuda_buffer(values, out=buffer) if direction == "up" else buffer.to_host()
    names = [call.name for call in calls]
    assert names.index("cuEventRecord") < min(index for index, name in enumerate(names) if "Memcpy" in name)
    assert next(call.thread for call in calls if call.name == "cuEventSynchronize") == threading.get_ident()
