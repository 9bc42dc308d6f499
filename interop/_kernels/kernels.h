/* The interface of the C kernels: the arguments of each kind of kernel, and the table that holds them.
 *
 * Most kernels take a Run, which is a dense stretch of elements. Copy kernels take a Tile, and bring strided memory
 * into that form. Strides, pitches and steps are all in bytes. */
#ifndef INTEROP_KERNELS_H
#define INTEROP_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "block_format_table.h"
#include "float_format.h"
#include "formula.h"

enum {
    CACHE_LINE = 64,
    MAX_INPUTS = 3, /* of a kernel */
    MAX_ITEMSIZE = 16,
    UNIFORM_COUNT = 64, /* copies of its value that a uniform input holds: one step of the widest instruction set */
    SHUFFLE_BYTES = 16, /* that one byte shuffle chooses among */
    MAX_SHUFFLE_VECTORS = 4, /* the most loads of that size that are shuffled into one result */
    MAX_GATHERED_BYTES = 2048, /* of a row that `gather_columns` writes */
};

/* Inclusive bounds, in the type that the kernel reads. */
typedef union {
    float float32[2];
    double float64[2];
    int64_t int64[2];
    uint64_t uint64[2];
} Interval;

/* The constants of one kernel in a Program. */
typedef struct {
    FloatFormat format; /* for a kernel that serves several formats */
    Interval within;    /* the range to clamp to, test for, or count as fitting */
    Interval vanishing; /* the values that a cast turns into zero */
} Params;

/* The accumulator of the statistics kernels, which say what a cast would do to an array. */
typedef struct {
    Interval finite;   /* the lowest and the highest finite element */
    int64_t nan, inf;  /* the counts of NaNs and of infinities */
    int64_t overflow;  /* of finite elements outside `Params.within` */
    int64_t underflow; /* of elements in `Params.vanishing`, other than zeros */
} CastStatistics;

/* The arguments of a Kernel: a run of dense elements, at any alignment.
 *
 * An input is "uniform" if it has one value for the whole run. It then holds only UNIFORM_COUNT copies of that. */
typedef struct {
    size_t count;                    /* of elements */
    char *out;                       /* may be exactly an input of the same item size */
    const char *in[MAX_INPUTS];      /* those that the kernel does not read may be anywhere */
    size_t in_mask[MAX_INPUTS];      /* ANDed with byte offsets: all ones, or 0 for a uniform input */
    const Params *params;            /* the kernel's constants */
    const uint16_t *table;           /* 65,536 entries, for look_up */
    int64_t position, position_step; /* the index of element i is position + i * position_step */
    uint64_t seed;                   /* for draw_random_bits */
    bool stream;                     /* for a STREAM kernel: `out` is whole cache lines, to write past the cache */
    uintptr_t ahead;                 /* what a later run will be staged from, which a STREAM kernel fetches */
    size_t ahead_size;               /* how many bytes of that for each element, or 0 */
} Run;

/* The state of a series of writes past the cache; see streaming.h. It starts with `end` NULL and nothing held. */
typedef struct {
    char *end;             /* of the last piece */
    size_t held;           /* how many of the bytes before that have not been written yet */
    char line[CACHE_LINE]; /* those bytes, which start a cache line */
} LineWriter;

/* The byte shuffles that turn a few loads into dense pixels, or into items of each plane. shuffle.c fills it. */
typedef struct {
    size_t vectors;   /* how many loads of SHUFFLE_BYTES it takes */
    size_t pixels;    /* how many pixels those hold */
    size_t reach;     /* pixels that must remain for the loads and the store to stay inside the tile */
    ptrdiff_t window; /* where the loads start, from the first pixel's address */
    uint8_t masks[MAX_SHUFFLE_VECTORS * MAX_SHUFFLE_VECTORS][SHUFFLE_BYTES]; /* one for each result and load */
} Shuffle;

/* The arguments of a CopyKernel: a strided rectangle of items to copy. */
typedef struct {
    char *dst;                                /* the first item's destination */
    const char *src;                          /* the first item's source, before any table of offsets */
    size_t rows, cols, itemsize;              /* an item may be a whole pixel, of any size */
    ptrdiff_t dst_row, dst_col;               /* the destination's strides */
    ptrdiff_t src_row, src_col;               /* the source's strides */
    const int64_t *row_offsets, *col_offsets; /* NULL, or a table of source offsets that replaces that stride */
    const int64_t *dst_offsets;               /* NULL, or a table of the destination's, in place of `dst_row` */
    const char *src_end;                      /* NULL, or an address up to which all after any item may be read */
    const Shuffle *shuffle;                   /* as interop_choose_copy_kernel() filled it */
} Tile;

/* Says whether an item is as large as an element of some dtype: 1, 2, 4, 8 or 16 bytes. */
#define is_element_size(size) ((size) <= 16 && ((size) & ((size) - 1)) == 0)

/* Says whether a tile's rows lie end to end in the destination, and run forwards with little between in the source. */
static inline bool has_close_rows(const Tile *tile) {
    return tile->dst_row == (ptrdiff_t)(tile->cols * tile->itemsize) && !tile->row_offsets && tile->src_col > 0 &&
           tile->src_row > 0 && tile->src_row <= (ptrdiff_t)tile->cols * tile->src_col + CACHE_LINE;
}

