"""Resizes images on the thread pool. A task is a tile of one image's result, which it makes in bands of rows.

    source --across--> window --down--> resized --Program--> result

The horizontal pass reads the source where it lies if its pixels or its planes are dense, and otherwise a copy of a few
rows, in `staged`. Where the vertical pass comes first, the source is copied into the window, and filtered from there
into `staged`. The strided engine runs the Program on each finished band, while that is in the cache.
"""
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int64_t, uint16_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memmove, memset

from .._array.axes cimport MAX_RANK
from .._kernels.declarations cimport CACHE_LINE, MAX_GATHERED_BYTES, CopyKernel, InstructionSet, Shuffle, Tile
from .._kernels.filter_weights cimport ENTRY_WEIGHTS
from .._kernels.resizing_kernels cimport (LINE_ROWS, ROW_PIECE, AcrossPass, DownPass, ResizingKernels,
                                          across_scratch_bytes)
from .._plan.resizing cimport ACROSS, DOWN, Filter, ResizedJob, Resizing, end_of_taps, entry_of, first_tap, only_picks
from .._plan.work cimport OUT, SOURCE, Axis, Job, divide_up, is_faster
from .engine cimport ENGINE_SCRATCH_BYTES, OUTER_SCRATCH_BYTES, find_tile, run_in_pool
from .resizing_nearest cimport NearestScratch, resize_nearest
from .resizing_strips cimport Strip, locate_strip, matches_result, write_band
from .resizing_thin cimport filter_thin_image
from .runtime cimport active_isa, choose_copy_kernel, thread_count
from .tiles cimport Stages, stages_for


cdef enum:
    STAGED_STRIP_BYTES = 1536  # of a row; these keep a task's buffers in the second-level cache
    RESULT_STRIP_BYTES = 1536
    MIN_STRIP_PIXELS = 48  # an image is not cut into narrower strips only to share it out
    MIN_TASK_PIXELS = 16 * 1024  # of the source and the result
    TASKS_PER_THREAD = 2
    MAX_SCRATCH_RATIO = 4  # of the buffers that a task allocates, to the source bytes that it reads

assert sizeof(NearestScratch) <= OUTER_SCRATCH_BYTES

cdef struct Image:  # one ResizedJob
    const Resizing* work
    const Stages* stages  # of its Program
    int64_t first_task  # the number of its first tile, among those of the batch

cdef struct Batch:  # what all the tasks share
    Image* images
    int64_t count
    const InstructionSet* isa
    bint lacks_memory  # set by a task that could not allocate


cdef int resize_on_host(list jobs) except -1:
    """Run a list of ResizedJobs, without their margins, as one job of the pool."""
    cdef bytearray memory = bytearray(len(jobs) * sizeof(Image))
    cdef Batch batch = Batch(images=<Image*><char*>memory, count=0, isa=active_isa, lacks_memory=False)
    cdef int64_t tasks = 0, pixels = 0
    cdef int64_t wanted = 1  # tiles for each job
    if thread_count() > 1:
        wanted = divide_up(thread_count() * TASKS_PER_THREAD, len(jobs))
    cdef ResizedJob job
    for job in jobs:
        batch.images[batch.count] = Image(&job.work, stages_for(job.program), tasks)
        batch.count += 1
        tasks += cut_into_tiles(&job.work, wanted, &pixels)
    run_in_pool(resize_tile, &batch, tasks, pixels)
    if batch.lacks_memory:
        raise MemoryError("cannot allocate this thread's working memory")
    return 0


