"""Tests the 16-bit functions of one argument on every input, and `tabulate`."""

import inspect
import math
from functools import cache

import numpy as np
import pytest

from interop import half
from oracles.half import FUNCTIONS, assert_codes, correct_codes, every_value, nearest_codes, wide
from support import bits, needs_posix, numpy_dtype, run_python

correct_once = cache(correct_codes)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.unsanitized
def test_every_input_is_correctly_rounded(name, dtype, isa):
    x = every_value(dtype)
    assert_codes(getattr(half, name)(x), correct_once(name, dtype), x)


@pytest.mark.parametrize("name", ["exp", "tanh", "gelu"])
def test_a_computed_function_is_right_whatever_its_neighbours(name, dtype, isa):
    """One doubtful value sends its whole step to the table, so here each input fills steps of its own."""
    x = every_value(dtype).repeat(128)
    assert_codes(getattr(half, name)(x), correct_once(name, dtype).repeat(128), x)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_input_against_mpmath_alone(name, dtype):
    x = every_value(dtype)
    assert_codes(getattr(half, name)(x), correct_codes(name, dtype, always_exact=True), x)


@pytest.mark.parametrize(
    ("name", "dtype", "value", "expected"),
    [
        ("exp", "float16", 1, 0x4170),
        ("sqrt", "float16", 2, 0x3DA8),
        ("exp", "float16", 11.09375, 0x7C00),
        ("exp2", "float16", -25, 0),
        ("exp2", "bfloat16", -134, 0),
        ("tgamma", "bfloat16", 8, 0x459E),
        ("tgamma", "bfloat16", 9, 0x471E),
        ("gelu", "bfloat16", 2.0**-133, 1),
        ("silu", "bfloat16", -3 * 2.0**-133, 0x8001),
        ("gelu", "float16", -math.inf, 0x8000),
        ("silu", "float16", -math.inf, 0x8000),
    ],
)
def test_known_values_and_ties(name, dtype, value, expected):
    assert bits(getattr(half, name)(np.array(value, numpy_dtype(dtype)))) == expected


def logb(x):
    return np.array([math.frexp(v)[1] - 1 if 0 < abs(v) < math.inf else -math.inf if v == 0 else abs(v) for v in x])


EXACT = {
    "ceil": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "rint": np.rint,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "logb": logb,
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_functions(name, dtype, isa):
    x = every_value(dtype)
    with np.errstate(invalid="ignore"):
        assert_codes(getattr(half, name)(x), nearest_codes(EXACT[name](wide(x)), dtype), x)


def test_abs_and_negative_touch_only_the_sign(dtype, isa):
    x = every_value(dtype)
    assert_codes(half.abs(x), bits(x) & 0x7FFF, x)
    assert_codes(half.negative(x), bits(x) ^ 0x8000, x)


def test_frexp_and_modf(dtype, isa):
    x = every_value(dtype)
    significands, exponents = np.array([math.frexp(v) for v in wide(x)]).T
    fractions, wholes = np.array([math.modf(v) for v in wide(x)]).T
    assert_codes(half.frexp(x)[0], nearest_codes(significands, dtype), x)
    np.testing.assert_array_equal(half.frexp(x)[1], exponents.astype(np.int32), strict=True)
    assert_codes(half.modf(x)[0], nearest_codes(fractions, dtype), x)
    assert_codes(half.modf(x)[1], nearest_codes(wholes, dtype), x)


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "signbit"])
def test_classes(name, dtype, isa):
    x = every_value(dtype)
    result = getattr(half, name)(x)
    assert result.dtype == bool
    np.testing.assert_array_equal(bits(result), getattr(np, name)(wide(x)))


def test_isnormal(dtype, isa):
    size, smallest = np.abs(wide(every_value(dtype))), 2.0 ** {"float16": -14, "bfloat16": -126}[dtype]
    np.testing.assert_array_equal(half.isnormal(every_value(dtype)), (size >= smallest) & (size < np.inf))


