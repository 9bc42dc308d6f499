/* The filters that resize bytes. An output line is a weighted sum of whole source lines. In the vertical pass a line is
 * a row. The horizontal pass transposes VECTOR_BYTES rows as it goes, so that a line is one vector with the same byte
 * of each row. So both passes have the same arithmetic, whatever the channels. */
#include "resizing_kernels.h"

#if HAS_SHUFFLES
/* Returns bytes from two halves' sums, which count in units of 2^LOW_WEIGHT_BITS and already hold the rounding half. */
INLINE vu32 finish_sums(const vu16 *sums) {
    enum { SHIFT = WEIGHT_BITS - LOW_WEIGHT_BITS };
    return clamp_to_bytes((vi16)sums[0] >> SHIFT, (vi16)sums[1] >> SHIFT);
}

enum { ROUNDING_HALF = 1 << (WEIGHT_BITS - LOW_WEIGHT_BITS - 1) };

/* Returns one vector of an output line, from `pairs` of source lines that are `step` apart. It is Pillow's sum, modulo
 * 2^32 as there. The weights' low parts need 32-bit sums, of which only the upper halves reach the result. Their high
 * parts change only those halves, so they are summed in 16 bits, which takes half as many instructions. */
INLINE vu32 filter_vector(const char *from, ptrdiff_t step, const int32_t *weights, size_t pairs) {
    vu32 lows[4] = {{0}};
    vu16 sums[2] = {(vu16){0} + ROUNDING_HALF, (vu16){0} + ROUNDING_HALF};
    for (size_t pair = 0; pair < pairs; pair++, from += 2 * step) {
        const vu32 first = load(from), second = load(from + step);
        const vi32 low = splat(weights[2 * pair]), high = splat(weights[2 * pair + 1]);
        UNROLLED for (int half = 0; half < 2; half++) {
            const vu32 both = zip(first, second, 1, half);
            sums[half] += multiply_byte_pairs(both, high);
            lows[2 * half] += multiply_pairs(zip(both, (vu32){0}, 1, false), low);
            lows[2 * half + 1] += multiply_pairs(zip(both, (vu32){0}, 1, true), low);
        }
    }
    UNROLLED for (int half = 0; half < 2; half++) sums[half] += upper_halves(lows[2 * half], lows[2 * half + 1]);
    return finish_sums(sums);
}

/* Returns the same for two taps whose low parts cancel, as they do when the weights add up to exactly one. The low sum
 * is then one product, with the difference of the two bytes. */
INLINE vu32 interpolate_vector(const char *from, ptrdiff_t step, const int32_t *weights) {
    const vu32 first = load(from), second = load(from + step);
    const vi16 low = (vi16){0} + (int16_t)weights[0];
    vu16 sums[2];
    UNROLLED for (int half = 0; half < 2; half++) {
        const vu32 both = zip(first, second, 1, half);
        const vi16 difference = (vi16)multiply_byte_pairs(both, splat((int32_t)0xFF01FF01));
        sums[half] = multiply_byte_pairs(both, splat(weights[1])) + multiply_high(difference, low) + ROUNDING_HALF;
    }
    return finish_sums(sums);
}
#else
INLINE vu32 filter_vector(const char *from, ptrdiff_t step, const int32_t *weights, size_t pairs) {
    char bytes[VECTOR_BYTES];
    for (int i = 0; i < VECTOR_BYTES; i++) {
        uint32_t sum = 1 << (WEIGHT_BITS - 1);
        for (size_t tap = 0; tap < 2 * pairs; tap++) {
            const char *pair = (const char *)(weights + tap / 2 * 2);
            const int32_t high = (int8_t)pair[sizeof(int32_t) + tap % 2], low = ((const any_int16 *)pair)[tap % 2];
            sum += (uint8_t)from[(ptrdiff_t)tap * step + i] * (uint32_t)(high * (1 << LOW_WEIGHT_BITS) + low);
        }
        bytes[i] = (char)MIN(MAX((int32_t)sum >> WEIGHT_BITS, 0), 255);
    }
    return load(bytes);
}

