"""Tests how a fused function is made and called, and what it refuses."""

import inspect
import math
import pickle
import re
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import half
from support import ROOT, numpy_dtype

X = np.float16([[-1, 0.5, 2], [3, -4, 8]])


@half.fuse
def blend(old, new, weight=0.25, *, bias=0):
    """Moves `old` towards `new`."""
    return old + weight * (new - old) + bias


def plain_sum(a, b):
    return a + b


def test_it_looks_like_the_function():
    assert (blend.__name__, blend.__doc__) == ("blend", "Moves `old` towards `new`.")
    assert list(inspect.signature(blend).parameters) == ["old", "new", "weight", "bias"]


def test_keywords_and_defaults():
    import torch

    assert_array_equal(blend(X, 3 * X), 1.5 * X, strict=True)
    assert_array_equal(blend(X, 3 * X, 0.5, bias=1), 2 * X + 1)
    assert_array_equal(blend(bias=X, weight=1, new=3 * X, old=X), 4 * X)
    first = blend(new=X, old=torch.zeros(3, dtype=torch.bfloat16))
    assert (type(first), first.dtype) == (torch.Tensor, torch.bfloat16)
    with pytest.raises(TypeError, match="new"):
        blend(X)


def test_a_result_is_of_the_kind_of_the_first_array_and_has_its_labels():
    import jax.numpy as jnp
    import torch

    fused = half.fuse(lambda k, a, b: k * a + b)
    assert type(fused(2, torch.from_numpy(X), jnp.array(X))) is torch.Tensor
    assert isinstance(fused(2, jnp.array(X), X), jnp.ndarray)
    assert type(fused(np.float32(2), X, torch.from_numpy(X))) is np.ndarray
    assert fused(2, interop.view(X, layout="HW"), X[0]).layout == "HW"


def test_the_dtypes_of_results():
    import torch

    def three(flags, small, x):
        return small * x, x > 0, flags

    arguments = X > 0, np.uint8([2]), X

    def dtypes(out=None, **options):
        return [result.dtype.name for result in half.fuse(three, **options)(*arguments, out=out)]

    assert dtypes() == ["float16", "bool", "bool"]
    assert dtypes(dtype="bfloat16") == ["bfloat16", "bool", "bool"]
    assert dtypes(dtype=["int8", torch.float32, "bool"]) == ["int8", "float32", "bool"]
    assert dtypes((np.empty((2, 3)), np.empty((2, 3), "uint8"), None), dtype="bf16") == ["float64", "uint8", "bool"]
    assert half.fuse(lambda pixels: pixels / 255)(np.uint8([51])).dtype == np.float32
    assert half.fuse(dtype="bfloat16")(plain_sum)(X, X).dtype == numpy_dtype("bfloat16")


def test_bools_are_flags_and_numbers():
    odd_bytes = np.uint8([0, 1, 255]).view(bool)
    fused = half.fuse(
        lambda mask, x, flag: (half.where(flag & ~mask, x, 0), mask + mask, half.where(flag, mask, False))
    )
    results = fused(odd_bytes, X[1], True)
    assert [each.tolist() for each in results] == [[3, 0, 0], [0, 2, 2], [False, True, True]]
    assert results[2].view(np.uint8).tolist() == [0, 1, 1]
    assert fused(odd_bytes, X[1], np.False_)[0].tolist() == [0, 0, 0]


def test_numpy_scalars_are_constants_on_either_side():
    fused = half.fuse(lambda x: (np.float32(2) * x - np.int64(1), np.float64(1) < x, np.sqrt(4.0) / x))
    for result, expected in zip(fused(X), (2 * X - 1, X > 1, 2 / X), strict=True):
        assert_array_equal(result, expected)


def test_a_fused_function_inside_another_adds_its_steps_without_rounding():
    tiny = half.fuse(lambda x: x * 2.0**-30)
    assert_array_equal(half.fuse(lambda x: tiny(x) * 2.0**30)(X), X)


def test_a_torch_out_is_noticed_by_autograd_and_gradients_are_refused():
    import torch

    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    blend(x, 2 * x, out=x)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with pytest.raises(BufferError, match="detach"):
        blend(weight, x)
    with torch.no_grad():
        assert blend(weight, x, 1, out=weight) is weight
    assert weight.tolist() == [1.25] * 3


