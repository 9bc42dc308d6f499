"""Chooses the kernels for a Program. The kernel list alone says which casts and fusions exist."""

from itertools import pairwise
from typing import NamedTuple

from .._array.dtype import DType, as_dtype, describe_dtype, integer_limits
from .._plan.program import Program, Step
from .._plan.route import FLOAT32, expand_casts
from .runtime import KERNEL_IDS

BOOL = as_dtype("bool")


class Stage(NamedTuple):
    kernel: str
    slot: int
    format: DType  # what a kernel that serves several formats is told
    constants: tuple[object, ...] = ()


def lower(program: Program, across: bool) -> list[Stage]:
    """With `across`, a fold adds a run to as many accumulators, and not into one."""
    if not program.steps:
        return [Stage(f"copy{program.result.itemsize}", 0, program.result)]
    steps = _spread_fold(program.steps) if across else program.steps
    return _fuse_quantize(_fuse_normalize([_stage(step) for step in expand_casts(steps, _has_cast)]))


def _family(dtype: DType) -> str:
    facts = describe_dtype(dtype)
    if facts.specials == "fnu":
        return "exponent"
    return f"float{facts.bits}" if facts.kind == "float" and dtype.itemsize == 1 else dtype.name


def _is_clamp(source: DType, result: DType) -> bool:
    are_whole = all(
        facts.kind in ("bool", "int", "uint") and facts.bits >= 8 for facts in map(describe_dtype, (source, result))
    )
    return source.itemsize < 8 and are_whole and (source is not result or source is BOOL)


def _clamp(step: Step) -> Stage:
    """Read as unsigned, anything but zero clamps to true."""
    if BOOL in (step.source, step.result):
        read, bounds = f"uint{8 * step.source.itemsize}", (0, 1)
    else:
        lows, highs = zip(integer_limits(step.source), integer_limits(step.result), strict=True)
        read, bounds = step.source.name, (max(lows), min(highs))
    return Stage(f"{read}_within{step.result.itemsize}", step.slot, step.source, bounds)


def _has_cast(source: DType, result: DType) -> bool:
    return _is_clamp(source, result) or f"{_family(source)}_to_{_family(result)}" in KERNEL_IDS


def _stage(step: Step) -> Stage:
    op, slot, source, result, constants = step
    if op == "cast" and _is_clamp(source, result):
        return _clamp(step)
    if op == "cast":
        return Stage(f"{_family(source)}_to_{_family(result)}", slot, source if result is FLOAT32 else result)
    if op == "look_up":  # its constant, if any, names the function, which a kernel may know how to compute
        computed = "_".join(map(str, (op, *constants, source)))
        return Stage(computed if computed in KERNEL_IDS else op, slot, source)
    names = (f"{source}_{op}_{result}", f"{op}_{source}", f"{op}{source.itemsize}", op)
    return Stage(next(name for name in names if name in KERNEL_IDS), slot, source, constants)


def _spread_fold(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    *before, fold = steps
    if fold.op == "dot":  # one kernel serves both 16-bit formats
        before += [Step("cast", slot, fold.source, FLOAT32) for slot in (0, 1)]
    return (*before, fold._replace(op=f"accumulate_{fold.op}"))


def _fuse_normalize(stages: list[Stage]) -> list[Stage]:
    """fp8 goes to a wider float in one kernel, and so do bytes if the coefficients are known to be finite."""
    for index, (first, second) in enumerate(pairwise(stages)):
        source = first.kernel.removesuffix("_to_float32")
        if (
            second.kernel == "normalize_float32"
            and first.slot == 0
            and (source == "float8" or (source, *second.constants) == ("uint8", True))
        ):
            rest = stages[index + 2 :]
            fused = f"normalize_{source}_{rest[0].kernel.removeprefix('float32_')}" if rest else ""
            if fused in KERNEL_IDS:
                return [*stages[:index], first._replace(kernel=fused), *rest[1:]]
            return [*stages[:index], first._replace(kernel=f"normalize_{source}_to_float32"), *rest]
    return stages


def _fuse_quantize(stages: list[Stage]) -> list[Stage]:
    if [stage.kernel for stage in stages[-3:]] != ["divide_float32", "clamp_float32", "float32_to_float8"]:
        return stages
    *before, _, _, cast = stages
    source = "float32"
    if before and before[-1].slot == 0 and before[-1].kernel in ("float16_to_float32", "bfloat16_to_float32"):
        source = before.pop().format.name
    return [*before, cast._replace(kernel=f"quantize_to_float8_{source}")]
