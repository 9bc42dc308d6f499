# axis_kernels.h explains each name and each field.
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t


cdef extern from "axis_kernels.h" nogil:
    enum:
        MAX_LINES
        MAX_BUNDLE_ELEMENTS
        AXIS_WORK_BYTES
        WIDE_INNER
        WIDE_LENGTH
        INTERLEAVED_LENGTH
        MAX_RANKED_LENGTH
        SELECTION_SLACK
        IN_FORMULAS
        GIVES_ELEMENT
        GIVES_POSITION
        GIVES_SECOND_TOO
        GIVES_HIGHEST

    ctypedef enum ItemType:
        IN_FLOAT16
        IN_BFLOAT16
        IN_FLOAT32
        IN_FLOAT64
        IN_INT32
        IN_INT64

    ctypedef enum Fold:
        FOLD_LOWEST_AT
        FOLD_HIGHEST_AT
        FOLD_SUM
        FOLD_RANGE
        FOLD_NARROW_SQUARES
        FOLD_MOMENTS
        FOLD_WHOLE_MOMENTS
        FOLD_EXPONENTIALS

    ctypedef struct Bundle:
        char* data
        const char* other
        ItemType type
        size_t outer
        size_t length
        size_t inner
        ptrdiff_t outer_pitch
        ptrdiff_t pitch

    ctypedef struct LineTotals:
        double* first
        double* second

    ctypedef struct Selection:
        ItemType type
        ItemType index_type
        size_t k
        size_t count
        int32_t floor
        int32_t* keys
        int32_t* spare_keys
        int64_t* positions
        int64_t* spare_positions
        ptrdiff_t value_step
        ptrdiff_t index_step

    ctypedef struct AxisKernels:
        void (*fold)(Fold, const Bundle*, LineTotals*, char*) noexcept nogil
        void (*merge)(Fold, LineTotals*, const LineTotals*, size_t, double, double) noexcept nogil
        void (*finish)(int, LineTotals*, size_t, double, double) noexcept nogil
        void (*round_results)(char*, ItemType, const double*, size_t) noexcept nogil
        void (*write_range)(const Bundle*, char*, char*, char*) noexcept nogil
        void (*softmax)(const Bundle*, const Bundle*, const LineTotals*, char*) noexcept nogil
        void (*select)(Selection*, const char*, size_t, int64_t, char*) noexcept nogil
        void (*write_selected)(Selection*, char*, char*) noexcept nogil
        void (*select_short)(const Selection*, const Bundle*, const int64_t*, char*, char*, char*) noexcept nogil