def test_pickling():
    assert pickle.loads(pickle.dumps(blend)) is blend
    twin = pickle.loads(pickle.dumps(half.fuse(plain_sum, dtype="float32")))
    assert_array_equal(twin(X, X), 2 * X.astype("float32"), strict=True)
    assert b"half._" not in pickle.dumps(half.fuse(plain_sum))


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x: x if x > 0 else 0, "half.where"),
        (lambda x: max(x, 0), "half.fmax"),
        (lambda x: 0 < x < 1, "half.where.*& | and ~"),
        (lambda x: x > 0 & x, "brackets"),
        (lambda x: half.where(x, 1, 0), "x != 0"),
        (lambda x: x * X, "used a ndarray; pass every array .* as an argument"),
        (lambda x: X * x, "as an argument"),
        (lambda x: half.add(X, x), "as an argument"),
        (lambda x: pytest.importorskip("torch").ones(3) * x, "as an argument"),
        (lambda x: pytest.importorskip("jax.numpy").ones(3) * x, "as an argument"),
        (lambda x: X, "as an argument"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: half.sin(x), "add subtract .* silu .* where clip"),
        (lambda x: half.less(x, 2), "the comparisons"),
        (lambda x: interop.convert(x, "float16"), "functions of half"),
        (lambda x: np.exp(x), "numpy.exp.*functions of half"),
        (lambda x: np.where(x > 0, x, 0), "numpy.where.*functions of half"),
        (lambda x: pytest.importorskip("torch").exp(x), "torch's exp.*functions of half"),
        (lambda x: pytest.importorskip("jax.numpy").exp(x), "functions of half"),
        (lambda x: math.sqrt(x), "actual number.*sqrt"),
        (lambda x: round(x), "half.rint"),
        (lambda x: x.mean(), r"\.mean.*functions of half"),
        (lambda x: x[0], "slice the arguments"),
        (lambda x: x.__setitem__(..., 0), "out="),
        (lambda x: half.where(~int(X[0, 0] > 0), x, 0), "a Python bool with not"),
        (lambda x: half.round_to(x, "int8"), "float type.*half.rint"),
        (lambda x: half.tabulate(np.sin, "float16")(x), "half.tabulate"),
        (lambda x: x % 2, "half.floor"),
        (lambda x: x @ x, "half.matmul"),
        (lambda x: x**0.5, "half.sqrt"),
        (lambda x: x**17, "whole exponent from -16 to 16"),
        (lambda x: x**x, "constant whole exponent"),
        (lambda x: 2**x, "half.exp"),
        (lambda x: half.exp(x, out=x), "give out= to the fused function"),
        (lambda x: half.mean(x, -1), "keepdims=True"),
        (lambda x: half.mean(x, x, keepdims=True), "constant integer"),
        (lambda x: None, "got NoneType.*out="),
        (lambda x: (x, (x, x)), "flat tuple"),
    ],
)
def test_what_a_formula_cannot_use_says_what_to_write(formula, advice):
    with pytest.raises(TypeError, match=advice):
        half.fuse(formula)(X)


def call_on(name, x):
    """Call a function of `half` with `x` for each array that has no default."""
    function = getattr(half, name)
    required = [each.name for each in inspect.signature(function).parameters.values() if each.default is each.empty]
    return function(*[1 if each == "k" else x for each in required])


# The table in the manual says which functions take symbols.
TABLE = (ROOT / "docs/half.md").read_text("utf-8").partition("| Arithmetic |")[2].partition("| Other fused")[0]
IN_FORMULAS = {name for code in re.findall(r"`([\w ]+)", TABLE) for name in code.split()} & set(half.__all__)
OTHER_FUNCTIONS = sorted(set(half.__all__) - {*IN_FORMULAS, "fuse", "tabulate"})


@pytest.mark.parametrize("name", OTHER_FUNCTIONS)
def test_a_function_that_formulas_lack_is_named_and_never_sends_its_caller_to_fuse(name):
    with pytest.raises(TypeError, match=rf"half\.{name};") as refusal:
        half.fuse(lambda x: call_on(name, x))(X)
    assert set(str(refusal.value).partition("functions of half: ")[2].split()) == IN_FORMULAS
    try:
        call_on(name, np.ones(3, np.float32))
    except TypeError as error:
        assert re.search(rf"half\.{name} takes.*interop\.convert(?!.*fuse)", str(error))  # noqa: PT017


