/* Every packed and block-scaled format, as data. The CPU's kernels and the GPU's both follow this one table.
 *
 * A format cuts an array into blocks of a fixed number of elements. Each element is stored as a code of a few bits, and
 * its value is what that code stands for, times the block's scale, plus the block's offset if it has one. The K-quants
 * cut a block further into groups, each of which has whole numbers that multiply the block's scale and offset.
 *
 * NVRTC compiles this file as C++, where it must not expand the initialisers in BLOCK_FORMATS. */
#ifndef INTEROP_BLOCK_FORMATS_H
#define INTEROP_BLOCK_FORMATS_H

/* What number a code stands for. */
typedef enum {
    WHOLE_CODES,     /* an unsigned integer, less the format's `zero` */
    INT8_CODES,      /* a signed byte */
    E2M1_CODES,      /* a float4_e2m1fn */
    E4M3_CODES,      /* a float8_e4m3fn */
    E5M2_CODES,      /* a float8_e5m2 */
    NONLINEAR_CODES, /* 4-bit indices into NONLINEAR_VALUES */
} Codes;

/* The 16 values of GGUF's IQ4 formats. */
#define NONLINEAR_VALUES -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113

/* What a block's scale is, and where it is stored. */
typedef enum {
    UNSCALED,     /* none: the values are 4-bit codes already, one to a byte, and are only packed */
    POWER_SCALE,  /* an e8m0 byte, in an array of its own */
    TIMES_GLOBAL, /* an e4m3 byte in an array of its own, times the whole tensor's scale */
    OVER_GLOBAL,  /* the same, but divided by the whole tensor's scale */
    HALF_SCALE,   /* a float16 in the block */
    GGUF_POWER,   /* an e8m0 byte in the block, whose last code is 2^128. No element is -0. */
    PEAK_ONLY,    /* the first pass for a global scale: each float32 of a block is its largest magnitude, if finite */
} Scaling;

/* How a K-quant stores the whole numbers that multiply its scale and its offset for each group of elements. */
typedef enum {
    NO_GROUPS,      /* not a K-quant */
    NIBBLE_GROUPS,  /* 16 bytes: the scale's in the low nibble, and the offset's in the high one */
    SIX_BIT_GROUPS, /* 16 scales less 32: their low nibbles in 8 bytes, then their top bits in 4 */
    SIX_BIT_PAIRS,  /* 8 scales and 8 offsets, in 12 bytes */
    BYTE_GROUPS,    /* 16 int8 scales */
    SIX_BIT_EIGHTS, /* 8 scales less 32: their top bits in 2 bytes, then their low nibbles in 4 */
} Grouping;

/* Where some bits of every element's code lie in a block. A run of `span` elements takes the lowest bits of `span`
 * bytes, and the next run takes the bits above those, until the bytes are full. With 4 bits and a span of 16:
 *
 *                 byte at   at + 1   ...   at + 15
 *   low nibble    code 0    code 1   ...   code 15
 *   high nibble   code 16   code 17  ...   code 31
 */
typedef struct {
    int at;   /* the field's first byte in the block */
    int bits; /* for each element; 0 if the format has no such field */
    int span; /* how many consecutive elements lie in consecutive bytes */
} BitField;

/* One format. A field that its entry in BLOCK_FORMATS leaves out is 0. */
typedef struct {
    const char *name;
    int elements;      /* in a block */
    int bytes;         /* in a block, without a scale that lies in an array of its own */
    int encodes;       /* 1 if the format can be written, and not only read */
    Codes codes;       /* what a code stands for */
    BitField low;      /* a code's low bits */
    BitField high;     /* its remaining bits, where those lie apart */
    int zero;          /* the code of 0, for WHOLE_CODES */
    Scaling scaling;   /* the kind of scale */
    int scale_at;      /* the scale's first byte, where it lies in the block */
    int offset_at;     /* the first byte of a float16 offset, or 0 for none. With groups, it is subtracted. */
    Grouping grouping; /* how the groups' whole numbers are stored */
    int groups_at;     /* their first byte */
} BlockFormat;

