"""A torch function called from JAX."""

import gc
import itertools
import time
import weakref

import jax
import numpy as np
import pytest
import torch

import interop
from interop import TensorSpec
from support import jax_x64, numpy_dtype, on_threads

check_grads = pytest.importorskip("jax.test_util").check_grads
jnp = jax.numpy

TRACE_ERRORS = (jax.errors.JaxRuntimeError, ValueError)


@pytest.fixture(params=["eager", "jit"])
def maybe_jit(request):
    """Wraps a function, with jit or without, so that it finishes before it returns."""

    def wrap(function):
        function = jax.jit(function) if request.param == "jit" else function
        return lambda *arguments: jax.block_until_ready(function(*arguments))

    return wrap


def random(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    imaginary = 1j if "complex" in dtype else 0
    return [jnp.asarray((rng.normal(size=s) + imaginary * rng.normal(size=s)).astype(dtype)) for s in shapes]


def assert_close(ours, native):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), ours, native)


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda h, _: (f(h, w), None), x, length=3)[0]


def gradient(f):
    return jax.grad(lambda x, w: f(x, w).sum(), (0, 1))


TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad": gradient,
    "jit of grad": lambda f: jax.jit(gradient(f)),
    "grad of jit": lambda f: gradient(jax.jit(f)),
    "vmap": lambda f: jax.vmap(f, (0, None)),
    "vmap of grad": lambda f: jax.jit(jax.vmap(gradient(f), (0, None))),
    "grad of vmap": lambda f: jax.jit(gradient(jax.vmap(f, (0, None)))),
    "grad of scan": lambda f: jax.jit(gradient(scanned(f))),
    "grad of checkpoint": lambda f: jax.jit(gradient(jax.checkpoint(f))),
    "jacrev": lambda f: jax.jit(jax.jacrev(f)),
    "second order": lambda f: gradient(lambda x, w: gradient(f)(x, w)[0] ** 2),
    "jit of second order": lambda f: jax.jit(gradient(lambda x, w: gradient(f)(x, w)[0] ** 2)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms_match_jaxs(transform):
    x, w = random((2, 3), (3, 3))
    with jax.checking_leaks():
        ours = transform(interop.bridge(lambda x, w: torch.tanh(x @ w), "torch"))(x, w)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(ours))
    assert_close(ours, jax.jit(transform(lambda x, w: jnp.tanh(x @ w)))(x, w))


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.slow)])
def test_check_grads_to_the_second_order(dtype):
    function = interop.bridge(lambda x, w: (torch.sin(x) * w.conj(), (x * w).abs().sum()), "torch")
    with jax_x64(True):
        check_grads(function, random(2, 2, dtype=dtype), order=2, modes=["rev"])


def test_complex_gradients_are_in_jaxs_convention(maybe_jit):
    x, w = random(2, 2, dtype="complex64")
    loss = lambda x, w: (x * x * w).real  # noqa: E731
    assert_close(maybe_jit(gradient(interop.bridge(loss, "torch")))(x, w), jax.jit(gradient(loss))(x, w))


def test_forward_mode_is_an_error():
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(interop.bridge(torch.sin, "torch"), (jnp.ones(1),), (jnp.ones(1),))


def test_a_module_through_functional_call(maybe_jit):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(inplace=True), torch.nn.Linear(4, 5))
    x, labels = torch.randn(6, 3), torch.arange(6) % 5

    def loss(params, x, labels):
        assert labels.dtype == torch.int32  # as JAX holds them, which cross_entropy refuses
        return torch.nn.functional.cross_entropy(torch.func.functional_call(model, params, x), labels.long())

    arguments = interop.to((model.state_dict(), x, labels), "jax")
    value, gradients = maybe_jit(jax.value_and_grad(interop.bridge(loss, "torch")))(*arguments)
    assert all(parameter.grad is None for parameter in model.parameters())
    native = torch.nn.functional.cross_entropy(model(x), labels)
    native.backward()
    assert_close((value, dict(gradients)), (native.item(), {k: p.grad.numpy() for k, p in model.named_parameters()}))


def test_tied_unused_and_integer_leaves(maybe_jit):
    weight = torch.nn.Parameter(torch.ones(1))
    function = interop.bridge(lambda a, b, unused, ids: ((a * a * b * weight)[ids].sum(), a.argmax()), "torch")
    x, ids = jnp.full(1, 2.0), jnp.zeros(1, "int32")
    gradients, largest = maybe_jit(jax.grad(function, (0, 1, 2), has_aux=True))(x, x, x, ids)
    assert ([g.item() for g in gradients], largest.dtype, weight.grad) == ([8, 4, 0], "int32", None)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats(name, maybe_jit):
    x = jnp.asarray(np.array([1, -0.5], numpy_dtype(name)))
    double = interop.bridge(lambda x: (2 * x.float()).to(x.dtype), "torch")
    y, slopes = maybe_jit(lambda x: (double(x), jax.grad(lambda x: double(x).astype("float32").sum())(x)))(x)
    assert (y.dtype, slopes.dtype, y.tolist(), slopes.tolist()) == (x.dtype, x.dtype, [2, -1], [2, 2])


