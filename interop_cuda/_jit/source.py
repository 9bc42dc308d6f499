"""Puts together one kernel's whole source: a Program's steps, a loop shape, and the constants of its variant."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib import resources
from typing import Any

from interop._device import BLOCK_FORMATS, Program, shared_source

from .lowering import compute_function

_SHAPES = ("rows", "tiles", "pixels", "ranges", "scatter", "blocks", "resize")  # in the order of LoopShape
_NUMBERS = (
    *("rank", "operands", "outputs", "wide", "picked_axis", "pack", "unroll", "wraps"),
    *("out_pack", "tile_width", "tile_height", "channels", "has_gaps", "reads_pairs"),
    *("encodes", "rounds_up", "first_pass_axis", "second_pass_axis", "is_opencv"),
)
_BY_OPERAND = (
    "size",
    "reach",
    "reach_axis",
    "pixel_items",
    "in_constants",
    "is_position",
    "is_output",
    "is_one_number",
)


def kernel_source(program: Program, variant: dict[str, Any]) -> str:
    """`variant` has the fields of the struct Variant."""
    operands = variant["operand"][: variant["operands"]]
    lines = [f"// {program}", *(f"#define {name.upper()} ({variant[name]})" for name in _NUMBERS)]
    lines += [f"#define {name.upper()}(k) {_choice('k', (each[name] for each in operands))}" for name in _BY_OPERAND]
    has_constants = any(each["in_constants"] and not each["is_position"] for each in operands)
    lines.append(f"#define HAS_CONSTANTS ({int(has_constants)})")
    lines += [f"#define INPUTS ({len(program.inputs)})", f"#define NUMBERS ({program.number_count})"]
    places = (_choice("c", each["places"][: variant["channels"]]) for each in operands)
    lines.append(f"#define PLACE(k, c) {_choice('k', places)}")
    if _SHAPES[variant["shape"]] == "blocks":
        lines += _block_format(variant)
    library = [
        *map(_read, ("arguments.h", "basics.cu", "codecs.cu")),
        *map(shared_source, ("elementary.h", "stochastic.h")),
        *map(_read, ("arithmetic.cu", "access.cu")),
    ]
    return "\n".join([*lines, *library, compute_function(program), _read(f"{_SHAPES[variant['shape']]}.cu")])


def _block_format(variant: dict[str, Any]) -> Iterator[str]:
    yield shared_source("block_formats.h")
    for name, value in list(BLOCK_FORMATS.values())[variant["block_format"]].items():
        fields = (
            {f"{name}_{field}": number for field, number in value.items()} if isinstance(value, dict) else {name: value}
        )
        yield from (f"#define FORMAT_{field.upper()} ({number})" for field, number in fields.items())


def _choice(index: str, values: Iterable[object]) -> str:
    return f"({''.join(f'({index}) == {place} ? {value} : ' for place, value in enumerate(values))}0)"


@cache
def _read(name: str) -> str:
    return (resources.files("interop_cuda") / "_kernels" / name).read_text("utf-8")
