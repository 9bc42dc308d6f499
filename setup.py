"""Builds the compiled modules. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("interop/_kernels")
PACKAGES = [Path("interop"), Path("interop_cuda")]
HEADERS = [str(path) for package in PACKAGES for path in sorted(package.rglob("*.h"))]

# Contraction would fuse a multiply and an add on some processors only. The two -fno- flags change no value; they let
# the compiler vectorise loops that hold a square root or a comparison.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fvisibility=hidden", "-pthread"]
FLAGS += ["-fno-builtin-memset"]  # GCC would clear each new Tensor with `rep stos`, which is slow to start
WARNINGS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers"]  # Cython leaves new Pythons' type slots to default
DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "auto_pickle": False,
    # Python calls its own kind of built-in function fastest, and reads such a function's signature from its docstring.
    "binding": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}


def extension(source: Path) -> Extension:
    links_kernels = source.stem == "runtime"
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source), *(str(path) for path in sorted(KERNELS.glob("*.c")) if links_kernels)],
        include_dirs=[str(KERNELS), "interop/_exchange", "interop_cuda/_kernels", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
        depends=HEADERS,
        extra_compile_args=FLAGS + WARNINGS + os.environ.get("INTEROP_CFLAGS", "").split(),
        extra_link_args=["-pthread", *os.environ.get("INTEROP_CFLAGS", "").split()],
        libraries=["m"],
    )


if __name__ == "__main__":
    cores = os.cpu_count() or 1
    setup(
        ext_modules=cythonize(
            [extension(source) for package in PACKAGES for source in sorted(package.rglob("*.pyx"))],
            build_dir="build/cython",
            nthreads=cores,
            compiler_directives=DIRECTIVES,
        ),
        options={"build_ext": {"parallel": cores}},
    )
