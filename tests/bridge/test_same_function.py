"""A gradient belongs to the value that was returned, and a run that nobody asked for leaves no mark."""

import copy
import gc
import weakref
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
import torch.utils.checkpoint

import interop

jnp = jax.numpy

TRACE_ERRORS = (RuntimeError, ValueError)
CHANGED = r"randomness.*state.*\.eval\(\)"

with_and_without_jit = pytest.mark.parametrize("wrap", [jax.jit, lambda fn: fn], ids=["jitted", "plain"])


def variable(value=1.0):
    return torch.tensor(value, requires_grad=True)


def slope(y, x, **options):
    return torch.autograd.grad(y, x, **options)[0]


def compiled(function):
    pytest.importorskip("torch", minversion="2.13")
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def test_a_jax_function_runs_once_and_may_be_random():
    rng, runs = np.random.default_rng(0), []
    x = variable()
    y = interop.bridge(lambda x: runs.append(0) or x * rng.uniform(1, 9), "jax")(x)
    assert slope(y, x, retain_graph=True) == slope(y, x) == y
    assert len(runs) == 1


@with_and_without_jit
def test_a_closure_that_changes_before_the_backward_pass(wrap):
    scale, x = 2.0, variable()
    fn = wrap(lambda x: x * scale)
    function = interop.bridge(fn, "jax")
    first = function(x)
    scale = 5.0
    if hasattr(fn, "clear_cache"):
        fn.clear_cache()
    second = function(x)
    assert (first, slope(first, x), second, slope(second, x)) == (2, 2, 5, 5)


def test_a_second_derivative_after_a_change_is_right_or_an_error():
    scale, x = 2.0, variable()
    jitted = jax.jit(lambda x: scale * x * x)
    slopes = [slope(interop.bridge(fn, "jax")(x), x, create_graph=True) for fn in (jitted, lambda x: scale * x * x)]
    scale = 5.0
    jitted.clear_cache()
    assert slope(slopes[0], x) == 4
    with pytest.raises(RuntimeError, match=CHANGED):
        slope(slopes[1], x)


@with_and_without_jit
@pytest.mark.parametrize("caller", ["eager", pytest.param("compiled", marks=pytest.mark.slow)])
def test_the_backward_pass_has_the_settings_of_the_call(wrap, caller):
    function, x = interop.bridge(wrap(lambda x: x * x * jax.random.uniform(jax.random.key(0))), "jax"), variable()
    function = compiled(function) if caller == "compiled" else function
    usual = function(x)
    with jax.threefry_partitionable(False):
        y = function(x)
    assert y != usual
    assert slope(usual, x) == 2 * usual
    first = slope(y, x, create_graph=caller == "eager")
    assert first == 2 * y
    assert caller == "compiled" or slope(first, x) == 2 * y


def test_a_setting_that_has_no_context_manager_is_restored_too():
    function, x = interop.bridge(lambda x: x * x * jax.random.uniform(jax.random.key(0)), "jax"), variable()
    jax.config.update("jax_random_seed_offset", 1)
    try:
        y = function(x)
    finally:
        jax.config.update("jax_random_seed_offset", 0)
    assert slope(slope(y, x, create_graph=True), x) == 2 * y != 2 * function(x)


@pytest.mark.unsanitized
@pytest.mark.slow
@with_and_without_jit
def test_under_torch_compile_a_changed_result_is_an_error(wrap):
    scale, x = 2.0, variable()
    fn = wrap(lambda x: x * scale)
    function = compiled(interop.bridge(fn, "jax"))
    assert slope(function(x).mul_(3), x) == 6
    y = function(x)
    scale = 5.0
    if hasattr(fn, "clear_cache"):
        fn.clear_cache()
    with pytest.raises(RuntimeError, match=CHANGED):
        y.backward()
    assert slope(function(x), x) == function(x) == 5


def test_a_function_without_a_derivative_fails_only_if_a_gradient_reaches_it():
    x = variable()
    y = interop.bridge(lambda x: jnp.asarray(np.asarray(x) + 1), "jax")(x)
    assert y == 2
    with pytest.raises(jax.errors.TracerArrayConversionError):
        y.backward()
    metric = interop.bridge(lambda x: torch.tensor(x.numpy() + 1), "torch")
    assert jax.grad(lambda x: (3 * x, metric(x)), has_aux=True)(1.0) == (3, 2)
    with pytest.raises(RuntimeError, match="requires grad"):
        jax.grad(metric)(1.0)