/* Calls FORMAT(name, initialisers of a BlockFormat...) for each format. */
/* clang-format off */
#define BLOCK_FORMATS(FORMAT) \
    /* value = code: int4 or uint4, two to a byte */ \
    FORMAT(nibble_pair, .elements = 2, .bytes = 1, .encodes = 1, .codes = WHOLE_CODES, \
           .low = {.at = 0, .bits = 4, .span = 1}, .scaling = UNSCALED) \
    /* value = code: the same bytes, taken 16 at a time */ \
    FORMAT(nibbles, .elements = 32, .bytes = 16, .encodes = 1, .codes = WHOLE_CODES, \
           .low = {.at = 0, .bits = 4, .span = 1}, .scaling = UNSCALED) \
    /* value = e2m1(code), two to a byte */ \
    FORMAT(float4_pair, .elements = 2, .bytes = 1, .encodes = 1, .codes = E2M1_CODES, \
           .low = {.at = 0, .bits = 4, .span = 1}, .scaling = UNSCALED) \
    /* value = e2m1(code): the same bytes, taken 16 at a time */ \
    FORMAT(float4s, .elements = 32, .bytes = 16, .encodes = 1, .codes = E2M1_CODES, \
           .low = {.at = 0, .bits = 4, .span = 1}, .scaling = UNSCALED) \
    \
    /* value = e2m1(code) * 2^(scale - 127) */ \
    FORMAT(mxfp4, .elements = 32, .bytes = 16, .encodes = 1, .codes = E2M1_CODES, \
           .low = {.at = 0, .bits = 4, .span = 1}, .scaling = POWER_SCALE) \
    /* value = e4m3(code) * 2^(scale - 127) */ \
    FORMAT(mxfp8_e4m3, .elements = 32, .bytes = 32, .encodes = 1, .codes = E4M3_CODES, \
           .low = {.at = 0, .bits = 8, .span = 1}, .scaling = POWER_SCALE) \
    /* value = e5m2(code) * 2^(scale - 127) */ \
    FORMAT(mxfp8_e5m2, .elements = 32, .bytes = 32, .encodes = 1, .codes = E5M2_CODES, \
           .low = {.at = 0, .bits = 8, .span = 1}, .scaling = POWER_SCALE) \
    \
    /* No stored format: it writes max(|value|) over each block's data, from which NVFP4's global scale is found. */ \
    FORMAT(nvfp4_peaks, .elements = 16, .bytes = 8, .encodes = 1, .codes = E2M1_CODES, \
           .low = {.at = 0, .bits = 4, .span = 1}, .scaling = PEAK_ONLY) \
    /* value = e2m1(code) * (e4m3(scale) * global_scale) */ \
    FORMAT(nvfp4, .elements = 16, .bytes = 8, .encodes = 1, .codes = E2M1_CODES, \
           .low = {.at = 0, .bits = 4, .span = 1}, .scaling = TIMES_GLOBAL) \
    /* value = e2m1(code) * (e4m3(scale) / global_scale) */ \
    FORMAT(nvfp4_compressed_tensors, .elements = 16, .bytes = 8, .encodes = 1, .codes = E2M1_CODES, \
           .low = {.at = 0, .bits = 4, .span = 1}, .scaling = OVER_GLOBAL) \
    \
    /* value = int8(code) * scale */ \
    FORMAT(q8_0, .elements = 32, .bytes = 34, .encodes = 1, .codes = INT8_CODES, \
           .low = {.at = 2, .bits = 8, .span = 1}, .scaling = HALF_SCALE, .scale_at = 0) \
    /* value = (code - 8) * scale */ \
    FORMAT(q4_0, .elements = 32, .bytes = 18, .encodes = 1, .codes = WHOLE_CODES, .zero = 8, \
           .low = {.at = 2, .bits = 4, .span = 16}, .scaling = HALF_SCALE, .scale_at = 0) \
    /* value = code * scale + offset */ \
    FORMAT(q4_1, .elements = 32, .bytes = 20, .encodes = 1, .codes = WHOLE_CODES, \
           .low = {.at = 4, .bits = 4, .span = 16}, .scaling = HALF_SCALE, .scale_at = 0, .offset_at = 2) \
    /* value = (code - 16) * scale */ \
    FORMAT(q5_0, .elements = 32, .bytes = 22, .codes = WHOLE_CODES, .zero = 16, \
           .low = {.at = 6, .bits = 4, .span = 16}, .high = {.at = 2, .bits = 1, .span = 1}, \
           .scaling = HALF_SCALE, .scale_at = 0) \
    /* value = code * scale + offset */ \
    FORMAT(q5_1, .elements = 32, .bytes = 24, .codes = WHOLE_CODES, \
           .low = {.at = 8, .bits = 4, .span = 16}, .high = {.at = 4, .bits = 1, .span = 1}, \
           .scaling = HALF_SCALE, .scale_at = 0, .offset_at = 2) \
    /* value = e2m1(code) * 2^(scale - 127) */ \
    FORMAT(gguf_mxfp4, .elements = 32, .bytes = 17, .codes = E2M1_CODES, \
           .low = {.at = 1, .bits = 4, .span = 16}, .scaling = GGUF_POWER, .scale_at = 0) \
    \
    /* value = code * (scale * group_scale) - offset * group_offset, in groups of 16 */ \
    FORMAT(q2_k, .elements = 256, .bytes = 84, .codes = WHOLE_CODES, \
           .low = {.at = 16, .bits = 2, .span = 32}, \
           .scaling = HALF_SCALE, .scale_at = 80, .offset_at = 82, .grouping = NIBBLE_GROUPS, .groups_at = 0) \
    /* value = (code - 4) * (scale * group_scale), in groups of 16 */ \
    FORMAT(q3_k, .elements = 256, .bytes = 110, .codes = WHOLE_CODES, .zero = 4, \
           .low = {.at = 32, .bits = 2, .span = 32}, .high = {.at = 0, .bits = 1, .span = 32}, \
           .scaling = HALF_SCALE, .scale_at = 108, .grouping = SIX_BIT_GROUPS, .groups_at = 96) \
    /* value = code * (scale * group_scale) - offset * group_offset, in groups of 32 */ \
    FORMAT(q4_k, .elements = 256, .bytes = 144, .codes = WHOLE_CODES, \
           .low = {.at = 16, .bits = 4, .span = 32}, \
           .scaling = HALF_SCALE, .scale_at = 0, .offset_at = 2, .grouping = SIX_BIT_PAIRS, .groups_at = 4) \
    /* value = code * (scale * group_scale) - offset * group_offset, in groups of 32 */ \
    FORMAT(q5_k, .elements = 256, .bytes = 176, .codes = WHOLE_CODES, \
           .low = {.at = 48, .bits = 4, .span = 32}, .high = {.at = 16, .bits = 1, .span = 32}, \
           .scaling = HALF_SCALE, .scale_at = 0, .offset_at = 2, .grouping = SIX_BIT_PAIRS, .groups_at = 4) \
    /* value = (code - 32) * (scale * group_scale), in groups of 16 */ \
    FORMAT(q6_k, .elements = 256, .bytes = 210, .codes = WHOLE_CODES, .zero = 32, \
           .low = {.at = 0, .bits = 4, .span = 64}, .high = {.at = 128, .bits = 2, .span = 32}, \
           .scaling = HALF_SCALE, .scale_at = 208, .grouping = BYTE_GROUPS, .groups_at = 192) \
    \
    /* value = NONLINEAR_VALUES[code] * scale */ \
    FORMAT(iq4_nl, .elements = 32, .bytes = 18, .codes = NONLINEAR_CODES, \
           .low = {.at = 2, .bits = 4, .span = 16}, .scaling = HALF_SCALE, .scale_at = 0) \
    /* value = NONLINEAR_VALUES[code] * (scale * group_scale), in groups of 32 */ \
    FORMAT(iq4_xs, .elements = 256, .bytes = 136, .codes = NONLINEAR_CODES, \
           .low = {.at = 8, .bits = 4, .span = 16}, \
           .scaling = HALF_SCALE, .scale_at = 0, .grouping = SIX_BIT_EIGHTS, .groups_at = 2)
