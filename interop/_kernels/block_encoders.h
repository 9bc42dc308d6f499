/* Encodes a Chunk of any format of block_formats.h that can be written.
 *
 * First each block's extremes are found. Then the scales are chosen for LANES blocks at a time, one in each lane. Last,
 * the elements are scaled, rounded to codes and packed. */

/* What the encoder works out for each block of a chunk. */
typedef struct {
    int32_t peaks[MAX_GROUPS];        /* the bits of the largest magnitude */
    int32_t scale_codes[MAX_GROUPS];  /* the scale, as the format stores it */
    int32_t offset_codes[MAX_GROUPS]; /* the offset, as the format stores it */
    float factors[MAX_GROUPS];        /* what an element is multiplied by; for NVFP4, divided by */
    float offsets[MAX_GROUPS];        /* what is first subtracted from it */
} BlockScales;

/* Load and store LANES 32-bit numbers of an array, from index `first` on. */
INLINE vi32 load_at(const void *numbers, int first) { return (vi32)load((const char *)numbers + 4 * first); }
INLINE void store_at(void *numbers, int first, vi32 x) { store((char *)numbers + 4 * first, (vu32)x); }

/* Reduces a vector for each block, in `lanes`, to that block's greatest lane, in `results`. Joining the even lanes of
 * two vectors with their odd ones halves the lanes that each block takes up, until it takes one. */
INLINE void keep_greatest_lanes(void *results, int32_t *lanes, int blocks) {
    UNROLLED for (int left = LANES / 2; left > 0; left /= 2) {
        for (int i = 0; i < blocks * left; i += LANES) {
            const char *pair = (const char *)(lanes + 2 * i);
            store_at(lanes, i, max_int(half_of_int64(pair, false), half_of_int64(pair, true)));
        }
    }
    memcpy(results, lanes, 4 * (size_t)blocks);
}

/* Finds each block's greatest `key`. That is a formula in x, which holds the bits of block b's elements from i on. */
#define FIND_GREATEST(results, key)                                        \
    do {                                                                   \
        int32_t lanes[MAX_GROUPS * LANES];                                 \
        UNROLLED_IF_WIDE for (int b = 0; b < CHUNK / f.elements; b++) {    \
            vi32 greatest = {0};                                           \
            for (int i = 0; i < f.elements; i += LANES) {                  \
                const vi32 x = load_at(chunk->values, b * f.elements + i); \
                greatest = i ? max_int(greatest, key) : (key);             \
            }                                                              \
            store_at(lanes, b * LANES, greatest);                          \
        }                                                                  \
        keep_greatest_lanes(results, lanes, CHUNK / f.elements);           \
    } while (0)

/* Turns a float's bits into an integer that orders as the float does. It is its own inverse. */
INLINE vi32 order_key(vi32 bits) { return bits ^ (bits >> 31 & MAGNITUDE_BITS); }

/* Returns the largest finite value of E2M1_CODES, E4M3_CODES or E5M2_CODES. */
INLINE float largest_of_codes(Codes codes) { return codes == E2M1_CODES ? 6 : codes == E4M3_CODES ? 448 : 57344; }

/* Chooses the MX scales of the LANES blocks from `b` on. By default a scale gives the peak the exponent of the largest
 * code, which may clip it. With `rounds_up` it is the lowest power of two that clips nothing. */
INLINE void choose_powers(BlockScales *s, const Chunk *chunk, BlockFormat f, int b) {
    const vi32 peaks = load_at(s->peaks, b), ratios = (vi32)((vf32)peaks / largest_of_codes(f.codes));
    const vi32 floors = (peaks >> 23) - ((vi32)splat_float(largest_of_codes(f.codes)) >> 23) + 127;
    const vi32 ceilings = (vi32)(((vu32)ratios + 0x7FFFFF) >> 23) & (ratios > 1 << 22);
    const vi32 codes = min_int(max_int(chunk->rounds_up ? ceilings : floors, splat(0)), splat(253));
    store_at(s->scale_codes, b, codes);
    store_at(s->factors, b, (254 - codes) << 23); /* the scale's reciprocal */
}

/* Chooses the NVFP4 scales of the LANES blocks from `b` on. The two writers of NVFP4 round in different places, and
 * replace a scale of zero differently. */
