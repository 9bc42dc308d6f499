// Block formats, by the FORMAT_ constants of one row of block_formats.h. Axis 0 lies within a block.
// To encode, a thread takes a whole block. To decode, it takes PACK of its elements.

enum { VALUES = ENCODES ? 1 : 0, DATA = 1 - VALUES, SCALES = 2, GLOBAL_SCALE = 3 };

#define IS_E2M1 (FORMAT_CODES == E2M1_CODES)
#define IS_E4M3 (FORMAT_CODES == E4M3_CODES)
#define E4M3 8, 3, 7, SPECIALS_FN, 0x7E
#define E5M2 8, 2, 15, SPECIALS_IEEE, 0x7B
#define LARGEST_VALUE (IS_E2M1 ? 6.0f : IS_E4M3 ? 448.0f : 57344.0f)

INLINE float global_scale(Launch launch) {
    return as_float(load_item(launch, GLOBAL_SCALE, launch.header->data[GLOBAL_SCALE]).words[0]);
}

INLINE float float8_scale(Launch launch, u32 code) {
    const float scale = decode_minifloat(code, E4M3);
    return FORMAT_SCALING == TIMES_GLOBAL ? scale * global_scale(launch) : scale / global_scale(launch);
}

#if ENCODES
typedef struct {
    float factor, offset;
    u32 code, offset_code;
} Scale;

INLINE Scale power_scale(u32 peak) {
    const u32 ratio = float_bits(as_float(peak) / LARGEST_VALUE);
    const i32 floor = (i32)(peak >> 23) - (i32)(float_bits(LARGEST_VALUE) >> 23) + 127;
    const u32 code = ROUNDS_UP ? (ratio > 1u << 22 ? (ratio + 0x7FFFFF) >> 23 : 0) : floor < 0 ? 0 : floor;
    const Scale scale = {as_float((254 - code) << 23), 0, code, 0};
    return scale;
}

// The factor is a divisor here.
INLINE Scale nvfp4_scale(Launch launch, float peak) {
    const float global = global_scale(launch);
    const float wanted = FORMAT_SCALING == TIMES_GLOBAL ? peak / (6 * global) : global * (peak / 6);
    u32 code = encode_minifloat(wanted, wanted, E4M3, 1, NO_NANS) & 0xFF;
    if (code == 0) code = FORMAT_SCALING == OVER_GLOBAL ? 0x20 : wanted == 0 ? 0x38 : 1;
    const Scale scale = {fmaxf(float8_scale(launch, code), as_float(1)), 0, code, 0};
    return scale;
}

INLINE i32 ordered(i32 bits) { return bits < 0 ? bits ^ 0x7FFFFFFF : bits; }

// It raises the peak to infinity if the block's range overflows.
INLINE Scale half_scale(const u32 *values, u32 *peak) {
    float step = as_float(*peak) / 127, least = 0;
    if (FORMAT_OFFSET_AT) {
        i32 low = ordered((i32)values[0]), high = low;
        EACH(i, PACK) {
            const i32 key = ordered((i32)values[i]);
            low = key < low ? key : low, high = key > high ? key : high;
        }
        least = as_float((u32)ordered(low));
        step = (as_float((u32)ordered(high)) - least) / 15;
        if (!(step < as_float(0x7F800000))) *peak = 0x7F800000;
    } else if (FORMAT_CODES == WHOLE_CODES) {
        u32 first = 0;
        EACH(i, PACK) first = (values[PACK - 1 - i] & ~SIGN) == *peak ? values[PACK - 1 - i] : first;
        step = as_float(first) / -(float)FORMAT_ZERO;
    }
    const float factor = 1 / step;
    const Scale scale = {fabsf(factor) < as_float(0x7F800000) ? factor : 0, least,
                         encode_float16(step, NO_NANS) & 0xFFFF, encode_float16(least, NO_NANS) & 0xFFFF};
    return scale;
}

