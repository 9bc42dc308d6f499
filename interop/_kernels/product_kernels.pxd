from libc.stddef cimport ptrdiff_t


cdef extern from "product_kernels.h" nogil:
    enum:
        PRODUCT_SCRATCH_BYTES

    ctypedef struct Matrix:
        char* data
        ptrdiff_t row_stride
        ptrdiff_t col_stride

    ctypedef struct Product:
        Matrix a
        Matrix b
        Matrix out
        size_t rows
        size_t cols
        size_t depth
        bint is_bfloat16
        bint rounds
        size_t block_rows
        size_t block_cols

    ctypedef struct ProductKernels:
        bint (*plan)(Product*) noexcept nogil
        void (*multiply)(const Product*, char* scratch) noexcept nogil
        size_t thin_side
