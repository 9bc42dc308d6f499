"""A NumPy function called from torch and JAX, and torch and JAX functions called from NumPy."""

from collections import UserDict

import jax
import numpy as np
import pytest
import torch

import interop
from interop import TensorSpec, half
from support import jax_x64, numpy_dtype

check_grads = pytest.importorskip("jax.test_util").check_grads
jnp = jax.numpy


def product_vjp(arguments, cotangent, *, scale=1.0):
    x, w = arguments
    return cotangent * scale * np.cos(x) * w, cotangent * scale * np.sin(x)


def make_product(vjp=product_vjp):
    return interop.bridge(
        lambda x, w, *, scale=1.0: scale * np.sin(x) * w, "numpy", result=lambda x, w, **_: x, vjp=vjp
    )


def gradient_in_torch(function, *values):
    tensors = [torch.tensor(value, requires_grad=True) for value in values]
    return [
        None if g is None else g.item() for g in torch.autograd.grad(function(*tensors), tensors, allow_unused=True)
    ]


def gradient_in_jax(function, *values):
    return [g.item() for g in jax.jit(jax.grad(function, range(len(values))))(*values)]


in_both = pytest.mark.parametrize("gradient", [gradient_in_torch, gradient_in_jax])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_vjp_passes_both_frameworks_checks(dtype):
    x, w = np.array([[0.3 + 1j, -1], [2j, 0.5 - 1j]]) if dtype == "complex128" else np.array([[0.3, -1], [2, 0.5]])
    product = make_product()
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, w)]
    assert torch.autograd.gradcheck(lambda x, w: product(x, w, scale=2.0), tensors)
    with jax_x64(True):
        check_grads(lambda x, w: product(jnp.asarray(x), w, scale=2.0), (x, w), order=1, modes=["rev"])


def test_under_vmap_and_scan():
    def total(f, x):
        return jax.lax.scan(lambda h, _: (jax.vmap(f)(h, x), None), x, length=2)[0].sum()

    slopes = jax.jit(jax.grad(total, 1), static_argnums=0)
    x = jnp.asarray([0.5, 2.0])
    np.testing.assert_allclose(slopes(make_product(), x), slopes(lambda x, w: jnp.sin(x) * w, x), rtol=1e-5)


@in_both
def test_gradients_that_vjp_cannot_give_are_errors_that_name_it(gradient):
    with pytest.raises(TypeError, match="vjp="):
        gradient(make_product(None), 1.0, 2.0)
    with pytest.raises(TypeError, match=r"keyword argument scale.*vjp"):
        gradient(lambda x, w: make_product()(x, x, scale=w), 1.0, 2.0)


def test_the_second_order_is_an_error_that_names_vjp():
    x = torch.ones((), requires_grad=True)
    (slope,) = torch.autograd.grad(make_product()(x, x), x, create_graph=True)
    with pytest.raises(TypeError, match=r"second-order.*vjp"):
        slope.backward()
    with pytest.raises(TypeError, match=r"second-order.*vjp"):
        jax.grad(jax.grad(make_product()))(1.0, 1.0)


def test_no_vjp_is_needed_where_no_gradient_flows():
    product = make_product(None)
    assert product(torch.zeros(1, requires_grad=True), torch.ones(1)).tolist() == [0]
    assert gradient_in_jax(lambda x: x * product(jax.lax.stop_gradient(x), jnp.zeros(())), 1.0) == [0]
    assert gradient_in_jax(lambda x: [product(x, x), 2 * x][1], 1.0) == [2]


@in_both
def test_vjp_gets_a_nest_like_the_results_and_returns_nests(gradient):
    def vjp(arguments, cotangents):
        (_, label), used, unused, count = arguments, *cotangents.values()
        assert (label, unused.tolist(), count.tolist(), count.dtype) == ("name", [0, 0], 0, "int32")
        return {"b": None, "a": [np.float64(used * 5), None]}, None

    function = interop.bridge(
        lambda params, label: {"used": params["b"], "unused": np.ones(2, "f4"), "count": np.int32(1)},
        "numpy",
        result=lambda params, label: {
            "used": params["b"],
            "unused": TensorSpec(2, "float32"),
            "count": TensorSpec((), "int32"),
        },
        vjp=vjp,
    )
    assert gradient(lambda a, b: function({"a": [a, 3], "b": b}, "name")["used"], 1.0, 2.0) in ([5, None], [5, 0])


