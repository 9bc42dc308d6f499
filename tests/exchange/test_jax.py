import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse

import interop
from exchange.handmade import aligned
from support import jax_x64


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64", "complex128"])
def test_nothing_is_narrowed_without_x64(dtype):
    x = aligned(np.full((2, 2), 2**40 + 5, dtype))
    with jax_x64(True):
        transposed = interop.to_jax(x.T)
        assert transposed.tolist() == x.tolist()
    with jax_x64(False):
        for call in (
            lambda: interop.to_jax(x),
            lambda: interop.explain(x, "jax"),
            lambda: interop.to_like(x, transposed),
            lambda: interop.contiguous(transposed),
            lambda: interop.convert(jax.device_put(np.ones(2, "f4")), dtype),
        ):
            with pytest.raises(TypeError, match="jax_enable_x64"):
                call()


def test_copy_true_does_not_alias():
    array = aligned(np.zeros(4, "f4"))
    copied = interop.to_jax(array, copy=True)
    array[0] = 9
    assert copied.tolist() == [0, 0, 0, 0]


def test_a_jax_array_cannot_be_changed_through_others():
    x = jax.device_put(np.zeros(4, "f4"))
    interop.to_torch(x).add_(1)
    assert interop.view(x).readonly
    assert not interop.to_numpy(x).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        interop.convert(np.ones(4), out=x)
    assert x.tolist() == [0, 0, 0, 0]


def test_shared_transposed_input_works_in_jit():
    array = aligned(np.arange(24, dtype="f4").reshape(2, 3, 4)).transpose(2, 0, 1)
    function = jax.jit(lambda x: x.reshape(-1) * 2)
    for x in (jax.device_put(array.copy()), interop.to_jax(array, copy=False)):
        assert function(x).tolist() == (array.reshape(-1) * 2).tolist()


def test_donation_does_not_write_to_shared_memory():
    array = aligned(np.zeros(64, "f4"))
    jax.jit(lambda x: x + 1, donate_argnums=0)(interop.to_jax(array, copy=False)).block_until_ready()
    assert not array.any()


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad])
@pytest.mark.parametrize("function", [interop.view, interop.to_numpy, interop.to_jax, interop.split])
def test_tracers_are_refused(transform, function):
    with pytest.raises(TypeError, match="tracer"):
        transform(function)(np.ones(2, "f4"))


def test_other_things_that_are_no_plain_arrays():
    with pytest.raises(TypeError, match="key_data"):
        interop.view(jax.random.key(0))
    with pytest.raises(TypeError, match="x has dtype int2"):
        interop.view(jax.device_put(np.zeros(2, jnp.int2)))
    with pytest.raises(TypeError, match="BCOO"):
        interop.view(sparse.BCOO((np.ones(1, "f4"), np.zeros((1, 1), "i4")), shape=(2,)))


def test_a_view_outlives_deletion_but_cannot_follow_it():
    x = jax.device_put(np.arange(1000, dtype="i4")) + 1
    tensor = interop.view(x)
    x.delete()
    assert tensor.tolist() == list(range(1, 1001))
    with pytest.raises(ValueError, match="deleted"):
        interop.view(x)


def test_a_bool_stored_as_255_converts_as_1():
    x = interop.from_buffer(b"\xff\x00", "bool")
    assert interop.to_jax(interop.convert(x, "uint8")).tolist() == [1, 0]
    assert jnp.equal(interop.to_jax(interop.convert(x)), True).tolist() == [True, False]
