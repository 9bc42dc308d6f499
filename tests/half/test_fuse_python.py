"""Tests that a fused function means what its Python says, at the time of each call."""

import gc
import math
import operator
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convert_inputs import float_mode
from interop import half
from support import on_threads

X = np.float32([[-1, 0.5, 2], [3, -4, 8]])
RATE = 1.0


class Optimizer:
    rate = 1.0
    double = half.fuse(lambda x: 2 * x)

    @half.fuse
    def step(self, x):
        return self.rate * x


def in_formula(function, *arguments):
    """Return what `function` gives when a formula calls it."""
    results = []
    half.fuse(lambda x: results.append(function(*arguments)) or x)(X)
    return results[0]


def test_arithmetic_on_numbers_is_done_in_float64():
    average = half.fuse(lambda old, new, decay: decay * old + (1 - decay) * new)
    assert_array_equal(average(0 * X, X, 0.9999999), np.float32(1 - 0.9999999) * X)


def test_a_changed_global_closure_default_or_attribute_is_seen(monkeypatch):
    optimizer, cell, table = Optimizer(), 1.0, np.float32([1])
    default = SimpleNamespace(rate=1.0)
    functions = [
        half.fuse(lambda x: RATE * x),
        half.fuse(lambda x: cell * x),
        half.fuse(lambda x: table[0] * x),
        half.fuse(lambda x, settings=default: settings.rate * x),
        partial(half.fuse(lambda settings, x: settings.rate * x), optimizer),
        optimizer.step,
    ]
    for cell in (1.0, 0.0, 0.25, 3):
        optimizer.rate = default.rate = table[0] = cell
        monkeypatch.setitem(globals(), "RATE", cell)
        for function in functions:
            assert_array_equal(function(X), cell * X, strict=True)


def test_a_method_pickles_and_a_function_without_self_is_not_bound():
    assert_array_equal(pickle.loads(pickle.dumps(Optimizer().step))(X), X)
    assert_array_equal(Optimizer().double(X), 2 * X)


def test_other_arguments_can_change_the_steps():
    def formula(f, x, exponent, axis, ddof, bias, rounding):
        y = x**exponent if exponent != 3 else -x
        y = y + f.var(x, axis, keepdims=True, ddof=ddof) if rounding == "spread" else f.max(y, axis, keepdims=True)
        return y if bias is None else y + bias

    fused = half.fuse(partial(formula, half))
    for exponent in (0, 1, 2, -1, 3, 2.0):
        for axis, ddof, bias in [(0, 0, None), (1, 0, None), (1, 1, None), ((0, 1), 1, X), (None, 1, 2)]:
            for rounding in ("spread", "peak"):
                arguments = X, exponent, axis, ddof, bias
                np.testing.assert_allclose(
                    fused(*arguments, rounding=rounding), formula(np, *arguments, rounding), 1e-6
                )


def test_a_bool_and_a_number_that_are_equal_do_not_share_a_formula():
    fused = half.fuse(lambda x, k: half.where(x > 0, k, k))
    assert [fused(X, k).dtype for k in (1, True, 1.0, np.True_)] == [np.float32, bool] * 2


def test_a_number_is_rounded_once_to_float32_in_any_float_mode():
    fused, one = half.fuse(lambda x, k: x * k), np.float32([1])
    for k in (2**60 + 2**36 + 1, np.uint64(2**60 + 2**36 + 1)):
        assert fused(one, k).tolist() == [2**60 + 2**37]
    assert fused(one, -(10**400)).tolist() == [-math.inf]
    for mode in ("flush", "up", "toward zero"):
        with float_mode(mode):
            results = [fused(one, k) for k in (0.1, 0.7, 1e-41)]
        assert_array_equal(np.concatenate(results), np.float32([0.1, 0.7, 1e-41]))


def normal_distribution(x):
    return math.erfc(-x / math.sqrt(2)) / 2


ON_ONE_NUMBER = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "tanh", "erf", "sin", "log1p", "floor", "ceil")},
    **{"abs": abs, "negative": operator.neg, "rint": round, "tgamma": math.gamma, "trunc": math.trunc},
    **{"reciprocal": lambda x: 1 / x, "rsqrt": lambda x: x**-0.5, "sigmoid": lambda x: 1 / (1 + math.exp(-x))},
    **{"gelu": lambda x: x * normal_distribution(x), "silu": lambda x: x / (1 + math.exp(-x))},
}


