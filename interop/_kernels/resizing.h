/* The filters that resize bytes. Each output line is a weighted sum of whole source lines. For the horizontal pass the
 * caller first transposes the image, so that pass is the same as the vertical one, whatever the channels. */

/* Makes one vector of an output line from `taps` source lines, `step` apart. It is Pillow's sum, modulo 2^32 as there,
 * made of two int16 dot products: with the high and the low halves of the weights. */
INLINE void filter_vector(char *to, const char *from, ptrdiff_t step, const int32_t *weights, size_t taps) {
#if HAS_SHUFFLES
    vu32 high[4], low[4];
    EACH(k) {
        high[k] = (vu32){0};
        low[k] = (vu32)splat(1 << (WEIGHT_BITS - 1)); /* a half, so that the shift rounds */
    }
    for (size_t tap = 0; tap < taps; tap += 2, from += 2 * step) {
        const vu32 first = load(from), second = load(from + step);
        EACH(k) {
            const vu32 pairs = zip(zip(first, second, 1, k / 2), (vu32){0}, 1, k % 2);
            high[k] += multiply_pairs(pairs, splat(weights[tap]));
            low[k] += multiply_pairs(pairs, splat(weights[tap + 1]));
        }
    }
    vi32 sums[4];
    EACH(k) sums[k] = (vi32)((high[k] << LOW_WEIGHT_BITS) + low[k]) >> WEIGHT_BITS;
    store(to, clamp_and_unzip(sums[0], sums[1], sums[2], sums[3]));
#else
    for (int i = 0; i < VECTOR_BYTES; i++) {
        uint32_t sum = 1 << (WEIGHT_BITS - 1);
        for (size_t tap = 0; tap < taps; tap++) {
            const any_int16 *halves = (const any_int16 *)(weights + tap / 2 * 2) + tap % 2;
            const uint32_t weight = (uint32_t)(halves[0] * (1 << LOW_WEIGHT_BITS) + halves[2]);
            sum += (uint8_t)from[(ptrdiff_t)tap * step + i] * weight;
        }
        to[i] = (char)MIN(MAX((int32_t)sum >> WEIGHT_BITS, 0), 255);
    }
#endif
}

INLINE void filter_with_taps(const FilterPass *given, size_t taps) {
    const FilterPass w = *given;
    for (size_t line = 0; line < w.lines; line++) {
        const int32_t *entry = w.entries + line * (ENTRY_WEIGHTS + taps);
        const char *from = w.src + (entry[ENTRY_FIRST] - w.origin) * w.src_step;
        for (size_t i = 0; i < w.bytes; i += VECTOR_BYTES)
            filter_vector(w.dst + line * w.dst_step + i, from + i, w.src_step, entry + ENTRY_WEIGHTS, taps);
    }
}

/* Runs one pass with Pillow's arithmetic. The common numbers of taps are constants, so that their loops unroll. */
static void filter_lines(const FilterPass *w) {
    if (w->taps == 2) filter_with_taps(w, 2);
    else if (w->taps == 4) filter_with_taps(w, 4);
    else if (w->taps == 6) filter_with_taps(w, 6);
    else filter_with_taps(w, w->taps);
}

/* Returns OpenCV's horizontal interpolation of byte i of two lines. */
INLINE uint16_t blend_taps(const uint8_t *left, const uint8_t *right, const any_int16 *weights, int i) {
    return (uint16_t)((left[i] * weights[0] + right[i] * weights[1]) >> 4);
}

/* Runs both passes at once with OpenCV's arithmetic. The source is transposed, so each byte of a line belongs to
 * another output row, whose two source rows lie `below` apart. */
static void filter_lines_opencv(const FilterPass *given) {
    const FilterPass w = *given;
    uint16_t rows[2][LINE_ROWS];
    memcpy(rows, w.row_weights, sizeof rows);
    for (size_t line = 0; line < w.lines; line++) {
        const int32_t *entry = w.entries + line * (ENTRY_WEIGHTS + w.taps);
        const uint8_t *left = (const uint8_t *)w.src + (entry[ENTRY_FIRST] - w.origin) * w.src_step;
        const uint8_t *right = left + (entry[ENTRY_COUNT] - 1) * w.src_step;
        int16_t weights[2];
        uint8_t results[LINE_ROWS];
        memcpy(weights, entry + ENTRY_WEIGHTS, sizeof weights);
        for (int i = 0; i < LINE_ROWS; i++) {
            const uint16_t upper = (uint16_t)((uint32_t)blend_taps(left, right, weights, i) * rows[0][i] >> 16);
            const uint16_t lower =
                (uint16_t)((uint32_t)blend_taps(left + w.below, right + w.below, weights, i) * rows[1][i] >> 16);
            results[i] = (uint8_t)((uint16_t)(upper + lower + 2) >> 2);
        }
        memcpy(w.dst + line * w.dst_step, results, LINE_ROWS);
    }
}
