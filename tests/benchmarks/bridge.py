"""The benchmarks of `bridge`, on tanh(x * w) in float32. The peers are the routes that people write by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import interop
from benchmarks.cases import add, as_torch, compiled, random

in_jax = jax.jit(lambda x, w: jnp.tanh(x * w))
with_pullback = jax.jit(lambda *arrays: jax.vjp(in_jax, *arrays))
pull_back = jax.jit(lambda pullback, cotangent: pullback(cotangent))


def in_torch(x, w):
    return torch.tanh(x * w)


def by_dlpack(*tensors):
    return torch.from_dlpack(in_jax(*map(jax.dlpack.from_dlpack, tensors)))


class ByDlpackWithGradients(torch.autograd.Function):
    @staticmethod
    def forward(context, *tensors):
        y, context.pullback = with_pullback(*[jax.dlpack.from_dlpack(x.detach()) for x in tensors])
        return torch.from_dlpack(y)

    @staticmethod
    def backward(context, cotangent):
        gradients = pull_back(context.pullback, jax.dlpack.from_dlpack(cotangent.contiguous()))
        return tuple(map(torch.from_dlpack, gradients))


def forward_on_host(*arrays):
    return in_torch(*[torch.from_numpy(np.asarray(x)) for x in arrays]).numpy()


def backward_on_host(*arrays):
    cotangent, *inputs = [torch.from_numpy(np.asarray(x)) for x in arrays]
    y = in_torch(*[x.requires_grad_() for x in inputs])
    return tuple(gradient.numpy() for gradient in torch.autograd.grad(y, inputs, cotangent))


by_callback = jax.custom_vjp(lambda x, w: jax.pure_callback(forward_on_host, x, x, w))
by_callback.defvjp(
    lambda *arrays: (by_callback(*arrays), arrays),
    lambda arrays, cotangent: jax.pure_callback(backward_on_host, arrays, cotangent, *arrays),
)


def jax_in_torch(size, with_gradients):
    x, w = [as_torch(random(size, "float32", seed)).requires_grad_(with_gradients) for seed in range(2)]

    def call_of(function):
        if with_gradients:
            return lambda: torch.autograd.grad(function(x, w), (x, w), x.detach())
        return lambda: function(x, w)

    return {
        "interop": call_of(interop.bridge(in_jax, "jax")),
        "expected": call_of(in_torch),
        "DLPack": call_of(ByDlpackWithGradients.apply if with_gradients else by_dlpack),
    }


def torch_in_jax(size, with_gradients):
    arrays = [random(size, "float32", seed) for seed in range(2)]

    def call_of(function):
        def step(x, w):
            y, pullback = jax.vjp(function, x, w)
            return y + sum(pullback(x))

        return compiled(step if with_gradients else function, *arrays)

    return {
        "interop": call_of(interop.bridge(in_torch, "torch")),
        "expected": call_of(in_jax),
        "pure_callback": call_of(by_callback),
    }


SECTION = "One framework's function in another"
for label, size in (("64 elements", 64), ("16 MB", 2**22)):
    for suffix, with_gradients in (("", False), (", with gradients", True)):
        add(SECTION, f"JAX in torch, {label}{suffix}", "DLPack", jax_in_torch, size, with_gradients)
        add(SECTION, f"torch in jax.jit, {label}{suffix}", "pure_callback", torch_in_jax, size, with_gradients)
