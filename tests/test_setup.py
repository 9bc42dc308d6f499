"""Tests the Windows branch of setup.py, with a stand-in for setuptools' compiler class."""

import os
import runpy
from types import SimpleNamespace

import pytest
from setuptools import Distribution

from support import ROOT

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path / "programs"))
    monkeypatch.delenv("INTEROP_CFLAGS", raising=False)
    command_class = runpy.run_path(str(ROOT / "setup.py"))["BuildModules"]
    monkeypatch.setitem(command_class.build_extensions.__globals__, "translate", lambda modules: None)
    monkeypatch.setattr(command_class.__base__, "build_extensions", lambda self: None)
    command = command_class(Distribution())
    command.extensions = [SimpleNamespace()]
    command.compiler = SimpleNamespace(
        compiler_type="msvc",
        initialize=lambda: None,
        cc=str(tmp_path / "VC/Tools/MSVC/14.40/bin/Hostx64/x64/cl.exe"),
        compile_options=["/O2", "/GL", "/MD"],
    )
    return command


def test_msvc_alone_is_told_what_to_install(build):
    with pytest.raises(SystemExit, match=r"needs clang-cl.*Visual Studio Installer"):
        build.build_extensions()


@pytest.mark.parametrize("folder", ["VC/Tools/Llvm/x64/bin", "programs/LLVM/bin"])
def test_clang_cl_is_found_and_keeps_our_rounding(build, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    (program := tmp_path / folder / ("clang-cl.exe" if os.name == "nt" else "clang-cl")).touch(0o755)
    build.build_extensions()
    assert program.samefile(build.compiler.cc)
    assert build.compiler.compile_options == ["/O2", "/MD"]
    assert "/clang:-ffp-contract=off" in build.extensions[0].extra_compile_args