INLINE u32 encode_element(u32 bits, Scale scale) {
    const float x = as_float(bits);
    if (FORMAT_SCALING == UNSCALED) return IS_E2M1 && (u8)bits > 7 ? bits | 8 : bits;  // as decode_float4 reads it
    if (FORMAT_CODES == INT8_CODES) return (u32)(i32)round_away(x * scale.factor);
    if (FORMAT_CODES == WHOLE_CODES)
        return (u32)fminf((FORMAT_OFFSET_AT ? x - scale.offset : x) * scale.factor + (FORMAT_ZERO + 0.5f), 15.0f);
    const float y = FORMAT_SCALING == POWER_SCALE ? x * scale.factor : x / scale.factor + 0.0f;
    return IS_E2M1   ? encode_float4(y)
           : IS_E4M3 ? encode_minifloat(y, y, E4M3, 1, NO_NANS)
                     : encode_minifloat(y, y, E5M2, 1, NO_NANS);
}

INLINE void put(u32 *words, int byte, int shift, u32 bits) { words[byte / 4] |= bits << (byte % 4 * 8 + shift); }

INLINE void code_block(Launch launch, Index *index) {
    Item inputs[2][PACK];
    u32 values[PACK], words[(FORMAT_BYTES + 3) / 4 + 3] = {0}, peak = 0;
    load_run(launch, VALUES, address_of(launch, VALUES, index), 0, PACK, inputs[1]);
    EACH(i, PACK) {
        values[i] = COMPUTE(launch, inputs, i).words[0];
        peak = FORMAT_SCALING != UNSCALED && (values[i] & ~SIGN) > peak ? values[i] & ~SIGN : peak;
    }
    Scale scale = {0, 0, 0, 0};
    if (FORMAT_SCALING == POWER_SCALE) scale = power_scale(peak);
    if (FORMAT_SCALING == TIMES_GLOBAL || FORMAT_SCALING == OVER_GLOBAL) scale = nvfp4_scale(launch, as_float(peak));
    if (FORMAT_SCALING == HALF_SCALE) scale = half_scale(values, &peak);

    if (peak >= 0x7F800000) {
        scale.code = FORMAT_SCALING == HALF_SCALE ? 0x7E00 : FORMAT_SCALING == POWER_SCALE ? 0xFF : 0x7F;
        scale.offset_code = 0;
    } else if (FORMAT_SCALING == PEAK_ONLY) {
        EACH(word, FORMAT_BYTES / 4) words[word] = peak;
    } else {
        EACH(i, PACK)
            put(words, BYTE_OF_FIELD(FORMAT_LOW_AT, FORMAT_LOW_BITS, FORMAT_LOW_SPAN, i),
                SHIFT_OF_FIELD(FORMAT_LOW_BITS, FORMAT_LOW_SPAN, i),
                encode_element(values[i], scale) & ((1u << FORMAT_LOW_BITS) - 1));
    }
    if (FORMAT_SCALING == HALF_SCALE) put(words, FORMAT_SCALE_AT, 0, scale.code);
    if (FORMAT_OFFSET_AT) put(words, FORMAT_OFFSET_AT, 0, scale.offset_code);
    if (OPERANDS > SCALES) GLOBAL(u8, address_of(launch, SCALES, index)) = (u8)scale.code;

    // The data is a new array, so each block is as aligned as its size allows.
    const u64 block = address_of(launch, DATA, index);
    const int step = access_bytes(FORMAT_BYTES);
    EACH(part, FORMAT_BYTES / step) {
        if (step < 4) words[part * step / 4] >>= part * step % 4 ? 8 * step : 0;
        WRITE_WORDS(GLOBAL, block + part * step, step, words + part * step / 4);
    }
}
#else
#define BLOCK_BYTE(at) ((u32)GLOBAL(const u8, block + (i64)(at) * stride_of(launch, DATA, 0)))
#define GROUP_BYTE(k) BLOCK_BYTE(FORMAT_GROUPS_AT + (k))
#define BLOCK_HALF(at) decode_float16(BLOCK_BYTE(at) | BLOCK_BYTE((at) + 1) << 8, NO_NANS)

