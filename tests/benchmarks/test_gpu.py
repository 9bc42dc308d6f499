"""Transfers and device conversion beside their peers. Each group is one table; every timing includes the wait."""

import os

import numpy as np
import pytest

import interop
import interop_cuda

pytestmark = pytest.mark.skipif(os.environ.get("INTEROP_TEST_GPU") != "1", reason="needs a GPU and INTEROP_TEST_GPU=1")
ELEMENTS = 64 << 20


@pytest.fixture(scope="module")
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("torch was built without CUDA")
    return module


@pytest.fixture(scope="module")
def large():
    return np.random.default_rng(0).random(ELEMENTS, np.float32)


@pytest.fixture
def measure(benchmark):
    from cuda_sim.peers import call, on_device

    def run(action):
        def finished():
            action()
            call("cuCtxSynchronize")

        with on_device(0):
            finished()
            benchmark(finished)

    return run


@pytest.mark.benchmark(group="upload 256 MiB (target: 2x torch pageable, 0.8x pinned)")
class TestLargeUpload:
    def test_interop(self, measure, large):
        measure(lambda: interop_cuda.to_cuda_buffer(large))

    def test_torch_pageable(self, measure, large, torch):
        measure(lambda: torch.from_numpy(large).cuda())

    def test_torch_pinned(self, measure, large, torch):
        pinned = torch.from_numpy(large).pin_memory()
        measure(lambda: pinned.cuda(non_blocking=True))


@pytest.mark.benchmark(group="upload 256 MiB of float32 as bfloat16 (target: 3x torch)")
class TestNarrowingUpload:
    def test_interop(self, measure, large):
        measure(lambda: interop_cuda.to_cuda_buffer(large, "bfloat16"))

    def test_torch(self, measure, large, torch):
        measure(lambda: torch.from_numpy(large).to("cuda", torch.bfloat16))

    def test_torch_casting_on_the_device(self, measure, large, torch):
        measure(lambda: torch.from_numpy(large).cuda().bfloat16())


@pytest.mark.benchmark(group="upload 4 KiB (target: 1x CuPy)")
class TestSmallUpload:
    small = np.ones(1024, np.float32)

    def test_interop(self, measure):
        measure(lambda: interop_cuda.to_cuda_buffer(self.small))

    def test_cupy(self, measure):
        cupy = pytest.importorskip("cupy")
        measure(lambda: cupy.asarray(self.small))


@pytest.mark.benchmark(group="move 3 GiB on the device (target: 0.8x the copy)")
class TestDeviceConvert:
    """Every case reads and writes the same number of bytes in all, so times compare as bandwidths do."""

    moved = 3 << 30

    def test_device_to_device_copy(self, measure):
        from cuda_sim.peers import call

        source, target = (interop_cuda.empty(self.moved // 2, "uint8") for _ in range(2))
        measure(lambda: call("cuMemcpyDtoDAsync", target.data_ptr, source.data_ptr, source.nbytes, 1))

    @pytest.mark.parametrize("layout", ["HW->HW", "HW->WH"])
    def test_float32_to_bfloat16(self, measure, layout):
        source = interop_cuda.empty((self.moved // 6 >> 14, 1 << 14), "float32")
        out = interop.convert(source, "bfloat16", layout=layout)
        measure(lambda: interop.convert(source, layout=layout, out=out))

    def test_photos_to_model_input(self, measure):
        source = interop_cuda.empty((self.moved // 3 >> 20, 512, 512, 4), "uint8")
        options = {"layout": "NHWC->NCHW", "subtract": (124, 116, 104, 0), "scale": 1 / 58}
        out = interop.convert(source, "bfloat16", **options)
        measure(lambda: interop.convert(source, out=out, **options))
