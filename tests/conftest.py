import builtins
from importlib.util import find_spec

import pytest

import interop
from interop._cpu import runtime
from support import ROOT

OPTIONAL = [
    *("torch", "jax", "pyarrow", "dask", "distributed", "tvm_ffi", "cuda", "nvtx"),
    *("cv2", "onnx", "safetensors", "skimage", "huggingface_hub"),
]


class Missing:
    """Stands for a package in a test module. To use it skips the test, or the module if it is still loading."""

    def __init__(self, name):
        self.__name__ = name

    def __getattr__(self, attribute):
        if attribute.startswith(("__", "_pytest", "pytest")):  # pytest itself is looking
            raise AttributeError(attribute)
        pytest.skip(f"needs {self.__name__}", allow_module_level=True)


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip the tests that need a package that is absent")


def pytest_configure(config):
    missing = [name for name in OPTIONAL if config.getoption("--skip-missing") and not find_spec(name)]
    config.missing_packages, real_import = missing, builtins.__import__

    def import_or_stand_in(name, scope=None, local_scope=None, fromlist=(), level=0):
        package, importer = name.partition(".")[0], (scope or {}).get("__file__") or ""
        if not level and package in missing and importer.startswith(str(ROOT / "tests")):
            return Missing(package)
        return real_import(name, scope, local_scope, fromlist, level)

    if missing:
        builtins.__import__ = import_or_stand_in


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """The library, or a child process, may be the first to import a package."""
    try:
        return (yield)
    except (ModuleNotFoundError, AssertionError) as error:
        for name in item.config.missing_packages:
            if f"No module named '{name}'" in str(error):
                pytest.skip(f"needs {name}")
        raise


@pytest.fixture(params=runtime.instruction_sets())
def isa(request):
    """Runs the test on each instruction set. INTEROP_ISA does the same for a whole process."""
    before = runtime.get_instruction_set()
    runtime.set_instruction_set(request.param)
    yield request.param
    runtime.set_instruction_set(before)


@pytest.fixture
def set_threads():
    """`interop.set_num_threads`, undone after the test."""
    before = interop.get_num_threads()
    yield interop.set_num_threads
    interop.set_num_threads(before)
