/* What the engine knows of the kernels: their two signatures and the table that holds them. */
#ifndef INTEROP_KERNELS_H
#define INTEROP_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "block_formats.h"
#include "formula.h"

enum {
    MAX_INPUTS = 3,
    UNIFORM_COUNT = 64, /* copies of its value that a uniform input holds: one step of the widest instruction set */
    SHUFFLE_BYTES = 16,
    MAX_SHUFFLE_VECTORS = 4,
    MAX_PICKED_BYTES = 2048, /* of a row that `pick_columns` writes */
};

/* How a float format spells its special values, named by the suffixes of ml_dtypes. */
typedef enum {
    SPECIALS_IEEE, /* infinities, and NaNs above them */
    SPECIALS_FN,   /* no infinity; the all-ones magnitude is NaN */
    SPECIALS_FNUZ, /* no infinity; the code of -0 is the only NaN */
    SPECIALS_FNU,  /* powers of two alone: no sign, zero or infinity */
    SPECIALS_NONE, /* every code is a number */
} Specials;

typedef struct {
    int mantissa_bits;
    int bias;
    Specials specials;
    uint64_t largest_code;
} FloatFormat;

/* Inclusive bounds, in the type that the kernel reads. */
typedef union {
    float float32[2];
    double float64[2];
    int64_t int64[2];
    uint64_t uint64[2];
} Interval;

typedef struct {
    FloatFormat format;
    Interval within;    /* the range to clamp to, test for, or count as fitting */
    Interval vanishing; /* the values that a cast turns into zero */
} Params;

/* The accumulator of the survey kernels. */
typedef struct {
    Interval finite;
    int64_t nan, inf, overflow, underflow;
} Survey;

/* `count` dense elements at any alignment. `out` may be exactly an input of the same item size. */
typedef struct {
    size_t count;
    char *out;
    const char *in[MAX_INPUTS];
    size_t in_mask[MAX_INPUTS]; /* ANDed with byte offsets: all ones, or 0 for a uniform input */
    const Params *params;
    const uint16_t *table;           /* 65,536 entries, for look_up */
    int64_t position, position_step; /* the index of element i is position + i * position_step */
    uint64_t seed;                   /* for draw_random_bits */
    size_t rows;                     /* a ROWS kernel adds this many runs of input 0, */
    ptrdiff_t row_pitch;             /* this many bytes apart */
    bool stream;                     /* `out` is too large to be worth caching */
} Run;

/* Byte shuffles that turn `vectors` loads into `pixels` dense pixels, or as many items of each plane. See shuffle.c. */
typedef struct {
    size_t vectors, pixels;
    size_t reach;     /* pixels that must remain for the loads and the store to stay inside the tile */
    ptrdiff_t window; /* where the loads start, from the first pixel's address */
    uint8_t masks[MAX_SHUFFLE_VECTORS * MAX_SHUFFLE_VECTORS][SHUFFLE_BYTES];
} Shuffle;

/* A rows x cols copy. Strides are in bytes; a table of source offsets, where given, replaces that stride. */
typedef struct {
    char *dst;
    const char *src;
    size_t rows, cols, itemsize;
    ptrdiff_t dst_row, dst_col, src_row, src_col;
    const int64_t *row_offsets, *col_offsets;
    const Shuffle *shuffle;
} Tile;

enum {
    MAX_DEPTH = 1024,
    MAX_VECTORS = 4,
    PRODUCT_LINE_BYTES = 4 * MAX_DEPTH + 64, /* a cache line more, so that lines fall in different cache sets */
    PRODUCT_TILE_BYTES = 12 * PRODUCT_LINE_BYTES,
};

/* Adds a block of a matrix product to float32 `totals`, which have room for an even number of rows and whole panels.
 * Rows are dense, and pitches are in bytes. For `multiply_by_vectors`, each row of `b` is one of the `cols` vectors. */
typedef struct {
    const char *a, *b;
    ptrdiff_t a_pitch, b_pitch;
    char *totals, *scratch; /* PRODUCT_TILE_BYTES of scratch, and then room for `b` in float32 */
    size_t totals_pitch, rows, cols, depth;
    bool is_bfloat16;
    bool needs_widening; /* stays set for later blocks of the same totals, which may be subnormal by then */
} Product;

enum { CHUNK = 512 };

/* CHUNK elements of a block format, as dense arrays. The values are float32, unless the format is UNSCALED. */
typedef struct {
    char *values, *data, *scales;
    uintptr_t ahead; /* where a later chunk's elements may be, to prefetch */
    float global_scale;
    bool rounds_up; /* an MX scale, so that nothing is clipped */
} Chunk;

enum { MAX_CODE_RUN = 2048 };