def test_bools_scalars_empty_arrays_and_strided_results(maybe_jit):
    function = interop.bridge(lambda x, mask, empty: (x.T, ~mask, x.sum(), empty, None), "torch")
    x = np.arange(6, dtype="f4").reshape(2, 3)
    results = maybe_jit(function)(jnp.asarray(x), jnp.asarray(True), jnp.zeros((0, 2)))
    assert [r.tolist() for r in results[:4]] == [x.T.tolist(), False, 15, []]
    assert maybe_jit(interop.bridge(lambda x: None, "torch"))(jnp.ones(1)) is None


def test_64_bit_results_follow_the_rules_of_to(maybe_jit):
    x = jnp.ones(1)
    with pytest.raises(TypeError, match=r"result is float64.*jax_enable_x64"):
        maybe_jit(interop.bridge(lambda x: x.double(), "torch"))(x)
    large = interop.bridge(lambda x: x.long() << 40, "torch")
    with pytest.raises((OverflowError, *TRACE_ERRORS), match="int32 cannot hold"):
        maybe_jit(large)(x)
    with jax_x64(True):
        assert maybe_jit(large)(x).tolist() == [2**40]


def test_other_arrays_reach_torch_without_passing_through_jax(maybe_jit):
    table, weight = np.array([2.0**-200]), torch.nn.Parameter(torch.full((1,), 3.0))
    function = interop.bridge(lambda table, x, weight: (x * weight * (table * 2.0**200).float()).sum(), "torch")
    slope = maybe_jit(jax.grad(lambda x: function(table, x, weight)))
    assert slope(jnp.ones(1)).tolist() == [3]


@pytest.mark.parametrize("size", [4, 8192])
def test_writing_to_an_argument_changes_nothing_of_jaxs(size, maybe_jit):
    function, x = interop.bridge(lambda x: x.mul_(3).sum(), "torch"), jnp.ones(size)
    value, slopes = maybe_jit(jax.value_and_grad(function))(x)
    assert (value, set(slopes.tolist()), set(x.tolist())) == (3 * size, {3}, {1})


def test_kept_arguments_stay_valid_and_results_are_copies(maybe_jit):
    kept, state = [], torch.ones(4096)
    function = interop.bridge(lambda x: kept.append(x) or state, "torch")
    call = maybe_jit(lambda x: function(x + 1))
    results = [call(jnp.full(4096, float(step))) for step in range(3)]
    state.zero_()
    assert [set(x.tolist()) for x in kept[-3:]] == [{1}, {2}, {3}]
    assert all(np.asarray(result).all() for result in results)


def test_a_module_that_fills_a_cache_keeps_no_fake_tensor():
    cache = {}
    function = interop.bridge(lambda x: x + cache.setdefault("ramp", torch.arange(2.0)), "torch")
    assert jax.jit(function)(jnp.ones(2)).tolist() == [1, 2]
    assert type(cache["ramp"]) is torch.Tensor


def test_shapes_take_one_call_on_zeros_or_none_with_result():
    for result, expected in ((None, [0, 1, 1]), (lambda x: x, [1, 1])):
        seen = []
        function = interop.bridge(lambda x, seen=seen: seen.append(x.item()) or x, "torch", result=result)
        for _ in range(2):
            jax.vmap(function)(jnp.ones(1)).block_until_ready()
        assert seen == expected


def test_a_changed_object_is_not_taken_for_the_old_one():
    class Options:
        count = 1

    options, function = Options(), interop.bridge(lambda x, options: x.repeat(options.count), "torch")
    for options.count in (1, 2):
        assert jax.jit(lambda x: function(x, options))(jnp.ones(1)).shape == (options.count,)


@pytest.mark.parametrize(
    ("fn", "reason"), [(lambda x: x[x > 0], "empty array"), (lambda x: torch.linalg.inv(x.diag()).diag(), "singular")]
)
def test_where_zeros_do_not_give_the_shapes_the_error_names_result(fn, reason):
    with pytest.raises(TypeError, match=f"{reason}.*result="):
        jax.jit(interop.bridge(fn, "torch"))(jnp.ones(2))
    assert interop.bridge(fn, "torch")(jnp.ones(2)).tolist() == [1, 1]
    assert jax.jit(interop.bridge(fn, "torch", result=lambda x: x))(jnp.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("fn", "result", "message"),
    [
        (lambda x: x[:1], lambda x: x, r"shape \(1,\), but the trace expects"),  # a copy would broadcast
        (lambda x: x.half(), lambda x: x, "float16 of shape"),
        (lambda x: (x, x), lambda x: x, "same nest"),
        (lambda x: x.unique(), None, "must not depend"),
    ],
)
def test_a_result_that_differs_from_its_description_is_an_error(fn, result, message):
    with pytest.raises(TRACE_ERRORS, match=message):
        jax.jit(interop.bridge(fn, "torch", result=result))(jnp.arange(2.0)).block_until_ready()


