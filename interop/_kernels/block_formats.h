/* Every packed and block-scaled format, as data. The CPU's kernels and the GPU's both follow this one table.
 *
 * An element's value is its code's, times its scale, plus its offset if it has one. */
#ifndef INTEROP_BLOCK_FORMATS_H
#define INTEROP_BLOCK_FORMATS_H

typedef enum {
    WHOLE_CODES, /* unsigned, less the format's `zero` */
    INT8_CODES,
    E2M1_CODES,
    E4M3_CODES,
    E5M2_CODES,
    NONLINEAR_CODES, /* 4-bit indices into NONLINEAR_VALUES */
} Codes;

#define NONLINEAR_VALUES -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113

typedef enum {
    UNSCALED,     /* the values are 4-bit codes already, one to a byte */
    POWER_SCALE,  /* an e8m0 byte, in an array of its own */
    TIMES_GLOBAL, /* an e4m3 byte there, which the whole tensor's scale multiplies */
    OVER_GLOBAL,  /* or divides */
    HALF_SCALE,   /* a float16 in the block */
    GGUF_POWER,   /* an e8m0 byte in the block, whose last code is 2^128. No element is -0. */
    PEAK_ONLY,    /* the first pass for a global scale: each float32 of a block is its largest magnitude, if finite */
} Scaling;

/* How a K-quant stores the whole numbers that multiply its scale and its offset for each group of elements. */
typedef enum {
    NO_GROUPS,
    NIBBLE_GROUPS,  /* 16 bytes: the scale's in the low nibble, and the offset's in the high one */
    SIX_BIT_GROUPS, /* 16 scales less 32: their low nibbles in 8 bytes, then their top bits in 4 */
    SIX_BIT_PAIRS,  /* 8 of each, in 12 bytes */
    BYTE_GROUPS,    /* 16 int8 scales */
    SIX_BIT_EIGHTS, /* 8 scales less 32: their top bits in 2 bytes, then their low nibbles in 4 */
} Grouping;

/* From byte `at`, runs of `span` elements take turns to fill the same `span` bytes, from the low bits up. */
typedef struct {
    int at, bits, span;
} BitField;

typedef struct {
    const char *name;
    int elements, bytes;
    int encodes;
    Codes codes;
    BitField low, high; /* a code is the second above the first */
    int zero;
    Scaling scaling;
    int scale_at, offset_at; /* the offset is a float16, or absent at 0. With groups, it is subtracted. */
    Grouping grouping;
    int groups_at;
} BlockFormat;

