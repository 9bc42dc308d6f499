"""`help(f)` is enough to use `f`: a public docstring names each argument, and has an example that runs."""

import doctest
import importlib
import inspect
import re
import subprocess
import sys

import pytest

from missing.sitecustomize import missing_modules
from support import MODULES, ROOT

pytestmark = pytest.mark.unsanitized

# Every example may use these without importing them.
PRELUDE = "import numpy as np, interop; from interop import half"


def public_callables(module_name):
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in module.__all__ if callable(getattr(module, name))}


def with_members(callables):
    for name, value in callables.items():
        yield name, value
        if inspect.isclass(value):
            yield from ((f"{name}.{member}", getattr(value, member)) for member in vars(value) if member[0] != "_")


class Runner(doctest.DocTestRunner):
    def report_unexpected_exception(self, out, test, example, exc_info):
        if missing_modules(exc_info[1]):  # `--skip-missing` needs the exception itself.
            raise exc_info[1]
        super().report_unexpected_exception(out, test, example, exc_info)


def run_examples(module_name):
    """Runs the examples of one module, and returns the report on those that fail."""
    report = []
    runner = Runner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for name, value in with_members(public_callables(module_name)):
        scope = {}
        exec(f"{PRELUDE}; import {module_name}", scope)
        examples = doctest.DocTestParser().get_doctest(value.__doc__ or "", scope, name, module_name, 0)
        runner.run(examples, out=report.append)
    assert runner.tries
    return "".join(report)


@pytest.mark.parametrize("module", MODULES)
def test_every_function_and_class_has_an_example(module):
    assert [name for name, value in public_callables(module).items() if ">>>" not in (value.__doc__ or "")] == []


@pytest.mark.parametrize("module", MODULES)
def test_every_argument_of_a_function_is_described(module):
    missing = []
    for name, function in public_callables(module).items():
        if not inspect.isclass(function):
            arguments = re.search(r"^Args:\n((?: .*\n?)*)", inspect.getdoc(function), re.MULTILINE)
            labels = " ".join(re.findall(r"^    (\S[^:\n]*):", arguments[1], re.MULTILINE)) if arguments else ""
            described = re.findall(r"\w+", labels)
            missing += [f"{name}: {each}" for each in inspect.signature(function).parameters if each not in described]
    assert missing == []


@pytest.mark.parametrize("module", MODULES[:-1])
def test_the_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if failures := run_examples(module):
        pytest.fail(failures)


@pytest.mark.skipif(sys.platform != "linux", reason="the simulated driver is for Linux")
def test_the_examples_for_gpus_run_on_the_simulated_driver(tmp_path):
    command = [sys.executable, ROOT / "tests/cuda_sim/run.py", __file__]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    sys.exit(run_examples("interop_cuda") or 0)
