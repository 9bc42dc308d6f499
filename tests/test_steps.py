"""Every declared step is lowered by both backends, and the CPU's tables use every kernel."""

import itertools
from dataclasses import fields

import pytest

from interop._array.dtype import DTYPE_NAMES, as_dtype
from interop._cpu import kernel_table
from interop._cpu.lowering import lower
from interop._cpu.runtime import KERNEL_IDS
from interop._plan import steps
from interop._plan.program import Program
from interop_cuda._jit.formulas import HOST_ONLY
from interop_cuda._jit.lowering import compute_function

pytestmark = pytest.mark.unsanitized
CLASSES = sorted(set(steps.step_classes()), key=lambda cls: cls.__name__)
REAL = [name for name in DTYPE_NAMES if not name.startswith("complex") and name != "float4_e2m1fn_x2"]
CONSTANTS = {
    **dict.fromkeys(("is_finite", "is_moderate"), True),
    **dict.fromkeys(("fitting", "vanishing"), bytes(16)),
    **{"largest": 448.0, "lowest_code": 1, "highest_code": 2, "function": "exp"},
}


def program_of(cls, dtypes, to=None):
    def formula(*inputs):
        operands = iter(inputs)
        constants = CONSTANTS | {"to": to and as_dtype(to)}
        return cls(*[next(operands) if field.type is steps.Step else constants[field.name] for field in fields(cls)])

    return Program.of([as_dtype(name) for name in dtypes], formula)


def programs_of(cls):
    """One Program for each combination of dtypes that the step is meant for."""
    if cls is steps.Input:
        return [Program.of([as_dtype(name)], lambda x: x) for name in DTYPE_NAMES]
    if cls is steps.SwapBytes:
        return [program_of(cls, [name]) for name in ("int16", "float32", "float64")]
    if cls in (steps.Cast, steps.SaturatingCast):
        results = REAL if cls is steps.Cast else [name for name in REAL if "float" in name]
        pairs = [pair for pair in itertools.product(REAL, results) if pair[0] != pair[1]]
        return [program_of(cls, [source], result) for source, result in pairs]
    narrowed = {"float64": "float32", "int64": "float64", "uint64": "float64"}
    keys = [dtypes for step, dtypes in kernel_table.KERNELS if step is cls]
    return [program_of(cls, dtypes, narrowed.get(dtypes[0], dtypes[0])) for dtypes in keys]


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_a_step_is_lowered_on_both_backends(cls):
    assert cls.__doc__ is not None
    programs = programs_of(cls)
    assert programs
    for program in programs:
        assert {stage.call.kernel for stage in lower(program, False)} <= set(KERNEL_IDS)
        if cls in HOST_ONLY:
            with pytest.raises(NotImplementedError, match=cls.__name__):
                compute_function(program)
        else:
            assert "in0" in compute_function(program)


def test_the_tables_name_exactly_the_kernels_that_exist():
    named = {
        *(
            kernel.name
            for table in (kernel_table.KERNELS, kernel_table.ACCUMULATING_KERNELS)
            for kernel in table.values()
        ),
        *kernel_table.CASTS.values(),
        *kernel_table.COMPUTING_KERNELS.values(),
        *kernel_table.NORMALIZING_KERNELS.values(),
        *kernel_table.QUANTIZING_KERNELS.values(),
    }
    # Copies, swaps and clamps go by item size.
    for cls in (steps.Input, steps.SwapBytes, steps.Cast):
        named |= {stage.call.kernel for program in programs_of(cls) for stage in lower(program, False)}
    assert named == set(KERNEL_IDS)


def test_equal_expressions_are_one_program_however_often_they_use_a_step():
    def doubled(x):
        for _ in range(100):
            x = steps.Add(x, x)
        return x

    half = as_dtype("float16")
    assert Program.of([half], doubled) is Program.of([half], doubled)
    assert len(Program.of([half], doubled).steps) == 100
    assert Program.of([half] * 2, steps.Subtract) is not Program.of([half] * 2, lambda a, b: steps.Subtract(b, a))
