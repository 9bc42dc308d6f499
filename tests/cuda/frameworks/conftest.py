"""Gives these tests the frameworks' real CUDA builds.

They run under .ci/cuda-frameworks on the simulated driver, and with INTEROP_TEST_GPU=1 on a real GPU. A test is skipped
if its framework is not installed.
"""

import os

import pytest

from cuda_sim.peers import ON_GPU, call, context_of

# By default each of these two takes most of the device for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
HAS_GPU = {
    "torch": lambda torch: torch.cuda.is_available(),
    "cupy": lambda cupy: cupy.cuda.is_available(),
    "jax": lambda jax: jax.default_backend() == "gpu",
    "numba.cuda": lambda cuda: cuda.is_available(),
    "tensorflow": lambda tensorflow: tensorflow.config.list_physical_devices("GPU"),
    "onnxruntime": lambda onnxruntime: "CUDAExecutionProvider" in onnxruntime.get_available_providers(),
}


@pytest.fixture
def with_gpu():
    """Give the test a function that imports a framework's CUDA build."""

    def load(name):
        module = pytest.importorskip(name)
        if not HAS_GPU[name](module):
            (pytest.skip if ON_GPU else pytest.fail)(f"{name} sees no GPU")
        return module

    return load


@pytest.fixture(autouse=True)
def _first_gpu_current():
    """Start each test on the first GPU, since the frameworks leave any other current that a test has used."""
    call("cuCtxSetCurrent", context_of(0))


def _fixture_for(name):
    return pytest.fixture(lambda with_gpu: with_gpu(name), name=name.replace(".", "_"))


torch, cupy, jax, numba_cuda, tensorflow, onnxruntime = map(_fixture_for, HAS_GPU)
