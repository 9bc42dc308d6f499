"""Tests what is particular to JAX: constant arrays, 64-bit types, tracers, donation and placement."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.experimental import sparse

import interop
from exchange.handmade import aligned
from support import jax_x64, run_python


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64", "complex128"])
def test_nothing_is_narrowed_without_x64(dtype):
    x = aligned(np.full((2, 2), 2**40 + 5, dtype))
    with jax_x64(True):
        transposed = interop.to_jax(x.T, copy=False)
        assert transposed.tolist() == x.tolist()
    with jax_x64(False):
        for call in (
            lambda: interop.to_jax(x),
            lambda: interop.explain(x, "jax"),
            lambda: interop.contiguous(transposed),
            lambda: interop.convert(jax.device_put(np.ones(2, "f4")), dtype),
        ):
            with pytest.raises(TypeError, match="jax_enable_x64"):
                call()
        with pytest.raises(OverflowError if "int" in dtype else TypeError, match=r"x (holds|is)"):
            interop.to_like(x, transposed)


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
@pytest.mark.parametrize("function", [interop.view, interop.to_numpy, interop.split])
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


@pytest.mark.parametrize("hand_over", [interop.to_jax, lambda x: interop.to({"x": x}, "jax")["x"]])
def test_batches_from_one_buffer_keep_their_values(hand_over):
    buffer = torch.from_numpy(aligned(np.zeros(1024, "f4")))
    batches = [hand_over(buffer.fill_(step)) for step in range(3)]
    assert [batch[0].item() for batch in batches] == [0, 1, 2]


def frozen(array):
    array.flags.writeable = False
    return array


def through_arrow(base):
    import pyarrow

    return pyarrow.array(base)


READ_ONLY_VIEWS = {
    "a frozen view": lambda base: frozen(base[:]),
    "a broadcast": lambda base: np.broadcast_to(base, base.shape),
    "a Tensor's broadcast": lambda base: interop.view(base).broadcast_to(base.shape),
    "a NumPy array of that": lambda base: interop.to_numpy(interop.view(base).broadcast_to(base.shape)),
    "a memoryview": lambda base: memoryview(base).toreadonly(),
    "an array of a memoryview": lambda base: np.frombuffer(memoryview(base).toreadonly(), base.dtype),
    "from_buffer": lambda base: interop.from_buffer(frozen(base[:]), base.dtype),
    "a second array of a Tensor": lambda base: frozen(interop.to_numpy(interop.view(base))),
    "Arrow": through_arrow,
}


@pytest.mark.parametrize("make_base", [aligned, interop.convert], ids=["NumPy's memory", "ours"])
@pytest.mark.parametrize("view", READ_ONLY_VIEWS.values(), ids=READ_ONLY_VIEWS)
def test_a_read_only_view_of_writable_memory_is_copied(view, make_base):
    base = make_base(np.zeros(64, "f4"))
    x = view(base)
    results = interop.to_jax(x), interop.to([x], "jax")[0], interop.to_like(x, jnp.zeros(1))
    assert "writable" in str(interop.explain(x, "jax"))
    assert interop.to_jax(x, copy=False).unsafe_buffer_pointer() == base.ctypes.data
    base[:] = 1
    assert not any(np.asarray(result).any() for result in results)


def aligned_part(x):
    """Return a view of 64 elements of a vector of bytes that starts at a multiple of 64."""
    start = -interop.view(x).data_ptr % 64
    return x[start : start + 64]


CONSTANTS = {
    "an array that owns its data": lambda: frozen(np.ones(256, "u1")),
    "a result of ours": lambda: frozen(interop.convert(np.ones(256, "u1"))),
    "an array of bytes": lambda: np.frombuffer(bytes(256), "u1"),
    "a memoryview of bytes": lambda: memoryview(bytes(256)),
    "from_buffer of bytes": lambda: interop.from_buffer(bytes(256), "uint8"),
    "a view of JAX's": lambda: interop.view(jnp.ones(256, "u1")),
    "a NumPy array of that": lambda: interop.to_numpy(jnp.ones(256, "u1")),
    "NumPy's own view of JAX's": lambda: np.asarray(jnp.ones(256, "u1")),
}


@pytest.mark.parametrize("make", CONSTANTS.values(), ids=CONSTANTS)
def test_memory_whose_owner_is_constant_is_shared_and_uncommitted(make):
    x = aligned_part(make())
    result = interop.to_jax(x)
    assert (result.unsafe_buffer_pointer(), result.committed) == (interop.view(x).data_ptr, False)


def test_an_array_that_is_made_inside_a_trace_is_a_constant():
    def step(x):
        return x + interop.to_numpy(interop.to_jax(np.float32([2]))).item()

    assert jax.jit(step)(1) == 3


def test_a_hand_over_is_an_explicit_transfer():
    x = jnp.ones(2)
    with jax.transfer_guard("disallow"):
        results = interop.to_jax(np.float32([1, 2])), interop.convert(x, "int8")
    assert [result.tolist() for result in results] == [[1, 2], [1, 1]]


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_result_is_as_committed_as_its_argument(is_committed):
    x = jax.device_put(np.float32([1, 2]), jax.devices()[0] if is_committed else None)
    result = interop.convert(x, "bfloat16")
    assert (result.committed, result.sharding, result.weak_type) == (is_committed, x.sharding, False)
    assert jax.jit(jnp.add)(result, x).tolist() == [2, 4]


def test_memory_that_the_call_made_is_not_copied_again():
    x = np.arange(64, dtype="f4")
    for call in (
        lambda: interop.to(x, "jax", dtype="bfloat16"),
        lambda: interop.convert(x, to="jax"),
        lambda: interop.stack([x, x], to="jax"),
        lambda: interop.to_jax(torch.tensor([1j]).conj()),
    ):
        with interop.profiling.record() as profile:
            assert isinstance(call(), jax.Array)
        assert len(profile.copies) == 1


def test_bools_of_any_byte_reach_jax_as_true():
    mask = aligned(np.full(64, 255, np.uint8)).view(bool)
    mask.flags.writeable = False
    assert interop.to_jax(mask).sum() == 64
    with pytest.raises(BufferError, match="neither 0 nor 1"):
        interop.to_jax(mask, copy=False)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_every_function_keeps_the_placement():
    printed = run_python(
        """
        import jax, numpy as np, interop
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        values, devices = np.arange(32, dtype="f4").reshape(8, 4), jax.devices()
        rows = NamedSharding(Mesh(np.array(devices), ("d",)), PartitionSpec("d"))
        one_device_mesh = NamedSharding(Mesh(np.array(devices[:1]), ("d",)), PartitionSpec("d"))
        for place in (devices[1], rows, one_device_mesh):
            x = jax.device_put(values, place)
            for result in (
                interop.to(x, "jax", dtype="bfloat16"),
                interop.to([x], "jax", dtype="bfloat16", device="cpu")[0],
                interop.to(x, "jax", copy=True),
                interop.to_jax(x, copy=True),
                interop.to_like(values, x),
                interop.to_like(jax.numpy.asarray(values), x, copy=True),
                interop.convert(x, "float16"),
                interop.convert(x, to="jax"),
            ):
                assert result is not x and result.sharding == x.sharding, (place, result.sharding)
                assert result.tolist() == values.tolist()
            assert interop.to_like(x, x) is x and interop.to_like(x, jax.numpy.zeros(1)).devices() == {devices[0]}
        constant = interop.to_numpy(jax.numpy.asarray(values))
        assert not interop.to_jax(constant.T).committed
        sharded, free = jax.device_put(values.astype("f2"), rows), jax.numpy.asarray(values)
        assert interop.half.sum(sharded, 1).sharding == rows and interop.half.sum(sharded, 0).is_fully_replicated
        assert (interop.to(free, "jax", dtype="float16") + sharded).tolist() == (2 * values).tolist()
        try:
            interop.to_like(interop.convert(values), jax.device_put(values, rows), copy=False)
        except BufferError as error:
            print(error)
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=4",
        JAX_PLATFORMS="cpu",
    )
    assert "must move to other devices" in printed
