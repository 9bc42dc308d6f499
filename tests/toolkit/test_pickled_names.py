"""Pickles name functions and classes by module, as when a DataLoader or Dask sends one to a worker."""

import importlib
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import interop
from support import run_python

RELEASED = Path(__file__).parent / "fixtures/names-0.1.pickle"


def test_every_released_name_resolves_in_a_new_process():
    printed = run_python(f"""
        import importlib, pickle
        names, values = pickle.loads(open({str(RELEASED)!r}, "rb").read())
        for name, member in names.items():
            module, _, last = name.rpartition(".")
            assert member is getattr(importlib.import_module(module), last), name
        print(len(names), values["report"].overflow, values["memory"].pinned, isinstance(values["error"], IndexError))
        print(values["method"].__self__.shape, len(values["of"]([])))
    """)
    assert printed.splitlines() == ["163 1 3 True", "(2,) 0"]


def modules_named_by(value):
    return {
        argument.split()[0]
        for opcode, argument, _ in pickletools.genops(pickle.dumps(value, 2))
        if opcode.name == "GLOBAL" and argument.startswith("interop")
    }


@pytest.mark.parametrize("package", ["interop", "interop.half", "interop_cuda"])
def test_new_pickles_of_public_names_name_their_package(package):
    module = importlib.import_module(package)
    members = [member for name in module.__all__ if callable(member := getattr(module, name))]
    assert modules_named_by(members) == {package}
    assert pickle.loads(pickle.dumps(members)) == members


def test_new_pickles_of_values_name_no_module_that_may_move():
    _, values = pickle.loads(RELEASED.read_bytes())
    values["batch"] = interop.TensorBatch.of([np.ones(2)], "W")
    values["spec"] = interop.TensorSpec((2,), "float32", "W")
    assert modules_named_by(values) == {"interop", "interop._pickling", "interop_cuda._pickling"}
    assert pickle.loads(pickle.dumps(values))["report"] == values["report"]
