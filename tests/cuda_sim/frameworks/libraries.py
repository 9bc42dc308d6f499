"""Builds the libraries on which the frameworks' CUDA builds run: python -m cuda_sim.frameworks.libraries FOLDER

FOLDER is the environment that .ci/cuda-frameworks makes, with NVIDIA's public headers in `cuda13`, and for TensorFlow
in `cuda12`. The libraries go to FOLDER/simulated, which takes the place of a CUDA toolkit. They are the driver,
libcudart, and empty versions of cuBLAS, NCCL and the rest, which spare gigabytes of downloads.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path

from .. import DRIVER_FLAGS, compiler

HERE = Path(__file__).resolve().parent
DRIVER_SOURCES = [*compiler.HERE.glob("*.c"), *(HERE / f"{name}.c" for name in ("allocators", "queries", "work"))]
FLAGS = [*DRIVER_FLAGS, "-Wno-unused-parameter", "-Wno-enum-conversion", "-Wno-sign-compare"]
# The binaries that link NVIDIA's libraries, and the libraries that TensorFlow only opens to see that they are there.
LINKING = ["torch/lib/*.so", "onnxruntime/capi/*_cuda.so"]
OPENED_BY_TENSORFLOW = ["cublas.so.12", "cublasLt.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12"]
# The prefixes of the functions of those libraries whose symbols have no version to say where they belong.
UNVERSIONED = r"p?nccl|cusparseLt|cuFile|_*nvshmem|cupti"


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def link(library, sources, *options, declared=(), renamed=None, stub="1"):
    """Build a library, with a stub that returns `stub` for each `declared` function that the sources lack.

    `renamed` maps a function's plain name to its versioned one. Whichever is defined serves for both.
    """
    with tempfile.TemporaryDirectory() as scratch:
        objects, versions, defined = [Path(scratch, "all.o")] * bool(sources), Path(scratch, "versions"), set()
        if sources:
            flags = [flag for flag in FLAGS if flag != "-shared"]
            output_of("cc", *flags, *options, "-r", *sources, "-o", *objects)
            defined = set(output_of("nm", "--defined-only", "--extern-only", "-j", *objects).split())
        pairs = [pair for plain, new in (renamed or {}).items() for pair in ((plain, new), (new, plain))]
        aliases = {alias: name for alias, name in pairs if name in defined and alias not in defined}
        stubs = "int sim_lacks(const char *name);\n"
        stubs += "".join(f"int {name}(void) {{ return {stub}; }}\n" for name in {*declared} - defined - {*aliases})
        versions.write_text(f"{version_of(library.name)} {{ global: *; }};")
        arguments = [*FLAGS, "-fvisibility=default", f"-Wl,-soname,{library.name}", f"-Wl,--version-script={versions}"]
        arguments += [f"-Wl,--defsym={alias}={name}" for alias, name in aliases.items()]
        needed = [library.with_name("libcuda.so.1")] if "cudart" in library.name else []
        compiler.build_library(library, [*arguments, *objects, *needed, "-xc", "-"], stubs.encode())


def functions_in(header, prefix):
    """Return the names of the functions that a header declares, and the versioned name that stands for each."""
    text = header.read_text()
    renamed = dict(re.findall(rf"#\s*define ({prefix}[A-Z]\w+)\s+(?:\w+\()?({prefix}\w+_v\d)\b", text))
    declared = {*re.findall(rf"API ({prefix}[A-Z]\w+)", text), *renamed.values()}
    return {"declared": declared, "renamed": renamed, "stub": "sim_lacks(__func__)"}


def build_runtime(lib, major, includes):
    functions = functions_in(includes[0] / "cuda_runtime_api.h", "cuda")
    functions["declared"] |= {"cudaProfilerStart", "cudaProfilerStop"}
    options = ["-fvisibility=default", *(f"-isystem{include}" for include in includes)]
    link(lib / f"libcudart.so.{major}", [HERE / "cudart.c"], *options, **functions)


def wanted_functions():
    """Return the names that the installed frameworks need of each of NVIDIA's libraries, by its file's name."""
    binaries = [path for pattern in LINKING for path in Path(sysconfig.get_path("platlib")).glob(pattern)]
    if not binaries:
        return {}
    needed = re.findall(r"NEEDED.*\[(lib(?:cu|nv|nccl)[^-]*?)\]", output_of("readelf", "-d", *binaries))
    by_version = defaultdict(set)
    for name, version in re.findall(r" U (\w+)@?(\S*)", output_of("nm", "-D", "-u", *binaries)):
        if version or re.match(UNVERSIONED, name):
            by_version[version].add(name)
    return {
        name: by_version[version_of(name)] | by_version[""]
        for name in needed
        if not name.startswith(("libcuda.", "libcudart.", "libnvrtc."))
    }


def version_of(name):
    """Return the version that NVIDIA's library of this name gives its symbols."""
    return "NVSHMEM" if "nvshmem" in name else name.replace("-", "_")


def build(folder):
    toolkit, nvidia = folder / "simulated", folder / "cuda13/nvidia/cu13"
    lib, include = toolkit / "lib", nvidia / "include"
    shutil.rmtree(toolkit, ignore_errors=True)
    (toolkit / "bin").mkdir(parents=True)
    for name in ("ptxas", "nvlink"):
        shutil.copy(HERE / "ptxas", toolkit / "bin" / name)
    for name in ("include", "nvvm"):
        (toolkit / name).symlink_to(nvidia / name)

    functions = functions_in(include / "cuda.h", "cu")
    link(lib / "libcuda.so.1", DRIVER_SOURCES, "-DRUNS_FRAMEWORKS=1", f"-isystem{include}", **functions)
    (lib / "libcuda.so").symlink_to("libcuda.so.1")
    build_runtime(lib, 13, [include])
    wanted = {"libcudnn.so.9": set(), "libnvidia-ml.so.1": set(), **wanted_functions()}
    if (older := folder / "cuda12/nvidia").exists():
        build_runtime(lib, 12, [older / "cuda_runtime/include", older / "cuda_nvcc/include"])
        wanted = {f"lib{name}": set() for name in OPENED_BY_TENSORFLOW} | wanted
    sources = {"libcudnn.so.9": [HERE / "cudnn.c"], "libnvidia-ml.so.1": [HERE / "nvml.c"]}
    for name, declared in wanted.items():
        link(lib / name, sources.get(name, []), "-fvisibility=default", declared=declared)


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve())