enum { CHUNK = 512 };

/* The arguments of a ChunkKernel: CHUNK elements of a block format, as dense arrays. */
typedef struct {
    char *values;       /* float32, or one code to a byte if the format is UNSCALED */
    char *data;         /* the blocks */
    char *scales;       /* a byte for each block, if the format keeps its scales in an array of their own */
    uintptr_t ahead;    /* where a later chunk's elements may be, to prefetch */
    float global_scale; /* NVFP4's scale for the whole tensor */
    bool rounds_up;     /* an MX scale is rounded up, so that nothing is clipped */
} Chunk;

enum { MAX_CODE_RUN = 2048 }; /* the most codes in a CodeRun */

/* How codes lie in their bytes. */
typedef enum {
    LOW_BITS_FIRST,    /* one stream of bits, in which a code may straddle two bytes */
    HIGH_NIBBLE_FIRST, /* two 4-bit codes to a byte */
    EVEN_CODES_FIRST,  /* the nibbles of a 32-bit word are the codes 0, 2, 4, 6, 1, 3, 5 and 7 */
    LOW_NIBBLES,       /* one to a byte; the other nibbles belong to another row */
    HIGH_NIBBLES,      /* that other row */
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
    float *values;               /* the results, with room for MAX_CODE_RUN */
    const char *codes;           /* the packed codes */
    size_t count;                /* of codes */
    int bits;                    /* of a code: 2, 3, 4, 5, 6 or 8 */
    CodeOrder order;             /* how the codes are packed */
    CodeMeaning meaning;         /* how a code gives its `number` */
    const float *table;          /* for the meanings that have one */
    ByGroup zero, scale, offset; /* the coefficients of this row */
    float factor;                /* one more, for the whole weight */
    const int32_t *groups;       /* each column's group. If NULL, that of column i is (first + i) >> group_shift. */
    size_t first;                /* the run's first column, a multiple of 16 */
    size_t last_group;           /* the index of the row's last group */
    int group_shift;             /* log2 of a group's size, which is a multiple of 16 */
} CodeRun;

typedef void (*ChunkKernel)(const Chunk *);
typedef void (*Kernel)(const Run *);
typedef void (*CopyKernel)(const Tile *);

/* Each kernel's index: KERNEL_copy1 and so on. */
typedef enum {
#define KERNEL(kind, name, out, a, b, c) KERNEL_##name,
#include "list.h"
#undef KERNEL
    KERNEL_COUNT
} KernelId;

typedef enum { KIND_STEP, KIND_STREAM, KIND_LOOP, KIND_FOLD } KernelKind; /* see list.h */

/* What list.h says of one kernel. */
typedef struct {
    const char *name;
    KernelKind kind;
    size_t out_size, in_size[MAX_INPUTS]; /* item sizes; 0 for an input that it does not read */
} KernelInfo;

/* Every kernel, as built for one instruction set. */
typedef struct {
    const char *name;
    int64_t step;                                             /* its STEP: a shorter run is slow */
    Kernel kernels[KERNEL_COUNT];                             /* by KernelId */
    ChunkKernel encoders[BLOCK_FORMAT_COUNT];                 /* block_encoders.h, by the format's index */
    ChunkKernel decoders[BLOCK_FORMAT_COUNT];                 /* block_decoders.h */
    void (*decode_codes)(const CodeRun *);                    /* code_decoder.h */
    void (*run_formula)(const Formula *, const FormulaRun *); /* interpreter.h */
    CopyKernel copy_elements;                                 /* tile_copies.h: copies any tile */
    CopyKernel gather_columns;                                /* resizing_nearest.h */

    /* tile_transposes.h and tile_shuffles.h: faster copies of particular tiles. They are NULL without HAS_SHUFFLES. */
    CopyKernel transpose, shuffle_runs, shuffle_pixels, mirror_pixels, deinterleave, interleave;

    const struct ResizingKernels *resizing;          /* resizing_kernels.h */
    const struct ProductKernels *products;           /* product_kernels.h */
    const struct AxisKernels *along_axes;            /* axis_kernels.h */
    /* These write past the cache; see streaming.h. They are NULL where plain stores are as fast. */
    void (*stream_kernel)(Kernel, const KernelInfo *, const Run *, LineWriter *);
    void (*stream_formula)(const Formula *, const FormulaRun *, LineWriter *const *);
    void (*stream_bytes)(LineWriter *, char *to, const char *from, size_t bytes);
    void (*finish_streaming)(LineWriter *);
} InstructionSet;

/* The tests link their C checks with the built module. */
#pragma GCC visibility push(default)
extern const KernelInfo interop_kernel_info[KERNEL_COUNT];
extern const char *const interop_opcode_names[OPCODE_COUNT];

/* Returns one of the instruction sets that this CPU runs. Rank 0 is the best, and past the last it returns NULL. */
const InstructionSet *interop_instruction_set(size_t rank);

/* Returns the fastest copy kernel for tiles with these strides and at most these extents. It may fill `shuffle`, to
 * which those tiles must then point. Without one, it chooses among the kernels that need no masks. */
CopyKernel interop_choose_copy_kernel(const InstructionSet *isa, const Tile *tile, Shuffle *shuffle);
#pragma GCC visibility pop

#endif
