"""Tests how many launches an operation takes and which memory its threads touch, as the simulator records them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from cuda_sim import traced
from interop_cuda import to_cuda_buffer
from oracles.resize import photo

pytestmark = pytest.mark.usefixtures("sim")
VALUES = interop.convert(np.random.default_rng(0).standard_normal((256, 1024)), "bfloat16")
SECTOR = 32  # the bytes that memory moves at a time


def accesses_to(array, trace):
    trace = np.ctypeslib.as_array(trace)
    return trace[(trace["address"] >= array.data_ptr) & (trace["address"] < array.data_ptr + array.nbytes)]


def sector_use(stores):
    """The share that is written of the sectors that each warp touches, taking its threads' stores in step."""
    warps = {}
    for (_, block, thread), places in _by_thread(stores).items():
        for turn, place in enumerate(places):
            warps.setdefault((block, thread // 32, turn), set()).add(place // SECTOR)
    return stores["size"].sum() / (SECTOR * sum(map(len, warps.values())))


def _by_thread(accesses):
    threads = {}
    for address, _, *thread in accesses.tolist():
        threads.setdefault(tuple(thread), []).append(address)
    return threads


def driver_calls(sim, work):
    work()
    with sim.call_log() as calls:
        work()
    return [name for name in sim.driver_work(calls) if "Launch" in name or "Memcpy" in name]


@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((256, 1024), {}),
        ((256, 1024), {"axis": 0}),
        ((256, 1024), {"axis": 1}),
        ((256, 1024), {"block": 32}),
        ((256, 1024), {"block": (128, 128)}),
        ((4000, 63), {"axis": 0}),
        ((5, 50257), {"axis": 0}),
        ((8, 3, 100, 101), {"axis": 1}),
    ],
    ids=str,
)
def test_a_scale_takes_three_launches_at_most_and_reads_its_input_once(sim, shape, groups):
    values = VALUES.ravel()[: np.prod(shape)].reshape(shape)
    x = to_cuda_buffer(values)
    assert len(driver_calls(sim, lambda: interop.quantization_scale(x, "int8", **groups))) <= 3
    scale, trace = traced(lambda: interop.quantization_scale(x, "int8", **groups))
    assert_array_equal(scale.to_host(), interop.quantization_scale(values, "int8", **groups))
    # A thread that has run out of packs asks for its last one again, which the cache has.
    assert sum(size for _, size, *_ in set(accesses_to(x, trace).tolist())) == x.nbytes


@pytest.mark.usefixtures("_many_kernels")
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_ranges_of_runs_that_start_and_end_anywhere(dtype):
    for length in (9, 33, 47, 63, 64):
        rows = np.zeros((16 * length, length + 1), dtype)
        rows[np.arange(len(rows)), np.arange(len(rows)) // 16] = 1 + np.arange(len(rows)) % 100
        rows[:, -1] = 200
        scale = interop.quantization_scale(to_cuda_buffer(rows)[:, :-1], "int8", axis=0)
        assert_array_equal(scale.to_host(), interop.quantization_scale(rows[:, :-1], "int8", axis=0))


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8_e4m3", "nvfp4", "q8_0", "q4_0", "q4_1", "int4"])
def test_the_block_codecs_store_whole_sectors(sim, format):
    x = to_cuda_buffer(VALUES[:32])
    parts, trace = traced(lambda: interop.blocks.encode(x, format))
    for part in parts[:2]:
        stores = accesses_to(part, trace)
        assert sector_use(stores[stores["launch"] == stores["launch"].max()]) == 1
    decoded, trace = traced(lambda: interop.blocks.decode(parts, format, "bfloat16"))
    assert sector_use(accesses_to(decoded, trace)) == 1
    assert len(driver_calls(sim, lambda: interop.blocks.encode(x, format))) <= (5 if format == "nvfp4" else 1)


@pytest.mark.parametrize("layout", ["HWC->HWC", "HWC->CHW"])
def test_resizing_stores_whole_sectors_and_shrinks_separably(layout):
    x = to_cuda_buffer(photo(512, 512, 3))
    shrunk, trace = traced(lambda: interop.convert(x, layout=layout, resize=interop.Resize((64, 64), method="lanczos")))
    assert sector_use(accesses_to(shrunk, trace)) == 1
    # A pass has 6 taps for each source pixel, and a tile's margin is read by its neighbour too. Both at once have 36.
    assert len(accesses_to(x, trace)) < 8 * x.nbytes


@pytest.mark.parametrize("resize", [interop.Resize(40, crop=32), interop.Resize((32, 32), letterbox=114)], ids=repr)
def test_a_ragged_batch_is_one_upload_and_two_launches_at_most(sim, resize):
    photos = [photo(50 + 7 * index, 120 - 5 * index, 3) for index in range(12)]
    members = list(map(to_cuda_buffer, photos))
    calls = driver_calls(sim, lambda: interop.stack(members, "float16", layout="HWC->CHW", resize=resize))
    assert calls in (["cuMemcpyHtoDAsync", *["cuLaunchKernel"] * launches] for launches in (1, 2))
    assert_array_equal(interop.stack(members, resize=resize).to_host(), interop.stack(photos, resize=resize))
