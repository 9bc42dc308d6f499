"""Resizes images on the thread pool. A task is a tile of one image's result, which it makes in bands of rows.

The filter kernels only combine whole lines. So the horizontal pass transposes LINE_ROWS rows into columns, filters
those as the vertical pass filters rows, and transposes them back:

    source --copy--> staged --transpose--> transposed --filter--> columns --transpose--> window
    window --filter--> resized --Program--> result

Where the vertical pass comes first, the source is copied into the window, and filtered from there into `staged`. The
strided engine runs the Program on each finished band, while that is in the cache.
"""
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int64_t, uint16_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memmove, memset

from .._array.axes cimport MAX_RANK
from .._kernels.declarations cimport (CACHE_LINE, LINE_ROWS, MAX_GATHERED_BYTES, CopyKernel, FilterPass, InstructionSet,
                                      Shuffle, Tile, __builtin_prefetch)
from .._kernels.filter_weights cimport ENTRY_WEIGHTS
from .._plan.resizing cimport ACROSS, DOWN, Filter, ResizedJob, Resizing, end_of_taps, entry_of, first_tap, only_picks
from .._plan.work cimport OUT, SOURCE, Axis, Job, divide_up, is_faster
from .engine cimport ENGINE_SCRATCH_BYTES, OUTER_SCRATCH_BYTES, find_tile, run_in_pool
from .resizing_nearest cimport NearestScratch, resize_nearest
from .resizing_strips cimport Strip, locate_strip, write_band
from .resizing_thin cimport filter_thin_image
from .runtime cimport active_isa, choose_copy_kernel, thread_count
from .tiles cimport Stages, stages_for


