/* Chooses the k highest elements of a line, by their keys, and sorts only those.
 *
 * Each piece of the line is dealt out into about 2k groups. The k-th highest of the groups' peaks is a floor, which few
 * more than k elements reach, in whatever order they come. Those are the candidates. If too many gather all the same,
 * as with ties, only the best k are kept, and the floor rises to the last of them. */

enum {
    SELECTED_PIECE = 8192,  /* elements whose keys stay in the first-level cache, unless k needs more */
    SCANNED_AT_ONCE = 64,   /* keys, for one mask of those that pass */
    MOST_KEYS_TO_RANK = 48, /* Up to this, comparing all pairs is quicker than bisecting. */
    MOST_KEYS_TO_SORT_BY_RANK = 128,
};

/* Returns a bit for each lane of a mask. */
INLINE uint64_t bits_of_mask(vi32 mask) {
#if HAS_AVX512
    return _mm512_movepi32_mask((__m512i)mask);
#elif LANES == 8
    return (uint64_t)_mm256_movemask_ps((__m256)mask);
#elif LANES == 4
    return vaddvq_u32((uint32x4_t)mask & (uint32x4_t){1, 2, 4, 8});
#else
    return mask[0] & 1;
#endif
}

INLINE vi32 keys_at(const int32_t *keys, size_t i) { return (vi32)load((const char *)(keys + i)); }

/* Ends some keys with a vector that is below them all, so that the functions here can take whole vectors. */
INLINE void pad_keys(int32_t *keys, size_t count) { store((char *)(keys + count), (vu32)splat(INT32_MIN)); }

static size_t count_above(const int32_t *keys, size_t count, int32_t floor) {
    size_t above = 0;
    for (size_t i = 0; i < count; i += LANES)
        above += (size_t)__builtin_popcountll(bits_of_mask(keys_at(keys, i) > floor));
    return above;
}

/* Returns a key that at least k of these reach, and that at most `most` exceed. At least k must be above `floor`. */
static int32_t cut_among(const int32_t *keys, size_t count, size_t k, size_t most, int32_t floor) {
    vi32 highest = splat(INT32_MIN), lowest = splat(INT32_MAX);
    if (count <= MOST_KEYS_TO_RANK) {
        for (size_t i = 0; i < count; i += LANES) {
            const vi32 own = keys_at(keys, i);
            vi32 below = {0};
            for (size_t j = 0; j < count; j++) below -= own > keys[j];
            highest = max_int(highest, select_int(below > (int32_t)(count - k), splat(INT32_MIN), own));
        }
        return extreme_key(highest, true, IN_FLOAT32);
    }
    for (size_t i = 0; i < count; i += LANES) {
        const vi32 own = keys_at(keys, i);
        highest = max_int(highest, own), lowest = min_int(lowest, select_int(own > floor, own, splat(INT32_MAX)));
    }
    int64_t low = extreme_key(lowest, false, IN_FLOAT32), high = extreme_key(highest, true, IN_FLOAT32);
    while (low < high) {
        const int64_t middle = low + (high - low + 1) / 2;
        const size_t reaching = count_above(keys, count, (int32_t)(middle - 1));
        if (reaching >= k && reaching <= most) return (int32_t)middle;
        low = reaching >= k ? middle : low, high = reaching >= k ? high : middle - 1;
    }
    return (int32_t)low;
}

/* Keeps the best k of the candidates, of which there are more. */
static void keep_best(Selection *selection) {
    int32_t *keys = selection->keys;
    int64_t *positions = selection->positions;
    const size_t count = selection->count, k = selection->k;
    pad_keys(keys, count);
    const int32_t cut = cut_among(keys, count, k, k, INT32_MIN);
    int64_t ties_left = (int64_t)(k - count_above(keys, count, cut));
    for (size_t i = 0, kept = 0; i < count; i++) {
        const int32_t key = keys[i];
        keys[kept] = key, positions[kept] = positions[i];
        kept += (key > cut) | ((key == cut) & (ties_left > 0));
        ties_left -= key == cut;
    }
    selection->count = k, selection->floor = MAX(selection->floor, cut);
}

