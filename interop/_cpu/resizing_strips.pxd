"""One task of a resized job: a strip of columns of one image, whose rows are finished a band at a time."""
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .._kernels.declarations cimport InstructionSet
from .._plan.job cimport MAX_OPERANDS, SOURCE, Axis, Job
from .._plan.resizing cimport ACROSS, DOWN, MAX_PIXEL_CHANNELS, Filter, Resizing, end_of_taps, first_tap
from .engine cimport run_on_this_thread
from .pipeline cimport Stages


cdef struct Strip:
    const Resizing* work
    const Stages* stages
    const InstructionSet* isa
    char* scratch  # the engine's
    char* corners[MAX_OPERANDS]  # of the tile; the source's is at its row 0 and the first column that is read
    int64_t position  # of that corner; see `Job.position`
    int64_t left  # in the result
    int64_t width
    int64_t origin  # in the source
    int64_t span
    int channels
    int64_t channel_offsets[MAX_PIXEL_CHANNELS]  # in the source
    # A staged row is either the source's own bytes, pixel by pixel, or a run for each channel.
    bint keeps_pixels
    int64_t staged_offsets[MAX_PIXEL_CHANNELS]
    int64_t staged_step
    int64_t staged_bytes
    int64_t staged_pitch
    # The resized rows that `write_band` reads. Their steps are in bytes.
    int64_t channel_step
    int64_t pixel_step
    int64_t resized_pitch
    char* staged
    char* turned
    int64_t turned_bytes
    char* columns
    char* resized
    char* window  # the rows that the vertical pass reads
    int64_t window_rows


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
    strip.width, strip.origin = min(along.tile, along.extent - strip.left), first_tap(across, strip.left)
    strip.span = end_of_taps(across, strip.left + strip.width - 1) - strip.origin
    strip.corners[SOURCE] += strip.origin * across.stride
    strip.channels = along[1].extent
    for k in range(strip.channels):
        strip.channel_offsets[k] = job.picks[k] if along[1].picked else k * along[1].strides[SOURCE]


cdef inline void write_band(const Strip* strip, int64_t top, int64_t count) noexcept nogil:
    """Run the Program on `count` resized rows, which belong in the result from row `top` on."""
    cdef const Job* whole = &strip.work.job
    cdef Job band
    cdef int k
    memcpy(&band, whole, <char*>&band.axes[0] - <char*>&band)
    memcpy(band.axes, &whole.axes[whole.ndim - 3], 3 * sizeof(Axis))
    for k in range(whole.operands):
        band.data[k] = strip.corners[k] + top * band.axes[DOWN].strides[k]
    band.position = strip.position + top * band.axes[DOWN].position_step
    band.ndim, band.data[SOURCE], band.picks, band.axes[2].picked = 3, strip.resized, NULL, False
    band.axes[DOWN].extent, band.axes[DOWN].strides[SOURCE] = count, strip.resized_pitch
    band.axes[ACROSS].extent, band.axes[ACROSS].strides[SOURCE] = strip.width, strip.pixel_step
    band.axes[2].strides[SOURCE] = strip.channel_step
    run_on_this_thread(strip.stages, &band, strip.scratch)