/* clang-format on */

/* Each format's index: BLOCKS_mxfp4 and so on. */
#define BLOCK_FORMAT_ID(name, ...) BLOCKS_##name,
enum { BLOCK_FORMATS(BLOCK_FORMAT_ID) BLOCK_FORMAT_COUNT };

/* The byte of a block that holds element i's bits of a BitField, and the position of the lowest of them. */
#define BYTE_OF_FIELD(at, bits, span, i) ((at) + (span) * ((i) / ((span) * 8 / (bits))) + (i) % (span))
#define SHIFT_OF_FIELD(bits, span, i) ((i) / (span) % (8 / (bits)) * (bits))

/* The number of elements in a group. */
#define GROUP_ELEMENTS(grouping) ((grouping) == SIX_BIT_PAIRS || (grouping) == SIX_BIT_EIGHTS ? 32 : 16)

/* The whole numbers of group j. The caller supplies BYTE(k), which reads the byte k places after `groups_at`. */
#define GROUP_SCALE(grouping, BYTE, j)                              \
    ((grouping) == NIBBLE_GROUPS    ? (int)(BYTE(j) & 15)           \
     : (grouping) == BYTE_GROUPS    ? (int)(signed char)BYTE(j)     \
     : (grouping) == SIX_BIT_EIGHTS ? SIX_BIT_EIGHTS_SCALE(BYTE, j) \
     : (grouping) == SIX_BIT_GROUPS ? SIX_BIT_GROUPS_SCALE(BYTE, j) \
                                    : SIX_BIT_PAIRS_SCALE(BYTE, j))
