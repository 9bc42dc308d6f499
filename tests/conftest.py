"""The `--skip-missing` option, and the fixtures that tests in every folder may use.

A test that needs an optional package imports it inside the function, so that the rest of its module runs without that
package. A module that cannot do without one imports it at the top. Either import fails if the package is absent, and
`--skip-missing` reports that failure as a skip. It does so too if the import was made by a child process.
"""

import gc
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import interop
from interop._cpu import runtime
from missing.sitecustomize import FILE_VARIABLE, missing_modules

# The modules of the `test` extra that some platform lacks.
OPTIONAL_MODULES = [
    "cuda.bindings",
    "cv2",
    "dask",
    "distributed",
    "huggingface_hub",
    "jax",
    "nvtx",
    "onnx",
    "pyarrow",
    "safetensors",
    "skimage",
    "torch",
    "tvm_ffi",
]


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip the tests that need a package that is absent")


def pytest_configure(config):
    """Under `--skip-missing`, have child processes name the modules that they lack."""
    if config.getoption("--skip-missing"):
        folder, hooks = tempfile.TemporaryDirectory(), str(Path(__file__).parent / "missing")
        config.add_cleanup(folder.cleanup)
        os.environ[FILE_VARIABLE] = str(Path(folder.name, "missing"))
        Path(os.environ[FILE_VARIABLE]).touch()
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [hooks, os.environ.get("PYTHONPATH")]))
        sys.path.insert(0, hooks)  # Some tests give their children this process's path instead.


def skip_if_a_module_is_missing(report, node, call):
    """Under `--skip-missing`, turn a failure to import an absent optional module into a skip, and return the report."""
    if not node.config.getoption("--skip-missing"):
        return report
    from_children = Path(os.environ[FILE_VARIABLE])
    missing = set(from_children.read_text().split())
    from_children.write_text("")
    if report.failed:
        missing |= missing_modules(call.excinfo.value if call.excinfo else None)
        if absent := [name for name in OPTIONAL_MODULES if name in missing and find_spec(name) is None]:
            report.outcome = "skipped"
            report.longrepr = (str(node.path), 1, f"Skipped: needs {absent[0]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return skip_if_a_module_is_missing(report, collector, getattr(report, "call", None))  # `--lf` makes none


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return skip_if_a_module_is_missing((yield), item, call)


def pytest_collection_finish():
    """Hide the imported frameworks' many objects from the garbage collector, so that a test's `gc.collect` is quick."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seeded_torch():
    """Give each test the same draws from torch, if a module has imported it, whatever has run before."""
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(0)


BEST_SET, *OTHER_SETS = runtime.instruction_sets()


# The sets are built from one source, so the sanitizers' run takes only the best.
@pytest.fixture(params=[BEST_SET, *(pytest.param(name, marks=pytest.mark.unsanitized) for name in OTHER_SETS)])
def isa(request):
    """Run the test once on each instruction set. INTEROP_ISA chooses one for a whole process."""
    before = runtime.get_instruction_set()
    runtime.set_instruction_set(request.param)
    yield request.param
    runtime.set_instruction_set(before)


@pytest.fixture
def set_threads():
    """Give the test `interop.set_num_threads`, and restore the thread count afterwards."""
    before = interop.get_num_threads()
    yield interop.set_num_threads
    interop.set_num_threads(before)