cdef enum:
    SOURCE_STRIP_BYTES = 1536  # of a row; these keep a task's buffers in the second-level cache
    RESULT_STRIP_BYTES = 1024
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
        strips = max(
            divide_up(span * channels, max(<int64_t>SOURCE_STRIP_BYTES, 4 * channels * work.filters[ACROSS].taps)),
            divide_up(width * channels, RESULT_STRIP_BYTES), min(wanted, width // MIN_STRIP_PIXELS),
        )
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
    """Choose how the channels lie in a staged row and in a resized one, and set the strip's steps and pitches.

    A staged row keeps the source's pixels whole if they are nearly dense. A resized row follows the output's order.
    """
    cdef const Axis* across = &strip.work.job.axes[strip.work.job.ndim - 2]
    cdef int64_t stride = strip.work.filters[ACROSS].stride
    cdef int64_t lowest = INT64_MAX
    cdef int64_t highest = INT64_MIN
    cdef int k
    for k in range(strip.channels):
        lowest = min(lowest, strip.channel_offsets[k])
        highest = max(highest, strip.channel_offsets[k])
    strip.keeps_pixels = highest - lowest < stride <= strip.channels + 1
    for k in range(strip.channels):
        strip.staged_offsets[k] = strip.channel_offsets[k] - lowest if strip.keeps_pixels else k * strip.span
    if strip.keeps_pixels:
        strip.corners[SOURCE] += lowest
        strip.staged_step = stride
        strip.staged_bytes = (strip.span - 1) * stride + highest - lowest + 1
    else:
        strip.staged_step, strip.staged_bytes = 1, strip.channels * strip.span
    if is_faster(&across[1], across, OUT):
        strip.channel_step, strip.pixel_step = 1, strip.channels
    else:
        strip.channel_step, strip.pixel_step = strip.width, 1
    # An odd number of cache lines, so that a column does not crowd into a few cache sets.
    strip.staged_pitch = round_up(strip.staged_bytes) | CACHE_LINE
    strip.resized_pitch = round_up(strip.channels * strip.width) | CACHE_LINE


cdef int64_t place_buffers(Strip* strip, uintptr_t start) noexcept nogil:
    """Lay the strip's buffers out from the address `start`, and return their total size.

    Those that a filter reads have room for the taps of weight 0 that follow their last line.
    """
    cdef const Resizing* work = strip.work
    cdef int taps = work.filters[DOWN].taps
    cdef uintptr_t end = start
    strip.transposed_bytes = LINE_ROWS * (strip.staged_pitch + work.filters[ACROSS].taps * strip.staged_step)
    strip.window_rows = 0 if work.is_opencv or work.filters[DOWN].copies else taps + 2 * LINE_ROWS
    strip.staged = <char*>end
    end += LINE_ROWS * strip.staged_pitch
    strip.transposed = <char*>end
    end += source_rows_for_each(strip) * strip.transposed_bytes
    strip.columns = <char*>end
    end += LINE_ROWS * strip.resized_pitch
    strip.resized = <char*>end
    end += LINE_ROWS * strip.resized_pitch
    strip.window = <char*>end
    end += (strip.window_rows + taps) * window_pitch(strip)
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
    cdef int64_t offsets[LINE_ROWS]
    cdef uint16_t weights[2][LINE_ROWS]
    cdef int64_t count, row, source_row
    cdef int tap
    memset(weights, 0, sizeof(weights))
    while top < bottom:
        count = min(<int64_t>LINE_ROWS, bottom - top)
        for tap in range(source_rows_for_each(strip)):
            for row in range(count):
                source_row = first_tap(down, top + row) if tap == 0 else end_of_taps(down, top + row) - 1
                offsets[row] = source_row * down.stride
                weights[tap][row] = <uint16_t>(entry_of(down, top + row)[ENTRY_WEIGHTS] >> 16 * tap)
            stage_rows(strip, strip.staged, 0, count, offsets)
            transpose_staged(strip, strip.transposed + tap * strip.transposed_bytes)
        resize_across(strip, strip.resized, &weights[0][0], 0, 0)
        write_band(strip, top, count)
        top += count


cdef void filter_rows(const Strip* strip, int64_t top, int64_t bottom) noexcept nogil:
    """Make the strip's rows from `top` to `bottom` with a vertical filter, through a sliding window of source rows.

    The window holds `held` rows from `vertical.origin` on. They are resized across already, unless that comes second.
    """
    cdef const Filter* down = &strip.work.filters[DOWN]
    cdef bint is_vertical_first = strip.work.is_vertical_first
    cdef char* band = strip.staged if is_vertical_first else strip.resized  # where the vertical pass writes
    cdef int64_t pitch = window_pitch(strip)
    cdef int64_t end = end_of_taps(down, bottom - 1)  # of the source rows that are needed
    cdef int64_t held = 0
    cdef int64_t row = top  # the next to make
    cdef int64_t band_end, ready, dropped, first_new, count, coming
    cdef FilterPass vertical
    vertical.src = strip.window
    vertical.origin = first_tap(down, top)
    vertical.taps = down.taps
    vertical.src_step = vertical.dst_step = pitch
    vertical.bytes = round_up(strip.staged_bytes if is_vertical_first else strip.channels * strip.width)
    while row < bottom:
        band_end = min(bottom, top + LINE_ROWS)
        ready = 0
        while row + ready < band_end and end_of_taps(down, row + ready) <= vertical.origin + held:
            ready += 1
        if ready:  # Make the rows whose taps are all in the window.
            vertical.dst = band + (row - top) * pitch
            vertical.entries = entry_of(down, row)
            vertical.lines = ready
            strip.isa.filter_lines(&vertical)
            row += ready
        else:  # add source rows to the window, which first slides if it is full
            if held + LINE_ROWS > strip.window_rows:
                dropped = min(held, first_tap(down, row) - vertical.origin)
                memmove(strip.window, strip.window + dropped * pitch, (held - dropped) * pitch)
                vertical.origin += dropped
                held -= dropped
            first_new = vertical.origin + held
            count = min(<int64_t>LINE_ROWS, end - first_new)
            if is_vertical_first:
                stage_rows(strip, strip.window + held * pitch, first_new, count, NULL)
            else:
                stage_rows(strip, strip.staged, first_new, count, NULL)
                transpose_staged(strip, strip.transposed)
                coming = min(<int64_t>LINE_ROWS, end - (first_new + count)) if strip.keeps_pixels else 0
                resize_across(strip, strip.window + held * pitch, NULL, first_new + count, coming)
            held += count
        if row == band_end:
            if is_vertical_first:
                transpose_staged(strip, strip.transposed)
                resize_across(strip, strip.resized, NULL, 0, 0)
            write_band(strip, top, row - top)
            top = row


cdef void stage_rows(const Strip* strip, char* to, int64_t first, int64_t count, const int64_t* offsets) noexcept nogil:
    """Copy `count` source rows to `to`, in the staged form: those from `first` on, or those at a table of `offsets`.

    Reading each row from end to end suits the processor's prefetching, as transposing the source itself would not.
    """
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
    tile.src_row, tile.row_offsets = strip.work.filters[DOWN].stride, offsets
    tile.src_col = 1 if strip.keeps_pixels else strip.work.filters[ACROSS].stride
    cdef CopyKernel copy_kernel = choose_copy_kernel(strip.isa, &tile, &shuffle)
    cdef const char* source = strip.corners[SOURCE] + first * tile.src_row
    if strip.keeps_pixels:
        tile.dst, tile.src = to, source
        copy_kernel(&tile)
    else:
        for k in range(strip.channels):
            tile.dst = to + k * strip.span
            tile.src = source + strip.channel_offsets[k]
            copy_kernel(&tile)


cdef void transpose_bytes(
    const Strip* strip, char* to, int64_t rows, int64_t cols, int64_t pitch, const char* source, int64_t source_pitch
) noexcept nogil:
    """Write `rows` x `cols` bytes, with rows `pitch` apart, that are the transpose of those at `source`."""
    cdef Tile tile
    memset(&tile, 0, sizeof(tile))
    tile.dst = to
    tile.src = source
    tile.rows = rows
    tile.cols = cols
    tile.itemsize = 1
    tile.dst_row = pitch
    tile.dst_col = 1
    tile.src_row = 1
    tile.src_col = source_pitch
    if strip.isa.transpose:
        strip.isa.transpose(&tile)
    else:
        strip.isa.copy_elements(&tile)


cdef inline void transpose_staged(const Strip* strip, char* to) noexcept nogil:
    """Transpose the staged rows into lines of LINE_ROWS bytes. It makes at least 16, as the vector kernel needs."""
    transpose_bytes(strip, to, max(strip.staged_bytes, 16), LINE_ROWS, LINE_ROWS, strip.staged, strip.staged_pitch)


cdef inline void prefetch_row(const Strip* strip, int64_t row) noexcept nogil:
    """Start fetching the strip's part of one source row."""
    cdef const char* start = strip.corners[SOURCE] + row * strip.work.filters[DOWN].stride
    cdef int64_t line
    for line in range(divide_up(strip.staged_bytes, CACHE_LINE)):
        __builtin_prefetch(start + line * CACHE_LINE, 0, 2)  # This fetches into the second-level cache.


cdef void resize_across(
    const Strip* strip, char* to, const uint16_t* row_weights, int64_t next_row, int64_t coming
) noexcept nogil:
    """Run the horizontal pass on the transposed rows, and write the result to `to` as rows again.

    Only OpenCV's method reads `row_weights`. Between pieces of the work, it prefetches the `coming` rows of the source
    from `next_row` on.
    """
    cdef const Filter* across = &strip.work.filters[ACROSS]
    cdef int64_t pieces = max(divide_up(coming, strip.channels), 1)
    cdef int64_t piece_width = divide_up(strip.width, pieces)
    cdef int64_t done
    cdef int64_t end_row = next_row + coming
    cdef FilterPass horizontal
    cdef int k
    horizontal.origin, horizontal.taps = strip.origin, across.taps
    horizontal.bytes = LINE_ROWS
    horizontal.below = strip.transposed_bytes
    horizontal.row_weights = row_weights
    horizontal.src_step = strip.staged_step * LINE_ROWS
    horizontal.dst_step = strip.pixel_step * LINE_ROWS
    done = 0
    while done < strip.width:
        horizontal.entries = entry_of(across, strip.left + done)
        horizontal.lines = min(piece_width, strip.width - done)
        for k in range(strip.channels):
            if next_row < end_row:
                prefetch_row(strip, next_row)
                next_row += 1
            horizontal.src = strip.transposed + strip.staged_offsets[k] * LINE_ROWS
            horizontal.dst = strip.columns + (k * strip.channel_step + done * strip.pixel_step) * LINE_ROWS
            if strip.work.is_opencv:
                strip.isa.filter_lines_opencv(&horizontal)
            else:
                strip.isa.filter_lines(&horizontal)
        done += piece_width
    cdef int64_t row_bytes = round_up(strip.channels * strip.width)
    transpose_bytes(strip, to, LINE_ROWS, row_bytes, strip.resized_pitch, strip.columns, LINE_ROWS)
