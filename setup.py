"""Builds the compiled modules. Everything else about the package is in pyproject.toml."""

import os
import shutil
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORES = min(os.cpu_count() or 1, 32)  # Windows cannot wait for many more processes
KERNELS = Path("interop/_kernels")
PACKAGES = [Path("interop"), Path("interop_cuda")]
HEADERS = [str(path) for package in PACKAGES for path in sorted(package.rglob("*.h"))]

# Contraction would fuse a multiply and an add on some processors only. The two -fno- flags change no value; they let
# the compiler vectorise loops that hold a square root or a comparison.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fvisibility=hidden"]
FLAGS += ["-fno-builtin-memset"]  # GCC would clear each new Tensor with `rep stos`, which is slow to start
FLAGS += ["-fno-lto"]  # some Pythons ask for it, and it would only slow the build
WARNINGS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers"]  # Cython leaves new Pythons' type slots to default
DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
    # Python calls its own kind of built-in function fastest, and reads such a function's signature from its docstring.
    "binding": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}
INCLUDED = [str(KERNELS), "interop/_system", "interop/_exchange", "interop_cuda/_kernels"]
MACROS = [("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")]
MACROS += [("_USE_MATH_DEFINES", "1")]
if sysconfig.get_config_var("Py_GIL_DISABLED"):  # Windows' own headers do not say
    MACROS += [("Py_GIL_DISABLED", "1")]
NEEDS_CLANG = (
    "interop's kernels use vector types that Microsoft's compiler lacks, so building on Windows needs clang-cl too. "
    "Add 'C++ Clang tools for Windows' in the Visual Studio Installer, or run: winget install LLVM.LLVM"
)


def extension(source: Path) -> Extension:
    links_kernels = source.stem == "runtime"
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source), *(str(path) for path in sorted(KERNELS.glob("*.c")) if links_kernels)],
        include_dirs=[*INCLUDED, numpy.get_include()],
        define_macros=MACROS,
        depends=HEADERS,
    )


def extensions() -> list[Extension]:
    sources = [source for package in PACKAGES for source in sorted(package.rglob("*.pyx"))]
    return list(map(extension, sorted(sources, key=lambda source: source.stem != "runtime")))  # the slowest first


def translate(modules: list[Extension]) -> None:
    """Replaces each module's Cython source with C."""
    made = cythonize(modules, build_dir="build/cython", nthreads=CORES, compiler_directives=DIRECTIVES)
    sources = {module.name: module.sources for module in made}
    for module in modules:
        module.sources = sources[module.name]


def find_clang_cl(microsofts_compiler: str) -> str:
    """On the PATH, in the Visual Studio that holds that compiler, or where LLVM's own installer puts it."""
    folders = [os.environ.get("PATH", ""), *(f"{folder}/Llvm/x64/bin" for folder in Path(microsofts_compiler).parents)]
    folders.append(f"{os.environ.get('PROGRAMFILES')}/LLVM/bin")
    if found := shutil.which("clang-cl", path=os.pathsep.join(folders)):
        return found
    raise SystemExit(NEEDS_CLANG)


class BuildModules(build_ext):
    def build_extensions(self) -> None:
        given = os.environ.get("INTEROP_CFLAGS", "").split()
        compiling, linking = [*FLAGS, *WARNINGS, "-pthread", *given], ["-pthread", "-lm", *given]
        if self.compiler.compiler_type == "msvc":  # whose headers, libraries and linker are still used
            self.compiler.initialize()
            self.compiler.cc = find_clang_cl(self.compiler.cc)
            self.compiler.compile_options.remove("/GL")
            # Python's own flags make signed overflow wrap everywhere else.
            compiling, linking = [f"/clang:{flag}" for flag in (*FLAGS, "-fwrapv", *given)], []
        translate(self.extensions)
        for module in self.extensions:
            module.extra_compile_args, module.extra_link_args = compiling, linking
        self.parallel = CORES  # as an option of setup(), it would not reach an editable install
        super().build_extensions()


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": BuildModules})