INLINE void choose_float8_scales(BlockScales *s, const Chunk *chunk, BlockFormat f, int b) {
    const vf32 peaks = (vf32)load_at(s->peaks, b);
    enum { E4M3_ONE = 0x38, E4M3_EIGHTH = 0x20 };
    const float global = chunk->global_scale;
    vi32 codes;
    if (f.scaling == TIMES_GLOBAL) {
        const vf32 wanted = peaks / (6 * global);
        codes = select_int(wanted == 0, splat(E4M3_ONE), max_int(encode_saturating(wanted, E4M3, 8), splat(1)));
    } else {
        codes = encode_saturating(global * (peaks / 6), E4M3, 8);
        codes |= (codes == 0) & E4M3_EIGHTH;
    }
    const vf32 scales = decode_minifloat(codes, E4M3, 8);
    store_at(s->scale_codes, b, codes);
    store_at(s->factors, b, max_int((vi32)(f.scaling == TIMES_GLOBAL ? scales * global : scales / global), splat(1)));
}

/* Chooses GGUF's float16 scales, and any offsets, of the LANES blocks from `b` on. `extras` is as choose_scales()
 * leaves it. */
INLINE void choose_half_scales(BlockScales *s, const int32_t *extras, BlockFormat f, int b) {
    vf32 scales = (vf32)load_at(s->peaks, b) / 127;
    if (f.offset_at) {
        const vf32 least = (vf32)order_key(~load_at(s->offsets, b));
        scales = ((vf32)order_key(load_at(extras, b)) - least) / 15;
        store_at(s->offsets, b, (vi32)least);
        store_at(s->offset_codes, b, encode_minifloat(least, FLOAT16, 16));
        store_at(s->peaks, b, max_int(load_at(s->peaks, b), (vi32)magnitude(scales))); /* the range may overflow */
    } else if (f.codes == WHOLE_CODES) {
        scales = (vf32)((vu32)load_at(s->peaks, b) | (vu32)load_at(extras, b) << 31) / (float)-f.zero;
    }
    const vf32 factors = 1 / scales;
    store_at(s->scale_codes, b, encode_minifloat(scales, FLOAT16, 16));
    store_at(s->factors, b, (vi32)factors & is_finite(factors));
}

/* Fills `s` for every block of a chunk. */
INLINE void choose_scales(BlockScales *s, const Chunk *chunk, BlockFormat f) {
    int32_t extras[MAX_GROUPS];
    FIND_GREATEST(s->peaks, x & MAGNITUDE_BITS);
    if (f.offset_at) {
        /* The keys of the greatest and, inverted, of the least element. */
        FIND_GREATEST(extras, order_key(x));
        FIND_GREATEST(s->offsets, ~order_key(x));
    } else if (f.codes == WHOLE_CODES) {
        /* The first element that reaches the peak has the greatest key, whose lowest bit is that element's sign. */
        FIND_GREATEST(extras,
                      ((x & MAGNITUDE_BITS) == s->peaks[b]) & ((f.elements - i - lane_numbers()) * 2 - (x >> 31)));
    }
    for (int b = 0; b < CHUNK / f.elements; b += LANES)
        if (f.scaling == POWER_SCALE) choose_powers(s, chunk, f, b);
        else if (f.scaling == HALF_SCALE) choose_half_scales(s, extras, f, b);
        else if (f.scaling != PEAK_ONLY) choose_float8_scales(s, chunk, f, b);
}

/* Returns the codes of LANES elements of block `b`. */
INLINE vi32 encode_elements(vf32 x, const BlockScales *s, BlockFormat f, unsigned b) {
    if (f.scaling == POWER_SCALE) return encode_saturating(x * s->factors[b], format_of_codes(f.codes), f.low.bits);
    if (f.scaling != HALF_SCALE) return encode_saturating(x / s->factors[b] + 0.0f, E2M1, 4); /* adding makes -0 +0 */
    if (f.codes == INT8_CODES) return nearest_int(round_away(x * s->factors[b])) & 0xFF;
    const vf32 shifted = (f.offset_at ? x - s->offsets[b] : x) * s->factors[b] + ((float)f.zero + 0.5f);
    return min_int(nearest_int(round_to_zero(shifted)), splat(15)) & 15;
}