def test_the_backward_pass_frees_what_was_kept_while_the_result_lives():
    gc.collect()
    before, x = len(jax.live_arrays()), torch.ones(8, requires_grad=True)
    y = interop.bridge(jax.jit(lambda x: jnp.sin(jnp.sin(x)).sum()), "jax")(x)
    held = len(jax.live_arrays())
    y.backward()
    assert len(jax.live_arrays()) < held > before


@with_and_without_jit
@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 8192])
def test_hooks_for_saved_tensors(wrap, size):
    function, x = interop.bridge(wrap(lambda x: (x * x).sum()), "jax"), variable([3.0] * size)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        y = function(x)
    checkpointed = torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False)
    assert slope(checkpointed, x, retain_graph=True)[0] == slope(checkpointed, x)[0] == 6
    x.detach().zero_()
    assert slope(y, x, retain_graph=True)[0] == slope(y, x)[0] == 6


def test_zero_tensors_without_storage_are_zeros():
    x = variable([1.0, -2.0])
    assert slope(interop.bridge(jnp.sin, "jax")(x).sgn().sum(), x).tolist() == [0, 0]
    first = slope(interop.bridge(lambda x: 3 * x, "jax")(x).abs().sum(), x, create_graph=True)
    assert slope(first.sum(), x).tolist() == [0, 0]
    for wrap in (jax.jit, lambda fn: fn):
        assert wrap(jax.grad(interop.bridge(torch.sgn, "torch")))(2.0) == 0
        for fn in (torch.abs, lambda x: torch.nn.functional.l1_loss(x, torch.zeros(()))):
            assert wrap(jax.grad(jax.grad(interop.bridge(fn, "torch"))))(2.0) == 0


def random_functions():
    generator, rng = torch.Generator().manual_seed(0), np.random.default_rng(0)
    return {
        "dropout": torch.nn.Dropout(),
        "own generator": lambda x: x * torch.rand(x.shape, generator=generator),
        "numpy": lambda x: x * rng.uniform(1, 2),
        "beside a mask": lambda x: (x * rng.uniform(1, 2)).index_fill(0, torch.tensor([0]), -1e9),
    }


@pytest.mark.parametrize("name", random_functions())
def test_a_random_torch_function_gets_its_own_gradient_or_in_a_trace_an_error(name):
    function, x = interop.bridge(random_functions()[name], "torch"), jnp.ones(64)
    y, pullback = jax.vjp(function, x)
    assert pullback(x)[0][1:].tolist() == pullback(x)[0][1:].tolist() == y[1:].tolist()
    with pytest.raises(TRACE_ERRORS, match=CHANGED):
        jax.jit(jax.grad(lambda x: function(x).sum()))(x).block_until_ready()


def test_a_torch_closure_that_changes_before_the_backward_pass():
    scale = 2.0
    function = interop.bridge(lambda x: scale * x, "torch")
    (_, eager), (y, traced) = jax.vjp(function, 1.0), jax.vjp(jax.jit(function), 1.0)
    y.block_until_ready()
    scale = 5.0
    assert eager(jnp.ones(())) == (2,)
    with pytest.raises(TRACE_ERRORS, match=CHANGED):
        jax.block_until_ready(traced(jnp.ones(())))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_rounding_and_nans_are_no_change(dtype):
    runs = []

    def noisy(x):
        runs.append(0)
        return x + torch.tensor([0, 1, 0, 0]).to(x.dtype) * 2**-23 * len(runs)

    function = interop.bridge(noisy, "torch")
    slopes = jax.jit(jax.grad(lambda x: function(x).real.sum()))(jnp.array([1, 0, np.nan, np.inf], dtype))
    assert slopes.tolist() == [1] * 4


def test_a_dropped_pullback_frees_torchs_graph():
    references = []

    def square(x):
        references.append(weakref.ref(y := x * x))
        return y

    _, pullback = jax.vjp(interop.bridge(square, "torch"), 1.0)
    assert references[0]() is not None
    del pullback
    gc.collect()
    assert references[0]() is None


