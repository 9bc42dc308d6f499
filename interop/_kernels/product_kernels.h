/* The interface of the kernels in products.h. */
#ifndef INTEROP_PRODUCT_KERNELS_H
#define INTEROP_PRODUCT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>

enum { PRODUCT_SCRATCH_BYTES = 2 * 1024 * 1024 };

typedef struct {
    char *data;
    ptrdiff_t row_stride, col_stride; /* in bytes */
} Matrix;

/* The ways to multiply, which products.h describes. */
typedef enum { WIDENED_PANELS, NARROW_PANELS, DOTS } ProductMethod;

/* A matrix product of 16-bit floats, with any strides: out = a @ b. */
typedef struct {
    Matrix a, b, out;
    size_t rows, cols, depth;                   /* `out` is rows x cols, and the depth is the axis that is summed */
    bool is_bfloat16;                           /* false for float16 */
    bool rounds;                                /* `out` has the operands' dtype, and otherwise it is float32 */
    ProductMethod method;                       /* `plan` sets this and the rest */
    size_t block_rows, block_cols, block_depth; /* the most that `multiply` takes, and how deep it goes at a time */
} Product;

typedef struct ProductKernels {
    /* Chooses the method and the blocks. Returns true if it has made the Product its transpose, `b.T @ a.T`. */
    bool (*plan)(Product *);
    /* Computes one block. `scratch` has PRODUCT_SCRATCH_BYTES, and is aligned to 64. */
    void (*multiply)(const Product *, char *scratch);
    size_t thin_side; /* up to this shorter side of `out`, these kernels beat BLAS */
} ProductKernels;

#endif
