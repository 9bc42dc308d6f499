/* Decodes a Chunk of any format of block_formats.h. Each function is built once for each format, with `f` as a
 * constant, so the conditions on `f` cost nothing. */

enum { MAX_GROUPS = CHUNK / 16 }; /* in a chunk, since no scaled block or group is shorter than 16 */

static const float nonlinear_values[] = {NONLINEAR_VALUES};

/* A chunk's scales and offsets: one for each block, or for each group where the format has groups. */
typedef struct {
    float scales[MAX_GROUPS], offsets[MAX_GROUPS];
} Coefficients;

/* Returns the float format of E2M1_CODES, E4M3_CODES or E5M2_CODES. */
INLINE FloatFormat format_of_codes(Codes codes) {
    return codes == E2M1_CODES ? E2M1 : codes == E4M3_CODES ? E4M3 : E5M2;
}

/* Gives each of `count` nibbles a byte of its own, the low one first. */
INLINE void unpack_nibbles(char *restrict to, const char *restrict from, size_t count) {
    for (size_t i = 0; i < count / 2; i++)
        ((any_uint16 *)to)[i] = (uint16_t)(((uint8_t)from[i] | (uint8_t)from[i] << 4) & 0x0F0F);
}

/* Widens one float16 of each block of a chunk. `first` points to the first block's. */
INLINE void read_halves(float *to, const char *first, BlockFormat f) {
    uint16_t codes[MAX_GROUPS] = {0};
    for (int b = 0; b < CHUNK / f.elements; b++) codes[b] = *(const any_uint16 *)(first + b * f.bytes);
    for (int b = 0; b < CHUNK / f.elements; b += LANES)
        store((char *)(to + b), (vu32)widen_float16((char *)(codes + b)));
}

/* Reads the scale of each block, and its offset if the format has one. */
INLINE void read_block_scales(Coefficients *c, const Chunk *chunk, BlockFormat f) {
    const int blocks = CHUNK / f.elements;
    if (f.scaling == HALF_SCALE) {
        read_halves(c->scales, chunk->data + f.scale_at, f);
        if (f.offset_at) read_halves(c->offsets, chunk->data + f.offset_at, f);
    } else if (f.scaling == GGUF_POWER) {
        /* The scale is halved, so that float32 holds the last one, and code_values() doubles the codes' values.
         * That makes it 2^(code - 128), which is subnormal for the codes 0 and 1. */
        for (int b = 0; b < blocks; b++) {
            const uint32_t code = (uint8_t)chunk->data[b * f.bytes + f.scale_at];
            memcpy(c->scales + b, &(uint32_t){code < 2 ? 1u << (21 + code) : (code - 1) << 23}, sizeof(float));
        }
    } else {
        for (int b = 0; b < blocks; b += LANES) {
            const vi32 codes = widen_uint8(chunk->scales + b);
            vf32 scales = f.scaling == POWER_SCALE ? (vf32)decode_exponent(codes) : decode_minifloat(codes, E4M3, 8);
            if (f.scaling == TIMES_GLOBAL) scales *= chunk->global_scale;
            if (f.scaling == OVER_GLOBAL) scales /= chunk->global_scale;
            store((char *)(c->scales + b), (vu32)scales);
        }
    }
}

/* Reads the scale and any offset of each group: its block's, times the group's whole number. */
INLINE void read_group_scales(Coefficients *c, const Chunk *chunk, BlockFormat f) {
    const int groups = f.elements / GROUP_ELEMENTS(f.grouping);
    Coefficients of_blocks;
    read_block_scales(&of_blocks, chunk, f);
    for (int b = 0; b < CHUNK / f.elements; b++) {
        const uint8_t *bytes = (const uint8_t *)chunk->data + b * f.bytes + f.groups_at;
#define GROUP_BYTE(k) bytes[k]
        UNROLLED for (int j = 0; j < groups; j++) {
            c->scales[b * groups + j] = of_blocks.scales[b] * (float)GROUP_SCALE(f.grouping, GROUP_BYTE, j);
            if (f.offset_at)
                c->offsets[b * groups + j] = of_blocks.offsets[b] * (float)GROUP_OFFSET(f.grouping, GROUP_BYTE, j);
        }
    }
}

/* Returns one BitField of the LANES elements of a block from `i` on. */
INLINE vi32 read_field(const char *block, BitField field, unsigned i) {
    if (field.bits == 1 && field.span == 1)
        return splat(*(const any_int32 *)(block + field.at) >> i) >> lane_numbers() & 1;
    const unsigned bits = (unsigned)field.bits, span = (unsigned)field.span;
    return widen_uint8(block + BYTE_OF_FIELD((unsigned)field.at, bits, span, i)) >> (int)SHIFT_OF_FIELD(bits, span, i) &
           ((1 << bits) - 1);
}

/* Returns what the LANES codes from `element` on stand for, before scaling. `unpacked` has the chunk's codes, one to a
 * byte, if they were packed in pairs. */
INLINE vf32 code_values(const Chunk *chunk, const char *unpacked, BlockFormat f, unsigned element) {
    const char *block = chunk->data + element / (unsigned)f.elements * (unsigned)f.bytes;
    const unsigned i = element % (unsigned)f.elements;
    if (f.codes == INT8_CODES) return to_float(widen_int8(block + f.low.at + i));
    vi32 codes = f.low.span == 1 ? widen_uint8(unpacked + element) : read_field(block, f.low, i);
    if (f.high.bits) codes |= read_field(block, f.high, i) << f.low.bits;
    if (f.codes == WHOLE_CODES) return to_float(codes - f.zero);
    if (f.codes == NONLINEAR_CODES) return look_up_16(nonlinear_values, codes);
    if (f.scaling == GGUF_POWER) return fused(decode_float4(codes), splat_float(2), splat_float(0)); /* -0 gives +0 */
    return decode_float4(codes);
}

/* Fills a chunk's values from its data and its scales. */
INLINE void decode_chunk(const Chunk *given, BlockFormat f) {
    const Chunk chunk = *given;
    const unsigned group = (unsigned)(f.grouping ? GROUP_ELEMENTS(f.grouping) : f.elements);
    const bool is_fp8 = f.codes == E4M3_CODES || f.codes == E5M2_CODES;
    char unpacked[CHUNK];
    Coefficients c;
    if (f.scaling == PEAK_ONLY) return;
    if (f.low.bits == 4 && f.low.span == 1)
        unpack_nibbles(f.scaling == UNSCALED ? chunk.values : unpacked, chunk.data, CHUNK);
    if (f.scaling == UNSCALED) return;
    if (f.grouping) read_group_scales(&c, &chunk, f);
    else read_block_scales(&c, &chunk, f);
    for (unsigned half = 0; half < CHUNK; half += CHUNK / 2)
        UNROLLED_IF_WIDE for (unsigned step = 0; step < CHUNK / 2; step += STEP) {
            const unsigned i = half + step;
            Floats x = is_fp8 ? load_float8(chunk.data + i, format_of_codes(f.codes))
                              : FLOATS(code_values(&chunk, unpacked, f, i + k * LANES));
            EACH(k) {
                const unsigned j = (i + k * LANES) / group;
                x.v[k] *= c.scales[j];
                if (f.offset_at) x.v[k] = f.grouping ? x.v[k] - c.offsets[j] : x.v[k] + c.offsets[j];
            }
            store_float32(chunk.values + 4 * i, positive_nans(x));
        }
}
