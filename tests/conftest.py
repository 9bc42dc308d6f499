"""The `--skip-missing` option, and the fixtures that tests in every folder may use.

A test that needs an optional package imports it inside the function, so that the rest of its module runs without that
package. A module that cannot do without one imports it at the top. Either import fails if the package is absent, and
`--skip-missing` reports that failure as a skip.
"""

import gc
from importlib.util import find_spec

import pytest

import interop
from interop._cpu import runtime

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


def skip_if_a_module_is_missing(report, node):
    """Under `--skip-missing`, turn a failure to import an absent optional module into a skip, and return the report.

    This reads the failure's text, since the import may also have been made by the library or by a child process.
    """
    if report.failed and node.config.getoption("--skip-missing"):
        for name in OPTIONAL_MODULES:
            if f"No module named '{name}'" in report.longreprtext and find_spec(name) is None:
                report.outcome = "skipped"
                report.longrepr = (str(node.path), 1, f"Skipped: needs {name}")
                break
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skip_if_a_module_is_missing((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skip_if_a_module_is_missing((yield), item)


def pytest_collection_finish():
    """Hide the imported frameworks' many objects from the garbage collector, so that a test's `gc.collect` is quick."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=runtime.instruction_sets())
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
