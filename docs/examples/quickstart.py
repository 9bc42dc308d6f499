"""Turn photographs of different sizes into a normalised bfloat16 batch, and hand it to torch, JAX and a GPU.

The photographs ship with scikit-image, whose `skimage.data` credits each one.
"""

import timeit

import ml_dtypes
import numpy as np
import skimage.data
from PIL import Image

import interop
import interop_cuda

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SUBTRACT, SCALE, RESIZE = 255 * MEAN, 1 / (255 * STD), interop.Resize(256, crop=224)
OPTIONS = {"layout": "HWC->CHW", "resize": RESIZE, "subtract": SUBTRACT, "scale": SCALE}

photos = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket()]
images = [Image.fromarray(photo) for photo in photos]
print(f"photographs: {[photo.shape for photo in photos]}")


def with_interop():
    """Resize, crop, normalise, transpose and cast the photographs in one pass."""
    return interop.stack(photos, "bfloat16", **OPTIONS)


def with_pillow():
    """Make the same batch step by step with Pillow and NumPy, for comparison."""
    crops = []
    for image in images:
        height, width, top, left = RESIZE.geometry(image.height, image.width)
        crops.append(
            image.resize((width, height), Image.Resampling.BILINEAR).crop((-left, -top, 224 - left, 224 - top))
        )
    return ((np.stack(crops) - SUBTRACT) * SCALE).transpose(0, 3, 1, 2).astype(ml_dtypes.bfloat16, order="C")


batch = with_interop()
assert batch.tobytes() == with_pillow().tobytes()
print(f"batch:       {interop.view(batch, layout='NCHW')!r}, with the same bits as Pillow and NumPy give")

ours, theirs = (min(timeit.repeat(make, number=1, repeat=20)) for make in (with_interop, with_pillow))
print(f"time:        {ours * 1e3:.2f} ms, against their {theirs * 1e3:.2f} ms ({theirs / ours:.0f} times as fast)")

# torch shares the batch's memory.
tensor = interop.to_torch(batch)
assert tensor.data_ptr() == batch.ctypes.data
print(f"NumPy:       {batch.dtype} at {batch.ctypes.data:#x}")
print(f"torch:       {tensor.dtype} at {tensor.data_ptr():#x}, {interop.explain(batch, 'torch')}")

# JAX would get a copy of the batch, because it is writable. With to="jax", stack writes straight into a JAX array.
print(f"to JAX:      {interop.explain(batch, 'jax')}")
with interop.profiling.record() as profile:
    array = interop.stack(photos, "bfloat16", to="jax", **OPTIONS)
assert profile.copied_bytes == batch.nbytes
assert np.asarray(array).tobytes() == batch.tobytes()
print(f"JAX:         {array.dtype} at {array.unsafe_buffer_pointer():#x}, made in one pass")

# An upload takes the same options.
if interop_cuda.is_available():
    buffer = interop_cuda.to_cuda_buffer(photos[0], "bfloat16", **OPTIONS)
    assert buffer.to_host().tobytes() == batch[0].tobytes()
    print(f"GPU:         {buffer}, with the same bits as on the CPU")
else:
    print("GPU:         there is none here, so nothing was uploaded")