INLINE vu32 interpolate_vector(const char *from, ptrdiff_t step, const int32_t *weights) {
    return filter_vector(from, step, weights, 1);
}
#endif

enum { INTERPOLATING = 0 }; /* in place of a number of pairs of taps, for interpolate_vector() */

/* Calls function(..., pairs) for the taps of `entry`. The common numbers are constants, so that their loops unroll. */
#define FOR_PAIRS(entry, function, ...)                                                           \
    ((entry)[ENTRY_COUNT] > 4   ? function(__VA_ARGS__, ((uint32_t)(entry)[ENTRY_COUNT] + 1) / 2) \
     : (entry)[ENTRY_COUNT] > 2 ? function(__VA_ARGS__, 2)                                        \
     : low_parts_cancel(entry)  ? function(__VA_ARGS__, INTERPOLATING)                            \
                                : function(__VA_ARGS__, 1))

INLINE bool low_parts_cancel(const int32_t *entry) {
    return (int16_t)entry[ENTRY_WEIGHTS] + (entry[ENTRY_WEIGHTS] >> 16) == 0;
}

INLINE vu32 output_vector(const char *from, ptrdiff_t step, const int32_t *weights, size_t pairs) {
    return pairs == INTERPOLATING ? interpolate_vector(from, step, weights) : filter_vector(from, step, weights, pairs);
}

/* Makes one row of the vertical pass. The last vector overlaps the one before, which leaves no ragged edge. */
INLINE void filter_row(char *restrict to, const char *from, ptrdiff_t pitch, size_t bytes,
                       const int32_t *restrict weights, size_t pairs) {
    for (size_t next = 0; next < bytes; next += VECTOR_BYTES) {
        const size_t start = MIN(next, bytes - VECTOR_BYTES);
        store(to + start, output_vector(from + start, pitch, weights, pairs));
    }
}

static void filter_down(const DownPass *given) {
    const DownPass pass = *given;
    for (size_t row = 0; row < pass.rows; row++) {
        const int32_t *entry = pass.entries + row * (ENTRY_WEIGHTS + pass.taps);
        const char *from = pass.src + (entry[ENTRY_FIRST] - pass.origin) * pass.src_pitch;
        FOR_PAIRS(entry, filter_row, pass.dst + (ptrdiff_t)row * pass.dst_pitch, from, pass.src_pitch, pass.bytes,
                  entry + ENTRY_WEIGHTS);
    }
}

/* Makes one pixel of the horizontal pass, which is a transposed line for each channel. */
INLINE void filter_pixel(char *restrict to, size_t to_step, const char *from, size_t step, const int64_t *offsets,
                         size_t channels, const int32_t *restrict weights, size_t pairs) {
    for (size_t k = 0; k < channels; k++)
        store(to + k * to_step, output_vector(from + offsets[k] * VECTOR_BYTES, (ptrdiff_t)step, weights, pairs));
}

/* Returns OpenCV's horizontal interpolation of byte i of two lines. */
INLINE uint16_t blend_taps(const uint8_t *left, const uint8_t *right, const any_int16 *weights, int i) {
    return (uint16_t)((left[i] * weights[0] + right[i] * weights[1]) >> 4);
}

/* Makes one transposed line by both of OpenCV's passes. The lines of each row's second row are `below` further on. */
INLINE void blend_line(char *restrict to, const char *from, size_t step, size_t below, const int32_t *entry,
                       const uint16_t *row_weights) {
    const uint8_t *left = (const uint8_t *)from, *right = left + (size_t)(entry[ENTRY_COUNT] - 1) * step;
    int16_t weights[2];
    memcpy(weights, entry + ENTRY_WEIGHTS, sizeof weights);
    for (int i = 0; i < VECTOR_BYTES; i++) {
        const uint32_t first = blend_taps(left, right, weights, i);
        const uint32_t second = blend_taps(left + below, right + below, weights, i);
        const uint16_t upper = (uint16_t)(first * row_weights[i] >> 16);
        const uint16_t lower = (uint16_t)(second * row_weights[LINE_ROWS + i] >> 16);
        to[i] = (char)((uint16_t)(upper + lower + 2) >> 2);
    }
}

