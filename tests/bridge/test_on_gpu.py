"""Bridges between torch and JAX on a real GPU. The simulated driver can run neither framework."""

import jax
import numpy as np
import pytest
import torch

import interop

jnp = jax.numpy

pytestmark = pytest.mark.skipif(
    torch.version.cuda is None or not torch.cuda.is_available() or jax.default_backend() != "gpu",
    reason="needs a GPU that both torch and JAX use",
)


def slowly_filled(value):
    """A tensor that the current stream is still a long way from filling."""
    x = torch.ones(2048, 2048, device="cuda")
    for _ in range(20):
        x = x @ x / 2048
    return x * value


@pytest.mark.parametrize("compiles", [False, True])
def test_jax_in_torch_waits_for_the_current_stream(compiles):
    function = interop.bridge(jax.jit(lambda x: x * x), "jax")
    function = torch.compile(function, fullgraph=True, mode="reduce-overhead") if compiles else function
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2, 3, 4):
            x = slowly_filled(value).requires_grad_()
            y = function(x)
            assert y.device == x.device
            assert (y == value**2).all()
            assert (torch.autograd.grad(y.sum(), x)[0] == 2 * value).all()


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_torch_in_jax_waits_for_the_modules_own_tensors(transform):
    weight = torch.zeros(2048, 2048, device="cuda")
    slopes = transform(jax.grad(interop.bridge(lambda x: (x * weight).sum(), "torch")))
    x = jnp.ones((2048, 2048))
    for value in (1, 2, 3):
        weight.copy_(slowly_filled(value))
        found = slopes(x)
        assert found.devices() == x.devices()
        assert (found == value).all()


def test_host_arrays_stay_on_the_host():
    assert interop.bridge(jax.jit(jnp.sin), "jax")(torch.ones(4)).device.type == "cpu"


def test_a_numpy_function_refuses_gpu_arrays():
    function = interop.bridge(np.sin, "numpy", result=lambda x: x)
    with pytest.raises(TypeError, match="only host arrays"):
        function(torch.ones(1, device="cuda"))
    with pytest.raises(Exception, match="only host arrays"):
        jax.jit(function)(jnp.ones(1)).block_until_ready()
