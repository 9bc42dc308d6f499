"""Tests `interop.to` and `prefetch` with nested containers, to and from a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop_cuda import CudaBuffer, prefetch, to_cuda_buffer

pytestmark = pytest.mark.usefixtures("_any_schedule")
RNG = np.random.default_rng(0)
BATCH = {f"x{size}": RNG.standard_normal((size, 3)).astype(np.float32)[::-1] for size in range(1, 400, 21)}
BATCH["ids"] = np.arange(77)


def assert_holds(moved, batch, dtype="float32"):
    for name, leaf in batch.items():
        assert type(moved[name]) is CudaBuffer
        assert_array_equal(moved[name].to_host(), leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf, strict=True)


def test_twenty_small_arrays_cost_one_transfer(sim):
    with sim.call_log() as calls:
        moved = interop.to(BATCH, "tensor", device="cuda", dtype="float16")
    assert len(BATCH) == 20
    assert [call.name for call in calls if "Memcpy" in call.name or "Launch" in call.name] == [
        "cuMemcpyHtoDAsync",
        "cuLaunchKernel",
    ]
    assert_holds(moved, BATCH, "float16")


def test_many_leaves_of_every_size():
    sizes = [0, 1, 15, 16, 17, 4097, 16_384, 16_385, 300_000] * 20
    batch = {index: RNG.standard_normal(size).astype(np.float32) for index, size in enumerate(sizes)}
    assert_holds(interop.to(batch, "tensor", device="cuda:0"), batch)


@pytest.mark.usefixtures("_two_devices")
def test_between_devices_and_back():
    there = interop.to(BATCH, "tensor", device="cuda")
    assert interop.to(there, "tensor", device="cuda:0", copy=False)["ids"] is there["ids"]
    other = interop.to(there, "tensor", device="cuda:1", dtype="float64")
    assert {leaf.device for leaf in other.values()} == {"cuda:1"}
    for dtype in ("float16", "float64"):
        assert_holds(interop.to(there, "tensor", dtype=dtype), BATCH, dtype)
        for back in interop.to(there, "numpy", dtype=dtype), interop.to(other, "numpy", device="cpu", dtype=dtype):
            assert_array_equal(back["x22"], BATCH["x22"].astype(dtype), strict=True)
    with pytest.raises(BufferError, match="must leave cpu"):
        interop.to(BATCH, "tensor", device="cuda", copy=False)


def test_integers_on_a_device_are_checked_too():
    assert interop.to(to_cuda_buffer(np.array([5, 127])), "tensor", dtype={"int64": "int8"}).to_host().tolist() == [
        5,
        127,
    ]
    with pytest.raises(OverflowError):
        interop.to(to_cuda_buffer(np.array([5, 128])), "tensor", dtype={"int64": "int8"})


def test_prefetch_takes_nests_with_dtype():
    for moved in prefetch([{**BATCH, "name": "a"}] * 3, "float16"):
        assert moved["name"] == "a"
        assert_holds(moved, BATCH, "float16")
    with pytest.raises(ValueError, match="scale is for single arrays"):
        next(prefetch([BATCH], scale=2))
    with pytest.raises(ValueError, match="to must be one of"):
        prefetch([], to="keras")


@pytest.mark.parametrize("target", ["numpy", "arrow"])
def test_convert_and_stack_download_for_a_host_target(target):
    x = BATCH["x22"]
    for result in (
        interop.convert(to_cuda_buffer(x), "f16", to=target),
        interop.stack(to_cuda_buffer(x), "f16", to=target),
    ):
        assert type(result) is type(interop.to(x, target))
        assert_array_equal(interop.to_numpy(result), x.astype("f2"), strict=True)


def test_a_buffer_shows_no_value():
    one = to_cuda_buffer(np.zeros(1, np.float32))
    assert str(one) == repr(one)
    for read in (float, int, CudaBuffer.item, lambda x: x == 0, lambda x: 0 in x, bool):
        with pytest.raises(TypeError, match=r"to_host\(\)"):
            read(one)