@in_both
@pytest.mark.parametrize("container", [dict, UserDict])
def test_the_gradients_of_tied_leaves_are_summed(container, gradient):
    function = interop.bridge(
        lambda p: 2 * p["a"] + 3 * p["b"],
        "numpy",
        result=lambda p: p["a"],
        vjp=lambda arguments, g: ({"a": 2 * g, "b": 3 * g},),
    )
    assert gradient(lambda x: function(container(a=x, b=x)), 1.0) == [5]


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        (np.float32(1), TypeError, "must return a tuple"),
        ((np.float32(1),), ValueError, "a gradient or None for each"),
        ((np.ones(2, "f4"), None), ValueError, r"shape \(2,\) as the gradient of arguments\[0\]"),
        ((None, np.complex64(1j)), ValueError, "complex64"),
        ((None, "one"), TypeError, "the gradient that vjp returned"),
    ],
)
def test_a_wrong_answer_from_vjp_is_an_error(returned, error, message):
    with pytest.raises(error, match=message):
        gradient_in_torch(make_product(lambda arguments, cotangent: returned), 1.0, 2.0)


def test_arguments_are_read_only_views_and_results_are_copies():
    kept, x, array = [], torch.zeros(4), np.zeros(4)
    results = interop.bridge(lambda *xs: kept.extend(xs) or xs, "numpy")(x, array, jnp.zeros(4))
    assert [(type(view), view.flags.writeable) for view in kept] == [(np.ndarray, False)] * 3
    assert array.flags.writeable
    assert interop.may_share_memory(kept[0], x)
    assert not any(map(interop.may_share_memory, results, kept))


def test_inside_a_jax_trace_arguments_are_copies():
    kept = []
    function = interop.bridge(lambda x: kept.append(x) or x, "numpy", result=lambda x: x)
    call = jax.jit(lambda x: function(x + 1) * 2)
    for step in range(3):
        call(jnp.full(4096, float(step))).block_until_ready()
    assert [(set(x.tolist()), x.flags.writeable) for x in kept] == [({1}, False), ({2}, False), ({3}, False)]


def test_a_trace_needs_result_and_an_eager_gradient_does_not():
    double = interop.bridge(lambda x: 2 * x, "numpy", vjp=lambda arguments, g: (2 * g,))
    assert jax.grad(double)(1.0) == 2
    with pytest.raises(TypeError, match="result="):
        jax.jit(double)(1.0)


@pytest.mark.parametrize(
    ("spec", "error"),
    [((2,), TypeError), (TensorSpec((None,), "float32"), ValueError), (TensorSpec(2), ValueError)],
    ids=["no spec", "unknown extent", "unknown dtype"],
)
def test_result_must_give_whole_specs(spec, error):
    with pytest.raises(error, match="result="):
        jax.jit(interop.bridge(np.sin, "numpy", result=lambda x: spec))(jnp.ones(2))


def test_our_own_functions_run_inside_a_trace():
    x = np.linspace(-3, 3, 8).astype(numpy_dtype("bfloat16"))
    assert jax.jit(interop.bridge(half.gelu, "numpy", result=lambda x: x))(x).tolist() == half.gelu(x).tolist()


def test_four_bit_arrays_inside_a_trace():
    x = np.array([-8, 7, 3], numpy_dtype("int4"))
    assert jax.jit(interop.bridge(np.flip, "numpy", result=lambda x: x))(x).tolist() == [3, 7, -8]


@pytest.mark.parametrize(
    ("fn", "framework"),
    [(lambda x: x.add_(1), "torch"), (lambda x: x + 1, "jax"), (jax.jit(lambda x: x + 1), "jax")],
    ids=["torch", "jax", "jitted"],
)
def test_numpy_arguments_give_numpy_results(fn, framework):
    x = np.arange(3, dtype="f4")
    for argument in (x[::-1], interop.view(x)[::-1], x[::-1].astype(">f4")):
        y = interop.bridge(fn, framework)(argument)
        assert (type(y), y.flags.writeable, y.tolist(), x.tolist()) == (np.ndarray, True, [3, 2, 1], [0, 1, 2])