INLINE void write_ranked_keys(int32_t *keys, const char *elements, size_t count, ItemType type) {
    const size_t size = size_of_item(type);
    if (count < LANES) {
        for (size_t i = 0; i < count; i++) {
            const int32_t bits = size == 2 ? ((const any_int16 *)elements)[i] : ((const any_int32 *)elements)[i];
            const int32_t sizes = size == 2 ? INT16_MAX : INT32_MAX;
            keys[i] = (bits & sizes) > key_of_infinity(type) ? INT32_MAX : bits ^ (sizes & bits >> 31);
        }
        return;
    }
    for (size_t i = 0; i < count - LANES; i += LANES)
        store((char *)(keys + i), (vu32)load_ranked_keys(elements + i * size, splat(0), type));
    store((char *)(keys + count - LANES), (vu32)load_ranked_keys(elements + (count - LANES) * size, splat(0), type));
}

/* Raises the floor by the peaks of a piece's groups, and says whether any key is above it. */
INLINE bool raise_floor(Selection *selection, const int32_t *keys, size_t count, size_t groups, int32_t *peaks) {
    for (size_t group = 0; group < groups; group += WIDE_INNER) {
        vi32 highest[WIDE_INNER / LANES];
        for (int v = 0; v < WIDE_INNER / LANES; v++) highest[v] = splat(INT32_MIN);
        for (size_t i = group; i < count; i += groups)
            for (int v = 0; v < WIDE_INNER / LANES; v++) highest[v] = max_int(highest[v], keys_at(keys, i + v * LANES));
        for (int v = 0; v < WIDE_INNER / LANES; v++) store((char *)(peaks + group + v * LANES), (vu32)highest[v]);
    }
    const size_t k = selection->k, above = count_above(peaks, groups, selection->floor);
    if (above >= k) selection->floor = cut_among(peaks, groups, k, k + k / 8, selection->floor) - 1;
    return above;
}

static void select_from_piece(Selection *selection, const char *elements, size_t count, int64_t position, char *work) {
    int32_t *keys = (int32_t *)work_part(work, DENSE_PART);
    FOR_ITEM_TYPE(selection->type, write_ranked_keys, keys, elements, count);
    for (size_t i = 0; i < SCANNED_AT_ONCE; i += LANES) pad_keys(keys, count + i);
    const size_t groups = (2 * selection->k + WIDE_INNER - 1) / WIDE_INNER * WIDE_INNER;
    int32_t *peaks = (int32_t *)work_part(work, WIDE_PART);
    if (count >= 2 * groups && !raise_floor(selection, keys, count, groups, peaks)) return;
    for (size_t start = 0; start < count; start += SCANNED_AT_ONCE) {
        uint64_t passing = 0;
        UNROLLED for (size_t i = 0; i < SCANNED_AT_ONCE; i += LANES)
            passing |= bits_of_mask(keys_at(keys, start + i) > selection->floor) << i;
        if (!passing) continue;
        size_t found = selection->count;
        for (; passing; passing &= passing - 1, found++) {
            const size_t i = start + (size_t)__builtin_ctzll(passing);
            selection->keys[found] = keys[i], selection->positions[found] = position + (int64_t)i;
        }
        selection->count = found;
        if (found >= 2 * selection->k + SCANNED_AT_ONCE / 2) keep_best(selection);
    }
}

static void select_from(Selection *selection, const char *elements, size_t count, int64_t position, char *work) {
    const size_t piece = MIN(MAX((size_t)SELECTED_PIECE, 64 * selection->k), (size_t)MAX_BUNDLE_ELEMENTS);
    for (size_t done = 0; done < count; done += piece)
        select_from_piece(selection, elements + done * size_of_item(selection->type), MIN(count - done, piece),
                          position + (int64_t)done, work);
}

INLINE void swap_with_spares(Selection *selection) {
    int32_t *keys = selection->keys;
    int64_t *positions = selection->positions;
    selection->keys = selection->spare_keys, selection->positions = selection->spare_positions;
    selection->spare_keys = keys, selection->spare_positions = positions;
}

/* Gives each key its place in the sorted order, by counting those that come before it. No branch depends on them. */
INLINE void rank_keys(int32_t *ranks, const int32_t *keys, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        const vi32 own = keys_at(keys, i);
        vi32 rank = splat((int32_t)i), lanes = lane_numbers();
        size_t j = 0;
        for (; j < i; j++) rank += own > keys[j];
        for (; j < MIN(count, i + LANES); j++, lanes -= 1) rank -= keys[j] > (vi32)((vu32)own + (vu32)(lanes > 0));
        for (; j < count; j++) rank -= keys[j] > own;
        store((char *)(ranks + i), (vu32)rank);
    }
}

