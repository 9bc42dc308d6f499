/* Decodes a chunk of any format of block_formats.h. Each function is built once for each format, as a constant. */

enum { MAX_GROUPS = CHUNK / 16 };

static const float nonlinear_values[] = {NONLINEAR_VALUES};

/* One for each block, or for each of its groups. */
typedef struct {
    float scales[MAX_GROUPS], offsets[MAX_GROUPS];
} Coefficients;

INLINE FloatFormat format_of_codes(Codes codes) {
    return codes == E2M1_CODES ? E2M1 : codes == E4M3_CODES ? E4M3 : E5M2;
}

INLINE void unpack_nibbles(char *restrict to, const char *restrict from, size_t count) {
    for (size_t i = 0; i < count / 2; i++)
        ((any_uint16 *)to)[i] = (uint16_t)(((uint8_t)from[i] | (uint8_t)from[i] << 4) & 0x0F0F);
}

INLINE void read_halves(float *to, const char *first, BlockFormat f) {
    uint16_t codes[MAX_GROUPS] = {0};
    for (int b = 0; b < CHUNK / f.elements; b++) codes[b] = *(const any_uint16 *)(first + b * f.bytes);
    for (int b = 0; b < CHUNK / f.elements; b += LANES)
        store((char *)(to + b), (vu32)widen_float16((char *)(codes + b)));
}

INLINE void read_block_scales(Coefficients *c, const Chunk *chunk, BlockFormat f) {
    const int blocks = CHUNK / f.elements;
    if (f.scaling == HALF_SCALE) {
        read_halves(c->scales, chunk->data + f.scale_at, f);
        if (f.offset_at) read_halves(c->offsets, chunk->data + f.offset_at, f);
    } else if (f.scaling == GGUF_POWER) {
        /* Halved, so that float32 holds the last. The codes' values are doubled. */
        for (int b = 0; b < blocks; b++) {
            const uint32_t code = (uint8_t)chunk->data[b * f.bytes + f.scale_at];
            memcpy(c->scales + b, &(uint32_t){code < 2 ? 1u << (21 + code) : (code - 1) << 23}, sizeof(float));
        }
    } else {
        for (int b = 0; b < blocks; b += LANES) {
            const vi32 codes = widen_uint8(chunk->scales + b);
            const vf32 scales =
                f.scaling == POWER_SCALE ? (vf32)decode_exponent(codes) : decode_minifloat(codes, E4M3, 8);
            store((char *)(c->scales + b), (vu32)(f.scaling == TIMES_GLOBAL  ? scales * chunk->global_scale
                                                  : f.scaling == OVER_GLOBAL ? scales / chunk->global_scale
                                                                             : scales));
        }
    }
}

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

/* Of the LANES elements from `i` on. */
INLINE vi32 read_field(const char *block, BitField field, unsigned i) {
    if (field.bits == 1 && field.span == 1)
        return splat(*(const any_int32 *)(block + field.at) >> i) >> lane_numbers() & 1;
    const unsigned bits = (unsigned)field.bits, span = (unsigned)field.span;
    return widen_uint8(block + BYTE_OF_FIELD((unsigned)field.at, bits, span, i)) >> (int)SHIFT_OF_FIELD(bits, span, i) &
           ((1 << bits) - 1);
}

INLINE vf32 code_values(const Chunk *chunk, const char *unpacked, BlockFormat f, unsigned element) {
    const char *block = chunk->data + element / (unsigned)f.elements * (unsigned)f.bytes;
    const unsigned i = element % (unsigned)f.elements;
    if (f.codes == INT8_CODES) return to_float(widen_int8(block + f.low.at + i));
    vi32 codes = f.low.span == 1 ? widen_uint8(unpacked + element) : read_field(block, f.low, i);
    if (f.high.bits) codes |= read_field(block, f.high, i) << f.low.bits;
    if (f.codes == WHOLE_CODES) return to_float(codes - f.zero);
    if (f.codes == NONLINEAR_CODES) return look_up_16(nonlinear_values, codes);
    return f.scaling == GGUF_POWER ? fused(decode_float4(codes), splat_float(2), splat_float(0)) : decode_float4(codes);
}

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