@pytest.mark.parametrize(("name", "reference"), ON_ONE_NUMBER.items(), ids=ON_ONE_NUMBER)
def test_a_function_of_a_number_gives_a_float(name, reference):
    for x in (0.1, 2.5, 3, np.float32(7), True):
        result = in_formula(getattr(half, name), x)
        assert type(result) is float
        assert result == pytest.approx(reference(float(x)), rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (half.add, (0.1, 0.2), 0.1 + 0.2),
        (half.subtract, (1, 0.9999999), 1 - 0.9999999),
        (half.multiply, (1e200, 1e200), math.inf),
        (half.divide, (-1, 0), -math.inf),
        (half.sqrt, (-1,), math.nan),
        (half.log, (0,), -math.inf),
        (half.pow, (0.5, 10), 2.0**-10),
        (half.fma, (1 + 2.0**-30, 1 - 2.0**-30, -1), -(2.0**-60)),
        (half.fma, (math.inf, 0, 1), math.nan),
        (half.fmin, (math.nan, 2), 2.0),
        (half.fmax, (1, 2), 2.0),
        (half.fdim, (1, 2), 0.0),
        (half.remainder, (5, 3), -1.0),
        (half.remainder, (5, 0), math.nan),
        (half.round, (-2.5,), -3.0),
        (half.clip, (5, 3, 1), 1.0),
        (half.clip, (5, math.nan, 1), math.nan),
        (half.where, (False, 1, 0.1), 0.1),
        (half.where, (True, False, True), np.False_),
        (half.isnan, (math.nan,), np.True_),
        (half.isfinite, (1e300,), np.True_),
        (half.less, (2, 1), np.False_),
        (half.round_to, (1 + 2**-8 + 2**-30, "bfloat16"), 1 + 2**-7),
        (partial(half.mean, keepdims=True), (3,), 3.0),
        (partial(half.var, keepdims=True), (3,), 0.0),
        (partial(half.var, keepdims=True, ddof=1), (3,), math.nan),
    ],
)
@pytest.mark.filterwarnings("error")
def test_functions_of_several_numbers_and_special_values(function, arguments, expected):
    assert repr(in_formula(function, *arguments)) == repr(expected)


def test_functions_of_numbers_mix_with_symbols():
    fused = half.fuse(lambda x, k: half.where(~half.isnan(k) & (x > 0), x / half.sqrt(k), half.where(k > 1, x, 0)))
    assert_array_equal(fused(X, 4), np.where(X > 0, X / 2, X))
    assert_array_equal(fused(X, math.nan), np.zeros_like(X))


def test_numbers_alone_are_taken_only_on_the_thread_and_for_the_time_of_a_formula():
    with ThreadPoolExecutor(1) as pool:
        assert isinstance(in_formula(lambda: pool.submit(half.sqrt, 4.0).exception()), TypeError)
    with pytest.raises(ZeroDivisionError):
        in_formula(operator.truediv, 1, 0)
    with pytest.raises(TypeError, match="must be an array"):
        half.sqrt(4.0)


IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow, operator.iand, operator.ior]


@pytest.mark.parametrize("change", IN_PLACE)
def test_an_argument_cannot_be_changed_in_place_but_a_computed_value_can(change):
    x, other = (X > 0, True) if change in (operator.iand, operator.ior) else (X, 2)
    inner = half.fuse(lambda m: change(m, other))
    for function in (inner, half.fuse(lambda x: inner(x | x if other is True else x * x))):
        with pytest.raises(TypeError, match=r"the argument m.*out="):
            function(x)

    def formula(x):
        value = alias = ~x if other is True else x**1
        return change(value, other), alias, x

    for result, expected in zip(half.fuse(formula)(x), formula(x), strict=True):
        assert_array_equal(result, expected, strict=True)


def test_the_result_of_a_nested_call_is_a_value_of_its_own():
    identity = half.fuse(lambda x: (x, x))

    def formula(x):
        first, second = identity(x)
        first += 1
        return first, second, x

    assert_array_equal(half.fuse(formula)(X), formula(X))


@pytest.mark.parametrize("error", [TypeError("a Symbol of mine"), KeyboardInterrupt(), StopIteration()], ids=repr)
def test_an_error_in_the_function_is_unchanged_and_writes_nothing(error):
    def formula(x, fails):
        if fails:
            raise error
        return x + 1

    fused, out = half.fuse(formula), np.zeros_like(X)
    with pytest.raises(type(error)) as caught:
        fused(X, True, out=out)
    assert caught.value is error
    assert not hasattr(error, "__notes__")
    assert not out.any()
    assert_array_equal(fused(X, False), X + 1)


def test_a_fused_function_can_call_itself_on_symbols_on_numbers_and_on_arrays():
    @half.fuse
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert_array_equal(power(X, 3), X**3)
    assert_array_equal(half.fuse(lambda x: x * power(2, 3) * float(power(X, 2)[0, 2]) + x)(X), 33 * X)
    with pytest.raises(RecursionError):
        power(X, 0)


def test_threads_can_share_a_function_whose_steps_vary_and_the_symbols_of_one_call():
    fused = half.fuse(lambda x, n: sum([x * half.sqrt(n * n)] * n))
    for n, results in enumerate(on_threads(lambda k: [fused(X, k + 1) for _ in range(50)]), 1):
        assert_array_equal(results, [n * n * X] * 50)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(half.fuse(lambda x: sum(pool.map(lambda k: x * k, range(100))))(X), 4950 * X)


def test_a_symbol_that_is_kept_holds_none_of_the_arguments():
    kept, arguments = [], [Optimizer(), X.copy()]
    references = list(map(weakref.ref, arguments))
    half.fuse(lambda _, x: kept.append(x) or x)(*arguments)
    del arguments
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.slow
def test_a_changed_number_is_seen_under_torch_compile():
    import torch

    optimizer = Optimizer()
    compiled = torch.compile(lambda x: optimizer.step(x + 1) * 2, backend="eager")
    for optimizer.rate in (1.0, 0.5, 3.0):
        assert compiled(torch.ones(2)).tolist() == [4 * optimizer.rate] * 2
