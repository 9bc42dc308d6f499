"""Puts together one kernel's whole source: a Program's steps, a loop shape, and the constants of its variant."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib import resources
from typing import Any

from interop._device import BLOCK_FORMATS, Program, shared_source

from .lowering import compute_function

_SHAPES = ("rows", "tiles", "pixels", "ranges", "scatter", "blocks", "resizing")  # in the order of LoopShape
# The fields of Variant and of OperandVariant that become macros, in capitals.
_COMMON = ("rank", "operands", "outputs", "wide_index", "pack", "picked_axis")
_BY_OPERAND = (
    "size",
    "access",
    "access_axis",
    "pixel_items",
    "in_constants",
    "is_position",
    "is_output",
    "is_one_number",
)


def kernel_source(program: Program, variant: dict[str, Any]) -> str:
    """Return the source of one kernel. `variant` has the fields of the struct Variant.

    The source has four parts: the variant's macros, the code that all kernels share, the Program as the function
    `compute`, and the loop that calls it.
    """
    shape, operands = _SHAPES[variant["shape"]], variant["operand"][: variant["operands"]]
    specific = variant["specific"].get(shape, {})
    numbers = {name: variant[name] for name in _COMMON} | specific
    lines = [f"// {program}", f"#define SHAPE_ARGUMENTS {shape.title()}Arguments"]
    lines += [f"#define {name.upper()} ({number})" for name, number in numbers.items()]
    lines += [f"#define {name.upper()}(k) {_choice('k', (each[name] for each in operands))}" for name in _BY_OPERAND]
    has_constants = any(each["in_constants"] and not each["is_position"] for each in operands)
    lines.append(f"#define HAS_CONSTANTS ({int(has_constants)})")
    lines += [f"#define INPUTS ({len(program.inputs)})", f"#define NUMBERS ({program.number_count})"]
    places = (_choice("c", each["places"][: specific.get("channels", 0)]) for each in operands)
    lines.append(f"#define PLACE(k, c) {_choice('k', places)}")
    if shape == "blocks":
        lines += _block_format(specific["block_format"])
    library = [
        *map(_read, ("arguments.h", "basics.cu", "codecs.cu")),
        *map(shared_source, ("elementary.h", "stochastic.h", "arithmetic.h", "functions.h")),
        *map(_read, ("arithmetic.cu", "access.cu")),
    ]
    decodes_scaled = shape == "blocks" and not specific["encodes"] and program.inputs[0] == "float32"
    return "\n".join([*lines, *library, compute_function(program, decodes_scaled), _read(f"{shape}.cu")])


def _block_format(index: int) -> Iterator[str]:
    """Yield the table of block formats, and a FORMAT_ macro for each field of one row."""
    yield shared_source("block_formats.h")
    for name, value in list(BLOCK_FORMATS.values())[index].items():
        if isinstance(value, dict):  # a nested struct
            for field, number in value.items():
                yield f"#define FORMAT_{name.upper()}_{field.upper()} ({number})"
        else:
            yield f"#define FORMAT_{name.upper()} ({value})"


def _choice(index: str, values: Iterable[object]) -> str:
    """Return a constant C expression for `values[index]`, such as `((k) == 0 ? 4 : (k) == 1 ? 2 : 0)`."""
    return f"({''.join(f'({index}) == {place} ? {value} : ' for place, value in enumerate(values))}0)"


@cache
def _read(name: str) -> str:
    """Return the text of a file in `_kernels`."""
    return (resources.files("interop_cuda") / "_kernels" / name).read_text("utf-8")
