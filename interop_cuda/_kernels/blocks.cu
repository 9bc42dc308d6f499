// Block formats, by the FORMAT_ constants of one row of block_formats.h. Axis 0 lies within a block.
// To encode, a thread takes a whole block. To decode, it takes PACK of its elements.
// Each block's data is aligned to DATA_ALIGNMENT. With STORES_TOGETHER, neighbouring threads' data lies side by side.

// The operands: the plain values, the encoded blocks, any scales that lie apart from those, and a global scale.
enum { VALUES = ENCODES ? 1 : 0, DATA = 1 - VALUES, SCALES = 2, GLOBAL_SCALE = 3 };

#define IS_E2M1 (FORMAT_CODES == E2M1_CODES)
#define IS_E4M3 (FORMAT_CODES == E4M3_CODES)
// For encode_minifloat and decode_minifloat: the width, mantissa bits, bias, special values and largest code.
#define E4M3 8, 3, 7, SPECIALS_FN, 0x7E
#define E5M2 8, 2, 15, SPECIALS_IEEE, 0x7B
#define LARGEST_VALUE (IS_E2M1 ? 6.0f : IS_E4M3 ? 448.0f : 57344.0f)

// Returns the scale of the whole tensor.
INLINE float global_scale(Launch launch) {
    return as_float(load_item(launch, GLOBAL_SCALE, launch.header->data[GLOBAL_SCALE]).words[0]);
}

// Returns the scale of an NVFP4 block, given its e4m3 code.
INLINE float float8_scale(Launch launch, u32 code) {
    const float scale = decode_minifloat(code, E4M3);
    return FORMAT_SCALING == TIMES_GLOBAL ? scale * global_scale(launch) : scale / global_scale(launch);
}

#if ENCODES
// How one block's elements are scaled.
typedef struct {
    float factor, offset;   // an element's code is that of (x - offset) * factor; but see nvfp4_scale
    u32 code, offset_code;  // what is stored for the block's scale and its offset
    float vanishing;        // for NVFP4, the largest magnitude whose quotient is zero, and so has no sign
} Scale;

// Returns the power-of-two scale of an MX block. `peak` is the bits of its largest magnitude.
INLINE Scale power_scale(u32 peak) {
    const u32 ratio = float_bits(as_float(peak) / LARGEST_VALUE);
    const i32 floor = (i32)(peak >> 23) - (i32)(float_bits(LARGEST_VALUE) >> 23) + 127;
    const u32 rounded_up = ratio > 1u << 22 ? (ratio + 0x7FFFFF) >> 23 : 0;
    const u32 rounded_down = floor < 0 ? 0 : floor;
    const u32 code = ROUNDS_UP ? rounded_up : rounded_down;
    const Scale scale = {as_float((254 - code) << 23), 0, code, 0};
    return scale;
}

// Returns the scale of an NVFP4 block. Here an element is multiplied by `offset`, and divided by `factor`. The first is
// a power of two, which brings both sides of the division far enough from the ends of float32 for
// `quotient_by_reciprocal`.
INLINE Scale nvfp4_scale(Launch launch, float peak) {
    const float global = global_scale(launch);
    const float wanted = FORMAT_SCALING == TIMES_GLOBAL ? peak / (6 * global) : global * (peak / 6);
    u32 code = encode_minifloat(wanted, wanted, E4M3, 1, NO_NANS) & 0xFF;
    // A scale must not be zero. In e4m3, 0x20 is 1/8, 0x38 is 1, and 1 is the least positive value.
    if (code == 0) code = FORMAT_SCALING == OVER_GLOBAL ? 0x20 : wanted == 0 ? 0x38 : 1;
    const float divisor = fmaxf(float8_scale(launch, code), as_float(1));
    const float power = divisor < 0x1p-40f ? 0x1p80f : divisor > 0x1p40f ? 0x1p-80f : 1.0f;
    const float nearest = divisor * 0x1p-75f * 0x1p-75f;
    const float vanishing = as_float(float_bits(nearest) - (nearest * 0x1p75f * 0x1p75f > divisor));
    const Scale scale = {divisor * power, power, code, 0, vanishing};
    return scale;
}