@pytest.mark.parametrize("eps", [None, 0, -0.0, 1e-40, 0.1, 1, 1 - 1e-9, 65519, 1e38, math.inf])
def test_is_zero(eps, dtype):
    x = every_value(dtype)
    result = half.is_zero(x) if eps is None else half.is_zero(x, eps)
    np.testing.assert_array_equal(result, np.abs(wide(x)) <= float(np.float32(1e-5 if eps is None else eps)))


def test_tabulate_calls_its_function_once_and_rounds_once(dtype):
    calls = []

    def cube(x):
        calls.append((x.shape, x.dtype))
        return -(x**3)

    tabulated, x = half.tabulate(cube, dtype), every_value(dtype)
    out = np.empty_like(x)
    assert tabulated(x, out=out) is out
    with np.errstate(invalid="ignore"):
        assert_codes(out, nearest_codes(-(wide(x) ** 3), dtype), x)
    assert_codes(tabulated(x[::-3]), bits(out)[::-3], x[::-3])
    assert calls == [((2**16,), np.float64)]


def test_tabulate_refuses_what_it_cannot_table():
    with pytest.raises(TypeError, match="float16 or bfloat16, got float32"):
        half.tabulate(np.exp, "float32")
    with pytest.raises(TypeError, match="fn must be a function"):
        half.tabulate("exp", "float16")
    with pytest.raises(ValueError, match="one result for each input"):
        half.tabulate(np.sum, "float16")
    with pytest.raises(TypeError, match="real numbers"):
        half.tabulate(lambda x: x * 1j, "float16")
    with pytest.raises(TypeError, match="this table is for bfloat16"):
        half.tabulate(np.exp, "bfloat16")(np.ones(2, np.float16))


@needs_posix
def test_tables_are_right_when_built_by_racing_threads_and_across_a_fork():
    run_python("""
        import os, sysconfig, threading, numpy as np
        from interop import half
        x = np.linspace(-4, 4, 300_000).astype(np.float16)
        names = ["exp", "sin", "tanh", "cos", "expm1", "sinh"]
        def check():
            return all(np.array_equal(getattr(half, n)(x), getattr(np, n)(x.astype("f8")).astype("f2")) for n in names)
        results = []
        threads = [threading.Thread(target=lambda: results.append(check())) for _ in range(6)]
        for thread in threads:
            thread.start()
        if sysconfig.get_config_var("Py_GIL_DISABLED"):  # there Python's own locks can stay held in the child
            for thread in threads:
                thread.join()
        child = os.fork()
        if child == 0:
            os._exit(0 if check() else 1)
        for thread in threads:
            thread.join()
        assert results == [True] * 6 and os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_flush_to_zero_changes_nothing_even_while_tables_are_built():
    program = """
        import hashlib, os, ml_dtypes, numpy as np, torch
        from interop import half
        x = np.arange(2**16, dtype=np.uint16).view(ml_dtypes.bfloat16)
        tiny = x[1:100]
        assert torch.set_flush_denormal(bool(os.environ["FLUSH"]))
        results = [getattr(half, name)(x) for name in ("exp", "sin", "gelu", "log", "sqrt", "ceil", "logb")]
        results += [half.add(x, x), half.multiply(x, 2.0**-130), half.fmod(x, x[::-1]), half.is_zero(x, 1e-39)]
        results += [half.sum(tiny, 0), half.mean(tiny, 0), half.std(tiny, 0), half.norm(tiny, 0), half.max(tiny, 0)]
        print(hashlib.sha256(b"".join(r.tobytes() for r in results)).hexdigest(), half.minmax(tiny), half.sum(tiny))
    """
    assert run_python(program, FLUSH="1") == run_python(program, FLUSH="")


@pytest.mark.parametrize("name", half.__all__)
def test_help_shows_a_signature_and_a_description(name):
    function = getattr(half, name)
    parameters = inspect.signature(function).parameters.values()
    assert function.__name__ == name
    assert len(function.__doc__) > 5
    assert all(p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)
    assert inspect.isbuiltin(function) or all(p.annotation is not p.empty for p in parameters)  # or a stub has them
