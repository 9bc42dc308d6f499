"""One task of a resized job. It makes a strip, which is a range of one image's columns, in bands of rows."""
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .._kernels.declarations cimport InstructionSet
from .._kernels.resizing_kernels cimport AcrossPass
from .._plan.resizing cimport ACROSS, DOWN, MAX_PIXEL_CHANNELS, Filter, Resizing, end_of_taps, first_tap
from .._plan.work cimport MAX_OPERANDS, OUT, SOURCE, Axis, Job
from .engine cimport run_on_this_thread
from .tiles cimport Stages


cdef struct Strip:
    const Resizing* work
    const Stages* stages  # of the Program
    const InstructionSet* isa
    char* scratch  # the engine's
    char* corners[MAX_OPERANDS]  # each operand at row 0 of the strip's first column, or of the first that is read
    int64_t position  # of that corner; see `Job.position`
    int64_t left  # the strip's first column in the result
    int64_t width  # the strip's number of columns
    int64_t origin  # the first source column that it reads
    int64_t span  # the number of source columns that the strip reads
    int channels
    int64_t channel_offsets[MAX_PIXEL_CHANNELS]  # in the source, in bytes

    # The form of a staged row, which is the strip's part of a source row, copied to scratch.
    bint is_staged  # the horizontal pass reads such rows, and not the source itself
    bint keeps_pixels  # it is the source's own bytes, pixel by pixel; or else a run for each channel
    int64_t staged_offsets[MAX_PIXEL_CHANNELS]  # of each channel's first byte
    int64_t staged_bytes  # in a row
    int64_t staged_pitch  # bytes between rows

    # The form of the resized rows that `write_band` reads: the bytes between their channels, pixels and rows.
    int64_t channel_step
    int64_t pixel_step
    int64_t resized_pitch

    # The buffers. `resizing.pyx` shows the order in which the pixels go through them.
    char* staged  # LINE_ROWS staged rows, or for OpenCV twice as many
    char* resized  # a finished band
    char* window  # the rows that the vertical pass reads
    int64_t window_rows  # how many it can hold; 0 if there is no separate vertical pass
    AcrossPass across  # what is the same in each run of the horizontal pass


cdef inline void locate_strip(Strip* strip, const int64_t* index) noexcept nogil:
    """Find the operands of the tile whose first element has this index, and the source columns that it reads."""
    cdef const Job* job = &strip.work.job
    cdef const Filter* across = &strip.work.filters[ACROSS]
    cdef const Axis* along
    cdef int axis, k
    for k in range(job.operands):
        strip.corners[k] = job.data[k]
        for axis in range(job.ndim - 1):
            along = &job.axes[axis]
            if k == SOURCE and along.picked:
                strip.corners[k] += job.picks[index[axis]]
            elif axis != job.ndim - 3:
                strip.corners[k] += index[axis] * along.strides[k]
    strip.position = job.position
    for axis in range(job.ndim - 1):
        if axis != job.ndim - 3:
            strip.position += index[axis] * job.axes[axis].position_step
    along = &job.axes[job.ndim - 2]
    strip.left = index[job.ndim - 2]
    strip.width = min(along.tile, along.extent - strip.left)
    strip.origin = first_tap(across, strip.left)
    strip.span = end_of_taps(across, strip.left + strip.width - 1) - strip.origin
    strip.corners[SOURCE] += strip.origin * across.stride
    strip.channels = along[1].extent
    for k in range(strip.channels):
        strip.channel_offsets[k] = job.picks[k] if along[1].picked else k * along[1].strides[SOURCE]


cdef inline bint matches_result(const Strip* strip, int together) noexcept nogil:
    """Say whether resized rows can be made in the result itself: the Program only copies, and their pixels are alike.

    `together` is the number of channels that are interleaved in a resized row.
    """
    cdef const Job* job = &strip.work.job
    cdef const Axis* across = &job.axes[job.ndim - 2]
    return (
        strip.stages.copies and across.strides[OUT] == strip.pixel_step
        and (together == 1 or across[1].strides[OUT] == job.itemsize[SOURCE])
    )


cdef inline void write_band(const Strip* strip, int64_t top, int64_t count) noexcept nogil:
    """Run the Program on `count` resized rows, which belong in the result from row `top` on."""
    cdef const Job* whole = &strip.work.job
    cdef Job band
    cdef int k
    memcpy(&band, whole, <char*>&band.axes[0] - <char*>&band)  # This copies every field ahead of the axes.
    memcpy(band.axes, &whole.axes[whole.ndim - 3], 3 * sizeof(Axis))  # These axes are down, across and the channels.
    for k in range(whole.operands):
        band.data[k] = strip.corners[k] + top * band.axes[DOWN].strides[k]
    band.position = strip.position + top * band.axes[DOWN].position_step
    band.ndim = 3
    band.data[SOURCE] = strip.resized
    band.picks = NULL
    band.axes[2].picked = False
    band.axes[DOWN].extent = count
    band.axes[DOWN].strides[SOURCE] = strip.resized_pitch
    band.axes[ACROSS].extent = strip.width
    band.axes[ACROSS].strides[SOURCE] = strip.pixel_step
    band.axes[2].strides[SOURCE] = strip.channel_step
    run_on_this_thread(strip.stages, &band, strip.scratch)
