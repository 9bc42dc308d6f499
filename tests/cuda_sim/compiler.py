"""Gets each kernel from NVRTC to the simulated driver, as PTX or as source, and builds it for the CPU."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

from .imports import once_imported
from .ptx import translate

HERE = Path(__file__).resolve().parent
BUILDS = HERE.parents[1] / "build" / "cuda_sim"
_KERNEL_INPUTS = [*sorted(HERE.glob("kernel_*.h")), *sorted(HERE.glob("ptx/*.*"))]
_KERNEL_FLAGS = (
    "-std=gnu11 -O0 -shared -fPIC -pipe -ffp-contract=off -fno-strict-aliasing -Wl,-Bsymbolic -Werror=implicit"
)


class Compiled(NamedTuple):
    source: str
    target: str
    image: bytes  # what NVRTC really made; empty if it was skipped
    ptx: str  # likewise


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


def _in_c(text):
    return translate(text) if "\n.version " in text else f'#include "kernel_prelude.h"\n{text}\nEXPORT_KERNEL\n'


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def build_kernel(text, path):
    """Build a module's PTX or a kernel's source, write the library's path, and return whether that worked."""
    inputs = b"".join(each.read_bytes() for each in _KERNEL_INPUTS)
    library = BUILDS / f"{hashlib.sha256(text + inputs + _KERNEL_FLAGS.encode()).hexdigest()[:32]}.so"
    try:
        if not library.exists():
            build_library(library, [*_KERNEL_FLAGS.split(), f"-I{HERE}", "-xc", "-"], _in_c(text.decode()).encode())
    except Exception:  # which could not pass through the driver
        traceback.print_exc()
        return False
    ctypes.memmove(path, os.fsencode(library) + b"\0", len(os.fsencode(library)) + 1)
    return True


def _wrap(nvrtc):
    """Make the image that NVRTC hands out hold the kernel's PTX, or while NVRTC is skipped, its source."""
    create, compile_program = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram
    real = {
        form: (getattr(nvrtc, f"nvrtcGet{form}Size"), getattr(nvrtc, f"nvrtcGet{form}")) for form in ("CUBIN", "PTX")
    }
    success, sources, images = nvrtc.nvrtcResult.NVRTC_SUCCESS, {}, {}

    def create_program(source, *arguments):
        status, program = create(source, *arguments)
        sources[int(program)] = source
        return status, program

    def output(program, form):
        size_of, read = real[form]
        read(program, contents := bytearray(size_of(program)[1]))
        return bytes(contents)

    def compile_and_keep(program, count, options):
        source, target, image, ptx = sources.pop(int(program)), options[0].partition(b"=")[2], b"", b""
        if not skips_nvrtc:
            if (results := compile_program(program, count, options))[0]:
                return results
            image = output(program, "CUBIN" if target.startswith(b"sm") else "PTX")
            ptx = output(program, "PTX").rstrip(b"\0")
        compiled.append(Compiled(source.decode(), target.decode(), image, ptx.decode()))
        images[int(program)] = b"simulated %s\n%s\0" % (target, ptx or source)
        return (success,)

    def read_image(program, contents):
        contents[:] = images.pop(int(program))
        return (success,)

    nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram = create_program, compile_and_keep
    nvrtc.nvrtcGetCUBINSize = nvrtc.nvrtcGetPTXSize = lambda program: (success, len(images[int(program)]))
    nvrtc.nvrtcGetCUBIN = nvrtc.nvrtcGetPTX = read_image


def install():
    os.environ.setdefault("INTEROP_CACHE_DIR", str(BUILDS / "images"))
    once_imported("cuda.bindings.nvrtc", _wrap)
