"""Tests that the arrays which JAX is given never move a jitted step, and cost no compilation."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop_cuda import prefetch, to_cuda_buffer

VALUES = np.arange(48, dtype=np.float32).reshape(6, 8)


def frozen(values):
    """Return an aligned copy that JAX may share."""
    array = interop.convert(values)
    array.flags.writeable = False
    return array


HOST_BATCHES = {
    "to_jax": lambda: interop.to_jax(VALUES),
    "shared": lambda: interop.to_jax(frozen(VALUES), copy=False),
    "constant and column-major": lambda: interop.to_jax(frozen(VALUES.T).T),
    "to": lambda: interop.to({"x": VALUES}, "jax", dtype="bfloat16")["x"],
    "downloaded": lambda: interop.to(to_cuda_buffer(VALUES), "jax", device="cpu"),
    "packed": lambda: interop.to(interop.pack([VALUES]), "jax")[0],
    "convert": lambda: interop.convert(VALUES, "float16", to="jax"),
    "stack": lambda: interop.stack(list(VALUES), to="jax"),
    "converted again": lambda: interop.convert(interop.to_jax(VALUES), "float16"),
}


@pytest.mark.parametrize("make", HOST_BATCHES.values(), ids=HOST_BATCHES)
def test_a_host_batch_does_not_decide_where_a_step_runs(jax, make):
    batch, gpu = make(), jax.devices()[0]
    assert (batch.committed, batch.device.platform) == (False, "cpu")
    for weight in (np.float32(2), jax.device_put(np.float32(2), gpu)):
        result = jax.jit(jax.numpy.multiply)(weight, batch)
        assert result.device == gpu
        assert_array_equal(result, 2 * VALUES)


@pytest.mark.usefixtures("jax")
def test_a_host_array_is_still_shared_unless_that_would_commit_it():
    array = frozen(VALUES)
    assert interop.to_jax(array).unsafe_buffer_pointer() == array.ctypes.data
    assert interop.explain(array.T, "jax").reasons == ("it is not row-major",)
    with pytest.raises(BufferError, match="not row-major"):
        interop.to_jax(array.T, copy=False)


GPU_BATCHES = {
    "to": lambda device: interop.to(VALUES, "jax", device=device or "cuda"),
    "4 bits": lambda device: interop.to(VALUES % 16, "jax", device=device or "cuda", dtype={"float32": "uint4"}),
    "prefetch": lambda device: next(prefetch([VALUES], to="jax", device=device)),
    "a buffer": lambda device: interop.to(to_cuda_buffer(VALUES, device=0), "jax", device=device),
}


@pytest.mark.usefixtures("_two_devices")
@pytest.mark.parametrize("make", GPU_BATCHES.values(), ids=GPU_BATCHES)
def test_a_gpu_batch_is_committed_only_to_a_gpu_that_was_named(jax, make):
    assert [make(device).committed for device in (None, "cuda:0", "cuda:1")] == [False, True, True]
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ["batch"])
    weight = jax.device_put(np.float32(2), jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))
    batch = make(None)
    result = jax.jit(lambda weight, x: weight * x.astype("float32"))(weight, batch)
    assert result.devices() == weight.devices()
    assert_array_equal(result, 2 * np.asarray(batch).astype(np.float32))


RESULTS = {
    "convert": lambda x: interop.convert(x, "float16"),
    "to int4": lambda x: interop.convert(x, "int4"),
    "stack": lambda x: interop.stack([x, x]),
    "a formula": lambda x: interop.half.fuse(lambda x: 2 * x)(x),
    "to": lambda x: interop.to(x, "jax", dtype="float16"),
    "a copy": lambda x: interop.to_jax(x, copy=True),
    "to_like": lambda x: interop.to_like(VALUES, x),
    "to_like from JAX": lambda x: interop.to_like(interop.to_like(VALUES[None], x)[0], x),
    "to_like from a GPU": lambda x: interop.to_like(to_cuda_buffer(VALUES), x),
}


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("operation", RESULTS.values(), ids=RESULTS)
def test_a_result_is_committed_only_if_its_argument_is(jax, operation, committed):
    gpu = jax.devices()[-1]
    with jax.default_device(gpu):
        x = jax.device_put(VALUES, gpu if committed else None)
    result = operation(x)
    assert (result.committed, result.device) == (committed, gpu)
    assert_array_equal(result, operation(VALUES))


@pytest.mark.usefixtures("_two_devices")
@pytest.mark.parametrize("operation", RESULTS.values(), ids=RESULTS)
def test_a_result_keeps_a_sharding_over_two_gpus(jax, operation):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ["batch"])
    x = jax.device_put(VALUES, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("batch")))
    result = operation(x)
    assert result.devices() == x.devices()
    assert result.sharding == x.sharding or result.shape != x.shape
    assert_array_equal(result, operation(VALUES))


UPLOADS = {
    "to": lambda jax, x: interop.to({"x": x}, "jax", device="cuda")["x"],
    "4 bits": lambda jax, x: interop.to(x.astype(ml_dtypes.uint4), "jax", device="cuda"),
    "prefetch": lambda jax, x: next(prefetch([x], "bfloat16", to="jax")),
    "a buffer": lambda jax, x: interop.to_jax(to_cuda_buffer(x)),
    "on the host": lambda jax, x: interop.to_jax(x),
    "convert": lambda jax, x: interop.convert(jax.device_put(x), "float16"),
}


@pytest.mark.parametrize("upload", UPLOADS.values(), ids=UPLOADS)
def test_a_batch_of_a_new_shape_compiles_nothing(jax, upload):
    events = []

    def note(event, seconds, **details):
        events.append(event)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        for rows in (1, 2, 3):
            values = VALUES[:rows, :5] % 16
            assert_array_equal(np.asarray(upload(jax, values)).astype(np.float32), values)
        assert not any("backend_compile" in event for event in events)
        jax.jit(lambda x: -x)(values)
        assert any("backend_compile" in event for event in events)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@pytest.mark.parametrize("prefetches", [False, True])
def test_a_field_is_converted_on_the_way_to_jax(jax, prefetches):
    photos = np.random.default_rng(0).integers(0, 256, (2, 32, 48, 3), np.uint8)
    batch, fields = (photos, np.arange(2)), {0: {"dtype": "float32", "layout": "NHWC->NCHW", "scale": 0.5}}
    if prefetches:
        ((images, labels),) = prefetch([batch], to="jax", fields=fields)
    else:
        images, labels = interop.to(batch, "jax", device="cuda", fields=fields)
    assert (images.device, images.committed, labels.device) == (jax.devices()[0], False, jax.devices()[0])
    assert_array_equal(images, photos.transpose(0, 3, 1, 2).astype("f4") / 2, strict=True)
    assert_array_equal(labels, np.int32([0, 1]), strict=True)