INLINE void sort_by_rank(Selection *selection) {
    const int32_t *keys = selection->keys;
    const size_t count = selection->count;
    int32_t ranks[MOST_KEYS_TO_SORT_BY_RANK];
    rank_keys(ranks, keys, count);
    for (size_t i = 0; i < count; i++)
        selection->spare_keys[ranks[i]] = keys[i], selection->spare_positions[ranks[i]] = selection->positions[i];
    swap_with_spares(selection);
}

/* Sorts many candidates by the bytes of their distance below the highest, which keeps ties in their order. */
static void sort_by_radix(Selection *selection) {
    const size_t count = selection->count;
    int32_t high = INT32_MIN, low = INT32_MAX;
    for (size_t i = 0; i < count; i++) high = MAX(high, selection->keys[i]), low = MIN(low, selection->keys[i]);
    for (int shift = 0; shift < 32 && ((uint32_t)high - (uint32_t)low) >> shift; shift += 8) {
        const Selection from = *selection;
        size_t starts[256];
        clear(starts, sizeof starts);
        for (size_t i = 0; i < count; i++) starts[((uint32_t)high - (uint32_t)from.keys[i]) >> shift & 0xFF]++;
        for (size_t digit = 0, start = 0; digit < 256; digit++)
            start += starts[digit], starts[digit] = start - starts[digit];
        for (size_t i = 0; i < count; i++) {
            const size_t to = starts[((uint32_t)high - (uint32_t)from.keys[i]) >> shift & 0xFF]++;
            from.spare_keys[to] = from.keys[i], from.spare_positions[to] = from.positions[i];
        }
        swap_with_spares(selection);
    }
}

/* Writes result number i of a line. */
INLINE void write_chosen(const Selection *to, char *values, char *indices, size_t i, int32_t key, int64_t position) {
    const int32_t sizes = to->type == IN_FLOAT32 ? INT32_MAX : INT16_MAX;
    const int32_t nan = to->type == IN_FLOAT32 ? QUIET_NAN_BITS : to->type == IN_FLOAT16 ? 0x7E00 : 0x7FC0;
    const int32_t bits = key == INT32_MAX ? nan : key ^ (sizes & key >> 31);
    values += (ptrdiff_t)i * to->value_step, indices += (ptrdiff_t)i * to->index_step;
    if (to->type == IN_FLOAT32) *(any_int32 *)values = bits;
    else *(any_int16 *)values = (int16_t)bits;
    if (to->index_type == IN_INT64) *(any_int64 *)indices = position;
    else *(any_int32 *)indices = (int32_t)position;
}

static void write_selected(Selection *selection, char *values, char *indices) {
    if (selection->count > MAX(selection->k + MOST_KEYS_TO_RANK / 2, (size_t)MOST_KEYS_TO_RANK)) keep_best(selection);
    if (selection->count <= MOST_KEYS_TO_SORT_BY_RANK) sort_by_rank(selection);
    else sort_by_radix(selection);
    const Selection sorted = *selection;
    for (size_t i = 0; i < sorted.k; i++)
        write_chosen(&sorted, values, indices, i, sorted.keys[i], sorted.positions[i]);
    selection->count = 0, selection->floor = INT32_MIN;
}

/* Each step goes over all the lines before the next begins, so that no load has to wait for the store before it. */
static void select_from_short_lines(const Selection *given, const Bundle *x, const int64_t *offsets, char *values,
                                    char *indices, char *work) {
    const Selection to = *given;
    const size_t length = x->length, lines = x->outer, size = size_of_item(to.type);
    char *dense = work_part(work, DENSE_PART);
    int32_t *keys = (int32_t *)work_part(work, WIDE_PART), *ranks = (int32_t *)work_part(work, FLOATS_PART);
    uint8_t *sorted = (uint8_t *)dense;
    copy_bundle(x, dense, false);
    FOR_ITEM_TYPE(to.type, write_ranked_keys, keys, dense, lines * length);
    for (size_t start = 0; start < lines * length; start += length) rank_keys(ranks + start, keys + start, length);
    for (size_t start = 0; start < lines * length; start += length)
        for (size_t i = 0; i < length; i++) sorted[start + (size_t)ranks[start + i]] = (uint8_t)i;
    for (size_t line = 0; line < lines; line++, keys += length, sorted += length)
        for (size_t i = 0; i < to.k; i++)
            write_chosen(&to, values + offsets[line] * (int64_t)size,
                         indices + offsets[line] * (int64_t)size_of_item(to.index_type), i, keys[sorted[i]], sorted[i]);
}
