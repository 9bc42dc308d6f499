"""Tests that public_api.txt lists every public name and signature, so that a change to one shows in review.

To accept a change, run `python tests/test_public_api.py`, which rewrites the list. A new name also goes in
docs/names.md, and removing or changing one needs an upgrade step in docs/changelog.md.
"""

import importlib
import inspect
import re

import pytest

from support import MODULES, ROOT, SUBMODULES

SURFACE = ROOT / "tests/public_api.txt"
PROTOCOLS = ["__array__", "__cuda_array_interface__", "__cuda_stream__", "__dlpack__", "__dlpack_device__"]


def public_names(module_name):
    return sorted(set(importlib.import_module(module_name).__all__) - set(SUBMODULES))


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def constructor(cls):
    """Return the signature of a class, or nothing if only the library makes its instances."""
    if cls.__name__ in ("Checkpoint", "Packed", "Weight"):
        return ""
    if inspect.isfunction(cls.__init__) or inspect.isfunction(cls.__new__):
        return signature(cls)
    in_docstring = re.match(rf"{cls.__name__}(\(.*\))", cls.__doc__)  # A compiled class gives it there.
    return in_docstring[1] if in_docstring else cls.__text_signature__ or ""


def describe(name, value):
    """Yield the line for a public name, and for a class a line for each public member."""
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
        return
    yield name + constructor(value)
    for member, stored in sorted(vars(value).items()):
        if not member.startswith("_") or member in PROTOCOLS:
            is_method = inspect.isroutine(getattr(value, member)) and not inspect.isdatadescriptor(stored)
            yield f"{name}.{member}" + (signature(getattr(value, member)) if is_method else "")


def surface():
    return [
        line
        for module in MODULES
        for name in public_names(module)
        for line in describe(f"{module}.{name}", getattr(importlib.import_module(module), name))
    ]


def test_the_public_surface_is_the_accepted_one():
    assert surface() == SURFACE.read_text("utf-8").splitlines(), "if it is meant, run python tests/test_public_api.py"


@pytest.mark.parametrize("module", MODULES)
def test_the_index_of_names_lists_each_name_once(module):
    section = (ROOT / "docs/names.md").read_text("utf-8").partition(f"\n## {module}\n")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"`(\w+)`", section)) == public_names(module)


@pytest.mark.parametrize("name", ["interop", "interop.checkpoints", "interop.half", "interop_cuda"])
def test_a_package_shows_no_name_outside_its_list(name):
    package = importlib.import_module(name)
    assert {name for name in dir(package) if not name.startswith("_")} == set(package.__all__)


if __name__ == "__main__":
    SURFACE.write_text("\n".join(surface()) + "\n", "utf-8")
