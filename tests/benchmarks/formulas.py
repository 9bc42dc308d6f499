"""The benchmarks of fused formulas. The peers compute in float32 too, and are compiled before they are timed."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import torch

import interop
from benchmarks.cases import add, as_torch, compiled, random, torch_compiled
from interop import half

IN_TORCH = SimpleNamespace(sqrt=torch.sqrt, rsqrt=torch.rsqrt, silu=torch.nn.functional.silu, mean=torch.mean)
IN_JAX = SimpleNamespace(sqrt=jnp.sqrt, rsqrt=jax.lax.rsqrt, silu=jax.nn.silu, mean=jnp.mean)
# Each has its number of arrays, and is written over a namespace of functions.
FORMULAS = {
    "moving average": (2, lambda f, old, new: 0.999 * old + 0.001 * new),
    "SwiGLU": (2, lambda f, gate, up: f.silu(gate) * up),
    "Adam's update": (3, lambda f, p, m, v: p - 0.001 * m / (f.sqrt(abs(v)) + 1e-8)),
    "RMSNorm": (2, lambda f, x, weight: x * f.rsqrt(f.mean(x * x, -1, keepdims=True) + 1e-6) * weight),
}


def formula(name, shape):
    count, function = FORMULAS[name]
    arrays = [random(shape, "bfloat16", seed) for seed in range(count)]
    tensors, fused = list(map(as_torch, arrays)), half.fuse(lambda *xs: function(half, *xs))

    def in_torch(*xs):
        return function(IN_TORCH, *[x.float() for x in xs]).bfloat16()

    by_torch = torch_compiled(in_torch)
    return {
        "interop": lambda: fused(*arrays),
        "expected": lambda: in_torch(*tensors),
        "torch": lambda: function(IN_TORCH, *tensors),
        "torch.compile": lambda: by_torch(*tensors),
        "JAX": compiled(lambda *xs: function(IN_JAX, *[x.astype("float32") for x in xs]).astype("bfloat16"), *arrays),
    }


def stochastic_cast():
    x = random(4 * 10**6, "float32")
    return {"interop": lambda: interop.convert(x, "bfloat16", rounding="stochastic"), "torch": as_torch(x).bfloat16}


SECTION, PEERS = "Formulas in bfloat16", "torch torch.compile JAX"
for name in FORMULAS:
    for rows in (250, 4000):
        add(SECTION, f"{name}, {rows} x 1000", PEERS, formula, name, (rows, 1000))
add(SECTION, "moving average, 64 elements", PEERS, formula, "moving average", 64)
add(SECTION, "stochastic cast of 4M, against a plain one", "torch", stochastic_cast)
