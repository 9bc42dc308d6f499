"""Tests bridges between the CUDA builds of torch and JAX."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import interop
import interop_cuda
from cuda_sim.peers import stall

VALUES = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
each_mode = pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])
each_gpu = pytest.mark.parametrize("index", range(min(interop_cuda.device_count(), 2)))


def late(torch, values, index=0):
    """Return a tensor that the current stream is still a long way from filling."""
    x = torch.from_numpy(values).to(f"cuda:{index}")
    stall(torch.cuda.current_stream(index).cuda_stream or 1, index)
    return x.clone()


def compiled(torch, function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@each_gpu
@each_mode
@pytest.mark.parametrize("jits", [False, True], ids=["plain", "jit"])
def test_jax_in_torch_waits_for_the_current_stream(torch, jax, traced, jits, index):
    def square(x):
        return x * x

    function = interop.bridge(jax.jit(square) if jits else square, "jax")
    function = compiled(torch, function) if traced else function
    with torch.cuda.stream(torch.cuda.Stream(index)):
        for values in (VALUES, -2 * VALUES):
            x = late(torch, values, index).requires_grad_()
            y = function(x)
            assert y.device == x.device
            assert_array_equal(y.detach().cpu(), values**2)
            assert_array_equal(torch.autograd.grad(y.sum(), x)[0].cpu(), 2 * values)


@pytest.mark.usefixtures("_two_devices")
def test_a_jax_function_on_the_second_gpu_leaves_torchs_device_alone(torch, jax):
    x = torch.ones(3, device="cuda:1")
    assert interop.bridge(jax.jit(jax.numpy.negative), "jax")(x).device == x.device
    assert torch.cuda.current_device() == 0


def test_a_traced_torch_module_on_the_host(torch, jax):
    weight, x = torch.from_numpy(VALUES), jax.device_put(VALUES, jax.devices("cpu")[0])
    assert_array_equal(jax.jit(interop.bridge(lambda x: x * weight, "torch"))(x), VALUES**2)


def test_jax_in_torch_has_second_derivatives(torch, jax):
    x = late(torch, VALUES).requires_grad_()
    (slopes,) = torch.autograd.grad(interop.bridge(jax.jit(lambda x: x**3), "jax")(x).sum(), x, create_graph=True)
    assert_array_equal(torch.autograd.grad(slopes.sum(), x)[0].cpu(), 6 * VALUES)


@each_mode
def test_a_jax_function_takes_a_host_scalar_beside_a_gpu_tensor(torch, jax, traced):
    function = interop.bridge(jax.jit(jax.numpy.multiply), "jax")
    function = compiled(torch, function) if traced else function
    x, factor = late(torch, VALUES).requires_grad_(), torch.tensor(3.0, requires_grad=True)
    y = function(x, factor)
    y.sum().backward()
    assert (y.device, x.grad.device, factor.grad.device.type) == (x.device, x.device, "cpu")
    assert_array_equal(y.detach().cpu(), 3 * VALUES)
    assert factor.grad == VALUES.sum()


@each_gpu
@each_mode
def test_torch_in_jax_waits_for_the_modules_own_tensors(torch, jax, traced, index):
    weight = torch.zeros(VALUES.shape, device=f"cuda:{index}")
    both = jax.value_and_grad(interop.bridge(lambda x: (x * weight).sum(), "torch"))
    both = jax.jit(both) if traced else both
    x = jax.device_put(np.ones_like(VALUES), jax.devices()[index])
    for values in (VALUES, -2 * VALUES):
        weight.copy_(late(torch, values, index))
        total, slopes = both(x)
        assert total.devices() == slopes.devices() == x.devices()
        assert total == values.sum()
        assert_array_equal(slopes, values)


def test_a_torch_module_under_vmap_and_scan(torch, jax):
    layer = torch.nn.Linear(4, 4).cuda()
    weight, bias = (parameter.detach().cpu().numpy() for parameter in layer.parameters())
    function = interop.bridge(layer, "torch")
    assert_allclose(jax.jit(jax.vmap(function))(VALUES), VALUES @ weight.T + bias, atol=1e-4)
    _, steps = jax.lax.scan(lambda carry, x: (carry, function(x)), 0, jax.device_put(VALUES))
    assert_allclose(steps, VALUES @ weight.T + bias, atol=1e-4)


@each_mode
def test_a_torch_function_may_return_a_host_scalar(torch, jax, traced):
    function = interop.bridge(lambda x: (2 * x, torch.tensor(7.0), x.sum().cpu()), "torch")
    function = jax.jit(function) if traced else function
    doubled, seven, total = function(jax.device_put(VALUES))
    assert_array_equal(doubled + seven + total, 2 * VALUES + 7 + VALUES.sum())
    assert_array_equal(jax.grad(lambda x: function(x)[2])(jax.device_put(VALUES)), np.ones_like(VALUES))


@pytest.mark.parametrize("jits", [False, True], ids=["plain", "jit"])
def test_host_arrays_stay_on_the_host(torch, jax, jits):
    x = torch.ones(4, requires_grad=True)
    y = interop.bridge(jax.jit(jax.numpy.square) if jits else jax.numpy.square, "jax")(x)
    y.sum().backward()
    assert (y.device.type, x.grad.tolist()) == ("cpu", [2] * 4)


def test_a_numpy_function_refuses_gpu_arrays(torch, jax):
    function = interop.bridge(np.sin, "numpy", result=lambda x: x)
    with pytest.raises(TypeError, match="only host arrays"):
        function(torch.ones(1, device="cuda"))
    with pytest.raises(Exception, match="only host arrays"):
        jax.jit(function)(jax.numpy.ones(1)).block_until_ready()
    jax._src.dispatch.runtime_tokens.clear()  # JAX would raise that error once more at exit.
