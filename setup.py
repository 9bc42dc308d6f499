"""Builds the compiled modules. Everything else about the package is in pyproject.toml.

Each source's object file is kept in build/objects, under a digest of all that it was made from. File times could not
tell what has changed, because pip installs Cython and NumPy anew, in a new folder, for every build.
"""

import functools
import gc
import hashlib
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import Cython
import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORES = min(os.cpu_count() or 1, 32)  # Windows cannot wait for many more processes
KERNELS = Path("interop/_kernels")
PACKAGES = [Path("interop"), Path("interop_cuda")]
HEADERS = [path for package in PACKAGES for path in package.rglob("*.h")]
# Cython generates this module, which holds the helper functions that it would otherwise repeat in every other one.
SHARED = Path("interop/_system/cython_helpers.c")
TRANSLATED = Path("build/cython")
OBJECTS = Path("build/objects", sysconfig.get_config_var("EXT_SUFFIX").lstrip("."))  # Each Python has its own.

# Contraction would fuse a multiply and an add on some processors only. The two -fno- flags change no value; they let
# the compiler vectorise loops that hold a square root or a comparison.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fvisibility=hidden"]
FLAGS += ["-fno-builtin-memset"]  # GCC would clear each new Tensor with `rep stos`, which is slow to start
FLAGS += ["-fno-lto"]  # some Pythons ask for it, and it would only slow the build
WARNINGS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers"]  # Cython leaves new Pythons' type slots to default
GIVEN_FLAGS = os.environ.get("INTEROP_CFLAGS", "").split()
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


def module_name(source: Path) -> str:
    return ".".join(source.with_suffix("").parts)


def extensions() -> list[Extension]:
    """Return a module for each Cython source, and the shared one. The one named `runtime` also links the kernels."""
    kernels = sorted(map(str, KERNELS.glob("*.c")))
    sources = [SHARED, *(source for package in PACKAGES for source in sorted(package.rglob("*.pyx")))]
    return [
        Extension(module_name(source), [str(source), *(kernels if source.stem == "runtime" else [])])
        for source in sources
    ]


@functools.cache
def files_named_in(path: Path) -> set[Path]:
    """Return the project's headers, .pxd and .pxi files that a file uses. Cython's own search misses some cimports."""
    text = path.read_text("utf-8")
    headers = re.findall(r'(?:include|extern from) *["<][^">]*?([\w-]+\.h)[">]', text)
    modules = [path.with_suffix(""), *(Path(*name.split(".")) for name in re.findall(r"cimport ([\w.]+)", text))]
    for dots, package, names in re.findall(r"from (\.*)([\w.]*) cimport (\([^)]*\)|.*)", text):
        folder = Path(path.parents[len(dots) - 1] if dots else "", *package.split("."))
        modules += [folder, *(folder / name for name in re.findall(r"\w+", names))]
    declarations = {Path(f"{module}.pxd") for module in modules}
    parts = {path.parent / name for name in re.findall(r'^include "(.*)"', text, re.MULTILINE)}
    return {header for header in HEADERS if header.name in headers} | set(filter(Path.exists, declarations)) | parts


def inputs_of(source: Path) -> set[Path]:
    """Return a source, and the project's files that it uses, directly or not."""
    inputs, found = set(), {source} - {SHARED}
    while found:
        inputs |= found
        found = set().union(*map(files_named_in, found)) - inputs
    return inputs


def object_file(source: Path, command: list[str]) -> Path:
    """Return where to keep the object that `command` compiles from a source, as that source's inputs are now."""
    tools = [sys.version, Cython.__version__, numpy.__version__, Path(__file__).read_bytes()]
    contents = [(str(path), path.read_bytes()) for path in sorted(inputs_of(source))]
    digest = hashlib.sha256(repr([tools, command, contents]).encode()).hexdigest()
    return OBJECTS / source / f"{digest[:16]}.o"


def translate(sources: list[Path]) -> dict[Path, str]:
    """Return the C file for each source, after making those of the Cython sources."""
    for copy in list(TRANSLATED.rglob("*.h")):  # Cython copies some headers there, and renews them only by file time.
        copy.unlink()
    gc.set_threshold(1_000_000)  # Cython would spend much of its time in collections that free little.
    made = cythonize(
        [Extension(module_name(source), [str(source)]) for source in sources if source.parent != KERNELS],
        build_dir=str(TRANSLATED),
        force=True,
        nthreads=CORES,
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=module_name(SHARED),
        shared_utility_features_disabled=["MemoryView"],
    )
    c_files = {module.name: module.sources[0] for module in made}
    return {source: c_files.get(module_name(source), str(source)) for source in sources}


def find_clang_cl(microsofts_compiler: str) -> str:
    """Find clang-cl on the PATH, in the Visual Studio that holds that compiler, or in LLVM's own folder."""
    folders = [os.environ.get("PATH", ""), *(f"{folder}/Llvm/x64/bin" for folder in Path(microsofts_compiler).parents)]
    folders.append(f"{os.environ.get('PROGRAMFILES')}/LLVM/bin")
    if found := shutil.which("clang-cl", path=os.pathsep.join(folders)):
        return found
    raise SystemExit(NEEDS_CLANG)


class BuildModules(build_ext):
    def build_extensions(self) -> None:
        """Compile the sources that have no object file yet, and link every module."""
        command = self.prepare_compiler()
        sources = [Path(source) for module in self.extensions for source in module.sources]
        objects = {source: object_file(source, [*command, str(bool(self.debug)), *self.flags]) for source in sources}
        stale = [source for source in sources if self.force or not objects[source].exists()]
        c_files = translate(sorted(stale, key=lambda source: source.suffix))  # The kernels take longest, so they lead.
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(lambda source: self.compile_object(source, c_files[source], objects[source]), c_files))
        for module in self.extensions:
            module.extra_objects = [str(objects[Path(source)]) for source in module.sources]
            module.sources, module.extra_link_args = [], [] if self.is_msvc else ["-pthread", "-lm", *GIVEN_FLAGS]
        self.force = self.compiler.force = True  # Linking is quick, and file times cannot tell whether it is needed.
        self.parallel = CORES  # As an option of setup(), this would not reach an editable install.
        super().build_extensions()

    @property
    def is_msvc(self) -> bool:
        return self.compiler.compiler_type == "msvc"

    def prepare_compiler(self) -> list[str]:
        """Set up the compiler, and return its own command. On Windows it is clang-cl, with Microsoft's linker."""
        if not self.is_msvc:
            return self.compiler.compiler_so
        self.compiler.initialize()
        self.compiler.cc = find_clang_cl(self.compiler.cc)
        self.compiler.compile_options.remove("/GL")
        return [self.compiler.cc, *self.compiler.compile_options]

    @property
    def flags(self) -> list[str]:
        if self.is_msvc:  # Python's own flags make signed overflow wrap everywhere else.
            return [f"/clang:{flag}" for flag in (*FLAGS, "-fwrapv", *GIVEN_FLAGS)]
        return [*FLAGS, *WARNINGS, "-pthread", *GIVEN_FLAGS]

    def compile_object(self, source: Path, c_file: str, kept: Path) -> None:
        """Compile a source's C file to `kept`, in place of its older object, and never leave a partial one."""
        shutil.rmtree(kept.parent, ignore_errors=True)
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=OBJECTS) as folder:
            included, flags = [*INCLUDED, numpy.get_include()], self.flags
            (made,) = self.compiler.compile([c_file], folder, MACROS, included, self.debug, extra_postargs=flags)
            os.replace(made, kept)


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": BuildModules})
