"""Giving an array to its own framework works inside a trace, and the errors for anything else name `bridge`."""

import jax
import numpy as np
import pytest
import torch

import interop

FOR_JAX = {
    "to_jax": interop.to_jax,
    "to_jax, copy=False": lambda x: interop.to_jax(x, copy=False),
    "to_like": lambda x: interop.to_like(x, x),
    "to": lambda x: interop.to({"x": [x], "name": "a"}, "jax")["x"][0],
}
FOR_TORCH = {
    "to_torch": lambda x: interop.to_torch(x, copy=False),
    "to_like": lambda x: interop.to_like(x, x),
    "to": lambda x: interop.to({"x": [interop.to(x, "torch")], "name": "a"}, "torch")["x"][0],
}


@pytest.mark.parametrize("convert", FOR_JAX.values(), ids=FOR_JAX)
def test_a_tracer_passes_to_jax(convert):
    assert jax.jit(jax.vmap(jax.grad(lambda x: 3 * convert(x))))(np.ones(2, "f4")).tolist() == [3, 3]


def test_a_constant_can_be_made_like_a_tracer():
    assert jax.jit(lambda x: x + interop.to_like(torch.ones(1), x))(np.ones(1, "f4")).tolist() == [2]


@pytest.mark.unsanitized
@pytest.mark.parametrize("convert", FOR_TORCH.values(), ids=FOR_TORCH)
def test_a_tensor_passes_to_torch(convert):
    pytest.importorskip("torch", minversion="2.13")
    x = torch.ones(1, requires_grad=True)
    torch.compile(lambda x: 3 * convert(x), fullgraph=True, backend="eager")(x).backward()
    assert x.grad.item() == torch.func.grad(lambda x: 3 * convert(x))(torch.ones(())).item() == 3


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_copy_is_still_made_under_torch_compile():
    x = torch.ones(1)
    assert not interop.may_share_memory(torch.compile(lambda x: interop.to_torch(x, copy=True), backend="eager")(x), x)


@pytest.mark.parametrize(
    "read", [interop.to_torch, lambda x: interop.to_jax(x, copy=True), lambda x: interop.to(x, "jax", dtype="float16")]
)
def test_the_error_for_a_tracer_names_bridge(read):
    with pytest.raises(TypeError, match=r"tracer.*interop\.bridge"):
        jax.jit(read)(np.ones(1, "f4"))


def test_the_error_for_a_tensor_that_requires_grad_names_bridge():
    with pytest.raises(BufferError, match=r"x\.detach\(\).*interop\.bridge"):
        interop.to_jax(torch.ones(1, requires_grad=True))