/* Packs the low nibbles of CHUNK bytes two to a byte, the first one lowest. */
INLINE void pack_nibbles(char *restrict to, const char *restrict from) {
    for (size_t i = 0; i < CHUNK / 2; i++) {
        const uint16_t pair = ((const any_uint16 *)from)[i] & 0x0F0F;
        to[i] = (char)(pair | pair >> 4);
    }
}

/* Writes block `b` in GGUF's layout: its scale, any offset, and its `codes`, which come one to a byte. */
INLINE void write_gguf_block(char *block, const char *codes, const BlockScales *s, BlockFormat f, int b) {
    *(any_uint16 *)(block + f.scale_at) = (uint16_t)s->scale_codes[b];
    if (f.offset_at) *(any_uint16 *)(block + f.offset_at) = (uint16_t)s->offset_codes[b];
    if (f.low.bits == 8) memcpy(block + f.low.at, codes, (size_t)f.elements);
    else *(any_vbytes16 *)(block + f.low.at) = *(const any_vbytes16 *)codes | *(const any_vbytes16 *)(codes + 16) << 4;
}

/* Gives each block that holds a NaN or an infinity a NaN for its scale, and zeros for all else. */
INLINE void mark_nonfinite_blocks(const Chunk *chunk, const BlockScales *s, BlockFormat f) {
    enum { FLOAT16_NAN = 0x7E00, E8M0_NAN = 0xFF, E4M3_NAN = 0x7F };
    vi32 nonfinite = {0};
    for (int b = 0; b < CHUNK / f.elements; b += LANES) nonfinite |= load_at(s->peaks, b) >= INFINITY_BITS;
    if (!UNLIKELY(any(nonfinite))) return;
    for (int b = 0; b < CHUNK / f.elements; b++) {
        if (s->peaks[b] < INFINITY_BITS) continue;
        char *block = memset(chunk->data + b * f.bytes, 0, (size_t)f.bytes);
        if (f.scaling == HALF_SCALE) *(any_uint16 *)(block + f.scale_at) = FLOAT16_NAN;
        else if (f.scaling != PEAK_ONLY) chunk->scales[b] = f.scaling == POWER_SCALE ? (char)E8M0_NAN : E4M3_NAN;
    }
}

/* Fills a chunk's data and scales from its values. */
INLINE void encode_chunk(const Chunk *given, BlockFormat f) {
    const Chunk chunk = *given;
    char codes[CHUNK];
    BlockScales s;
    if (!f.encodes) return;
    if (f.scaling == UNSCALED) {
        if (f.codes == E2M1_CODES) { /* any bit of a float4's high nibble is a minus sign */
            const uint8_t *values = (const uint8_t *)chunk.values;
            for (int i = 0; i < CHUNK; i++) codes[i] = (char)(values[i] | (values[i] > 7 ? 8 : 0));
        }
        pack_nibbles(chunk.data, f.codes == E2M1_CODES ? codes : chunk.values);
        return;
    }
    choose_scales(&s, &chunk, f);
    if (f.scaling == PEAK_ONLY) {
        for (int k = 0; k < CHUNK / f.elements * f.bytes / 4; k++)
            ((any_int32 *)chunk.data)[k] = s.peaks[k / (f.bytes / 4)];
        mark_nonfinite_blocks(&chunk, &s, f);
        return;
    }
    for (unsigned i = 0; i < CHUNK; i += STEP) {
        for (unsigned k = 0; k < 2 * STEP; k += 64) __builtin_prefetch((const void *)(chunk.ahead + 2 * i + k));
        const Floats x = load_float32(chunk.values + 4 * i);
        store_bytes((f.bytes == f.elements ? chunk.data : codes) + i,
                    FLOATS(encode_elements(x.v[k], &s, f, (i + k * LANES) / (unsigned)f.elements)));
    }
    if (f.low.bits == 4 && f.low.span == 1) pack_nibbles(chunk.data, codes);
    for (int b = 0; b < CHUNK / f.elements; b++)
        if (f.scaling == HALF_SCALE) write_gguf_block(chunk.data + b * f.bytes, codes + b * f.elements, &s, f, b);
        else chunk.scales[b] = (char)s.scale_codes[b];
    mark_nonfinite_blocks(&chunk, &s, f);
}
