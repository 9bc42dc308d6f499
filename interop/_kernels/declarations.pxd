# The C kernels' interface, for Cython. kernels.h, formula.h and block_formats.h explain each name and each field.
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t

from .float_format cimport FloatFormat


cdef extern from "kernels.h" nogil:
    enum:
        CACHE_LINE
        MAX_INPUTS
        MAX_ITEMSIZE
        UNIFORM_COUNT
        MAX_SHUFFLE_VECTORS
        MAX_GATHERED_BYTES
        KERNEL_COUNT
        KIND_STREAM
        CHUNK
        MAX_CODE_RUN
        MAX_FORMULA_ARRAYS
        FORMULA_MEMORY
        FORMULA_SCALAR_BYTES
        FORMULA_SLOT_BYTES
        OPCODE_COUNT

    ctypedef union Interval:
        float float32[2]
        double float64[2]
        int64_t int64[2]

    ctypedef struct Params:
        FloatFormat format
        Interval within
        Interval vanishing

    ctypedef struct Run:
        size_t count
        char* out
        const char* inputs "in"[3]
        size_t in_mask[3]
        const Params* params
        const uint16_t* table
        int64_t position
        int64_t position_step
        uint64_t seed
        bint stream
        uintptr_t ahead
        size_t ahead_size

    ctypedef struct LineWriter:
        char* end
        size_t held

    ctypedef struct FormulaOperand:
        uint32_t offset
        uint8_t array
        uint8_t itemsize
        bint is_scalar

    ctypedef struct Instruction:
        int opcode
        FormulaOperand y
        FormulaOperand z

    ctypedef struct Formula:
        const Instruction* once
        const Instruction* for_each
        int number_count
        int result_count
        int array_count
        uint8_t itemsizes[16]

    ctypedef struct FormulaRun:
        size_t count
        char* arrays[17]
        const float* numbers
        size_t more_rows
        ptrdiff_t pitches[16]

    ctypedef struct Shuffle:
        pass

    ctypedef struct Tile:
        char* dst
        const char* src
        size_t rows
        size_t cols
        size_t itemsize
        ptrdiff_t dst_row
        ptrdiff_t dst_col
        ptrdiff_t src_row
        ptrdiff_t src_col
        const int64_t* row_offsets
        const int64_t* col_offsets
        const int64_t* dst_offsets
        const char* src_end
        const Shuffle* shuffle

    ctypedef struct Chunk:
        char* values
        char* data
        char* scales
        uintptr_t ahead
        float global_scale
        bint rounds_up

    ctypedef enum CodeOrder:
        LOW_BITS_FIRST
        HIGH_NIBBLE_FIRST
        EVEN_CODES_FIRST
        LOW_NIBBLES
        HIGH_NIBBLES

    ctypedef enum CodeMeaning:
        AS_UNSIGNED
        AS_INT8
        AS_E4M3
        IN_TABLE_OF_16
        IN_TABLE_OF_256

    ctypedef struct ByGroup:
        const float* numbers
        size_t mask

    ctypedef struct CodeRun:
        float* values
        const char* codes
        size_t count
        int bits
        CodeOrder order
        CodeMeaning meaning
        const float* table
        ByGroup zero
        ByGroup scale
        ByGroup offset
        float factor
        const int32_t* groups
        size_t first
        size_t last_group
        int group_shift

    ctypedef void (*ChunkKernel)(const Chunk*) noexcept nogil
    ctypedef void (*Kernel)(const Run*) noexcept nogil
    ctypedef void (*CopyKernel)(const Tile*) noexcept nogil

    ctypedef struct KernelInfo:
        const char* name
        int kind
        size_t in_size[3]

    ctypedef struct InstructionSet:
        const char* name
        int64_t step
        Kernel* kernels
        ChunkKernel* encoders
        ChunkKernel* decoders
        void (*decode_codes)(const CodeRun*) noexcept nogil
        void (*run_formula)(const Formula*, const FormulaRun*) noexcept nogil
        CopyKernel copy_elements
        CopyKernel gather_columns
        CopyKernel transpose
        const void* resizing
        const void* products
        const void* along_axes
        void (*stream_kernel)(Kernel, const KernelInfo*, const Run*, LineWriter*) noexcept nogil
        void (*stream_formula)(const Formula*, const FormulaRun*, LineWriter**) noexcept nogil
        void (*finish_streaming)(LineWriter*) noexcept nogil

cdef extern from * nogil:
    void __builtin_prefetch(const void* address, int for_writing, int locality)
