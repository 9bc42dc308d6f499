"""Tests exchange with each framework through its own functions."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from cuda_sim.peers import stall
from interop_cuda import Stream, as_cuda_buffer, pinned_empty, to_cuda_buffer

VALUES = np.arange(240, dtype=np.float32).reshape(10, 24)


def late_upload(dtype="float32"):
    stream = Stream()
    stall(stream)
    return to_cuda_buffer(VALUES, dtype, stream=stream)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_consumes_on_a_side_stream(torch, dtype):
    buffer = late_upload(dtype)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(buffer)
        assert tensor.data_ptr() == buffer.data_ptr
        assert_array_equal(tensor.float().cpu(), VALUES)


TAKERS = {
    "torch": (lambda torch, x: torch.from_dlpack(x), lambda x: (x.data_ptr(), (2 * x).float().cpu())),
    "cupy": (lambda cupy, x: cupy.from_dlpack(x), lambda x: (x.data.ptr, x.get().astype("float32") * 2)),
    "jax": (lambda jax, x: jax.numpy.from_dlpack(x), lambda x: (x.unsafe_buffer_pointer(), (2 * x).astype("float32"))),
}


@pytest.mark.parametrize("name", TAKERS)
def test_photos_reach_a_framework_as_a_normalised_batch(with_gpu, name):
    photos = np.random.default_rng(0).integers(0, 256, (4, 24, 32, 3), np.uint8)
    mean, scale = np.float32([123.7, 116.3, 103.5]), np.float32([0.0171, 0.0175, 0.0174])
    expected = ((photos - mean) * scale).astype(ml_dtypes.bfloat16).transpose(0, 3, 1, 2)
    take, doubled = TAKERS[name]
    stream = Stream()
    stall(stream)
    batch = to_cuda_buffer(photos, "bfloat16", layout="NHWC->NCHW", subtract=mean, scale=scale, stream=stream)
    address, values = doubled(take(with_gpu(name), batch))
    assert address == batch.data_ptr
    assert_array_equal(values, 2 * expected.astype(np.float32))


def test_torch_consumes_the_array_interface(torch):
    assert_array_equal(torch.as_tensor(late_upload(), device="cuda").cpu(), VALUES)


def test_torch_keeps_its_values_when_the_buffer_is_dropped(torch):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        tensor = interop.to_torch(to_cuda_buffer(VALUES))
        stall(side.cuda_stream)
        doubled = tensor * 2
        del tensor
        for _ in range(8):
            to_cuda_buffer(-VALUES).__dlpack__()
        assert_array_equal(doubled.cpu(), 2 * VALUES)


def test_torch_produces_and_gets_torch_back(torch):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        tensor = torch.from_numpy(VALUES).cuda()
        stall(side.cuda_stream)
        result = interop.convert(tensor.add_(1).T, "bfloat16")
        assert (result.dtype, result.device) == (torch.bfloat16, tensor.device)
        assert_array_equal(result.float().cpu(), VALUES.T + 1)


def test_upload_into_a_torch_tensor(torch):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        out = torch.zeros(24, 10, device="cuda").T
        stall(side.cuda_stream)
        to_cuda_buffer(VALUES, out=out, stream=side.cuda_stream)
        assert_array_equal(out.cpu(), VALUES)
    assert out._version > 0


def test_pinned_memory_is_pinned_for_both(torch):
    torch.cuda.init()
    assert torch.from_dlpack(pinned_empty(4, "float32")).is_pinned()
    out = torch.empty(10, 24).pin_memory()
    late_upload().to_host(out=out, wait=False).synchronize()
    assert_array_equal(out, VALUES)


@pytest.mark.usefixtures("_two_devices")
def test_torch_on_a_device_that_is_not_current(torch):
    tensor = interop.to_torch(to_cuda_buffer(VALUES, device=1))
    assert (tensor.device.index, torch.cuda.current_device()) == (1, 0)
    assert_array_equal(as_cuda_buffer(tensor).to_host(), VALUES)


@pytest.mark.parametrize("route", ["from_dlpack", "asarray"])
def test_cupy_consumes(cupy, route):
    buffer = late_upload()
    with cupy.cuda.Stream(non_blocking=True):
        array = getattr(cupy, route)(buffer)
        assert array.data.ptr == buffer.data_ptr
        assert_array_equal(array.get(), VALUES)


def test_cupy_produces_and_gets_cupy_back(cupy):
    result = interop.convert(interop.to_cupy(VALUES)[::-1], "float16")
    assert isinstance(result, cupy.ndarray)
    assert_array_equal(result.get(), VALUES[::-1])


def test_cupy_managed_memory(cupy):
    array = cupy.ndarray(VALUES.shape, "float32", cupy.cuda.malloc_managed(VALUES.nbytes))
    array.set(VALUES)
    assert_array_equal(as_cuda_buffer(array).to_host(), VALUES)


def test_jax_both_ways(jax):
    buffer = late_upload("bfloat16")
    assert interop.to_jax(buffer).unsafe_buffer_pointer() != buffer.data_ptr
    array = interop.to_jax(buffer, copy=False)
    assert array.unsafe_buffer_pointer() == buffer.data_ptr
    assert_array_equal(as_cuda_buffer(array.astype("float32") + 1).to_host(), VALUES + 1)


def test_numba_both_ways(numba_cuda):
    assert_array_equal(numba_cuda.as_cuda_array(late_upload()).copy_to_host(), VALUES)
    assert_array_equal(as_cuda_buffer(numba_cuda.to_device(VALUES, stream=numba_cuda.stream())).to_host(), VALUES)
