from libc.stdint cimport int16_t, int64_t, int8_t, uint8_t, uint64_t

from interop._device cimport MAX_RANK, Job


cdef extern from "arguments.h":  # which documents each of these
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

    ctypedef enum AccessPattern:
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
        unsigned group_bits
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
    WIDEST_ACCESS = 16  # the most bytes that one instruction loads or stores

cdef enum LoopShape:  # each is a file in `_kernels`; `source.py` lists their names in this order
    ROWS
    TILES
    PIXELS
    RANGES
    SCATTER
    BLOCKS
    RESIZING

# A kernel is built for one variant: the fields that all shapes have, and those of its own. Each field becomes a macro
# in capitals. An array's extents, strides and values are arguments instead, so they need no new kernel.
cdef struct RowsVariant:
    uint8_t unroll  # how many packs a thread takes
    uint8_t wraps  # a pack may run from the end of one row into the next

cdef struct TilesVariant:
    int16_t tile_width  # in elements, along the output's fastest axis
    int16_t tile_height  # in elements, along the source's fastest axis
    uint8_t out_pack  # how many elements a thread stores at once; `pack` is how many it loads

cdef struct PixelsVariant:
    uint8_t channels  # of a pixel
    uint8_t has_gaps  # an interleaved operand's pixels are longer than the span of the channels that are used

cdef struct RangesVariant:
    uint8_t reduced_rank  # how many of the fastest axes are reduced
    uint8_t runs_along  # the source's fastest axis is a reduced one
    uint8_t unroll  # how many packs a thread loads at once
    uint8_t reads_pairs  # the source holds the (low, high) pairs of a first pass

cdef struct BlocksVariant:
    uint8_t block_format  # its row in block_formats.h
    uint8_t encodes  # rather than decodes
    uint8_t rounds_up  # a power-of-two scale is rounded up, so that no element saturates
    uint8_t data_alignment  # in bytes, of each encoded block
    uint8_t stores_together  # the encoded blocks of neighbouring threads lie side by side

cdef struct ResizingVariant:
    uint8_t sampling  # a Sampling
    uint8_t channels  # that one thread handles
    uint8_t out_axis  # the pass, 0 or 1, along whose axis the output is faster
    uint8_t interleaves_out  # the output's channels are faster still
    uint8_t source_axis  # the pass along whose axis the source is faster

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

cdef struct OperandVariant:  # each field becomes a macro of the operand's number, such as SIZE(k)
    uint8_t size  # of an element, in bytes
    uint8_t access  # an AccessPattern
    uint8_t access_axis  # the axis to which that applies
    uint8_t pixel_items  # if INTERLEAVED, the elements from one pixel to the next
    uint8_t in_constants  # it is among the arguments, and not in the device's memory. The positions are too.
    uint8_t is_position  # it has no memory, and gives each element's position for stochastic rounding
    uint8_t is_output
    uint8_t is_one_number  # all its strides are 0
    int16_t places[MAX_CHANNELS]  # if INTERLEAVED, where each channel lies within a pixel; the macro is PLACE(k, c)

cdef struct Variant:  # all that is fixed when a kernel is compiled, apart from its Program
    int device  # the ordinal of the one on which it is loaded
    uint8_t shape  # a LoopShape
    uint8_t rank  # the number of axes
    uint8_t operands  # their number, with the outputs and any positions
    uint8_t outputs  # their number
    uint8_t wide_index  # its indices and strides have 64 bits, rather than 32
    uint8_t pack  # how many neighbouring elements a thread takes at once
    int8_t picked_axis  # along which the source is at `Launch.picks`; or NOT_PICKED, or INNER_AXIS
    ShapeVariant specific  # the fields of this loop shape alone
    OperandVariant operand[KERNEL_OPERANDS]

cdef struct Constants:  # small inputs from the host, which travel among the arguments
    int mask  # the operands whose addresses are offsets into `bytes`
    int used  # how many of `bytes` are filled
    char bytes[MAX_CONSTANT_BYTES]

cdef struct Launch:  # which kernel to run, on how large a grid, and with which arguments
    Variant variant
    int64_t blocks  # of THREADS threads each
    const float* numbers  # the values of the Program's Number steps
    const Constants* constants  # or NULL
    KernelHeader header
    KernelAxis axes[MAX_RANK + 1]  # the fastest first
    int64_t picks[MAX_PICKS]  # the source's offset in bytes for each index of the picked axis
    int pick_count
    ShapeArguments specific  # the arguments of this loop shape alone

cdef void describe_launch(Launch* launch, const Job* job, const Constants* constants, bint counts_positions) noexcept
cdef uint64_t offset_bits(const Launch* launch, int k, int skipped, int also_skipped) noexcept
cdef AccessPattern access_along(const Launch* launch, int k, int axis, int pack) noexcept
cdef void set_access(Launch* launch, int k, int axis, int pack) noexcept
cdef int64_t count_of(const Launch* launch) noexcept
cdef void finish_axes(Launch* launch, int64_t elements) noexcept


cdef inline int alignment_of(uint64_t bits) noexcept:
    """Return the widest access that suits all the addresses and strides whose bits these are."""
    return (bits | WIDEST_ACCESS) & -(bits | WIDEST_ACCESS)  # x & -x is the lowest set bit of x


cdef inline bint is_aligned_for(uint64_t bits, int64_t nbytes) noexcept:
    """Return whether those addresses and strides allow the widest accesses that divide `nbytes`."""
    return alignment_of(bits) >= alignment_of(nbytes)