#define GROUP_OFFSET(grouping, BYTE, j) \
    ((grouping) == NIBBLE_GROUPS ? (int)(BYTE(j) >> 4) : SIX_BIT_PAIRS_OFFSET(BYTE, j))

/* Each is (low nibble | top two bits << 4) - 32. */
#define SIX_BIT_EIGHTS_SCALE(BYTE, j) \
    ((int)((BYTE(2 + (j) / 2) >> (j) % 2 * 4 & 15) | (BYTE((j) / 4) >> (j) % 4 * 2 & 3) << 4) - 32)
#define SIX_BIT_GROUPS_SCALE(BYTE, j) \
    ((int)((BYTE((j) % 8) >> (j) / 8 * 4 & 15) | (BYTE(8 + (j) % 4) >> (j) / 4 * 2 & 3) << 4) - 32)

/* For j from 0 to 3, with s and o for the bits of group j's scale and offset, and S and O for those of group j + 4:
 *
 *   byte j       SSssssss    the top two bits of S
 *   byte j + 4   OOoooooo    the top two bits of O
 *   byte j + 8   OOOOSSSS    their low nibbles
 */
#define SIX_BIT_PAIRS_SCALE(BYTE, j) \
    ((j) < 4 ? (int)(BYTE(j) & 63) : (int)((BYTE(4 + (j)) & 15) | BYTE((j) % 4) >> 6 << 4))
#define SIX_BIT_PAIRS_OFFSET(BYTE, j) \
    ((j) < 4 ? (int)(BYTE(4 + (j)) & 63) : (int)(BYTE(4 + (j)) >> 4 | BYTE(j) >> 6 << 4))

#endif