/* clang-format off */
#define BLOCK_FORMATS(FORMAT) \
    /*     name                      elements, bytes, encodes */ \
    FORMAT(nibble_pair,                2,   1, 1, WHOLE_CODES, {0, 4, 1},   {0},         0,  UNSCALED) \
    FORMAT(nibbles,                   32,  16, 1, WHOLE_CODES, {0, 4, 1},   {0},         0,  UNSCALED) \
    FORMAT(float4_pair,                2,   1, 1, E2M1_CODES,  {0, 4, 1},   {0},         0,  UNSCALED) \
    FORMAT(float4s,                   32,  16, 1, E2M1_CODES,  {0, 4, 1},   {0},         0,  UNSCALED) \
    FORMAT(mxfp4,                     32,  16, 1, E2M1_CODES,  {0, 4, 1},   {0},         0,  POWER_SCALE) \
    FORMAT(mxfp8_e4m3,                32,  32, 1, E4M3_CODES,  {0, 8, 1},   {0},         0,  POWER_SCALE) \
    FORMAT(mxfp8_e5m2,                32,  32, 1, E5M2_CODES,  {0, 8, 1},   {0},         0,  POWER_SCALE) \
    FORMAT(nvfp4_peaks,               16,   8, 1, E2M1_CODES,  {0, 4, 1},   {0},         0,  PEAK_ONLY) \
    FORMAT(nvfp4,                     16,   8, 1, E2M1_CODES,  {0, 4, 1},   {0},         0,  TIMES_GLOBAL) \
    FORMAT(nvfp4_compressed_tensors,  16,   8, 1, E2M1_CODES,  {0, 4, 1},   {0},         0,  OVER_GLOBAL) \
    FORMAT(q8_0,                      32,  34, 1, INT8_CODES,  {2, 8, 1},   {0},         0,  HALF_SCALE) \
    FORMAT(q4_0,                      32,  18, 1, WHOLE_CODES, {2, 4, 16},  {0},         8,  HALF_SCALE) \
    FORMAT(q4_1,                      32,  20, 1, WHOLE_CODES, {4, 4, 16},  {0},         0,  HALF_SCALE, 0, 2) \
    FORMAT(q5_0,                      32,  22, 0, WHOLE_CODES, {6, 4, 16},  {2, 1, 1},   16, HALF_SCALE) \
    FORMAT(q5_1,                      32,  24, 0, WHOLE_CODES, {8, 4, 16},  {4, 1, 1},   0,  HALF_SCALE, 0, 2) \
    FORMAT(gguf_mxfp4,                32,  17, 0, E2M1_CODES,  {1, 4, 16},  {0},         0,  GGUF_POWER) \
    FORMAT(q2_k,                     256,  84, 0, WHOLE_CODES, {16, 2, 32}, {0},         0,  HALF_SCALE, 80, 82, NIBBLE_GROUPS, 0) \
    FORMAT(q3_k,                     256, 110, 0, WHOLE_CODES, {32, 2, 32}, {0, 1, 32},  4,  HALF_SCALE, 108, 0, SIX_BIT_GROUPS, 96) \
    FORMAT(q4_k,                     256, 144, 0, WHOLE_CODES, {16, 4, 32}, {0},         0,  HALF_SCALE, 0, 2, SIX_BIT_PAIRS, 4) \
    FORMAT(q5_k,                     256, 176, 0, WHOLE_CODES, {48, 4, 32}, {16, 1, 32}, 0,  HALF_SCALE, 0, 2, SIX_BIT_PAIRS, 4) \
    FORMAT(q6_k,                     256, 210, 0, WHOLE_CODES, {0, 4, 64},  {128, 2, 32}, 32, HALF_SCALE, 208, 0, BYTE_GROUPS, 192) \
    FORMAT(iq4_nl,                    32,  18, 0, NONLINEAR_CODES, {2, 4, 16}, {0},      0,  HALF_SCALE) \
    FORMAT(iq4_xs,                   256, 136, 0, NONLINEAR_CODES, {8, 4, 16}, {0},      0,  HALF_SCALE, 0, 0, SIX_BIT_EIGHTS, 2)
/* clang-format on */

#define BLOCK_FORMAT_ID(name, ...) BLOCKS_##name,
enum { BLOCK_FORMATS(BLOCK_FORMAT_ID) BLOCK_FORMAT_COUNT };

#define BYTE_OF_FIELD(at, bits, span, i) ((at) + (span) * ((i) / ((span) * 8 / (bits))) + (i) % (span))
#define SHIFT_OF_FIELD(bits, span, i) ((i) / (span) % (8 / (bits)) * (bits))

/* A group's two whole numbers, given BYTE(k), the byte k places after `groups_at`. */
#define GROUP_ELEMENTS(grouping) ((grouping) == SIX_BIT_PAIRS || (grouping) == SIX_BIT_EIGHTS ? 32 : 16)
#define GROUP_SCALE(grouping, BYTE, j)                                                                   \
    ((grouping) == NIBBLE_GROUPS ? (int)(BYTE(j) & 15)                                                   \
     : (grouping) == BYTE_GROUPS ? (int)(signed char)BYTE(j)                                             \
     : (grouping) == SIX_BIT_EIGHTS                                                                      \
         ? (int)((BYTE(2 + (j) / 2) >> (j) % 2 * 4 & 15) | (BYTE((j) / 4) >> (j) % 4 * 2 & 3) << 4) - 32 \
     : (grouping) == SIX_BIT_GROUPS                                                                      \
         ? (int)((BYTE((j) % 8) >> (j) / 8 * 4 & 15) | (BYTE(8 + (j) % 4) >> (j) / 4 * 2 & 3) << 4) - 32 \
     : (j) < 4 ? (int)(BYTE(j) & 63)                                                                     \
               : (int)((BYTE(4 + (j)) & 15) | BYTE((j) % 4) >> 6 << 4))
#define GROUP_OFFSET(grouping, BYTE, j)                      \
    ((grouping) == NIBBLE_GROUPS ? (int)(BYTE(j) >> 4)       \
     : (j) < 4                   ? (int)(BYTE(4 + (j)) & 63) \
                                 : (int)(BYTE(4 + (j)) >> 4 | BYTE(j) >> 6 << 4))

#endif
