/* The interface of the kernels that work along an axis: reductions, softmax and top_k.
 *
 * A *line* is the elements that go into one result of a reduction. A kernel takes a *bundle* of lines, or of pieces of
 * lines, and *folds* each into two float64 totals. The totals of consecutive pieces can be merged. */
#ifndef INTEROP_AXIS_KERNELS_H
#define INTEROP_AXIS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_LINES = 1024,                  /* of a bundle */
    MAX_BUNDLE_ELEMENTS = 64 * 1024,   /* A position in a piece must fit 16 bits. */
    AXIS_WORK_BYTES = 2 * 1024 * 1024, /* of the memory that a kernel is given to work in */
    /* A bundle is *wide* if it has this many neighbouring lines, or dense lines of this length. The kernels rearrange
     * any other. Both are the same for every instruction set, since they decide the order of a sum. */
    WIDE_INNER = 16,
    WIDE_LENGTH = 32,
    INTERLEAVED_LENGTH = 512, /* From this length on, a few interleaved lines are folded where they lie. */
    MAX_RANKED_LENGTH = 31,   /* of the lines that `select_short` takes */
    SELECTION_SLACK = 256,    /* see Selection */
};

/* The type of a bundle's elements, or of a result. Only FOLD_RANGE takes float64, and only results are integers. */
typedef enum { IN_FLOAT16, IN_BFLOAT16, IN_FLOAT32, IN_FLOAT64, IN_INT32, IN_INT64 } ItemType;

/* What a fold leaves as its first and its second total. Those up to FOLD_RANGE may take the elements in any order. */
typedef enum {
    FOLD_SUM,            /* the sum */
    FOLD_SQUARES,        /* the sum of the squares */
    FOLD_NARROW_SQUARES, /* the same where each square is a step of a formula, and has only the range of float32 */
    FOLD_PRODUCTS,       /* the sum of the products with `Bundle.other`, for one dense line */
    FOLD_MOMENTS,        /* the mean, and the sum of the squared deviations from it */
    FOLD_WHOLE_MOMENTS,  /* the same for whole lines. It is quicker, but its means are too coarse to merge. */
    FOLD_RANGE,          /* the lowest and the highest element. -0 is below +0, and a NaN makes both NaN. */
    FOLD_LOWEST_AT,      /* the lowest element in that sense, and its first position */
    FOLD_HIGHEST_AT,     /* the same for the highest */
    FOLD_EXPONENTIALS,   /* the highest element, and softmax's denominator */
} Fold;

/* The properties that a row of statistics.h can have. A result is float32 unless one of them says otherwise. */
enum {
    IN_FORMULAS = 1 << 0,      /* `half.fuse` takes it. */
    GIVES_ELEMENT = 1 << 1,    /* The result is an end of the range, in the input's dtype. */
    GIVES_POSITION = 1 << 2,   /* The result is an index, so there must be an element. */
    GIVES_SECOND_TOO = 1 << 3, /* The fold's second total is a second result. */
    GIVES_HIGHEST = 1 << 4,    /* The end that GIVES_ELEMENT stands for is the higher one. */
};

/* Element i of line (o, j) is at data + o * outer_pitch + i * pitch + j * itemsize, at any alignment. */
typedef struct {
    char *data;
    const char *other; /* for FOLD_PRODUCTS */
    ItemType type;
    size_t outer, length, inner;
    ptrdiff_t outer_pitch, pitch;
} Bundle;

/* The totals of line (o, j) are at o * inner + j. Kernels may write a few vectors beyond the last line's. */
typedef struct {
    double first[MAX_LINES + 64], second[MAX_LINES + 64];
} LineTotals;

/* The search for the `k` highest elements of one line. It starts with a `count` of 0 and a `floor` of INT32_MIN.
 *
 * The candidates are kept in the order of their positions. Each array has room for 2 * k + SELECTION_SLACK items. */
typedef struct {
    ItemType type, index_type;
    size_t k, count;
    int32_t floor; /* A later element is a candidate only if its key is above this. */
    int32_t *keys, *spare_keys;
    int64_t *positions, *spare_positions;
    ptrdiff_t value_step, index_step; /* between the items of the two results */
} Selection;

typedef struct AxisKernels {
    /* Writes the totals of each line of a bundle. */
    void (*fold)(Fold, const Bundle *, LineTotals *, char *work);
    /* Adds the totals of the next `added` elements of each line to those of the `before` elements ahead of them. */
    void (*merge)(Fold, LineTotals *, const LineTotals *next, size_t lines, double before, double added);
    /* Replaces each first total by the result of the statistic in this row of statistics.h. */
    void (*finish)(int statistic, LineTotals *, size_t lines, double count, double option);
    /* Rounds one of the two arrays of a LineTotals to dense results, in memory that has room for as many. */
    void (*round_results)(char *results, ItemType, const double *, size_t lines);
    /* Writes the ends of whole lines' ranges as dense elements, with a few vectors to spare. Either may be NULL. For
     * short lines, that is much quicker than the way through totals. It does not take float64. */
    void (*write_range)(const Bundle *, char *lowest, char *highest, char *work);
    /* Writes the softmax of `x` to `out`, which may be `x`. If `x` has only pieces, `whole` has their lines' totals. */
    void (*softmax)(const Bundle *x, const Bundle *out, const LineTotals *whole, char *work);
    /* Considers the next `count` dense elements of a line, the first of which has this position. */
    void (*select)(Selection *, const char *elements, size_t count, int64_t position, char *work);
    /* Writes the chosen elements and their positions, highest first, and starts the Selection anew. */
    void (*write_selected)(Selection *, char *values, char *indices);
    /* Does both for each short line of a bundle. A line's results lie `offsets[line]` items beyond the first's. */
    void (*select_short)(const Selection *, const Bundle *, const int64_t *offsets, char *values, char *indices,
                         char *work);
} AxisKernels;

#endif