class Averager(torch.nn.Module):
    """Changes its buffers in each way that a module can."""

    def __init__(self):
        super().__init__()
        self.norm, self.steps = torch.nn.BatchNorm1d(1), 0
        self.register_buffer("total", torch.zeros(()))
        self.register_buffer("first", None)

    def forward(self, x):
        self.steps += 1
        self.total = self.total + x.detach().sum() + 1
        self.first = x.detach().mean() if self.first is None else self.first
        return self.norm(x)


ROUTES = {
    "itself": lambda module: module,
    "method": lambda module: lambda x: module.forward(x),
    "far away": lambda module: partial(
        lambda far, x: far[0][0][0][0].module(x), [[[[SimpleNamespace(module=module)]]]]
    ),
    "functional": lambda module: lambda x: torch.func.functional_call(module, {"norm.bias": x[0] * 0}, x),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("result", [None, lambda x: x], ids=["zeros", "result"])
def test_extra_runs_change_no_module(route, result):
    module, x = Averager(), np.float32([[9], [11]])
    twin = copy.deepcopy(module)
    function = interop.bridge(route(module), "torch", result=result)
    step = jax.jit(jax.grad(lambda x: function(x)[0, 0]))
    jax.eval_shape(step, x)
    for _ in range(2):
        assert (module.steps, module.state_dict().keys()) == (twin.steps, twin.state_dict().keys())
        step(x).block_until_ready()
        twin(torch.from_numpy(x))
        torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_buffers_that_are_arguments_do_not_stay_in_a_module_that_is_found_by_its_call():
    norm = torch.nn.BatchNorm1d(1)
    far, own = [[[[[norm]]]]], dict(norm.named_buffers())
    function = interop.bridge(lambda state, x: torch.func.functional_call(far[0][0][0][0][0], state, x), "torch")
    jax.eval_shape(function, interop.to(own, "jax"), jnp.ones((2, 1)))
    assert all(buffer is own[name] for name, buffer in norm.named_buffers())


def test_a_lazy_module_starts_from_its_first_real_batch():
    norm = torch.nn.LazyBatchNorm1d()
    jax.jit(interop.bridge(norm, "torch"))(np.float32([[9], [11]])).block_until_ready()
    assert (norm.num_batches_tracked, norm.running_mean) == (1, 1)


@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.filterwarnings("error:Using .torch.compile")
def test_a_compiled_module_inside_a_bridge():
    norm = torch.nn.BatchNorm1d(1)
    function = interop.bridge(compiled(torch.nn.Sequential(norm, torch.nn.Tanh())), "torch")
    torch.compiler.reset()
    gradient = jax.grad(lambda x: function(x)[0, 0])
    for size in range(2, 14):  # more than torch's limit on compilations
        (gradient if size % 6 == 0 else jax.jit(gradient))(jnp.arange(float(size))[:, None]).block_until_ready()
        assert norm.num_batches_tracked == size - 1


@with_and_without_jit
def test_a_numpy_array_in_a_closure_is_written_before_the_backward_pass(wrap):
    weights = np.full(65, 2, np.float32)[1:]
    x = torch.ones(64, requires_grad=True)
    y = interop.bridge(wrap(lambda x: (x * weights).mean()), "jax")(x)
    weights[:] = 5
    assert y.item() == slope(y, x).sum().item() == 2


def test_a_small_change_in_16_bits_is_an_error():
    factors = iter([1.0, 1.0 + 2**-6])
    fn = interop.bridge(lambda x: (x * next(factors)).sum(), "torch", result=lambda x: interop.TensorSpec((), x.dtype))
    with pytest.raises(TRACE_ERRORS, match=CHANGED):
        jax.block_until_ready(jax.jit(jax.grad(fn))(jnp.ones(1, jnp.bfloat16)))


def test_the_call_on_zeros_trains_nothing():
    model = torch.nn.Linear(4, 1)
    before, optimizer = copy.deepcopy(model.state_dict()), torch.optim.SGD(model.parameters(), 0.1)

    def step(x):
        loss = (model(x) - 9).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    jax.eval_shape(interop.bridge(step, "torch"), jnp.ones((2, 4)))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.bias.grad is None


def test_a_cotangent_may_be_a_python_float():
    _, pullback = jax.vjp(interop.bridge(lambda x: (3 * x).sum(), "torch"), jnp.ones(2))
    assert pullback(2.0)[0].tolist() == [6, 6]
