"""A JAX function called from torch, outside torch.compile."""

import gc
import weakref

import jax
import numpy as np
import pytest
import torch

import interop
from support import jax_x64, on_threads

jnp = jax.numpy


@pytest.fixture(params=["jitted", "plain"])
def bridged(request):
    """Bridges a JAX function, with jit or without."""
    return lambda fn: interop.bridge(jax.jit(fn) if request.param == "jitted" else fn, "jax")


def variables(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype, requires_grad=True) for shape in shapes]


def test_values_and_gradients_match_torchs(bridged):
    x, w = variables((4, 3), (3, 2))
    ours, native = bridged(lambda x, w: jnp.tanh(x @ w))(x, w), torch.tanh(x @ w)
    torch.testing.assert_close(ours, native)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), (x, w)), torch.autograd.grad(native.sum(), (x, w)))


@pytest.mark.parametrize("dtype", [torch.float64, pytest.param(torch.complex128, marks=pytest.mark.slow)], ids=str)
def test_gradcheck_to_the_second_order(dtype):
    function = interop.bridge(jax.jit(lambda x, w: (jnp.sin(x) * w.conj(), abs(x * w).sum())), "jax")
    inputs = variables(2, 2, dtype=dtype)
    with jax_x64(True):
        assert torch.autograd.gradcheck(function, inputs)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_a_gradient_penalty_matches_torchs(bridged):
    def penalty_gradients(function):
        (slope,) = torch.autograd.grad(function(x, w).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, w))

    x, w = variables(3, 3)
    ours = penalty_gradients(bridged(lambda x, w: jnp.sin(x * w)))
    torch.testing.assert_close(ours, penalty_gradients(lambda x, w: torch.sin(x * w)))


def test_tied_leaves_are_separate_variables(bridged):
    function = bridged(lambda a, b: (a * a * b).sum())
    x = torch.tensor([2.0], requires_grad=True)
    assert torch.autograd.grad(function(x, x), x)[0].item() == 12
    assert torch.autograd.grad(function(x, x.detach()), x)[0].item() == 8
    assert torch.autograd.grad(function(x.detach(), x), x)[0].item() == 4


def test_integers_and_unused_arguments_get_no_gradient(bridged):
    x, unused, stopped = variables(3, 3, 3)
    function = bridged(lambda x, ids, unused, stopped: (x[ids] * jax.lax.stop_gradient(stopped[0]), x.argmax(), None))
    picked, largest, nothing = function(x, torch.tensor([2, 2]), unused, stopped)
    assert (largest.dtype, largest.requires_grad, nothing) == (torch.int32, False, None)
    picked.sum().backward()
    assert (x.grad.tolist(), unused.grad, stopped.grad) == ([0, 0, 2 * stopped[0].item()], None, None)


def test_an_unused_result_does_not_spoil_the_gradient(bridged):
    x = torch.zeros(2, requires_grad=True)
    bridged(lambda x: (2 * x, jnp.sqrt(x)))(x)[0].sum().backward()  # zero times the root's slope would be NaN
    assert x.grad.tolist() == [2, 2]


def test_a_plain_function_may_branch_on_values():
    function = interop.bridge(lambda x: 2 * x if x.sum() > 0 else 3 * x, "jax")
    for sign, slope in ((1, 2), (-1, 3)):
        x = torch.full((2,), float(sign), requires_grad=True)
        function(x).sum().backward()
        assert x.grad.tolist() == [slope, slope]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats(name):
    x = torch.tensor([1.0, -0.5]).to(getattr(torch, name)).requires_grad_()
    y = interop.bridge(jax.jit(lambda x: (2 * x.astype("float32")).astype(x.dtype)), "jax")(x)
    y.float().sum().backward()
    assert (y.dtype, x.grad.dtype) == (x.dtype, x.dtype)
    assert (y.float().tolist(), x.grad.float().tolist()) == ([2, -1], [2, 2])


