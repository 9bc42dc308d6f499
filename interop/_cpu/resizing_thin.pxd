"""Pillow's filters, a byte at a time, for a thin image: one only a few pixels thick that shrinks a long way.

The vector kernels work on LINE_ROWS lines at once, so their buffers would be many times the size of such an image.
"""
from libc.stdint cimport int32_t, int64_t, uint32_t, uint8_t
from libc.stdlib cimport free, malloc

from .._kernels.filter_weights cimport WEIGHT_BITS
from .._plan.resizing cimport ACROSS, DOWN, Filter, end_of_taps, first_tap, weight_of
from .._plan.work cimport SOURCE
from .resizing_strips cimport Strip, write_band


cdef inline uint8_t filter_byte(const Filter* filter, int64_t output, const char* first, int64_t step) noexcept nogil:
    """Return one output of a filter, given the address of its first tap."""
    cdef uint32_t total = 1 << (WEIGHT_BITS - 1)
    cdef int64_t tap
    for tap in range(end_of_taps(filter, output) - first_tap(filter, output)):
        total += <uint32_t>weight_of(filter, output, tap) * <uint8_t>first[tap * step]
    return min(max(<int32_t>total >> WEIGHT_BITS, 0), 255)


cdef inline bint filter_thin_image(Strip* strip, int64_t top, int64_t bottom) noexcept nogil:
    """Make the strip's rows from `top` to `bottom`. Return False if there is no memory to work in."""
    cdef int first = DOWN if strip.work.is_vertical_first else ACROSS  # the axis of the first pass
    cdef int second = ACROSS if strip.work.is_vertical_first else DOWN
    cdef int k
    cdef const Filter* filters = &strip.work.filters[0]
    # For DOWN and for ACROSS: the first output, the number of outputs, and their step in the resized rows.
    cdef int64_t[2] starts = [top, strip.left]
    cdef int64_t[2] counts = [bottom - top, strip.width]
    cdef int64_t[2] steps = [strip.width * strip.channels, strip.channels]
    cdef int64_t origin = first_tap(&filters[second], starts[second])
    cdef int64_t line, output, other
    cdef int64_t lines = end_of_taps(&filters[second], starts[second] + counts[second] - 1) - origin
    cdef char* between = <char*>malloc(lines + counts[DOWN] * steps[DOWN])  # the first pass, for one of its outputs
    cdef const char* source
    if not between:
        return False
    strip.resized, strip.resized_pitch = between + lines, steps[DOWN]
    strip.pixel_step, strip.channel_step = strip.channels, 1
    for k in range(strip.channels):
        for output in range(counts[first]):
            source = strip.corners[SOURCE] + (
                strip.channel_offsets[k] - strip.origin * filters[ACROSS].stride + origin * filters[second].stride
                + first_tap(&filters[first], starts[first] + output) * filters[first].stride
            )
            for line in range(lines):
                between[line] = filter_byte(
                    &filters[first], starts[first] + output, source + line * filters[second].stride,
                    filters[first].stride,
                )
            for other in range(counts[second]):
                line = first_tap(&filters[second], starts[second] + other) - origin
                strip.resized[k + output * steps[first] + other * steps[second]] = filter_byte(
                    &filters[second], starts[second] + other, between + line, 1
                )
    write_band(strip, top, counts[DOWN])
    free(between)
    return True