// Turns a float's bits into an integer that orders as the float does, or back.
INLINE i32 ordered(i32 bits) { return bits < 0 ? bits ^ 0x7FFFFFFF : bits; }

// Returns the float16 scale and offset of a GGUF block. It raises `peak` to infinity if the block's range overflows.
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

// Returns the code of one element, given its bits.
INLINE u32 encode_element(u32 bits, Scale scale) {
    const float x = as_float(bits);
    if (FORMAT_SCALING == UNSCALED) return IS_E2M1 && (u8)bits > 7 ? bits | 8 : bits;  // as decode_float4 reads it
    if (FORMAT_CODES == INT8_CODES) return (u32)(i32)round_away(x * scale.factor);
    if (FORMAT_CODES == WHOLE_CODES)
        return (u32)fminf((FORMAT_OFFSET_AT ? x - scale.offset : x) * scale.factor + (FORMAT_ZERO + 0.5f), 15.0f);
    if (FORMAT_SCALING != POWER_SCALE)
        return float4_size(quotient_by_reciprocal(x * scale.offset, scale.factor)) | (x < -scale.vanishing ? 8 : 0);
    const float y = x * scale.factor;
    return IS_E2M1   ? float4_size(y) | (bits >> 28 & 8)
           : IS_E4M3 ? encode_minifloat(y, y, E4M3, 1, NO_NANS)
                     : encode_minifloat(y, y, E5M2, 1, NO_NANS);
}

// Sets `bits` in a block's data, `shift` bits above the start of byte number `byte`.
INLINE void put(u32 *words, int byte, int shift, u32 bits) { words[byte / 4] |= bits << (byte % 4 * 8 + shift); }

enum { BLOCK_WORDS = (FORMAT_BYTES + 3) / 4 + 3 };

