"""Calls into the CUDA driver, which starts on first use."""

import os
from typing import Any

OUT_OF_MEMORY = 2
NOT_INITIALIZED = 3
NOT_READY = 600

_FORK_ADVICE = "use the 'spawn' start method, or fork before the first CUDA call"

_bindings: Any = None
_forked = False


class CudaError(RuntimeError):
    """CUDA is missing or a call failed. `code` and `name` are the driver's, as in 2 and "CUDA_ERROR_OUT_OF_MEMORY"."""

    __module__ = "interop_cuda"

    def __init__(self, message: str, code: int = NOT_INITIALIZED, name: str = "CUDA_ERROR_NOT_INITIALIZED") -> None:
        super().__init__(message)
        self.code = code
        self.name = name


def bindings() -> Any:
    """The module `cuda.bindings.driver`, with the driver started."""
    global _bindings
    if _bindings is None:
        _bindings = _start()
    return _bindings


def call(function: str, *arguments: object) -> Any:
    """Call a driver function, and return its result if it has one."""
    results = getattr(bindings(), function)(*arguments)
    if results[0]:
        raise _failure(function, results[0])
    return results[-1]


def _start() -> Any:
    if _forked:
        raise CudaError(f"CUDA cannot be used in a process forked after CUDA started; {_FORK_ADVICE}")
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise CudaError("cuda-bindings is not installed; run: pip install 'cuda-bindings<14'") from error
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise CudaError("no NVIDIA driver was found (libcuda could not be loaded); install one to use a GPU") from error
    if status:
        advice = f"if this process was forked, {_FORK_ADVICE}" if status == NOT_INITIALIZED else "no GPU is usable"
        raise CudaError(f"cuInit failed with {status.name}: {advice}", int(status), status.name)
    return driver


def _failure(function: str, status: Any) -> CudaError:
    _, description = _bindings.cuGetErrorString(status)
    detail = f": {description.decode()}" if description else ""
    return CudaError(f"{function} failed with {status.name}{detail}", int(status), status.name)


def _disown_in_child() -> None:
    global _bindings, _forked
    _forked = _forked or _bindings is not None
    _bindings = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_in_child)
