"""Runs the real CUDA builds of torch, CuPy, JAX, Numba, TensorFlow and ONNX Runtime on the simulated driver.

Their allocators, streams, events, graphs and DLPack code are their own. The kernels that CuPy and XLA compile at run
time are run from their PTX. Precompiled kernels compute nothing, so torch_kernels.py does the work of torch's. cuBLAS,
cuDNN and NCCL are empty.

`.ci/cuda-frameworks` installs them, builds the libraries with libraries.py, and sets CUDA_SIM_TOOLKIT to their folder.
"""

import ctypes
import os

from ..compiler import BUILDS
from ..imports import once_imported

_XLA_FLAGS = (
    "--xla_gpu_enable_command_buffer=",  # graphs are simulated only as captures
    "--xla_gpu_autotune_level=0",
    # Matrix products become plain loops, since neither cuBLAS nor the tensor cores are simulated.
    "--xla_gpu_enable_triton_gemm=false",
    "--xla_gpu_gemm_rewrite_size_threshold=1000000000",
)


def _use_our_runtime(cyruntime):
    """Point cuda.bindings' runtime functions, which CuPy calls, at our libcudart. Its own needs a private interface."""
    ours = ctypes.CDLL("libcudart.so.13")
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    set_pointer = signature(("PyCapsule_SetPointer", ctypes.pythonapi))
    for name, capsule in cyruntime.__pyx_capi__.items():
        if hasattr(ours, name):
            set_pointer(capsule, ctypes.cast(getattr(ours, name), ctypes.c_void_p))


def _show_a_gpu(hardware_utils):
    """Keep JAX from looking for /dev/nvidia0."""
    hardware_utils.has_visible_nvidia_gpu = lambda: True


def _supply_kernels(torch):
    from . import torch_kernels

    torch_kernels.install()


def prepare(toolkit):
    """Set the frameworks up for the simulator. None of them is imported here."""
    os.environ.update(CUDA_PATH=toolkit, CUDA_ROOT=toolkit)  # where CuPy finds its headers, and XLA our ptxas
    os.environ.update(CUPY_CACHE_DIR=str(BUILDS / "cupy"), CUPY_COMPILE_WITH_PTX="1")
    os.environ.update(CUPY_ACCELERATORS="")  # CUB's kernels are precompiled
    os.environ.update(JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    os.environ.update(XLA_FLAGS=" ".join([*_XLA_FLAGS, os.environ.get("XLA_FLAGS", "")]).strip())
    # The simulator would have to fill the memory that these two take by default.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TF_FORCE_GPU_ALLOW_GROWTH="true")
    # JAX shards only over GPUs of one kind, so the first must be as the second is.
    os.environ.setdefault("CUDA_SIM_ARCHITECTURE", "90")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    once_imported("cuda.bindings.cyruntime", _use_our_runtime)
    once_imported("jax._src.hardware_utils", _show_a_gpu)
    once_imported("torch", _supply_kernels)
