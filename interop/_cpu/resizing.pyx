"""Resized jobs on the thread pool. A task is a tile of one image's result, which it makes LINE_ROWS rows at a time.

The horizontal pass turns that many rows into columns, weighs those as the vertical pass weighs rows, and turns them
back. The strided engine then runs the Program on each finished band, while it is in the cache.
"""
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int64_t, uint16_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memmove, memset

from .._array.strides cimport MAX_RANK
from .._kernels.declarations cimport (ENTRY_WEIGHTS, LINE_ROWS, MAX_PICKED_BYTES, InstructionSet, Mover, Shuffle, Tile,
                                      Weighing)
from .._plan.job cimport OUT, SOURCE, Axis, Job, divide_up, is_faster
from .._plan.resizing cimport ACROSS, DOWN, Filter, Resizing, ResizedJob, end_of_taps, entry_of, first_tap, only_picks
from .engine cimport ENGINE_SCRATCH_BYTES, OUTER_SCRATCH_BYTES, find_tile, run_in_pool
from .pipeline cimport Stages, stages_for
from .resizing_nearest cimport Picking, pick_pixels
from .resizing_strips cimport Strip, locate_strip, write_band
from .resizing_thin cimport filter_sliver
from .runtime cimport active_isa, choose_mover, thread_count


cdef extern from * nogil:
    void __builtin_prefetch(const void* address, int for_writing, int locality)

cdef enum:
    CACHE_LINE = 64
    SOURCE_STRIP_BYTES = 1536  # of a row; these keep a task's buffers in the second-level cache
    RESULT_STRIP_BYTES = 1024
    MIN_STRIP_PIXELS = 48
    MIN_TASK_PIXELS = 16 * 1024  # of the source and the result
    TASKS_PER_THREAD = 2
    MAX_SCRATCH_RATIO = 4  # of the buffers that a task allocates, to the source bytes that it reads

assert sizeof(Picking) <= OUTER_SCRATCH_BYTES

cdef struct Image:
    const Resizing* work
    const Stages* stages
    int64_t first_task

cdef struct Batch:
    Image* images
    int64_t count
    const InstructionSet* isa
    bint lacks_memory


cdef int resize_on_host(list jobs) except -1:
    cdef bytearray memory = bytearray(len(jobs) * sizeof(Image))
    cdef Batch batch = Batch(<Image*><char*>memory, 0, active_isa, False)
    cdef int64_t tasks = 0, pixels = 0, wanted = divide_up(thread_count() * TASKS_PER_THREAD, len(jobs))
    cdef ResizedJob job
    for job in jobs:
        batch.images[batch.count] = Image(&job.work, stages_for(job.program), tasks)
        batch.count += 1
        tasks += cut_into_tiles(&job.work, wanted if thread_count() > 1 else 1, &pixels)
    run_in_pool(resize_tile, &batch, tasks, pixels)
    if batch.lacks_memory:
        raise MemoryError("cannot allocate this thread's working memory")
    return 0


