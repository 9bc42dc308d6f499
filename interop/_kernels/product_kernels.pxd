from libc.stddef cimport ptrdiff_t


cdef extern from "product_kernels.h" nogil:
    enum:
        MAX_DEPTH
        MAX_VECTORS
        PRODUCT_TILE_BYTES

    ctypedef struct Product:
        const char* a
        const char* b
        ptrdiff_t a_pitch
        ptrdiff_t b_pitch
        char* totals
        char* scratch
        size_t totals_pitch
        size_t rows
        size_t cols
        size_t depth
        bint is_bfloat16
        bint needs_widening

    ctypedef struct ProductKernels:
        void (*multiply_block)(Product*) noexcept nogil
        void (*multiply_by_vectors)(Product*) noexcept nogil
        size_t thin_side
