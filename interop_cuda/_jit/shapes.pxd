from libc.stdint cimport int16_t, int64_t, int8_t, uint8_t

from interop._device cimport MAX_RANK, BlockWork, Job


cdef extern from "arguments.h":
    enum:
        THREADS
        KERNEL_OPERANDS
        MAX_PICKS
        MAX_CONSTANT_BYTES
        MAX_CHANNELS
        MAX_PARAMETER_BYTES
        NOT_PICKED
        INNER_AXIS

    ctypedef enum Reach:
        STRIDED
        MISALIGNED_BYTES "MISALIGNED"
        REPEATED
        ADJACENT
        PACKED
        INTERLEAVED

    ctypedef struct KernelAxis:
        unsigned long long extent
        unsigned magic
        unsigned shift
        long long strides[13]

    ctypedef struct KernelFilter:
        unsigned long long entries
        unsigned long long entry_bytes
        long long stride

    ctypedef struct KernelHeader:
        unsigned long long data[13]
        unsigned long long table
        unsigned long long seed
        unsigned long long count
        unsigned long long width
        unsigned long long height
        KernelFilter passes[2]
        KernelAxis inner

cdef enum LoopShape:
    ROWS
    TILES
    PIXELS
    RANGES
    SCATTER
    BLOCKS
    RESIZE

cdef struct OperandVariant:
    uint8_t size
    uint8_t reach
    uint8_t reach_axis
    uint8_t pixel_items
    uint8_t in_constants  # it is among the arguments, and not in the device's memory. The positions are too.
    uint8_t is_position
    uint8_t is_output
    uint8_t is_one_number
    int16_t places[MAX_CHANNELS]

cdef struct Variant:  # all that one build of a Program's kernel depends on: never a size, a stride or a value
    int device
    int16_t tile_width
    int16_t tile_height
    int8_t picked_axis
    uint8_t shape
    uint8_t rank
    uint8_t operands
    uint8_t outputs
    uint8_t wide
    uint8_t pack
    uint8_t unroll
    uint8_t wraps
    uint8_t out_pack
    uint8_t channels
    uint8_t has_gaps
    uint8_t reads_pairs
    uint8_t block_format
    uint8_t encodes
    uint8_t rounds_up
    uint8_t first_pass_axis
    uint8_t second_pass_axis
    uint8_t is_opencv
    OperandVariant operand[KERNEL_OPERANDS]

cdef struct Launch:
    Variant variant
    int64_t blocks
    const float* numbers
    KernelHeader header
    KernelAxis axes[MAX_RANK + 1]  # the fastest first
    int64_t picks[MAX_PICKS]
    int pick_count

cdef void describe_launch(Launch* launch, const Job* job, int in_constants, bint counts_positions) noexcept
cdef void choose_shape(Launch* launch) noexcept
cdef void choose_ranges(Launch* launch, int64_t count, int64_t stride, bint reads_pairs) noexcept
cdef void choose_blocks(Launch* launch, const BlockWork* work) noexcept
cdef void choose_resize(Launch* launch, const KernelFilter* filters, bint is_vertical_first, bint is_opencv) noexcept