enum { BLOCK_BYTES = HAS_SHUFFLES ? (int)SHUFFLE_BYTES : (int)VECTOR_BYTES, ROW_PREFETCH = 256 };

/* Transposes BLOCK_BYTES of each of VECTOR_BYTES lines. */
INLINE void transpose_lines(char *dst, ptrdiff_t dst_pitch, const char *src, ptrdiff_t src_pitch) {
#if HAS_SHUFFLES
    transpose_block(dst, dst_pitch, src, src_pitch, 1);
#else
    for (int k = 0; k < BLOCK_BYTES; k++) copy_line(dst + k * dst_pitch, 1, src + k, src_pitch, VECTOR_BYTES, 1, 1);
#endif
}

/* Transposes ROW_PIECE of VECTOR_BYTES rows. They are copied together first, since with some pitches they would all
 * compete for one set of the cache. No processor follows so many rows at once, so it prefetches `ahead` in each. */
static void transpose_piece(char *lines, const char *src, const int64_t *row_offsets, ptrdiff_t ahead) {
    char piece[VECTOR_BYTES * ROW_PIECE] __attribute__((aligned(CACHE_LINE)));
    _Pragma("GCC unroll 4") for (size_t row = 0; row < VECTOR_BYTES; row++)
        for (size_t k = 0; k < ROW_PIECE; k += VECTOR_BYTES)
            store(piece + row * ROW_PIECE + k, load(src + row_offsets[row] + k));
    _Pragma("GCC unroll 1") for (size_t k = 0; k < ROW_PIECE; k += BLOCK_BYTES) {
        UNROLLED for (int row = 0; row < VECTOR_BYTES * BLOCK_BYTES / ROW_PIECE; row++)
            __builtin_prefetch((const void *)((uintptr_t)src + (uintptr_t)(*row_offsets++ + ahead)));
        transpose_lines(lines + k * VECTOR_BYTES, VECTOR_BYTES, piece + k, ROW_PIECE);
    }
}

/* Some channels of VECTOR_BYTES rows, on their way through the horizontal pass. */
typedef struct {
    char *to;               /* the transposed line of the next output pixel */
    const int32_t *entry;   /* that pixel's weights */
    const int32_t *end;     /* of the entries */
    const int64_t *offsets; /* of the channels in a source pixel */
    size_t channels;
    size_t top;  /* the first of the rows */
    size_t base; /* the first byte of the rows whose transposed line is in the scratch */
    size_t done; /* the end of those bytes */
} Sweep;

/* Makes the next output pixels, for as long as their taps end by source pixel number `ready`. It is kept out of its
 * caller, whose variables would otherwise crowd its own out of the registers. */
__attribute__((noinline)) static void filter_ready_pixels(const AcrossPass *pass, Sweep *sweep, ptrdiff_t ready) {
    const size_t step = pass->src_step * VECTOR_BYTES, to_step = pass->channel_step * VECTOR_BYTES;
    const size_t pixel_step = pass->pixel_step * VECTOR_BYTES, entry_step = ENTRY_WEIGHTS + pass->taps;
    const size_t start = (size_t)pass->origin * step + sweep->base * VECTOR_BYTES, channels = sweep->channels;
    const size_t below = transposed_lines(pass) * VECTOR_BYTES;
    const uint16_t *row_weights = pass->row_weights ? pass->row_weights + sweep->top : NULL;
    const char *lines = pass->scratch;
    const int64_t *offsets = sweep->offsets;
    const int32_t *entry = sweep->entry, *end = sweep->end;
    char *to = sweep->to;
    for (; entry < end && entry[ENTRY_FIRST] + entry[ENTRY_COUNT] <= ready; entry += entry_step, to += pixel_step) {
        const char *from = lines + ((size_t)entry[ENTRY_FIRST] * step - start);
        if (row_weights)
            for (size_t k = 0; k < channels; k++)
                blend_line(to + k * to_step, from + offsets[k] * VECTOR_BYTES, step, below, entry, row_weights);
        else FOR_PAIRS(entry, filter_pixel, to, to_step, from, step, offsets, channels, entry + ENTRY_WEIGHTS);
    }
    sweep->entry = entry;
    sweep->to = to;
}

