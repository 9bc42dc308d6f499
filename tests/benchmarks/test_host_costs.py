"""The host's share of small CUDA calls, on the simulated driver, whose own cost is a small part of each figure."""

import os
import sys

import numpy as np
import pytest

import cuda_sim
import interop
import interop_cuda

pytestmark = pytest.mark.skipif(
    os.environ.get("INTEROP_TEST_GPU") == "1" or sys.platform != "linux", reason="needs the simulated driver"
)
MEAN, SCALE = np.float32([123.7, 116.3, 103.5]), 1 / np.float32([58.4, 57.1, 57.4])
VALUES = np.arange(1024, dtype=np.float32)
CALLS = {
    "empty": lambda buffer, photo: interop_cuda.empty((1024,), "float32"),
    "upload 4 KiB": lambda buffer, photo: interop_cuda.to_cuda_buffer(VALUES),
    "download 4 KiB": lambda buffer, photo: buffer.to_host(),
    "cast": lambda buffer, photo: interop.convert(buffer, "float16"),
    "normalise": lambda buffer, photo: interop.convert(
        photo, "float16", layout="NHWC->NCHW", subtract=MEAN, scale=SCALE
    ),
    "export": lambda buffer, photo: buffer.__dlpack__(),
}


@pytest.mark.benchmark(group="host costs")
@pytest.mark.parametrize("name", CALLS)
def test_host_cost(benchmark, name):
    cuda_sim.load()
    cuda_sim.set_eager(True)
    arrays = interop_cuda.to_cuda_buffer(VALUES), interop_cuda.empty((1, 224, 224, 3), "uint8")
    with cuda_sim.dropping_launches():
        CALLS[name](*arrays)
        benchmark(CALLS[name], *arrays)