def test_results_are_matched_with_their_description_by_key():
    function = interop.bridge(
        lambda x: {"b": 2 * x, "a": 3 * x.sum()}, "torch", result=lambda x: {"a": TensorSpec((), x.dtype), "b": x}
    )
    value, slopes = jax.jit(jax.value_and_grad(lambda x: function(x)["a"]))(jnp.ones(2))
    assert (value, slopes.tolist()) == (6, [3, 3])


def test_an_exception_reaches_the_caller(maybe_jit):
    def fails(x):
        raise ValueError("no such layer")

    with pytest.raises(TRACE_ERRORS, match="no such layer"):
        maybe_jit(interop.bridge(fails, "torch", result=lambda x: x))(jnp.ones(1))


def test_a_generator_that_is_seeded_from_an_argument_is_right():
    def dropout(x, key):
        return x * (torch.rand(x.shape, generator=torch.Generator().manual_seed(int(key[-1]))) > 0.5)

    function, x, key = interop.bridge(dropout, "torch"), jnp.ones(64), jax.random.key(3)
    with pytest.raises(TypeError, match="key_data"):
        jax.jit(function)(x, key)
    y, slopes = jax.jit(lambda x, bits: (function(x, bits), gradient(lambda x, _: function(x, bits))(x, x)[0]))(
        x, jax.random.key_data(key)
    )
    assert 0 < y.sum() < 64
    assert y.tolist() == slopes.tolist()


def test_one_draw_by_another_thread_is_not_taken_for_randomness():
    calls = itertools.count()

    def square(x):
        if next(calls) == 2:  # the first try at the backward pass, after the call on zeros and the real one
            on_threads(lambda _: torch.rand(1), 1)
        return x * x

    assert jax.jit(jax.grad(interop.bridge(square, "torch")))(3.0) == 6


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_modes_are_ignored(mode, maybe_jit):
    def loss(x):
        assert torch.is_grad_enabled()
        assert not x.is_inference()
        return (x @ x).sum()

    with mode():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        value, slopes = maybe_jit(jax.value_and_grad(interop.bridge(loss, "torch")))(jnp.full((1, 1), 1.001))
        assert modes == (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu"))
    assert_close((value, slopes), (1.001**2, np.full((1, 1), 2.002)))


def test_a_function_may_use_autograd_itself(maybe_jit):
    def force(x):
        return -torch.autograd.grad((x.requires_grad_() ** 3).sum(), x, create_graph=True)[0].sum()

    value, slope = maybe_jit(jax.value_and_grad(interop.bridge(force, "torch")))(jnp.asarray(2.0))
    assert (value, slope) == (-12, -12)


def test_subnormals_survive(maybe_jit):
    x = np.float32([1e-39])
    assert np.asarray(maybe_jit(interop.bridge(lambda x: 2 * x, "torch"))(jnp.asarray(x))) == 2 * x


def test_two_bridges_to_one_module_take_turns(maybe_jit):
    class Slow(torch.nn.Linear):
        def forward(self, x):
            time.sleep(0.001)
            return super().forward(x)

    model = Slow(1, 1, bias=False)
    weight = model.weight
    bridges = [interop.bridge(lambda w, x: torch.func.functional_call(model, {"weight": w}, x), "torch") for _ in "ab"]
    calls = list(map(maybe_jit, bridges))

    def work(number):
        return {calls[number % 2](jnp.full((1, 1), float(number)), jnp.ones(1)).item() for _ in range(10)}

    assert on_threads(work, 4) == [{0}, {1}, {2}, {3}]
    assert model.weight is weight


def test_a_trace_without_jit():
    with jax.disable_jit():
        assert jax.vmap(interop.bridge(torch.neg, "torch"))(jnp.ones(2)).tolist() == [-1, -1]


@pytest.mark.parametrize("settings", [None, object()], ids=["cached", "not cached"])
def test_a_dropped_bridge_frees_its_function_after_a_trace(settings):
    def use_once():
        def total(x, settings):
            return x.sum()

        function = interop.bridge(total, "torch")
        jax.jit(jax.value_and_grad(lambda x: function(x, settings)))(jnp.ones(2))[1].block_until_ready()
        return weakref.ref(total)

    references = [use_once() for _ in range(2)]
    for _ in range(5):  # each of JAX's caches lets go only after the one before it
        gc.collect()
    assert references[0]() is None


def test_a_sparse_gradient_becomes_dense(maybe_jit):
    function = interop.bridge(lambda w: torch.nn.functional.embedding(torch.tensor([1]), w, sparse=True).sum(), "torch")
    assert maybe_jit(jax.grad(function))(jnp.ones((2, 1))).tolist() == [[0], [1]]