/* Runs a Sweep along the rows at `src`. They are transposed only just before they are needed, into a few lines that
 * stay in the first-level cache. */
static void sweep_rows(const AcrossPass *pass, Sweep *sweep, const char *src) {
    const size_t capacity = transposed_lines(pass), sets = pass->row_weights ? 2 : 1, bytes = pass->src_bytes;
    const int64_t *rows = pass->row_offsets + sweep->top;
    const size_t lead = MIN(bytes, (size_t)ROW_PREFETCH);
    const ptrdiff_t to_next_rows = (rows[1] - rows[0]) * VECTOR_BYTES - (ptrdiff_t)bytes - CACHE_LINE;
    while (sweep->entry < sweep->end) {
        if (sweep->done + ROW_PIECE + pass->src_step > sweep->base + capacity) {
            const size_t needed = (size_t)(sweep->entry[ENTRY_FIRST] - pass->origin) * pass->src_step;
            const size_t kept = MIN(needed, sweep->done - ROW_PIECE);
            for (size_t set = 0; set < sets; set++) {
                char *lines = pass->scratch + set * capacity * VECTOR_BYTES;
                memmove(lines, lines + (kept - sweep->base) * VECTOR_BYTES, (sweep->done - kept) * VECTOR_BYTES);
            }
            sweep->base = kept;
        }
        /* The last piece overlaps the one before, which leaves no ragged edge. */
        const size_t start = MIN(sweep->done, bytes - ROW_PIECE);
        const ptrdiff_t ahead = (ptrdiff_t)lead + (start + lead < bytes + CACHE_LINE ? 0 : to_next_rows);
        for (size_t set = 0; set < sets; set++)
            transpose_piece(pass->scratch + (set * capacity + start - sweep->base) * VECTOR_BYTES, src + start,
                            rows + set * LINE_ROWS, ahead);
        sweep->done = start + ROW_PIECE;
        const ptrdiff_t ready = pass->origin + (ptrdiff_t)(sweep->done / pass->src_step);
        filter_ready_pixels(pass, sweep, sweep->done == bytes ? PTRDIFF_MAX : ready);
    }
}

static void filter_across(const AcrossPass *pass) {
    char *columns = pass->scratch + 2 * transposed_lines(pass) * VECTOR_BYTES;
    const size_t planes = pass->is_planar ? pass->channels : 1, bytes = pass->width * pass->channels;
    const ptrdiff_t pitch = pass->dst_pitch;
    for (size_t top = 0; top < pass->rows; top += VECTOR_BYTES) {
        for (size_t k = 0; k < planes; k++) {
            Sweep sweep = {
                .to = columns + k * pass->channel_step * VECTOR_BYTES,
                .entry = pass->entries,
                .end = pass->entries + pass->width * (ENTRY_WEIGHTS + pass->taps),
                .offsets = pass->is_planar ? (const int64_t[]){0} : pass->channel_offsets,
                .channels = pass->channels / planes,
                .top = top,
            };
            sweep_rows(pass, &sweep, pass->src + (pass->is_planar ? pass->channel_offsets[k] : 0));
        }
        for (size_t row = 0; row < MIN((size_t)VECTOR_BYTES, pass->rows - top); row += BLOCK_BYTES) {
            char *dst = pass->dst + (ptrdiff_t)(top + row) * pitch;
            for (size_t start = 0; start < bytes; start += VECTOR_BYTES)
                transpose_lines(dst + start, pitch, columns + start * VECTOR_BYTES + row, VECTOR_BYTES);
        }
    }
}

static const ResizingKernels resizing_kernels = {.filter_down = filter_down, .filter_across = filter_across};