// Fills `words`, which are zero, with a block's data. A scale that lies apart from them is stored.
INLINE void encode_block(Launch launch, const Index *index, u32 *words) {
    Item inputs[2][PACK];
    u32 values[PACK], peak = 0;
    load_run(launch, VALUES, address_of(launch, VALUES, index), 0, PACK, inputs[1]);
    EACH(i, PACK) {
        values[i] = COMPUTE(launch, inputs, i).words[0];
        peak = FORMAT_SCALING != UNSCALED && (values[i] & ~SIGN) > peak ? values[i] & ~SIGN : peak;
    }
    Scale scale = {0, 0, 0, 0};
    if (FORMAT_SCALING == POWER_SCALE) scale = power_scale(peak);
    if (FORMAT_SCALING == TIMES_GLOBAL || FORMAT_SCALING == OVER_GLOBAL) scale = nvfp4_scale(launch, as_float(peak));
    if (FORMAT_SCALING == HALF_SCALE) scale = half_scale(values, &peak);

    if (peak >= 0x7F800000) {  // a block with an infinity or a NaN gets a NaN for its scale, and zeros for its codes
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
}

// Stores a block's data, `step` bytes at a time. Steps of under 4 bytes shift `words` as they go.
#define WRITE_BLOCK(AT, address, step, words)                                   \
    EACH(part, FORMAT_BYTES / (step)) {                                         \
        if ((step) < 4) words[part * (step) / 4] >>= part * (step) % 4 ? 8 * (step) : 0; \
        WRITE_WORDS(AT, address + part * (step), (step), words + part * (step) / 4); \
    }

// Runs one thread of the encoder. With STORES_TOGETHER, blocks that need more than one store go through shared
// memory, so that the stores of neighbouring threads lie side by side.
INLINE void run_blocks(Launch launch) {
    const Index first = (Index)blockIdx.x * THREADS, count = (Index)(launch.header->count / PACK);
    const int has_block = first + threadIdx.x < count, step = access_bytes(FORMAT_BYTES);
    u32 words[BLOCK_WORDS] = {0};
    Index index[RANK];
    index[0] = 0;
    split_between(launch, first + threadIdx.x, index, 1, RANK);
    if (has_block) encode_block(launch, index, words);
    if (!STORES_TOGETHER || FORMAT_BYTES == step) {
        // The data is a new array, so each block is as aligned as its size allows.
        if (has_block) WRITE_BLOCK(GLOBAL, address_of(launch, DATA, index), step, words)
        return;
    }
    __shared__ uint4 staged[THREADS * FORMAT_BYTES / 16];
    WRITE_BLOCK(POINTED_TO, (u8 *)staged + threadIdx.x * FORMAT_BYTES, step, words)
    __syncthreads();
    const u64 target = launch.header->data[DATA] + (u64)first * FORMAT_BYTES;
    const u32 nbytes = (count - first < THREADS ? (u32)(count - first) : THREADS) * FORMAT_BYTES;
    EACH(round, (FORMAT_BYTES + 15) / 16) {
        const u32 piece = round * THREADS + threadIdx.x;
        if (piece < nbytes / 16) GLOBAL(uint4, target + 16 * piece) = staged[piece];
    }
    const u32 byte = nbytes / 16 * 16 + threadIdx.x;
    if (byte < nbytes) GLOBAL(u8, target + byte) = ((const u8 *)staged)[byte];
}
#else
// These two read one byte of the encoded block at the address `block`.
#define BLOCK_BYTE(at) ((u32)GLOBAL(const u8, block + (i64)(at) * stride_of(launch, DATA, 0)))
#define GROUP_BYTE(k) BLOCK_BYTE(FORMAT_GROUPS_AT + (k))

// Loads `count` bytes into `words`, as many at a time as their alignment allows. `at` is a multiple of `aligned`.
INLINE void read_bytes(Launch launch, u64 block, u32 at, int aligned, int count, u32 *words) {
    const int step = access_bytes(DATA_ALIGNMENT | aligned | count);
    EACH(part, count / step) {
        u32 loaded[4];
        READ_WORDS(GLOBAL, block + (i64)(at + part * step) * stride_of(launch, DATA, 0), step, loaded);
        const int word = part * step / 4, shift = part * step % 4 * 8;
        words[word] = shift ? words[word] | loaded[0] << shift : loaded[0];
        if (step == 8) words[word + 1] = loaded[1];
    }
}

// Returns the float16 at byte `at` of a block.
INLINE float read_half(Launch launch, u64 block, u32 at) {
    u32 code;
    read_bytes(launch, block, at, at, 2, &code);
    return decode_float16(code, NO_NANS);
}

// Adds a bit field of the PACK elements from `first` on to their codes, which are bytes of `codes`, `up` bits up.
INLINE void read_field(Launch launch, u64 block, u32 at, u32 bits, u32 span, u32 first, u32 up, u32 *codes) {
    const u32 mask = (1u << bits) - 1, shift = SHIFT_OF_FIELD(bits, span, first);
    const int count = span > 1 ? PACK : (PACK * bits + 7) / 8;
    u32 words[2];
    read_bytes(launch, block, BYTE_OF_FIELD(at, bits, span, first), at, count, words);
    if (span > 1 || bits == 8) {  // a byte for each element, since a pack never straddles a span
        EACH(word, (PACK + 3) / 4) codes[word] |= (words[word] >> shift & mask * 0x01010101) << up;
    } else {
        EACH(i, PACK) codes[i / 4] |= (words[0] >> shift >> i * bits & mask) << up << i % 4 * 8;
    }
}

// Looks a code up in 16 signed bytes, which are constants in registers.
INLINE float nonlinear_value(u32 code) {
    const int values[] = {NONLINEAR_VALUES};
    u32 words[4] = {0, 0, 0, 0};
    EACH(i, 16) words[i / 4] |= (u32)(values[i] & 0xFF) << i % 4 * 8;
    const u32 low = __byte_perm(words[0], words[1], code & 7), high = __byte_perm(words[2], words[3], code & 7);
    return (float)(signed char)(code & 8 ? high : low);
}

// Returns the value of the code in byte number `byte` of `codes`.
INLINE float value_of(u32 codes, int byte) {
    const u32 code = codes >> 8 * byte & 0xFF;
    if (FORMAT_CODES == WHOLE_CODES)  // as the low byte of 2^23, which takes no conversion
        return as_float(__byte_perm(codes, 0x4B000000, 0x7440 + byte)) - (0x1p23f + FORMAT_ZERO);
    if (FORMAT_CODES == INT8_CODES) return (float)(signed char)code;
    if (FORMAT_CODES == NONLINEAR_CODES) return nonlinear_value(code);
    if (!IS_E2M1) return IS_E4M3 ? decode_minifloat(code, E4M3) : decode_minifloat(code, E5M2);
    const float tiny = as_float((u32)((i32)(code << 28) >> 6) & 0x81C00000);  // the value times 2^-126
    return FORMAT_SCALING == GGUF_POWER ? fmaf(tiny, 0x1p127f, 0) : tiny * 0x1p126f;
}

// Returns the scale of the block at the address `block`, whose index is `index`.
INLINE float block_scale(Launch launch, u64 block, const Index *index) {
    if (FORMAT_SCALING == UNSCALED) return 1;
    if (FORMAT_SCALING == HALF_SCALE) return read_half(launch, block, FORMAT_SCALE_AT);
    if (FORMAT_SCALING == GGUF_POWER) {  // halved, so that float32 holds the last
        const u32 code = BLOCK_BYTE(FORMAT_SCALE_AT);
        return as_float(code < 2 ? 1u << (21 + code) : (code - 1) << 23);
    }
    const u32 code = GLOBAL(const u8, address_of(launch, SCALES, index));
    return FORMAT_SCALING == POWER_SCALE ? decode_exponent(code) : float8_scale(launch, code);
}

// Runs one thread of the decoder.
INLINE void run_blocks(Launch launch) {
    const Index element = ((Index)blockIdx.x * THREADS + threadIdx.x) * PACK;
    if (element >= (Index)launch.header->count) return;
    Index index[RANK];
    index[0] = element % FORMAT_ELEMENTS;
    split_between(launch, element / FORMAT_ELEMENTS, index, 1, RANK);
    const u64 target = address_of(launch, VALUES, index);
    const u32 first = (u32)index[0] / PACK * PACK, group = first / GROUP_ELEMENTS(FORMAT_GROUPING);
    index[0] = 0;
    const u64 block = address_of(launch, DATA, index);
    float scale = block_scale(launch, block, index);
    float offset = FORMAT_OFFSET_AT ? read_half(launch, block, FORMAT_OFFSET_AT) : 0;
    if (FORMAT_GROUPING) scale *= (float)GROUP_SCALE(FORMAT_GROUPING, GROUP_BYTE, group);
    if (FORMAT_GROUPING && FORMAT_OFFSET_AT)
        offset = -(offset * (float)GROUP_OFFSET(FORMAT_GROUPING, GROUP_BYTE, group));
    u32 codes[2] = {0, 0};
    read_field(launch, block, FORMAT_LOW_AT, FORMAT_LOW_BITS, FORMAT_LOW_SPAN, first, 0, codes);
#if FORMAT_HIGH_BITS
    read_field(launch, block, FORMAT_HIGH_AT, FORMAT_HIGH_BITS, FORMAT_HIGH_SPAN, first, FORMAT_LOW_BITS, codes);
#endif
    Item results[PACK];
    EACH(i, PACK) {
        const float scaled = value_of(codes[i / 4], i % 4) * scale, x = FORMAT_OFFSET_AT ? scaled + offset : scaled;
        const u32 bits = FORMAT_SCALING == UNSCALED ? codes[i / 4] >> i % 4 * 8 & 0xFF : float_bits(x);
        results[i] = compute(launch, item_of(bits, 0)).at[0];
    }
    store_run(launch, 0, target, PACK, results);
}
#endif

ENTRY_POINT(run_blocks)
