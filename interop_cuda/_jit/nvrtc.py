"""Compiles the kernels at run time, straight to a cubin: an older driver would refuse a newer NVRTC's PTX."""

import functools
from importlib import resources
from typing import Any

from .._runtime.devices import Device
from .._runtime.driver import CudaError, call

_JIT_COMPILER_NOT_FOUND = 221


def can_compile(device: Device) -> bool:
    return _target_for(device.architecture) is not None


@functools.cache
def load_kernel(device: Device, fixed_cast: str | None, name: str) -> Any:
    """The device must be current."""
    return call("cuModuleGetFunction", _load_module(device, fixed_cast), name.encode())


@functools.cache
def _load_module(device: Device, fixed_cast: str | None) -> Any:
    target = _target_for(device.architecture)
    if target is None:
        raise CudaError(
            f"converting on the GPU needs an NVRTC that supports sm_{device.architecture}; "
            "install this project's cuda13 or cuda12 extra, to match cuda-bindings",
            _JIT_COMPILER_NOT_FOUND,
            "CUDA_ERROR_JIT_COMPILER_NOT_FOUND",
        )
    return call("cuModuleLoadData", _compile(target, fixed_cast))


@functools.cache
def _target_for(architecture: int) -> int | None:
    try:
        supported: list[int] = _call("nvrtcGetSupportedArchs")
    except (ImportError, RuntimeError):
        return None
    # A cubin also runs on later GPUs of the same major version.
    return max((target for target in supported if architecture // 10 * 10 <= target <= architecture), default=None)


@functools.cache
def _compile(target: int, fixed_cast: str | None) -> bytes:
    folder = resources.files("interop_cuda") / "_kernels"
    source, header = (folder / "convert.cu").read_bytes(), (folder / "cast.cu").read_bytes()
    options = [f"--gpu-architecture=sm_{target}".encode(), b"--fmad=false"]
    if fixed_cast is not None:
        options.append(f"-DFIXED_CAST={fixed_cast}".encode())
    program = _call("nvrtcCreateProgram", source, b"convert.cu", 1, [header], [b"cast.cu"])
    try:
        _call("nvrtcCompileProgram", program, len(options), options)
        return _read(program, "CUBIN")
    except CudaError as error:
        error.add_note(_read(program, "ProgramLog").rstrip(b"\0").decode())
        raise
    finally:
        _call("nvrtcDestroyProgram", program)


def _read(program: Any, what: str) -> bytes:
    contents = bytearray(_call(f"nvrtcGet{what}Size", program))
    _call(f"nvrtcGet{what}", program, contents)
    return bytes(contents)


def _call(function: str, *arguments: object) -> Any:
    from cuda.bindings import nvrtc

    results = getattr(nvrtc, function)(*arguments)
    if results[0]:
        raise CudaError(f"{function} failed with {results[0].name}", int(results[0]), results[0].name)
    return results[-1]
