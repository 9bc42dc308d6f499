"""A dilated 3x3 convolution of a NumPy, torch or JAX image with any strides."""
cimport cython
cimport interop

import interop


@cython.boundscheck(False)
@cython.wraparound(False)
def dilated_conv3x3(image, kernel, int dilation=1):
    """Cross-correlate an (H, W) image with a 3x3 kernel whose taps are `dilation` pixels apart, without padding.

    The result is a float32 array of the same framework as `image`.
    """
    cdef const float[:, :] pixels = interop.readable(image, "float32")
    cdef const float[:, :] taps = interop.readable(kernel, "float32")
    cdef Py_ssize_t step = dilation, y, x, row, column
    cdef Py_ssize_t height = pixels.shape[0] - 2 * step, width = pixels.shape[1] - 2 * step
    cdef float total
    if taps.shape[0] != 3 or taps.shape[1] != 3:
        raise ValueError(f"kernel must have shape (3, 3), got ({taps.shape[0]}, {taps.shape[1]})")
    if step < 1 or height < 0 or width < 0:
        raise ValueError(f"dilation must be from 1 to half of the image's shorter side, got {dilation}")

    result = interop.empty((height, width), "float32")
    cdef float[:, :] sums = interop.writable(result, "float32")
    with nogil:
        for y in range(height):
            for x in range(width):
                total = 0
                for row in range(3):
                    for column in range(3):
                        total += taps[row, column] * pixels[y + row * step, x + column * step]
                sums[y, x] = total
    return interop.to_like(result, image)