cdef int64_t cut_into_tiles(Resizing* work, int64_t wanted, int64_t* pixels) noexcept:
    """Set the tile of each of a job's axes, aiming at `wanted` tiles, and return how many that makes.

    It also adds a rough count of the job's pixels to `pixels`. It cuts columns before rows, because two tiles above one
    another must both prepare the source rows that they share.
    """
    cdef Axis* axes = &work.job.axes[work.job.ndim - 3]
    cdef int64_t height = axes[DOWN].extent
    cdef int64_t width = axes[ACROSS].extent
    cdef int64_t channels = axes[2].extent
    cdef int64_t images = 1
    cdef int64_t rows = end_of_taps(&work.filters[DOWN], height - 1) - first_tap(&work.filters[DOWN], 0)
    cdef int64_t span = end_of_taps(&work.filters[ACROSS], width - 1) - first_tap(&work.filters[ACROSS], 0)
    cdef int64_t strips
    cdef int axis
    for axis in range(work.job.ndim - 3):
        work.job.axes[axis].tile = 1
        images *= work.job.axes[axis].extent
    pixels[0] += min(rows * span + height * width, <int64_t>INT32_MAX) * min(images, <int64_t>MIN_TASK_PIXELS)
    wanted = min(divide_up(wanted, images), divide_up(rows * span + height * width, MIN_TASK_PIXELS))
    if only_picks(work):
        strips = divide_up(width, MAX_GATHERED_BYTES // (channels * work.job.itemsize[SOURCE]))
    else:
        strips = max(divide_up(width * channels, RESULT_STRIP_BYTES), min(wanted, width // MIN_STRIP_PIXELS))
        if work.is_vertical_first or not 0 < work.filters[ACROSS].stride <= channels + 1:
            strips = max(strips, divide_up(span, max(STAGED_STRIP_BYTES // channels, 4 * work.filters[ACROSS].taps)))
    axes[ACROSS].tile, axes[2].tile = divide_up(width, strips), channels
    strips = divide_up(width, axes[ACROSS].tile)
    axes[DOWN].tile = divide_up(height, min(divide_up(wanted, strips), divide_up(max(rows, height), 2 * LINE_ROWS)))
    return images * strips * divide_up(height, axes[DOWN].tile)


cdef void resize_tile(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run one task, which makes one tile of one image."""
    cdef Batch* batch = <Batch*>context
    cdef int64_t low = 0, high = batch.count, middle
    cdef int64_t index[MAX_RANK + 1]
    cdef Strip strip
    while high - low > 1:  # Bisect for the image that this task belongs to.
        middle = (low + high) // 2
        if batch.images[middle].first_task <= task:
            low = middle
        else:
            high = middle
    strip.work = batch.images[low].work
    strip.stages = batch.images[low].stages
    strip.isa = batch.isa
    strip.scratch = scratch
    cdef const Job* job = &strip.work.job
    cdef const Axis* down = &job.axes[job.ndim - 3]
    find_tile(job, task - batch.images[low].first_task, index)
    locate_strip(&strip, index)
    cdef int64_t top = index[job.ndim - 3]
    cdef int64_t bottom = min(top + down.tile, down.extent)
    if only_picks(strip.work):
        resize_nearest(&strip, top, bottom, <NearestScratch*>(scratch + ENGINE_SCRATCH_BYTES))
    elif not filter_strip(&strip, top, bottom):
        batch.lacks_memory = True


cdef bint filter_strip(Strip* strip, int64_t top, int64_t bottom) noexcept nogil:
    """Make the strip's rows from `top` to `bottom`. Return False if there is no memory to work in."""
    cdef const Filter* down = &strip.work.filters[DOWN]
    cdef Strip located = strip[0]  # before `choose_row_forms` moves its source
    choose_row_forms(strip)
    cdef int64_t nbytes = place_buffers(strip, 0)
    cdef int64_t rows = end_of_taps(down, bottom - 1) - first_tap(down, top)
    cdef char* own = NULL  # memory for buffers that the thread's scratch cannot hold
    if nbytes > OUTER_SCRATCH_BYTES:
        if nbytes > MAX_SCRATCH_RATIO * rows * strip.span * strip.channels and not strip.work.is_opencv:
            return filter_thin_image(&located, top, bottom)
        own = <char*>malloc(nbytes + CACHE_LINE)
        if not own:
            return False
    place_buffers(strip, round_up(<uintptr_t>own) if own else <uintptr_t>strip.scratch + ENGINE_SCRATCH_BYTES)
    if strip.window_rows:
        filter_rows(strip, top, bottom)
    else:
        resize_without_window(strip, top, bottom)
    free(own)
    return True


cdef inline uint64_t round_up(uint64_t nbytes) noexcept nogil:
    """Round a size or an address up to a whole number of cache lines."""
    return (nbytes + CACHE_LINE - 1) & ~<uint64_t>(CACHE_LINE - 1)


cdef void choose_row_forms(Strip* strip) noexcept nogil:
    """Choose how the channels lie in a staged row and in a resized one, and describe the horizontal pass between them.

    A staged row keeps the source's pixels whole if they are nearly dense. A resized row follows the output's order.
    """
    cdef const Axis* across = &strip.work.job.axes[strip.work.job.ndim - 2]
    cdef const Filter* filter = &strip.work.filters[ACROSS]
    cdef int64_t lowest = INT64_MAX
    cdef int64_t highest = INT64_MIN
    cdef int k
    for k in range(strip.channels):
        lowest = min(lowest, strip.channel_offsets[k])
        highest = max(highest, strip.channel_offsets[k])
    strip.keeps_pixels = highest - lowest < filter.stride <= strip.channels + 1
    for k in range(strip.channels):
        strip.staged_offsets[k] = strip.channel_offsets[k] - lowest if strip.keeps_pixels else k * strip.span
    if strip.keeps_pixels:
        strip.corners[SOURCE] += lowest
        strip.staged_bytes = (strip.span - 1) * filter.stride + highest - lowest + 1
    else:
        strip.staged_bytes = strip.channels * strip.span
    if is_faster(&across[1], across, OUT):
        strip.channel_step, strip.pixel_step = 1, strip.channels
    else:
        strip.channel_step, strip.pixel_step = strip.width, 1
    # An odd number of cache lines, so that a column does not crowd into a few cache sets.
    strip.staged_pitch = round_up(strip.staged_bytes) | CACHE_LINE
    strip.resized_pitch = round_up(strip.channels * strip.width) | CACHE_LINE

    cdef int64_t run_bytes = strip.staged_bytes if strip.keeps_pixels else strip.span
    cdef bint is_dense = strip.keeps_pixels or filter.stride == 1
    strip.is_staged = strip.work.is_vertical_first or not is_dense or run_bytes < ROW_PIECE
    cdef AcrossPass* horizontal = &strip.across
    horizontal.dst_pitch = strip.resized_pitch
    horizontal.width, horizontal.channels = strip.width, strip.channels
    horizontal.pixel_step, horizontal.channel_step = strip.pixel_step, strip.channel_step
    horizontal.channel_offsets = strip.staged_offsets
    if not (strip.is_staged or strip.keeps_pixels):
        horizontal.channel_offsets = strip.channel_offsets
    horizontal.is_planar = not strip.keeps_pixels
    horizontal.src_step = filter.stride if strip.keeps_pixels else 1
    horizontal.src_bytes = max(run_bytes, <int64_t>ROW_PIECE)
    horizontal.origin, horizontal.entries, horizontal.taps = strip.origin, entry_of(filter, strip.left), filter.taps


cdef int64_t place_buffers(Strip* strip, uintptr_t start) noexcept nogil:
    """Lay the strip's buffers out from the address `start`, and return their total size.

    The filters read a little past the staged rows and the window's rows, and ignore what they find there.
    """
    cdef const Resizing* work = strip.work
    cdef uintptr_t end = start
    strip.window_rows = 0 if work.is_opencv or work.filters[DOWN].copies else work.filters[DOWN].taps + 2 * LINE_ROWS
    strip.staged = <char*>end
    if strip.is_staged:
        end += source_rows_for_each(strip) * LINE_ROWS * strip.staged_pitch
    strip.across.scratch = <char*>end
    end += across_scratch_bytes(&strip.across)
    strip.resized = <char*>end
    end += LINE_ROWS * strip.resized_pitch
    strip.window = <char*>end
    end += (strip.window_rows + 1) * window_pitch(strip)
    return end - start


cdef inline int source_rows_for_each(const Strip* strip) noexcept nogil:
    """Return how many rows the horizontal pass reads for each that it makes. OpenCV's also blends two vertically."""
    return 2 if strip.work.is_opencv else 1


cdef inline int64_t window_pitch(const Strip* strip) noexcept nogil:
    """Return the bytes between the rows that the vertical pass reads."""
    return strip.staged_pitch if strip.work.is_vertical_first else strip.resized_pitch


cdef void resize_without_window(const Strip* strip, int64_t top, int64_t bottom) noexcept nogil:
    """Make the strip's rows from `top` to `bottom`, where each comes from one source row, or for OpenCV from two."""
    cdef const Filter* down = &strip.work.filters[DOWN]
    cdef int64_t offsets[2 * LINE_ROWS]
    cdef uint16_t weights[2 * LINE_ROWS]
    cdef int64_t count, row
    cdef int place
    while top < bottom:
        count = min(<int64_t>LINE_ROWS, bottom - top)
        for place in range(LINE_ROWS):
            row = top + min(<int64_t>place, count - 1)
            offsets[place] = first_tap(down, row) * down.stride
            offsets[LINE_ROWS + place] = (end_of_taps(down, row) - 1) * down.stride
            weights[place] = <uint16_t>entry_of(down, row)[ENTRY_WEIGHTS]
            weights[LINE_ROWS + place] = <uint16_t>(entry_of(down, row)[ENTRY_WEIGHTS] >> 16)
        if strip.is_staged:
            for place in range(source_rows_for_each(strip)):
                row = place * LINE_ROWS
                stage_rows(strip, strip.staged + row * strip.staged_pitch, count, &offsets[row])
        resize_across(strip, strip.resized, count, offsets, &weights[0] if strip.work.is_opencv else NULL)
        write_band(strip, top, count)
        top += count


cdef void filter_rows(const Strip* strip, int64_t top, int64_t bottom) noexcept nogil:
    """Make the strip's rows from `top` to `bottom` with a vertical filter, through a sliding window of source rows.

    The window holds `held` rows from `vertical.origin` on. They are resized across already, unless that comes second.
    """
    cdef const Filter* down = &strip.work.filters[DOWN]
    cdef bint is_vertical_first = strip.work.is_vertical_first
    cdef int64_t pitch = window_pitch(strip)
    cdef int64_t end = end_of_taps(down, bottom - 1)  # of the source rows that are needed
    cdef int64_t held = 0
    cdef int64_t row = top  # the next to make
    cdef int64_t band_end, ready, dropped, first_new, count, place
    cdef int64_t offsets[LINE_ROWS]
    cdef DownPass vertical
    vertical.src = strip.window
    vertical.origin = first_tap(down, top)
    vertical.taps = down.taps
    vertical.src_pitch = vertical.dst_pitch = pitch
    vertical.bytes = strip.staged_bytes if is_vertical_first else strip.channels * strip.width
    cdef char* band = strip.staged if is_vertical_first else strip.resized  # where the vertical pass writes
    cdef bint writes_result = (
        not is_vertical_first and vertical.bytes >= LINE_ROWS and (strip.channel_step == 1 or strip.channels == 1)
        and matches_result(strip, strip.channels)
    )
    if writes_result:
        band, vertical.dst_pitch = strip.corners[OUT], strip.work.job.axes[strip.work.job.ndim - 3].strides[OUT]
    else:
        vertical.bytes = round_up(vertical.bytes)
    while row < bottom:
        band_end = min(bottom, top + LINE_ROWS)
        ready = 0
        while row + ready < band_end and end_of_taps(down, row + ready) <= vertical.origin + held:
            ready += 1
        if ready:  # Make the rows whose taps are all in the window.
            vertical.dst = band + (row if writes_result else row - top) * vertical.dst_pitch
            vertical.entries = entry_of(down, row)
            vertical.rows = ready
            (<const ResizingKernels*>strip.isa.resizing).filter_down(&vertical)
            row += ready
        else:  # Add source rows to the window, which first slides if that frees enough of it.
            dropped = min(held, first_tap(down, row) - vertical.origin)
            if held + LINE_ROWS > strip.window_rows or dropped >= 8 * (held - dropped):
                memmove(strip.window, strip.window + dropped * pitch, (held - dropped) * pitch)
                vertical.origin += dropped
                held -= dropped
            first_new = vertical.origin + held
            count = min(<int64_t>LINE_ROWS, end - first_new)
            for place in range(LINE_ROWS):
                offsets[place] = (first_new + min(place, count - 1)) * down.stride
            if strip.is_staged:
                stage_rows(strip, strip.window + held * pitch if is_vertical_first else strip.staged, count, offsets)
            if not is_vertical_first:
                resize_across(strip, strip.window + held * pitch, count, offsets, NULL)
            held += count
        if row == band_end:
            if is_vertical_first:
                resize_across(strip, strip.resized, row - top, NULL, NULL)
            if not writes_result:
                write_band(strip, top, row - top)
            top = row


cdef void stage_rows(const Strip* strip, char* to, int64_t count, const int64_t* offsets) noexcept nogil:
    """Copy `count` source rows, which lie at a table of `offsets`, to `to` in the staged form."""
    cdef Tile tile
    cdef Shuffle shuffle
    cdef int k
    memset(&tile, 0, sizeof(tile))
    tile.rows = count
    tile.cols = strip.staged_bytes if strip.keeps_pixels else strip.span
    tile.itemsize = 1
    tile.dst_row = strip.staged_pitch
    tile.dst_col = 1
    tile.shuffle = &shuffle
    tile.src_row = strip.work.filters[DOWN].stride
    tile.src_col = 1 if strip.keeps_pixels else strip.work.filters[ACROSS].stride
    cdef const char* source = strip.corners[SOURCE]
    if strip.window_rows:  # The rows are then consecutive, and a stride allows more kernels than a table does.
        source += offsets[0]
    else:
        tile.row_offsets = offsets
    cdef CopyKernel copy_kernel = choose_copy_kernel(strip.isa, &tile, &shuffle)
    if strip.keeps_pixels:
        tile.dst, tile.src = to, source
        copy_kernel(&tile)
    else:
        for k in range(strip.channels):
            tile.dst = to + k * strip.span
            tile.src = source + strip.channel_offsets[k]
            copy_kernel(&tile)


cdef void resize_across(
    const Strip* strip, char* to, int64_t count, const int64_t* offsets, const uint16_t* row_weights
) noexcept nogil:
    """Run the horizontal pass on `count` rows: the staged ones if there are any, or else the source's at `offsets`."""
    cdef AcrossPass horizontal = strip.across
    cdef int64_t staged_offsets[2 * LINE_ROWS]
    cdef int row
    horizontal.dst, horizontal.rows, horizontal.row_weights = to, count, row_weights
    horizontal.src, horizontal.row_offsets = strip.corners[SOURCE], offsets
    if strip.is_staged:
        for row in range(2 * LINE_ROWS):
            staged_offsets[row] = row * strip.staged_pitch
        horizontal.src, horizontal.row_offsets = strip.staged, staged_offsets
    (<const ResizingKernels*>strip.isa.resizing).filter_across(&horizontal)
