"""Compiles a kernel's source with NVRTC, to an *image*: a cubin or PTX.

It is a cubin wherever NVRTC knows the GPU, since a driver older than NVRTC would refuse its PTX.
"""

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

from .._runtime.errors import CudaError
from . import disk

_JIT_COMPILER_NOT_FOUND = 221


def missing_compiler(architecture: int) -> tuple[str, int, str] | tuple[()]:
    """Return the arguments of a CudaError if no NVRTC supports this GPU, and otherwise ()."""
    if _target_for(architecture) is not None:
        return ()
    return (
        f"work on the GPU needs an NVRTC that supports sm_{architecture}; "
        "install this project's cuda13 or cuda12 extra, to match cuda-bindings",
        _JIT_COMPILER_NOT_FOUND,
        "CUDA_ERROR_JIT_COMPILER_NOT_FOUND",
    )


def compiler_version() -> str:
    """Return NVRTC's version, such as "13.0"."""
    return ".".join(map(str, _call("nvrtcVersion")))


def images_of(source: str, architecture: int) -> Iterator[bytes]:
    """Yield the stored image if there is one, and then a new one, in case the driver refuses the first."""
    if missing := missing_compiler(architecture):
        raise CudaError(*missing)
    target = str(_target_for(architecture))
    options = [f"--gpu-architecture={target}", "--fmad=false"]
    key = hashlib.sha256(f"{compiler_version()} {options}\n{source}".encode()).hexdigest()
    if (stored := disk.load(key)) is not None:
        yield stored
    image = _compile(source, options, "CUBIN" if target.startswith("sm") else "PTX")
    disk.store(key, image)
    yield image


@functools.cache
def _target_for(architecture: int) -> str | None:
    """Return NVRTC's target for a compute capability, such as "sm_90", or None if it has none or is missing."""
    try:
        (supported,) = _call("nvrtcGetSupportedArchs")
    except (ImportError, RuntimeError):
        return None
    if architecture in supported:
        return f"sm_{architecture}"
    # Not every cubin runs on the later GPUs of its family, but the driver can compile any older PTX.
    older = [known for known in supported if known < architecture]
    return f"compute_{max(older)}" if older else None


def _compile(source: str, options: list[str], form: str) -> bytes:
    """Compile a source to the `form` "CUBIN" or "PTX". An error carries the compiler's log as a note."""
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        _call("nvrtcCompileProgram", program, len(options), [option.encode() for option in options])
        return _read(program, form)
    except CudaError as error:
        error.add_note(_read(program, "ProgramLog").rstrip(b"\0").decode())
        raise
    finally:
        _call("nvrtcDestroyProgram", program)


def _read(program: Any, what: str) -> bytes:
    """Return one of a compiled program's outputs: "CUBIN", "PTX" or "ProgramLog"."""
    contents = bytearray(*_call(f"nvrtcGet{what}Size", program))
    _call(f"nvrtcGet{what}", program, contents)
    return bytes(contents)


def _call(function: str, *arguments: object) -> list[Any]:
    """Call an NVRTC function by name, and return its results. Raise CudaError if it fails."""
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, function)(*arguments)
    if status:
        raise CudaError(f"{function} failed with {status.name}", int(status), status.name)
    return list(results)
