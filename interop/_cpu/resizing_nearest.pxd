"""Nearest-neighbour resizing, in which each pixel of the result is one of the source, of any dtype."""
from libc.stdint cimport int64_t
from libc.stdlib cimport llabs
from libc.string cimport memset

from .._kernels.declarations cimport MAX_GATHERED_BYTES, Tile
from .._plan.resizing cimport ACROSS, DOWN, Filter, first_tap
from .._plan.work cimport OUT, SOURCE, Axis
from .resizing_strips cimport Strip, matches_result, write_band


cdef enum:
    BAND_ROWS = 128  # enough to repay the copy kernel's planning

cdef struct NearestScratch:  # the task's scratch
    int64_t row_offsets[BAND_ROWS]  # the source's, for each row of a band
    int64_t col_offsets[MAX_GATHERED_BYTES]  # the source's byte offset for each item of a row
    char band[BAND_ROWS * MAX_GATHERED_BYTES]  # the gathered pixels, unless they go straight to the result


cdef inline void resize_nearest(Strip* strip, int64_t top, int64_t bottom, NearestScratch* scratch) noexcept nogil:
    """Make the strip's rows from `top` to `bottom`, by gathering their pixels.

    The channels stay interleaved or planar, as in the source, so that neighbouring items come from close together.
    """
    cdef const Filter* filters = &strip.work.filters[0]
    cdef const Axis* axes = &strip.work.job.axes[strip.work.job.ndim - 3]
    cdef int64_t itemsize = strip.work.job.itemsize[SOURCE], row, col
    cdef int64_t channel_distance = llabs(strip.channel_offsets[strip.channels - 1] - strip.channel_offsets[0])
    cdef bint is_planar = channel_distance > llabs(filters[ACROSS].stride)
    cdef int planes = strip.channels if is_planar else 1
    cdef int together = 1 if is_planar else strip.channels  # the channels that one plane holds
    cdef int k
    for col in range(strip.width):
        for k in range(together):
            scratch.col_offsets[col * together + k] = (
                (first_tap(&filters[ACROSS], strip.left + col) - strip.origin) * filters[ACROSS].stride
                + strip.channel_offsets[k] - strip.channel_offsets[0]
            )
    strip.pixel_step = together * itemsize
    strip.channel_step = (strip.width if is_planar else 1) * itemsize
    strip.resized = scratch.band
    strip.resized_pitch = strip.width * strip.channels * itemsize
    cdef bint writes_result = matches_result(strip, together)

    cdef Tile tile
    memset(&tile, 0, sizeof(tile))
    tile.cols = strip.width * together
    tile.itemsize = itemsize
    tile.dst_col = itemsize
    tile.row_offsets, tile.col_offsets = scratch.row_offsets, scratch.col_offsets
    tile.dst_row = axes[DOWN].strides[OUT] if writes_result else strip.resized_pitch
    while top < bottom:
        tile.rows = min(<int64_t>BAND_ROWS, bottom - top)
        for row in range(<int64_t>tile.rows):
            scratch.row_offsets[row] = first_tap(&filters[DOWN], top + row) * filters[DOWN].stride
        for k in range(planes):
            tile.src = strip.corners[SOURCE] + strip.channel_offsets[k]
            if writes_result:
                tile.dst = strip.corners[OUT] + top * tile.dst_row + k * axes[2].strides[OUT]
            else:
                tile.dst = strip.resized + k * strip.channel_step
            strip.isa.gather_columns(&tile)
        if not writes_result:
            write_band(strip, top, tile.rows)
        top += tile.rows
