"""Gets each kernel's source from NVRTC to the simulated driver, and builds it for the CPU."""

import ctypes
import hashlib
import importlib.abc
import importlib.machinery
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BUILDS = HERE.parents[1] / "build" / "cuda_sim"
_KERNEL_FLAGS = (
    "-std=gnu11 -O0 -shared -fPIC -pipe -ffp-contract=off -fno-strict-aliasing -Wl,-Bsymbolic -Werror=implicit"
)


class Compiled(NamedTuple):
    source: str
    target: str
    image: bytes  # what NVRTC really made; empty if it was skipped


compiled = []
skips_nvrtc = False


def build_library(library, arguments, source=None):
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_name(f"partial-{os.getpid()}-{threading.get_ident()}")
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        command = [*shlex.split(os.environ.get("CC", "cc")), *arguments, "-lm", "-o", partial]
        subprocess.run(command, input=source, env=environment, check=True)
        partial.replace(library)
    return library


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def build_kernel(source, path):
    headers = b"".join((HERE / name).read_bytes() for name in ("kernel_abi.h", "kernel_prelude.h"))
    digest = hashlib.sha256(source + headers + _KERNEL_FLAGS.encode()).hexdigest()[:32]
    whole = b'#include "kernel_prelude.h"\n' + source + b"\nEXPORT_KERNEL\n"
    try:
        library = build_library(BUILDS / f"{digest}.so", [*_KERNEL_FLAGS.split(), f"-I{HERE}", "-xc", "-"], whole)
    except subprocess.CalledProcessError:
        return False
    ctypes.memmove(path, os.fsencode(library) + b"\0", len(os.fsencode(library)) + 1)
    return True


def _wrap(nvrtc):
    """NVRTC still compiles each source, but the image that it hands out holds that source."""
    create, compile_program = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram
    real = {
        form: (getattr(nvrtc, f"nvrtcGet{form}Size"), getattr(nvrtc, f"nvrtcGet{form}")) for form in ("CUBIN", "PTX")
    }
    success, sources, images = nvrtc.nvrtcResult.NVRTC_SUCCESS, {}, {}

    def create_program(source, *arguments):
        status, program = create(source, *arguments)
        sources[int(program)] = source
        return status, program

    def compile_and_keep(program, count, options):
        source, target, image = sources.pop(int(program)), options[0].partition(b"=")[2], bytearray()
        if not skips_nvrtc:
            if (results := compile_program(program, count, options))[0]:
                return results
            size_of, read = real["CUBIN" if target.startswith(b"sm") else "PTX"]
            read(program, image := bytearray(size_of(program)[1]))
        compiled.append(Compiled(source.decode(), target.decode(), bytes(image)))
        images[int(program)] = b"simulated %s\n%s\0" % (target, source)
        return (success,)

    def read_image(program, contents):
        contents[:] = images.pop(int(program))
        return (success,)

    nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram = create_program, compile_and_keep
    nvrtc.nvrtcGetCUBINSize = nvrtc.nvrtcGetPTXSize = lambda program: (success, len(images[int(program)]))
    nvrtc.nvrtcGetCUBIN = nvrtc.nvrtcGetPTX = read_image


class _WrapOnImport(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "cuda.bindings.nvrtc" else None
        if spec is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), _wrap(module))
        return spec


def install():
    """Imports nothing, since some tests are about what gets imported."""
    os.environ.setdefault("INTEROP_CACHE_DIR", str(BUILDS / "images"))
    if module := sys.modules.get("cuda.bindings.nvrtc"):
        _wrap(module)
    else:
        sys.meta_path.insert(0, _WrapOnImport())