cdef int64_t cut_into_tiles(Resizing* work, int64_t wanted, int64_t* pixels) noexcept:
    """Gives their number. Strips come before bands, each of which has rows to prepare that its neighbour has too."""
    cdef Axis* axes = &work.job.axes[work.job.ndim - 3]
    cdef int64_t height = axes[DOWN].extent, width = axes[ACROSS].extent, channels = axes[2].extent, images = 1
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
        strips = divide_up(width, MAX_PICKED_BYTES // (channels * work.job.itemsize[SOURCE]))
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
    cdef Batch* batch = <Batch*>context
    cdef int64_t low = 0, high = batch.count, middle
    cdef int64_t index[MAX_RANK + 1]
    cdef Strip strip
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if batch.images[middle].first_task <= task else (low, middle)
    strip.work = batch.images[low].work
    strip.stages = batch.images[low].stages
    strip.isa = batch.isa
    strip.scratch = scratch
    cdef const Job* job = &strip.work.job
    cdef const Axis* down = &job.axes[job.ndim - 3]
    find_tile(job, task - batch.images[low].first_task, index)
    locate_strip(&strip, index)
    cdef int64_t top = index[job.ndim - 3], bottom = min(top + down.tile, down.extent)
    if only_picks(strip.work):
        pick_pixels(&strip, top, bottom, <Picking*>(scratch + ENGINE_SCRATCH_BYTES))
    elif not filter_strip(&strip, top, bottom):
        batch.lacks_memory = True


cdef bint filter_strip(Strip* strip, int64_t top, int64_t bottom) noexcept nogil:
    """Make the strip's rows from `top` to `bottom`. Return False if there is no memory to work in."""
    cdef const Filter* down = &strip.work.filters[DOWN]
    cdef Strip located = strip[0]
    choose_row_forms(strip)
    cdef int64_t nbytes = place_buffers(strip, 0), rows = end_of_taps(down, bottom - 1) - first_tap(down, top)
    cdef char* own = NULL
    if nbytes > OUTER_SCRATCH_BYTES:
        if nbytes > MAX_SCRATCH_RATIO * rows * strip.span * strip.channels and not strip.work.is_opencv:
            return filter_sliver(&located, top, bottom)
        own = <char*>malloc(nbytes + CACHE_LINE)
        if not own:
            return False
    place_buffers(strip, round_up(<uintptr_t>own) if own else <uintptr_t>strip.scratch + ENGINE_SCRATCH_BYTES)
    if strip.window_rows:
        filter_rows(strip, top, bottom)
    else:
        pick_rows(strip, top, bottom)
    free(own)
    return True


cdef inline uint64_t round_up(uint64_t nbytes) noexcept nogil:
    return (nbytes + CACHE_LINE - 1) & ~<uint64_t>(CACHE_LINE - 1)


cdef void choose_row_forms(Strip* strip) noexcept nogil:
    cdef const Axis* across = &strip.work.job.axes[strip.work.job.ndim - 2]
    cdef int64_t stride = strip.work.filters[ACROSS].stride, lowest = INT64_MAX, highest = INT64_MIN
    cdef int k
    for k in range(strip.channels):
        lowest, highest = min(lowest, strip.channel_offsets[k]), max(highest, strip.channel_offsets[k])
    strip.keeps_pixels = highest - lowest < stride <= strip.channels + 1
    for k in range(strip.channels):
        strip.staged_offsets[k] = strip.channel_offsets[k] - lowest if strip.keeps_pixels else k * strip.span
    if strip.keeps_pixels:
        strip.corners[SOURCE] += lowest
        strip.staged_step, strip.staged_bytes = stride, (strip.span - 1) * stride + highest - lowest + 1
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
    """Gives their size. Each has room for the taps of weight 0 that follow its last line."""
    cdef const Resizing* work = strip.work
    cdef int taps = work.filters[DOWN].taps
    cdef uintptr_t end = start
    strip.turned_bytes = LINE_ROWS * (strip.staged_pitch + work.filters[ACROSS].taps * strip.staged_step)
    strip.window_rows = 0 if work.is_opencv or work.filters[DOWN].copies else taps + 2 * LINE_ROWS
    strip.staged, end = <char*>end, end + LINE_ROWS * strip.staged_pitch
    strip.turned, end = <char*>end, end + strip.turned_bytes * (1 + work.is_opencv)
    strip.columns, end = <char*>end, end + LINE_ROWS * strip.resized_pitch
    strip.resized, end = <char*>end, end + LINE_ROWS * strip.resized_pitch
    strip.window, end = <char*>end, end + (strip.window_rows + taps) * window_pitch(strip)
    return end - start


cdef inline int64_t window_pitch(const Strip* strip) noexcept nogil:
    return strip.staged_pitch if strip.work.is_vertical_first else strip.resized_pitch


cdef void pick_rows(const Strip* strip, int64_t top, int64_t bottom) noexcept nogil:
    """Each row of the result comes from one of the source, or for OpenCV from two."""
    cdef const Filter* down = &strip.work.filters[DOWN]
    cdef int64_t offsets[LINE_ROWS]
    cdef uint16_t weights[2][LINE_ROWS]
    cdef int64_t count, row
    cdef int tap
    memset(weights, 0, sizeof(weights))
    while top < bottom:
        count = min(<int64_t>LINE_ROWS, bottom - top)
        for tap in range(1 + strip.work.is_opencv):
            for row in range(count):
                offsets[row] = (end_of_taps(down, top + row) - 1 if tap else first_tap(down, top + row)) * down.stride
                weights[tap][row] = <uint16_t>(entry_of(down, top + row)[ENTRY_WEIGHTS] >> 16 * tap)
            stage_rows(strip, strip.staged, 0, count, offsets)
            turn_staged(strip, strip.turned + tap * strip.turned_bytes)
        resize_across(strip, strip.resized, &weights[0][0], 0, 0)
        write_band(strip, top, count)
        top += count


cdef void filter_rows(const Strip* strip, int64_t top, int64_t bottom) noexcept nogil:
    """The window holds `held` source rows from `w.origin` on: resized across already, unless that comes second."""
    cdef const Filter* down = &strip.work.filters[DOWN]
    cdef bint is_first = strip.work.is_vertical_first
    cdef int64_t pitch = window_pitch(strip), held = 0, row = top, count, end = end_of_taps(down, bottom - 1)
    cdef int64_t coming
    cdef Weighing w
    w.src, w.origin, w.taps, w.src_step, w.dst_step = strip.window, first_tap(down, top), down.taps, pitch, pitch
    w.bytes = round_up(strip.staged_bytes if is_first else strip.channels * strip.width)
    while row < bottom:
        count = 0
        while row + count < min(bottom, top + LINE_ROWS) and end_of_taps(down, row + count) <= w.origin + held:
            count += 1
        if count:
            w.dst, w.entries = (strip.staged if is_first else strip.resized) + (row - top) * pitch, entry_of(down, row)
            w.lines, row = count, row + count
            strip.isa.weigh_lines(&w)
        else:
            if held + LINE_ROWS > strip.window_rows:
                count = min(held, first_tap(down, row) - w.origin)
                memmove(strip.window, strip.window + count * pitch, (held - count) * pitch)
                w.origin, held = w.origin + count, held - count
            count = min(<int64_t>LINE_ROWS, end - w.origin - held)
            stage_rows(strip, strip.window + held * pitch if is_first else strip.staged, w.origin + held, count, NULL)
            if not is_first:
                turn_staged(strip, strip.turned)
                coming = min(<int64_t>LINE_ROWS, end - (w.origin + held + count)) if strip.keeps_pixels else 0
                resize_across(strip, strip.window + held * pitch, NULL, w.origin + held + count, coming)
            held += count
        if row == min(bottom, top + LINE_ROWS):
            if is_first:
                turn_staged(strip, strip.turned)
                resize_across(strip, strip.resized, NULL, 0, 0)
            write_band(strip, top, row - top)
            top = row


cdef void stage_rows(const Strip* strip, char* to, int64_t first, int64_t count, const int64_t* offsets) noexcept nogil:
    """Reading each row from end to end suits the processor's prefetching, as turning the source itself would not."""
    cdef Tile tile
    cdef Shuffle shuffle
    cdef int k
    memset(&tile, 0, sizeof(tile))
    tile.rows, tile.cols = count, strip.staged_bytes if strip.keeps_pixels else strip.span
    tile.itemsize, tile.dst_row, tile.dst_col, tile.shuffle = 1, strip.staged_pitch, 1, &shuffle
    tile.src_row, tile.row_offsets = strip.work.filters[DOWN].stride, offsets
    tile.src_col = 1 if strip.keeps_pixels else strip.work.filters[ACROSS].stride
    cdef Mover mover = choose_mover(strip.isa, &tile, &shuffle)
    for k in range(1 if strip.keeps_pixels else strip.channels):
        tile.dst, tile.src = to + k * strip.span, strip.corners[SOURCE] + first * tile.src_row
        if not strip.keeps_pixels:
            tile.src += strip.channel_offsets[k]
        mover(&tile)


cdef void turn(
    const Strip* strip, char* to, int64_t rows, int64_t cols, int64_t pitch, const char* source, int64_t source_pitch
) noexcept nogil:
    cdef Tile tile
    memset(&tile, 0, sizeof(tile))
    tile.dst, tile.src, tile.rows, tile.cols, tile.itemsize = to, source, rows, cols, 1
    tile.dst_row, tile.dst_col, tile.src_row, tile.src_col = pitch, 1, 1, source_pitch
    (strip.isa.transpose if strip.isa.transpose else strip.isa.move_elements)(&tile)


cdef inline void turn_staged(const Strip* strip, char* to) noexcept nogil:
    turn(strip, to, max(strip.staged_bytes, 16), LINE_ROWS, LINE_ROWS, strip.staged, strip.staged_pitch)


cdef inline void prefetch_row(const Strip* strip, int64_t row) noexcept nogil:
    cdef const char* start = strip.corners[SOURCE] + row * strip.work.filters[DOWN].stride
    cdef int64_t line
    for line in range(divide_up(strip.staged_bytes, CACHE_LINE)):
        __builtin_prefetch(start + line * CACHE_LINE, 0, 2)  # into the second-level cache


cdef void resize_across(
    const Strip* strip, char* to, const uint16_t* row_weights, int64_t next_row, int64_t coming
) noexcept nogil:
    """Resize the turned rows. Meanwhile, fetch the `coming` rows of the source from `next_row` on into the cache."""
    cdef const Filter* across = &strip.work.filters[ACROSS]
    cdef int64_t pieces = max(divide_up(coming, strip.channels), 1), done, piece_width = divide_up(strip.width, pieces)
    cdef int64_t end_row = next_row + coming
    cdef Weighing w
    cdef int k
    w.origin, w.taps = strip.origin, across.taps
    w.bytes, w.below, w.row_weights = LINE_ROWS, strip.turned_bytes, row_weights
    w.src_step, w.dst_step = strip.staged_step * LINE_ROWS, strip.pixel_step * LINE_ROWS
    done = 0
    while done < strip.width:
        w.entries, w.lines = entry_of(across, strip.left + done), min(piece_width, strip.width - done)
        for k in range(strip.channels):
            if next_row < end_row:
                prefetch_row(strip, next_row)
                next_row += 1
            w.src = strip.turned + strip.staged_offsets[k] * LINE_ROWS
            w.dst = strip.columns + (k * strip.channel_step + done * strip.pixel_step) * LINE_ROWS
            (strip.isa.blend_lines if strip.work.is_opencv else strip.isa.weigh_lines)(&w)
        done += piece_width
    turn(strip, to, LINE_ROWS, round_up(strip.channels * strip.width), strip.resized_pitch, strip.columns, LINE_ROWS)