/* How codes lie in their bytes. */
typedef enum {
    LOW_BITS_FIRST,    /* one stream of bits, in which a code may straddle two bytes */
    HIGH_NIBBLE_FIRST, /* two 4-bit codes to a byte */
    EVEN_CODES_FIRST,  /* the nibbles of a 32-bit word are the codes 0, 2, 4, 6, 1, 3, 5 and 7 */
    LOW_NIBBLES,       /* one to a byte; the other nibbles belong to another row */
    HIGH_NIBBLES,
} CodeOrder;

/* What number a code stands for. */
typedef enum { AS_UNSIGNED, AS_INT8, AS_E4M3, IN_TABLE_OF_16, IN_TABLE_OF_256 } CodeMeaning;

/* One number for each group of columns, or with a `mask` of 0 the same for all. */
typedef struct {
    const float *numbers;
    size_t mask;
} ByGroup;

/* Part of a row of a quantised weight. Each value is ((number - zero) * scale + offset) * factor, in float32. */
typedef struct {
    float *values; /* with room for MAX_CODE_RUN */
    const char *codes;
    size_t count;
    int bits; /* of a code: 2, 3, 4, 5, 6 or 8 */
    CodeOrder order;
    CodeMeaning meaning;
    const float *table;
    ByGroup zero, scale, offset;
    float factor;
    const int32_t *groups;    /* each column's. If NULL, that of column i is (first + i) >> group_shift, */
    size_t first, last_group; /* where `first` and a group's size are multiples of 16 */
    int group_shift;
} CodeRun;

#define BLOCK_FORMAT_ROW(name, ...) {#name, __VA_ARGS__},
static const BlockFormat block_formats[] __attribute__((unused)) = {BLOCK_FORMATS(BLOCK_FORMAT_ROW)};

/* A table of weights has an entry of int32 for each output: its first source line, how many it reads, and then `taps`
 * weights, an even number. Pillow's, of WEIGHT_BITS, go two by two: their high halves, and then their low halves, as
 * int16. OpenCV's two, of LOW_WEIGHT_BITS, share one int32. */
enum { ENTRY_FIRST, ENTRY_COUNT, ENTRY_WEIGHTS };
enum { WEIGHT_BITS = 22, LOW_WEIGHT_BITS = 11, LINE_ROWS = 64 };

/* Makes `lines` lines of `bytes`, a multiple of LINE_ROWS. All `taps` of each are read. Steps are in bytes. */
typedef struct {
    char *dst;
    const char *src; /* source line number `origin` */
    const int32_t *entries;
    size_t lines, bytes, taps, dst_step;
    ptrdiff_t src_step, origin;
    ptrdiff_t below;             /* for blend_lines, */
    const uint16_t *row_weights; /* with LINE_ROWS upper weights and then as many lower ones */
} Weighing;

typedef void (*ChunkKernel)(const Chunk *);
typedef void (*Kernel)(const Run *);
typedef void (*Mover)(const Tile *);

typedef enum {
#define KERNEL(kind, name, out, a, b, c) KERNEL_##name,
#include "list.h"
#undef KERNEL
    KERNEL_COUNT
} KernelId;

typedef enum { KIND_STEP, KIND_STREAM, KIND_LOOP, KIND_FOLD, KIND_ROWS } KernelKind; /* see list.h */

typedef struct {
    const char *name;
    KernelKind kind;
    size_t out_size, in_size[MAX_INPUTS];
} KernelInfo;

typedef struct {
    const char *name;
    Kernel kernels[KERNEL_COUNT];
    ChunkKernel encoders[BLOCK_FORMAT_COUNT], decoders[BLOCK_FORMAT_COUNT];
    void (*decode_codes)(const CodeRun *);
    void (*run_formula)(const Formula *, const FormulaRun *);
    Mover move_elements, pick_columns;
    Mover transpose, shuffle_runs, shuffle_pixels, mirror_pixels, deinterleave, interleave; /* NULL without shuffles */
    void (*weigh_lines)(const Weighing *), (*blend_lines)(const Weighing *);
    void (*multiply_block)(Product *), (*multiply_by_vectors)(Product *);
    size_t thin_side; /* a product with a side no longer than this is quicker on those two than through BLAS */
    void (*finish_streaming)(void);
} InstructionSet;

/* The tests link their C checks with the built module. */
#pragma GCC visibility push(default)
extern const KernelInfo interop_kernel_info[KERNEL_COUNT];
extern const char *const interop_opcode_names[OPCODE_COUNT];

/* The instruction sets that this CPU runs, best first; NULL past the last. */
const InstructionSet *interop_instruction_set(size_t rank);

/* The fastest mover for tiles with these strides and at most these extents. It may fill `shuffle` for its own use. */
Mover interop_choose_mover(const InstructionSet *isa, const Tile *tile, Shuffle *shuffle);
#pragma GCC visibility pop

#endif
