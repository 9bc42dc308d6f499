"""Tests the way into every function: its arguments, its pickle, the labels of axes, and the cost of a warm call."""

import copy
import inspect
import pickle
import pydoc
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import half

X = np.float16([[1, 2, 4], [3, 5, 9]])
NOT_COMPILED = {"fuse", "tabulate", "matmul", "round_to"}
SPECIAL_ARGUMENTS = {"k": 1, "condition": X > 2, "exponent": np.int8([1, 2, 3])}


def python_calls(call):
    """Return the names of the Python functions that `call` runs when it is warm, apart from those of this file."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename != __file__:
            names.append(frame.f_code.co_qualname)

    call()
    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


def test_python_calls_are_seen():
    assert "signature" in python_calls(lambda: inspect.signature(half.add))


@pytest.mark.parametrize("name", sorted(set(half.__all__) - NOT_COMPILED))
def test_a_warm_call_runs_no_python(name):
    function, x = getattr(half, name), X[0] if name == "dot" else X
    parameters = inspect.signature(function).parameters
    arguments = [SPECIAL_ARGUMENTS.get(each.name, x) for each in parameters.values() if each.default is each.empty]
    assert python_calls(lambda: function(*arguments)) == []
    if "keepdims" in parameters:
        assert python_calls(lambda: function(x, axis=1, keepdims=True)) == []


def test_a_new_number_runs_no_python_either():
    numbers, cube = iter(np.arange(0.1, 9, 0.1).tolist()), half.tabulate(lambda x: x**3, "float16")

    @half.fuse
    def normalise(x, k):
        spread = half.sqrt(half.var(x, -1, keepdims=True) + k)
        return half.round_to(x / spread, "float16"), half.max(x, 0, keepdims=True)

    for call in (
        lambda: half.fma(X, next(numbers), next(numbers)),
        lambda: half.clip(X, 0, next(numbers)),
        lambda: half.where(True, X, next(numbers)),
        lambda: half.ldexp(X, int(10 * next(numbers))),
        lambda: half.is_zero(X, next(numbers)),
        lambda: half.std(X, ddof=next(numbers)),
        lambda: cube(X),
        lambda: normalise(X, next(numbers)),
    ):
        assert python_calls(call) == []


def test_operands_may_be_given_by_keyword():
    assert_array_equal(half.subtract(b=1, a=X), X - 1)
    assert_array_equal(half.clip(X, high=4, low=2), X.clip(2, 4))
    assert half.is_zero(x=X, eps=2).sum() == 2
    assert half.var(x=X[0], ddof=1) == half.var(X[0], None, keepdims=False, ddof=1) == pytest.approx(7 / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: half.add(X), r"add\(\) missing 1 required positional argument: 'b'"),
        (lambda: half.add(X, X, X), "takes 2 positional arguments but 3"),
        (lambda: half.exp(X, X, X, out=X), "takes 1 positional argument but 3"),
        (lambda: half.add(X, X, a=X), "multiple values for argument 'a'"),
        (lambda: half.sum(X, dtype="float32"), "unexpected keyword argument 'dtype'"),
    ],
)
def test_arguments_that_do_not_fit_the_signature(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_cached_plan_lets_no_refused_call_through():
    assert_array_equal(half.fma(X, 0.1, np.float32(0.1)), half.fma(X, np.array(0.1, "f4"), 0.1))
    with pytest.raises(TypeError, match="b has dtype float32"):
        half.fma(X, np.float32([0.1]), 0.1)


@pytest.mark.parametrize("name", half.__all__)
def test_a_function_pickles_by_its_public_name_and_is_documented_as_a_function(name):
    function = getattr(half, name)
    assert pickle.dumps(function, 0).startswith(f"cinterop.half\n{name}\n".encode())
    assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
    assert inspect.isroutine(function)
    assert function.__doc__.splitlines()[0] in pydoc.plain(pydoc.render_doc(function))


@pytest.mark.parametrize("name", ["sum", "mean", "var", "min", "max"])
@pytest.mark.parametrize(("label", "index"), [("C", 1), ("N", 0), (("C", 0), (0, 1))])
def test_a_formula_finds_axes_by_their_labels(name, label, index):
    statistic, labelled = getattr(half, name), interop.view(X, layout="NC")
    fused = half.fuse(lambda bias, x: statistic(bias + 2 * x, label, keepdims=True), dtype="float32")
    result = fused(interop.view(X[0]), labelled)
    assert result.layout == statistic(labelled, label, keepdims=True).layout == "NC"
    assert_array_equal(result, statistic(X[0] + 2 * X, index, keepdims=True))


def test_a_label_is_looked_up_again_on_every_call():
    total = half.fuse(lambda x: half.sum(x, "C", keepdims=True))
    assert total(interop.view(X, layout="NC")).tolist() == [[7], [17]]
    assert total(interop.view(X, layout="CN")).tolist() == [[4, 7, 13]]
    with pytest.raises(ValueError, match="not a label of layout 'HW'"):
        total(interop.view(X, layout="HW"))
    with pytest.raises(ValueError, match="no layout"):
        total(X)
