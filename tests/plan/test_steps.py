"""Tests that the CPU lowers every declared step, and that it has no kernel or opcode that nothing uses.

What the steps compute is tested through the public functions, and in tests/cuda for the GPU.
"""

import itertools
from dataclasses import fields

import pytest

from interop._array.dtype import DTYPE_NAMES, as_dtype
from interop._cpu import assembly, kernel_table
from interop._cpu.lowering import lower
from interop._cpu.runtime import KERNEL_IDS, OPCODES
from interop._ops.rounding import stochastic_cast
from interop._plan import steps
from interop._plan.work import FUNCTIONS, Program
from support import HALVES

pytestmark = pytest.mark.unsanitized
CLASSES = sorted(set(steps.step_classes()), key=lambda cls: cls.__name__)
REAL = [name for name in DTYPE_NAMES if not name.startswith("complex") and name != "float4_e2m1fn_x2"]
FLOAT32 = as_dtype("float32")
CONSTANTS = {
    **dict.fromkeys(("is_finite", "is_moderate"), True),
    **dict.fromkeys(("fitting", "vanishing"), bytes(16)),
    **{"largest": 448.0, "function": "exp"},
}


def program_of(cls, dtypes, to=None):
    def formula(*inputs):
        operands = iter(inputs)
        constants = CONSTANTS | {"to": to and as_dtype(to)}
        if issubclass(cls, steps.Function):
            return cls(*inputs)
        return cls(*[next(operands) if field.type is steps.Step else constants[field.name] for field in fields(cls)])

    return Program.of([as_dtype(name) for name in dtypes], formula)


def formula_of(cls, dtype):
    """The step as it is in a fused formula: its numbers are widened inputs, and its flags are comparisons."""

    def formula(*inputs):
        operands = [steps.cast(x, FLOAT32) for x in inputs]
        if cls is steps.PositiveNan:
            return cls(operands[0])
        flags = cls.arity if "TAKES_BOOLS" in cls.properties else int(cls is FUNCTIONS["where"])
        operands[:flags] = [FUNCTIONS["less"](x, operands[-1]) for x in operands[:flags]]
        return cls(*operands[: cls.arity])

    return Program.of([as_dtype(dtype)] * 3, formula)


def programs_of(cls):
    """One Program for each combination of dtypes that the step is meant for."""
    if cls is steps.Input:
        return [Program.of([as_dtype(name)], lambda x: x) for name in DTYPE_NAMES]
    if cls is steps.Number:
        return [Program.of([FLOAT32], lambda x: FUNCTIONS["add"](x, steps.Number(0)))]
    if cls in (steps.RandomBits, steps.RoundStochastically):
        targets = [as_dtype(name) for name in (*HALVES, "float8_e5m2")]
        return [Program.of([FLOAT32], lambda x: stochastic_cast(x, to, 0)) for to in targets]  # noqa: B023
    if cls is steps.SwapBytes:
        return [program_of(cls, [name]) for name in ("int16", "float32", "float64")]
    if cls in (steps.Cast, steps.SaturatingCast):
        results = REAL if cls is steps.Cast else [name for name in REAL if "float" in name]
        pairs = [pair for pair in itertools.product(REAL, results) if pair[0] != pair[1]]
        return [program_of(cls, [source], result) for source, result in pairs]
    narrowed = {"float64": "float32", "int64": "float64", "uint64": "float64"}
    keys = [dtypes for step, dtypes in kernel_table.KERNELS if step is cls]
    is_interpreted = cls is steps.PositiveNan or "FUSABLE" in getattr(cls, "properties", ())
    formulas = [formula_of(cls, dtype) for dtype in ("float32", *HALVES)] if is_interpreted else []
    return formulas + [program_of(cls, dtypes, narrowed.get(dtypes[0], dtypes[0])) for dtypes in keys]


def kernels_of(program):
    return {stage.call.kernel for stage in lower(program).stages if stage.call is not None}


def opcodes_of(program, constant_operands=0):
    formula = lower(program, constant_operands).formula
    return set() if formula is None else {instruction.opcode for instruction in formula.once + formula.for_each}


# The host finds a Range with the kernels that work along an axis.
@pytest.mark.parametrize("cls", [cls for cls in CLASSES if cls is not steps.Range], ids=lambda cls: cls.__name__)
def test_a_step_is_lowered_to_kernels_and_opcodes_that_exist(cls):
    programs = programs_of(cls)
    assert programs
    for program in programs:
        assert kernels_of(program) or opcodes_of(program)
        assert kernels_of(program) <= set(KERNEL_IDS)
        assert opcodes_of(program) <= set(OPCODES)


def test_the_tables_name_exactly_the_kernels_that_exist():
    named = {
        *(kernel.name for kernel in kernel_table.KERNELS.values()),
        *kernel_table.CASTS.values(),
        *kernel_table.COMPUTING_KERNELS.values(),
        *kernel_table.NORMALIZING_KERNELS.values(),
        *kernel_table.QUANTIZING_KERNELS.values(),
        *kernel_table.STOCHASTIC_KERNELS.values(),
    }
    # These choose their kernels in code: copies, swaps and clamps go by item size.
    for cls in (steps.Input, steps.SwapBytes, steps.Cast, steps.RoundStochastically):
        named = named.union(*map(kernels_of, programs_of(cls)))
    assert named == set(KERNEL_IDS)


def test_the_assembler_knows_every_opcode():
    plain = {"end", "spill", "keep_scalar", "square", *FUNCTIONS}
    reordered = {name for variants in assembly.REORDERED_OPCODES.values() for name in variants.values()}
    typed = {name for name in OPCODES if name.startswith(tuple(f"{each}_" for each in assembly.TYPED_OPCODES))}
    assert set(OPCODES) <= plain | reordered | typed
    assert reordered <= set(OPCODES) | assembly.TYPED_OPCODES


def test_equal_expressions_are_one_program_however_often_they_use_a_step():
    def doubled(x):
        for _ in range(100):
            x = FUNCTIONS["add"](x, x)
        return x

    dtype = as_dtype("float16")
    assert Program.of([dtype], doubled) is Program.of([dtype], doubled)
    assert len(Program.of([dtype], doubled).steps) == 100
    subtract = FUNCTIONS["subtract"]
    assert Program.of([dtype] * 2, subtract) is not Program.of([dtype] * 2, lambda a, b: subtract(b, a))