def test_64_bit_leaves_follow_the_rules_of_to(bridged):
    identity = bridged(lambda batch: batch["x"])
    assert identity({"x": torch.tensor([5])}).dtype == torch.int32
    with pytest.raises(OverflowError, match=r"arguments\[0\]\['x'\]"):
        identity({"x": torch.tensor([2**40])})
    with pytest.raises(TypeError, match=r"arguments\[0\]\['x'\] is float64"):
        identity({"x": torch.zeros(1, dtype=torch.float64)})
    with jax_x64(True):
        assert identity({"x": torch.tensor([2**40])}).tolist() == [2**40]


def test_any_strides_and_lazy_bits(bridged):
    identity, grid = bridged(lambda x: x), torch.arange(12.0).view(3, 4)
    lazy = torch.tensor([1 + 2j]).conj()
    for x in (grid.T, grid[:, ::2], grid[1, 1], grid[:0], grid[0].expand(2, 4), grid > 3, lazy, lazy.imag):
        assert torch.equal(identity(x), x)


def test_results_share_memory_with_nothing(bridged):
    constant, own, x = jnp.ones(1024), jnp.ones(1024), torch.ones(1024)
    function = bridged(lambda x, own: (x, own, constant, (y := x * 1), y))
    for _ in range(3):  # JAX takes another path once it has compiled
        results = function(x, own)
        for result in results:
            result += 1
        assert all((result == 2).all() for result in results)
        assert x.sum() == constant.sum().item() == own.sum().item() == 1024


def test_a_gradient_shares_no_memory_with_the_cotangent(bridged):
    (x,), cotangent = variables(1024), torch.ones(1024)
    for _ in range(3):
        assert not interop.may_share_memory(torch.autograd.grad(bridged(lambda x: x)(x), x, cotangent)[0], cotangent)


def test_a_jitted_function_is_plain_while_jit_is_disabled():
    x = torch.ones(1024)
    with jax.disable_jit():
        interop.bridge(jax.jit(lambda x: x.at[:0].set(0) if x.size < 0 else x), "jax")(x).zero_()
    assert x.all()


def test_arguments_are_shared_and_stay_valid_if_they_are_kept():
    kept, x = [], torch.arange(1024.0)
    interop.bridge(kept.append, "jax")(x)
    assert kept[0].unsafe_buffer_pointer() == x.data_ptr()
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(10**6)
    del x
    assert kept[0][-1] == 1023


def test_a_jitted_function_leaves_its_arguments_resizable():
    x = torch.ones(4)
    interop.bridge(jax.jit(jnp.sum), "jax")(x)
    x.resize_(10**4)


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_donation_does_not_write_to_the_arguments(is_wrapped):
    donating, x = jax.jit(lambda x: x + 1, donate_argnums=0), torch.zeros(4096)
    result = interop.bridge((lambda x: donating(x)) if is_wrapped else donating, "jax")(x)
    assert result.all()
    assert not x.any()


def test_jax_has_finished_reading_when_the_call_returns(bridged):
    function = bridged(lambda x: (x @ x).sum())
    for _ in range(3):
        x = torch.ones(256, 256)
        total = function(x)
        x.zero_()
        assert total == 256**3


def test_changing_an_argument_before_the_backward_pass_is_autograds_error(bridged):
    (x,), w = variables(2), torch.ones(2)
    y = bridged(jnp.dot)(x, w)
    w += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_changing_other_arguments_or_a_result_leaves_the_gradient_right(bridged):
    (x,), w, scales = variables(2), np.ones(2, "f4"), [2.0]
    y = bridged(lambda x, w, scales: x * w * scales[0])(x, w, scales)
    w += 1
    scales[0] = 7.0
    y.mul_(3).sum().backward()
    assert x.grad.tolist() == [6, 6]


def test_jax_arrays_and_keys_pass_to_a_jax_function(bridged):
    (x,), key, scale = variables(4), jax.random.key(0), jnp.float32(2)
    y = bridged(lambda key, x, scale: x * scale * jax.random.normal(key, x.shape))(key, x, scale)
    y.sum().backward()
    np.testing.assert_allclose(x.grad, 2 * jax.random.normal(key, (4,)), rtol=1e-6)


