"""Tests `to_like` and `is_array`, with which a library takes any framework's arrays and hands its results back."""

import array
import collections

import numpy as np
import pytest

import interop
from exchange.handmade import offering

Sorted = collections.namedtuple("Sorted", "values order note")


@pytest.mark.parametrize("target", ["numpy", "torch", "jax", "tensor"])
def test_a_nest_of_results_takes_the_kind_of_the_argument(target):
    values = np.float32([3, 1, 2])
    other = interop.to(values, target)
    result = interop.to_like(Sorted(np.sort(values), np.argsort(values), "stable"), other)
    assert (type(result), type(result.values), type(result.order)) == (Sorted, type(other), type(other))
    assert (result.values.tolist(), result.order.tolist(), result.note) == ([1, 2, 3], [1, 2, 0], "stable")
    assert interop.view(result.order).dtype == ("int32" if target == "jax" else "int64")


def test_errors_name_the_leaf_or_the_other_argument():
    import jax.numpy as jnp

    with pytest.raises(OverflowError, match=r"x\['ids'\]"):
        interop.to_like({"ids": np.array([2**40])}, jnp.zeros(1))
    with pytest.raises(TypeError, match="jax_enable_x64") as refusal:
        interop.to_like(np.zeros(1), jnp.zeros(1))
    assert "pass dtype=" not in str(refusal.value)  # which to_like does not take
    with pytest.raises(TypeError, match="other must be an array"):
        interop.to_like(np.zeros(1), [1.0])


def test_the_other_array_is_not_read_and_an_array_of_its_kind_is_kept():
    import torch

    weight, x = torch.ones(2, requires_grad=True), np.zeros(2)
    assert interop.may_share_memory(interop.to_like(x, weight), x)
    assert interop.to_like([weight], torch.ones(1))[0] is weight


def never(*arguments):
    raise AssertionError("the array was read")


def test_is_array_knows_every_protocol_and_reads_nothing():
    import jax.numpy as jnp
    import pyarrow
    import torch
    from PIL import Image

    arrays = [np.zeros(1), np.float32(1), torch.ones(1, requires_grad=True), jnp.ones(1), pyarrow.array([1]), b"a"]
    arrays += [interop.empty(1, "bfloat16"), array.array("f"), Image.new("L", (1, 1)), np.zeros(1).__dlpack__()]
    arrays += [offering(__dlpack__=never), offering(__array__=never)]
    arrays += [offering(**{name: property(never)}) for name in ("__array_interface__", "__cuda_array_interface__")]
    on_instance = offering()
    on_instance.__array_interface__ = np.zeros(1).__array_interface__
    assert [x for x in [*arrays, on_instance] if not interop.is_array(x)] == []

    by_key = type("Record", (dict,), {"__getattr__": dict.__getitem__})()
    others = [
        None,
        1,
        1.5,
        "a",
        [1],
        (np.zeros(1),),
        {"x": np.zeros(1)},
        by_key,
        np.ndarray,
        torch.Tensor,
        np,
        object(),
    ]
    assert [x for x in [*others, interop.pack(np.zeros(1)), np.dtype("f4")] if interop.is_array(x)] == []
