/* The interface of the kernels in products.h. */
#ifndef INTEROP_PRODUCT_KERNELS_H
#define INTEROP_PRODUCT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_DEPTH = 1024,                             /* of a Product for `multiply_block` */
    MAX_VECTORS = 4,                              /* the most columns for `multiply_by_vectors` */
    PRODUCT_LINE_BYTES = 4 * MAX_DEPTH + 64,      /* a widened row of a; the 64 puts rows in different cache sets */
    PRODUCT_TILE_BYTES = 12 * PRODUCT_LINE_BYTES, /* as many such rows as any instruction set takes at once */
};

/* One block of a matrix product of 16-bit floats: totals += a @ b. All rows are dense. */
typedef struct {
    const char *a;              /* rows x depth */
    const char *b;              /* depth x cols; for `multiply_by_vectors`, cols x depth */
    ptrdiff_t a_pitch, b_pitch; /* the distances between their rows */
    char *totals;               /* float32, with room for an even number of rows, and for whole panels of columns */
    char *scratch;              /* PRODUCT_TILE_BYTES, and then room for `b` in float32 */
    size_t totals_pitch;        /* the distance between the rows of `totals` */
    size_t rows, cols, depth;   /* the block's extents */
    bool is_bfloat16;           /* false for float16 */
    bool needs_widening;        /* stays set for later blocks of the same totals, which may be subnormal by then */
} Product;

typedef struct ProductKernels {
    void (*multiply_block)(Product *);
    void (*multiply_by_vectors)(Product *); /* the same for up to MAX_VECTORS columns */
    size_t thin_side;                       /* up to this shorter side of a product, those two beat BLAS */
} ProductKernels;

#endif
