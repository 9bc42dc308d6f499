"""Tests that docs/api.md lists every public name and signature, so that a change to one shows in review.

`python tests/test_public_api.py` rewrites the page. Removing or changing a name needs an entry in docs/changelog.md.
"""

import importlib
import inspect
import re
import textwrap

import pytest

from support import MODULES, ROOT, SUBMODULES

PAGE = ROOT / "docs/api.md"
PROTOCOLS = ["__array__", "__cuda_array_interface__", "__cuda_stream__", "__dlpack__", "__dlpack_device__"]
INTRODUCTION = """\
# API reference

Every public name is here; anything else is private. The page is made from the docstrings by
`python tests/test_public_api.py`.

An *array* is anything that [exchange](exchange.md) lists. A *dtype* is a name such as `"bfloat16"` or `"bf16"`, a
NumPy, ml_dtypes, torch or JAX dtype, or a `DType`. A result is of the kind of the first array argument: NumPy, torch,
JAX, CuPy, TensorFlow or MLX, and a `Tensor` for anything else. `out=` takes any writable array of the result's shape
and dtype, and is returned.

Errors are built-in types: TypeError for a non-array or an unusable dtype, ValueError for a bad shape, layout or
argument, BufferError for memory that cannot be shared as asked, and IndexError, OverflowError and MemoryError.
"""


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def prose(member):
    """A docstring as Markdown: its arguments become a list, and its example a block of code."""
    text, *sections = re.split(r"^(Args|Returns|Yields|Raises|Attributes|Example):\n", docstring(member), flags=re.M)
    parts = [text.strip()]
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Example":
            parts.append(f"```pycon\n{body}\n```")
        elif title in ("Returns", "Yields"):
            parts.append(f"**{title}:** {body}")
        else:
            parts.append(f"**{title}:**\n\n" + re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.M))
    return "\n\n".join(parts)


def docstring(member):
    return inspect.cleandoc(member.__doc__ or "")


def describe_members(cls):
    for name, member in vars(cls).items():
        if not name.startswith("_") or name in PROTOCOLS:
            is_method = inspect.isroutine(getattr(cls, name)) and not inspect.isdatadescriptor(member)
            text = prose(getattr(cls, name)) if is_method or inspect.isdatadescriptor(member) else ""
            text = "" if text.startswith("Alias for field") else textwrap.indent(text, "  ").lstrip()
            yield f"- `{name}{signature(getattr(cls, name)) if is_method else ''}`{text and ': '}{text}"


def describe(name, member):
    if inspect.isclass(member):
        has_own = any(inspect.isfunction(getattr(member, method)) for method in ("__init__", "__new__"))
        has_own &= name not in ("Checkpoint", "Packed", "Weight")  # only `open` and `pack` make these
        title, text = name + (signature(member) if has_own else ""), prose(member)
        if text.startswith(f"{name}("):  # a compiled class gives its signature in its docstring
            title, text = text.split("\n\n", 1)
        return "\n\n".join(filter(None, [f"### `{title}`", text, "\n".join(describe_members(member))]))
    if callable(member):
        return f"### `{name}{signature(member)}`\n\n{prose(member)}"
    return f"### `{name}`\n\n`{member!r}`"


def reference():
    parts = [INTRODUCTION.rstrip()]
    for module in map(importlib.import_module, MODULES):
        parts.append(f"## {module.__name__}\n\n{prose(module)}")
        parts += [describe(name, getattr(module, name)) for name in module.__all__ if name not in SUBMODULES]
    return "\n\n".join(parts) + "\n"


def test_the_reference_matches_the_code():
    assert reference().splitlines() == PAGE.read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", ["interop", "interop.checkpoints", "interop.half", "interop_cuda"])
def test_a_package_shows_no_name_outside_its_list(name):
    package = importlib.import_module(name)
    assert {name for name in dir(package) if not name.startswith("_")} == set(package.__all__)


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
