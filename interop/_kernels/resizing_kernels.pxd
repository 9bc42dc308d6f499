from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint16_t


cdef extern from "resizing_kernels.h" nogil:
    enum:
        LINE_ROWS
        ROW_PIECE

    ctypedef struct DownPass:
        char* dst
        const char* src
        ptrdiff_t dst_pitch
        ptrdiff_t src_pitch
        ptrdiff_t origin
        size_t rows
        size_t bytes
        const int32_t* entries
        size_t taps

    ctypedef struct AcrossPass:
        char* dst
        ptrdiff_t dst_pitch
        size_t rows
        size_t width
        size_t channels
        size_t pixel_step
        size_t channel_step
        const char* src
        ptrdiff_t origin
        const int64_t* row_offsets
        const int64_t* channel_offsets
        bint is_planar
        size_t src_step
        size_t src_bytes
        const int32_t* entries
        size_t taps
        const uint16_t* row_weights
        char* scratch

    size_t across_scratch_bytes(const AcrossPass*)

    ctypedef struct ResizingKernels:
        void (*filter_down)(const DownPass*) noexcept nogil
        void (*filter_across)(const AcrossPass*) noexcept nogil
