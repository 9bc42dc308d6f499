"""Tests that the names inside pickles keep resolving, as when a DataLoader or Dask sends a function to a worker."""

import importlib
import pickle
import pickletools

import pytest

import interop
from support import FIXTURES, run_python


def test_objects_of_version_0_1_load_in_a_new_process():
    printed = run_python(f"""
        import pickle
        objects = pickle.loads(open({str(FIXTURES / "pickles/objects-0.1.pickle")!r}, "rb").read())
        print(*[type(each).__name__ for each in objects])
    """)
    assert printed == "Tensor TensorSpec TensorBatch\n"


@pytest.mark.parametrize("release", ["ff992cd", "597c9a9"])
def test_stored_values_load_in_a_new_process(release):
    printed = run_python(f"""
        import pickle
        values = pickle.loads(open({str(FIXTURES / f"pickles/values-{release}.pickle")!r}, "rb").read())
        print(values["report"].overflow, values["memory"].pinned, isinstance(values["error"], IndexError))
    """)
    assert printed == "1 3 True\n"


def test_a_batch_loads_from_its_first_form_and_is_stored_in_a_numbered_one():
    stored = pickle.loads((FIXTURES / "pickles/values-597c9a9.pickle").read_bytes())["batch"]
    stored.note = "a caller's own"
    again = pickle.dumps(stored)
    assert b"_members" not in again
    for batch in (stored, pickle.loads(again)):
        assert (batch.capacity, batch.layout, batch.user_data, batch.note) == (3, "W", {"epoch": 7}, stored.note)
        assert [member.tolist() for member in batch] == [[0, 1], [0, 1, 2]]
    with pytest.raises(ValueError, match="upgrade"):
        interop.TensorBatch(0).__setstate__((3,))


def test_a_batch_of_format_2_still_opens():
    batch = pickle.loads((FIXTURES / "pickles/batch-format2.pickle").read_bytes())
    assert (batch.capacity, batch.user_data, batch[1].tolist()) == (3, {"epoch": 7}, [0, 1, 2])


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
    values = pickle.loads((FIXTURES / "pickles/values-597c9a9.pickle").read_bytes())
    assert modules_named_by(values) == {"interop", "interop._pickling", "interop_cuda._pickling"}
    assert pickle.loads(pickle.dumps(values))["report"] == values["report"]
