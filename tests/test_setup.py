"""Tests setup.py by building a small project that is laid out as this one is."""

import os
import runpy
import shutil
import subprocess
import sys

import pytest

from support import ROOT, needs_cc, run_python

pytestmark = pytest.mark.unsanitized

PROJECT = {
    "interop/__init__.py": "",
    "interop/_system/__init__.py": "",
    "interop/_system/inner.h": "enum { INNER = 1 };\n#ifndef EXTRA\n#define EXTRA 0\n#endif\n",
    "interop/_system/outer.h": '#include "inner.h"\n',
    "interop/_system/numbers.pxd": 'cdef extern from "inner.h":\n    enum: INNER, EXTRA\n'
    "cdef enum:\n    DECLARED = 10\n",
    "interop/_system/runtime.pyx": 'from .._system cimport numbers\ncdef extern int kernel()\ninclude "values.pxi"\n',
    "interop/_system/values.pxi": "values = numbers.INNER, numbers.DECLARED, numbers.EXTRA, kernel()\n",
    "interop/_kernels/kernel.c": '#include "outer.h"\nint kernel(void) { return INNER + EXTRA; }\n',
    "interop/_kernels/other.c": "int other(void) { return 0; }\n",
}


@needs_cc
@pytest.mark.slow
def test_a_build_compiles_what_has_changed_whatever_the_file_times_say(tmp_path):
    def write(name, text, time):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, time)

    def build(flags=""):
        """Build in new folders, as pip does. Return the names of the sources compiled, and the module's values."""
        before = {(path, path.stat().st_mtime_ns) for path in tmp_path.glob("build/objects/**/*.o")}
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace", "-b", "fresh/lib", "-t", "fresh/temp"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"INTEROP_CFLAGS": f"-O0 {flags}"}, check=True)
        after = {(path, path.stat().st_mtime_ns) for path in tmp_path.glob("build/objects/**/*.o")}
        code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import interop._system.runtime as made"
        return {path.parent.name for path, _ in after - before}, run_python(f"{code}; print(*made.values)").strip()

    now, long_ago = None, (10**9, 10**9)
    files = PROJECT | {"setup.py": (ROOT / "setup.py").read_text("utf-8")}
    everything = {"runtime.pyx", "kernel.c", "other.c", "cython_helpers.c"}
    for compiled in (everything, set()):
        for name, text in files.items():
            write(name, text, now)
        assert build() == (compiled, "1 10 0 1")
    write("interop/_system/inner.h", files["interop/_system/inner.h"].replace("= 1", "= 2"), long_ago)
    assert build() == ({"runtime.pyx", "kernel.c"}, "2 10 0 2")
    write("interop/_system/numbers.pxd", files["interop/_system/numbers.pxd"].replace("10", "20"), long_ago)
    assert build() == ({"runtime.pyx"}, "2 20 0 2")
    assert build("-DEXTRA=5") == (everything, "2 20 5 7")
    write("interop/_system/values.pxi", "values = (3,)\n", long_ago)
    assert build("-DEXTRA=5") == ({"runtime.pyx"}, "3")


@pytest.mark.parametrize("folder", ["VC/Tools/Llvm/x64/bin", "programs/LLVM/bin"])
def test_clang_cl_is_asked_for_until_it_is_installed(tmp_path, monkeypatch, folder):
    find_clang_cl = runpy.run_path(str(ROOT / "setup.py"))["find_clang_cl"]
    microsofts_compiler = str(tmp_path / "VC/Tools/MSVC/14.40/bin/Hostx64/x64/cl.exe")
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path / "programs"))
    with pytest.raises(SystemExit, match=r"needs clang-cl.*Visual Studio Installer"):
        find_clang_cl(microsofts_compiler)
    (tmp_path / folder).mkdir(parents=True)
    (program := tmp_path / folder / ("clang-cl.exe" if os.name == "nt" else "clang-cl")).touch(0o755)
    assert program.samefile(find_clang_cl(microsofts_compiler))