@pytest.mark.parametrize("fails", [False, True])
def test_a_symbol_is_of_no_use_after_its_call(fails):
    kept = []
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        half.fuse(lambda x: kept.append(x) or x * (1 / (not fails)))(X)
    for use in (
        lambda: kept[0] + 1,
        lambda: half.sqrt(kept[0]),
        lambda: half.sum(kept[0], keepdims=True),
        lambda: half.fuse(lambda y: y)(kept[0]),
        lambda: half.fuse(lambda y: y + kept[0])(X),
        lambda: half.fuse(lambda y: kept[0])(X),
        lambda: half.fuse(lambda x: half.fuse(lambda y: x + y)(X))(X),
    ):
        with pytest.raises(TypeError, match="outside the call"):
            use()


def endless(x):
    while True:
        x = x + 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: half.fuse(endless)(X), ValueError, "more than 256 steps"),
        (lambda: half.fuse(lambda *xs: sum(xs))(*[X] * 9), ValueError, "up to 8 arrays"),
        (lambda: half.fuse(lambda x: (x,) * 5)(X), ValueError, "1 to 4 results"),
        (lambda: half.fuse(lambda x: ())(X), ValueError, "1 to 4 results"),
        (
            lambda: half.fuse(lambda x: sum(half.sum(x + k, keepdims=True) for k in range(12)))(X),
            ValueError,
            "12 arrays and reductions",
        ),
        (lambda: half.fuse(lambda x: half.sum(x, 2, keepdims=True))(X), IndexError, "axis 2 .* rank 2"),
        (lambda: half.fuse(lambda x: half.sum(x, (0, -2), keepdims=True))(X), ValueError, "twice"),
        (lambda: blend(X, X.astype("float64")), TypeError, "new has dtype float64.*interop.convert"),
        (lambda: blend(X, X, bias=np.int32([1])), TypeError, "bias has dtype int32"),
        (lambda: blend(X, [1, 2]), TypeError, "new must be an array"),
        (lambda: blend([1], [2]), TypeError, "old must be an array.*numpy.asarray"),
        (lambda: blend(X, X.astype("complex64")), TypeError, r"interop.convert\(new.real, 'float32'\)"),
        (lambda: blend(1, 2), TypeError, "at least one array"),
        (lambda: blend(X, X.T), ValueError, "do not broadcast"),
        (lambda: blend(X, X, seed=1), ValueError, "rounding='stochastic'"),
        (lambda: blend(X, X, out=np.empty((2, 3), "complex64")), TypeError, "real"),
        (lambda: half.fuse("float16"), TypeError, "fn must be a function"),
        (lambda: half.fuse(plain_sum, rounding="up"), ValueError, "'nearest' or 'stochastic'"),
        (lambda: half.fuse(plain_sum, dtype=("f16", "f16"))(X, X), ValueError, "dtype has 2 entries"),
        (lambda: half.fuse(plain_sum, dtype="int8", rounding="stochastic")(X, X), TypeError, "float result"),
        (
            lambda: half.fuse(plain_sum, dtype="float64")(pytest.importorskip("jax.numpy").array(X), X),
            TypeError,
            "jax_enable_x64",
        ),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_refused_call_writes_nothing():
    fused, good = half.fuse(lambda x: (x + 1, x + 2)), np.zeros((2, 3), "float16")
    frozen = np.broadcast_to(good.copy(), good.shape)
    for out, message in [
        (good, "a tuple with an array for each of the 2"),
        ((good,), "out has 1 entries"),
        ((good, good[0]), "shape"),
        ((good, frozen), "read-only"),
        ((good, good[::-1]), "overlap"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fused(X, out=out)
        assert not good.any()
    woven = np.zeros((2, 3, 2), "float16")
    fused(X, out=(woven[..., 0], woven[..., 1]))
    assert_array_equal(woven, np.stack([X + 1, X + 2], -1))


def test_rounding_on_the_call_is_sent_to_fuse():
    with pytest.raises(TypeError, match=r"option of half\.fuse"):
        half.fuse(lambda x: x + 1)(np.ones(2, np.float16), rounding="stochastic")
