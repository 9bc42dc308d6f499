from libc.stdint cimport int16_t, int64_t, int8_t, uint8_t, uint64_t

from interop._device cimport MAX_RANK, Job


cdef extern from "arguments.h":
    enum:
        THREADS
        WARP
        KERNEL_OPERANDS
        MAX_PICKS
        MAX_CONSTANT_BYTES
        MAX_CHANNELS
        MAX_PARAMETER_BYTES
        MAX_BUNDLE_MEMBERS
        IMAGE_OPERANDS
        IMAGE_CHANNELS
        IMAGE_TILE
        NOT_PICKED
        INNER_AXIS

    ctypedef enum Reach:
        STRIDED
        MISALIGNED_BYTES "MISALIGNED"
        REPEATED
        ADJACENT
        PACKED
        INTERLEAVED

    ctypedef enum Sampling:
        ONE_PIXEL
        TWO_BY_TWO
        TWO_PASSES

    ctypedef struct KernelAxis:
        unsigned long long extent
        unsigned magic
        unsigned shift
        long long strides[13]

    ctypedef struct KernelHeader:
        unsigned long long data[13]
        unsigned long long table
        unsigned long long seed
        unsigned long long count

    ctypedef struct TilesArguments:
        unsigned long long width
        unsigned long long height

    ctypedef struct PixelsArguments:
        unsigned long long width
        KernelAxis channels

    ctypedef struct RangesArguments:
        unsigned long long length
        unsigned long long part_length
        unsigned team_bits
        unsigned tail

    ctypedef struct BundleMember:
        unsigned long long target
        unsigned offset
        unsigned size

    ctypedef struct ScatterArguments:
        BundleMember members[64]

    ctypedef struct ImageFilter:
        unsigned long long table
        unsigned outputs
        unsigned taps

    ctypedef struct ImageOperand:
        unsigned long long data
        long long strides[3]

    ctypedef struct KernelImage:
        ImageFilter filters[2]
        ImageOperand operands[5]
        long long source_channels[4]
        unsigned is_margin

    ctypedef struct ResizingArguments:
        unsigned long long images

cdef enum:
    WIDEST_ACCESS = 16

cdef enum LoopShape:  # `source.py` has their names
    ROWS
    TILES
    PIXELS
    RANGES
    SCATTER
    BLOCKS
    RESIZING

# A kernel is built for one variant: the fields that all shapes have, and those of its own. Each field becomes a macro
# in capitals, which the shape's file in `_kernels` explains. None is a size, a stride or a value.
cdef struct RowsVariant:
    uint8_t unroll
    uint8_t wraps

cdef struct TilesVariant:
    int16_t tile_width
    int16_t tile_height
    uint8_t out_pack

cdef struct PixelsVariant:
    uint8_t channels
    uint8_t has_gaps

cdef struct RangesVariant:
    uint8_t reduced_rank
    uint8_t runs_along
    uint8_t unroll
    uint8_t reads_pairs

cdef struct BlocksVariant:
    uint8_t block_format
    uint8_t encodes
    uint8_t rounds_up
    uint8_t data_alignment
    uint8_t stores_together

cdef struct ResizingVariant:
    uint8_t sampling
    uint8_t channels
    uint8_t out_axis
    uint8_t interleaves_out
    uint8_t source_axis

cdef union ShapeVariant:
    RowsVariant rows
    TilesVariant tiles
    PixelsVariant pixels
    RangesVariant ranges
    BlocksVariant blocks
    ResizingVariant resizing

cdef union ShapeArguments:
    TilesArguments tiles
    PixelsArguments pixels
    RangesArguments ranges
    ScatterArguments scatter
    ResizingArguments resizing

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

cdef struct Variant:
    int device
    uint8_t shape
    uint8_t rank
    uint8_t operands
    uint8_t outputs
    uint8_t wide  # its indices have 64 bits
    uint8_t pack  # how many neighbouring elements a thread takes at once
    int8_t picked_axis
    ShapeVariant own
    OperandVariant operand[KERNEL_OPERANDS]

cdef struct Constants:  # small inputs from the host, which travel among the arguments
    int mask  # the operands whose addresses are offsets into `bytes`
    int used
    char bytes[MAX_CONSTANT_BYTES]

cdef struct Launch:
    Variant variant
    int64_t blocks
    const float* numbers
    const Constants* constants  # or NULL
    KernelHeader header
    KernelAxis axes[MAX_RANK + 1]  # the fastest first
    int64_t picks[MAX_PICKS]
    int pick_count
    ShapeArguments own

cdef void describe_launch(Launch* launch, const Job* job, const Constants* constants, bint counts_positions) noexcept
cdef uint64_t offset_bits(const Launch* launch, int k, int skipped, int also_skipped) noexcept
cdef Reach reach_along(const Launch* launch, int k, int axis, int pack) noexcept
cdef void set_reach(Launch* launch, int k, int axis, int pack) noexcept
cdef int64_t count_of(const Launch* launch) noexcept
cdef void finish_axes(Launch* launch, int64_t elements) noexcept


cdef inline int alignment_of(uint64_t bits) noexcept:
    """Return the widest access that suits all the addresses and strides whose bits these are."""
    return (bits | WIDEST_ACCESS) & -(bits | WIDEST_ACCESS)


cdef inline bint is_aligned_for(uint64_t bits, int64_t nbytes) noexcept:
    return alignment_of(bits) >= alignment_of(nbytes)