def test_numbers_that_change_get_right_gradients_and_few_compilations():
    traces = []

    def scaled(x, scale, power):
        traces.append(power)
        return scale * x**power

    function = interop.bridge(jax.jit(scaled, static_argnames="power"), "jax")
    for scale, power in [(0.0, 1), (-0.0, 1), (1.0, 1), (1.0, 2), *((step / 2, 2) for step in range(6))]:
        x = torch.tensor(3.0, requires_grad=True)
        function(x, scale, power=power).backward()
        assert str(x.grad.item()) == str(scale * power * 3.0 ** (power - 1))
    assert len(traces) <= 4


def test_a_pytree_of_numbers_that_changes_is_not_taken_for_the_old_one():
    class Options:
        def __init__(self, scale):
            self.scale = scale

    jax.tree_util.register_pytree_node(Options, lambda x: ([x.scale], None), lambda _, leaves: Options(*leaves))
    function, options = interop.bridge(jax.jit(lambda x, options: x * options.scale), "jax"), Options(0.0)
    (x,) = variables(())
    for options.scale in (1.0, 2.0):
        assert torch.autograd.grad(function(x, options), x)[0] == options.scale


def test_grad_modes():
    function, (x,) = interop.bridge(jax.jit(jnp.sum), "jax"), variables(2)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not function(x).requires_grad


@pytest.mark.filterwarnings("ignore")
def test_forward_mode_and_function_transforms_are_errors():
    function, (x,) = interop.bridge(jax.jit(jnp.sum), "jax"), variables(2)
    with torch.autograd.forward_ad.dual_level():
        for primal in (x, x.detach()):
            with pytest.raises((NotImplementedError, BufferError), match="forward-mode"):
                function(torch.autograd.forward_ad.make_dual(primal, torch.ones(2)))
    with pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.func.grad(function)(x)
    with pytest.raises(TypeError, match="without plain memory"):
        torch.vmap(function)(torch.ones(2, 2))
    with pytest.raises((TypeError, BufferError)):
        torch.func.jvp(function, (x.detach(),), (x.detach(),))


def test_an_exception_reaches_the_caller(bridged):
    def fails(x):
        raise KeyError("no such layer")

    with pytest.raises(KeyError, match="no such layer"):
        bridged(fails)(*variables(1))


def test_a_call_keeps_nothing_alive():
    function = interop.bridge(jax.jit(jnp.sum), "jax")
    (x,) = variables(2)
    function(x).backward()
    references = weakref.ref(x), weakref.ref(function)
    del x, function
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.unsanitized
@pytest.mark.slow
def test_simple_calls_compile_in_every_supported_torch():
    for factor in (2, 3):  # an old torch overwrites some of our globals during a compilation
        function = interop.bridge(lambda x, factor=factor: factor * x, "jax")
        assert torch.compile(function, fullgraph=True, backend="eager")(torch.ones(1)).item() == factor


def test_threads():
    function = interop.bridge(jax.jit(lambda x: (x * x).sum()), "jax")

    def slopes(number):
        x = torch.tensor([float(number)], requires_grad=True)
        return {torch.autograd.grad(function(x), x)[0].item() for _ in range(20)}

    assert on_threads(slopes, 4) == [{0}, {2}, {4}, {6}]


def test_a_sparse_cotangent_becomes_dense(bridged):
    x = torch.ones(2, 1, requires_grad=True)
    torch.nn.functional.embedding(torch.tensor([1]), bridged(lambda x: 3 * x)(x), sparse=True).sum().backward()
    assert x.grad.tolist() == [[0], [3]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_backward_pass_has_the_x64_setting_of_its_call(bridged, dtype):
    x = torch.ones((), dtype=dtype, requires_grad=True)
    with jax_x64(True):
        y = bridged(lambda x: x * jnp.zeros(()).itemsize)(x)
    y.backward()
    assert y.item() == x.grad.item() == 8
