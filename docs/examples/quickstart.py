"""Real photographs to a normalised bfloat16 batch in one pass, then into torch, JAX and a GPU."""

import timeit

import ml_dtypes
import numpy as np
import skimage.data

import interop
import interop_cuda

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SUBTRACT, SCALE = 255 * MEAN, 1 / (255 * STD)

photos = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket()]
images = np.stack([photo[:288, :448] for photo in photos])
print(f"photographs: {interop.view(images, layout='NHWC')}")


def with_interop():
    return interop.convert(images, "bfloat16", layout="NHWC->NCHW", subtract=SUBTRACT, scale=SCALE)


def with_numpy():
    return ((images - SUBTRACT) * SCALE).transpose(0, 3, 1, 2).astype(ml_dtypes.bfloat16, order="C")


batch = with_interop()
assert batch.tobytes() == with_numpy().tobytes()
print(f"batch:       {interop.view(batch, layout='NCHW')}, with the same bits as NumPy's")

ours, numpys = (min(timeit.repeat(make, number=1, repeat=20)) for make in (with_interop, with_numpy))
print(f"time:        {ours * 1e3:.2f} ms, against {numpys * 1e3:.2f} ms in NumPy ({numpys / ours:.0f} times as fast)")

tensor, array = interop.to_torch(batch), interop.to_jax(batch)
assert tensor.data_ptr() == array.unsafe_buffer_pointer() == batch.ctypes.data
print(f"NumPy:       {batch.dtype} at {batch.ctypes.data:#x}")
print(f"torch:       {tensor.dtype} at {tensor.data_ptr():#x}, {interop.explain(batch, 'torch')}")
print(f"JAX:         {array.dtype} at {array.unsafe_buffer_pointer():#x}, {interop.explain(batch, 'jax')}")

if interop_cuda.is_available():
    buffer = interop_cuda.to_cuda_buffer(images, "bfloat16", layout="NHWC->NCHW", subtract=SUBTRACT, scale=SCALE)
    assert buffer.to_host().tobytes() == batch.tobytes()
    print(f"GPU:         {buffer}, with the same bits as on the CPU")
else:
    print("GPU:         there is none here, so nothing was uploaded")