// Of element first + i. A pack never straddles a span, so only its first element's place has to be worked out.
INLINE u32 read_field(Launch launch, u64 block, u32 at, u32 bits, u32 span, u32 first, u32 i) {
    const u32 element = span > 1 ? first : first + i;
    const u32 byte = BLOCK_BYTE(BYTE_OF_FIELD(at, bits, span, element) + (span > 1 ? i : 0));
    return byte >> SHIFT_OF_FIELD(bits, span, element) & ((1u << bits) - 1);
}

INLINE float value_of(u32 code) {
    if (FORMAT_CODES == WHOLE_CODES) return (float)((i32)code - FORMAT_ZERO);
    if (FORMAT_CODES == INT8_CODES) return (float)(signed char)code;
    if (FORMAT_SCALING == GGUF_POWER) return decode_float4(code) * 2 + 0.0f;
    return IS_E2M1 ? decode_float4(code) : IS_E4M3 ? decode_minifloat(code, E4M3) : decode_minifloat(code, E5M2);
}

INLINE float block_scale(Launch launch, u64 block, const Index *index) {
    if (FORMAT_SCALING == UNSCALED) return 1;
    if (FORMAT_SCALING == HALF_SCALE) return BLOCK_HALF(FORMAT_SCALE_AT);
    if (FORMAT_SCALING == GGUF_POWER) {  // halved, so that float32 holds the last
        const u32 code = BLOCK_BYTE(FORMAT_SCALE_AT);
        return as_float(code < 2 ? 1u << (21 + code) : (code - 1) << 23);
    }
    const u32 code = GLOBAL(const u8, address_of(launch, SCALES, index));
    return FORMAT_SCALING == POWER_SCALE ? decode_exponent(code) : float8_scale(launch, code);
}

INLINE void code_block(Launch launch, Index *index) {
    const u64 target = address_of(launch, VALUES, index);
    const u32 first = (u32)index[0] / PACK * PACK, group = first / GROUP_ELEMENTS(FORMAT_GROUPING);
    index[0] = 0;
    const u64 block = address_of(launch, DATA, index);
    float scale = block_scale(launch, block, index), offset = FORMAT_OFFSET_AT ? BLOCK_HALF(FORMAT_OFFSET_AT) : 0;
    if (FORMAT_GROUPING) scale *= (float)GROUP_SCALE(FORMAT_GROUPING, GROUP_BYTE, group);
    if (FORMAT_GROUPING && FORMAT_OFFSET_AT)
        offset = -(offset * (float)GROUP_OFFSET(FORMAT_GROUPING, GROUP_BYTE, group));
    Item results[PACK];
    EACH(i, PACK) {
        u32 code = read_field(launch, block, FORMAT_LOW_AT, FORMAT_LOW_BITS, FORMAT_LOW_SPAN, first, i);
#if FORMAT_HIGH_BITS
        code |= read_field(launch, block, FORMAT_HIGH_AT, FORMAT_HIGH_BITS, FORMAT_HIGH_SPAN, first, i)
                << FORMAT_LOW_BITS;
#endif
        const float x = FORMAT_OFFSET_AT ? value_of(code) * scale + offset : value_of(code) * scale;
        const Item value = item_of(FORMAT_SCALING == UNSCALED ? code : encode_float32(x, POSITIVE_NANS), 0);
        results[i] = compute(launch, value).at[0];
    }
    store_run(launch, 0, target, PACK, results);
}
#endif

INLINE void run_blocks(Launch launch) {
    const Index element = ((Index)blockIdx.x * THREADS + threadIdx.x) * PACK;
    if (element >= (Index)launch.header->count) return;
    Index index[RANK];
    split_index(launch, element, index);
    code_block(launch, index);
}

ENTRY_POINT(run_blocks)
