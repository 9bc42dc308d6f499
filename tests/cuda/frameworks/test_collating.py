"""Tests that `collate` and `stack` upload into the memory of torch, CuPy and JAX."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
import interop_cuda
from cuda_sim.peers import stall

RNG = np.random.default_rng(0)
SAMPLES = [
    {"image": RNG.integers(0, 256, (20 + index, 24, 3), np.uint8), "ids": [7] * index, "weight": 0.5, "name": "a"}
    for index in range(1, 5)
]
PHOTO = {"dtype": "float16", "layout": "HWC->CHW", "resize": (8, 8), "subtract": (1, 2, 3), "scale": 0.25}
FIELDS = {"image": PHOTO, "ids": {"pad": 0, "pad_multiple": 8, "mask": "mask"}}


def assert_is_the_hosts_batch(batch, target):
    expected = interop.collate(SAMPLES, "numpy", fields=FIELDS)
    if target == "jax":
        expected = interop.to(expected, "numpy", dtype={"int64": "int32", "float64": "float32"})
    assert batch.pop("name") == expected.pop("name")
    assert list(batch) == list(expected)
    for key, array in batch.items():
        assert type(array).__module__.startswith(target)
        assert_array_equal(interop.to_numpy(array), expected[key], strict=True)


@pytest.mark.parametrize("target", ["torch", "cupy", "jax"])
@pytest.mark.parametrize("index", [0, 1])
def test_a_batch_lands_in_the_frameworks_own_memory(with_gpu, target, index):
    with_gpu(target)
    if index >= interop_cuda.device_count():
        pytest.skip("needs two GPUs")
    batch = interop.collate(SAMPLES, target, device=f"cuda:{index}", fields=FIELDS)
    batch["image"] = interop.stack([sample["image"] for sample in SAMPLES], to=target, device=f"cuda:{index}", **PHOTO)
    assert interop_cuda.memory_info().in_use == 0
    assert {str(interop.view(array).device) for key, array in batch.items() if key != "name"} == {f"cuda:{index}"}
    assert_is_the_hosts_batch(batch, target)


@pytest.mark.usefixtures("cupy")
def test_cupy_needs_no_device():
    assert_is_the_hosts_batch(interop.collate(SAMPLES, "cupy", fields=FIELDS), "cupy")


def test_the_upload_is_on_torchs_current_stream(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        stall(torch.cuda.current_stream().cuda_stream)
        assert_is_the_hosts_batch(interop.collate(SAMPLES, "torch", device="cuda", fields=FIELDS), "torch")


@pytest.mark.parametrize("target", ["torch", "cupy", "jax"])
def test_a_mask_follows_samples_that_are_on_a_gpu(with_gpu, target):
    with_gpu(target)
    samples = [{"ids": np.int32(sample["ids"])} for sample in SAMPLES]
    fields = {"ids": FIELDS["ids"]}
    batch = interop.collate(interop.to(samples, target, device="cuda"), target, fields=fields)
    for key, expected in interop.collate(samples, "numpy", fields=fields).items():
        assert str(interop.view(batch[key]).device) == "cuda:0"
        assert_array_equal(interop.to_numpy(batch[key]), expected, strict=True)
