cimport cython
from libc.stdint cimport int16_t, int64_t, int8_t, uint64_t, uint8_t

from interop._device cimport MAX_RANK, Job, Program

from .._runtime.devices cimport Device
from .._runtime.streams cimport StreamRef


cdef extern from "arguments.h":  # The header documents each of these.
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
    WIDEST_ACCESS = 16  # One instruction loads or stores at most this many bytes.

cdef enum LoopShape:  # Each is a file in `_kernels`, and `source.py` lists their names in this order.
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
    uint8_t unroll  # A thread takes this many packs.
    uint8_t wraps  # A pack may run from the end of one row into the next.

cdef struct TilesVariant:
    int16_t tile_width  # A tile has this many elements along the output's fastest axis.
    int16_t tile_height  # A tile has this many elements along the source's fastest axis.
    uint8_t out_pack  # A thread stores this many elements at once, and loads `pack` of them.

cdef struct PixelsVariant:
    uint8_t channels  # A pixel has this many channels.
    uint8_t has_gaps  # An interleaved operand's pixels are longer than the span of the channels that are used.

cdef struct RangesVariant:
    uint8_t reduced_rank  # This many of the fastest axes are reduced.
    uint8_t runs_along  # The source's fastest axis is a reduced one.
    uint8_t unroll  # A thread loads this many packs at once.
    uint8_t reads_pairs  # The source holds the (low, high) pairs of a first pass.

cdef struct BlocksVariant:
    uint8_t block_format  # This is the format's row in block_formats.h.
    uint8_t encodes  # The kernel encodes blocks, rather than decoding them.
    uint8_t rounds_up  # A power-of-two scale is rounded up, so that no element saturates.
    uint8_t data_alignment  # Each encoded block is aligned to this many bytes.
    uint8_t stores_together  # The encoded blocks of neighbouring threads lie side by side.

cdef struct ResizingVariant:
    uint8_t sampling  # This holds a Sampling.
    uint8_t channels  # One thread handles this many channels.
    uint8_t out_axis  # The output is faster along the axis of this pass, 0 or 1.
    uint8_t interleaves_out  # The output's channels are faster still.
    uint8_t source_axis  # The source is faster along the axis of this pass.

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

cdef struct OperandVariant:  # Each field becomes a macro of the operand's number, such as SIZE(k).
    uint8_t size  # An element has this many bytes.
    uint8_t access  # This holds an AccessPattern.
    uint8_t access_axis  # The access pattern applies to this axis.
    uint8_t pixel_items  # If it is INTERLEAVED, its pixels are this many elements apart.
    uint8_t in_constants  # It is among the arguments, and not in the device's memory. The positions are too.
    uint8_t is_position  # It has no memory, and gives each element's position for stochastic rounding.
    uint8_t is_output
    uint8_t is_one_number  # All its strides are 0.
    int16_t places[MAX_CHANNELS]  # If it is INTERLEAVED, channel c lies at PLACE(k, c) within a pixel.

cdef struct Variant:  # This is all that is fixed when a kernel is compiled, apart from its Program.
    int device  # The kernel is loaded on the device with this ordinal.
    uint8_t shape  # This holds a LoopShape.
    uint8_t rank
    uint8_t operands  # This counts the operands, with the outputs and any positions.
    uint8_t outputs  # This counts the outputs.
    uint8_t wide_index  # Its indices and strides have 64 bits, rather than 32.
    uint8_t pack  # A thread takes this many neighbouring elements at once.
    int8_t picked_axis  # `Launch.picks` applies to this axis, which may be NOT_PICKED or INNER_AXIS.
    ShapeVariant specific  # These fields belong to one loop shape alone.
    OperandVariant operand[KERNEL_OPERANDS]

cdef struct Constants:  # Small inputs from the host travel among the kernel's arguments.
    int mask  # These operands' addresses are offsets into `bytes`.
    int used  # This many of `bytes` are filled.
    char bytes[MAX_CONSTANT_BYTES]

cdef struct Launch:  # This says which kernel to run, on how large a grid, and with which arguments.
    Variant variant
    int64_t blocks  # Each block has THREADS threads.
    const float* numbers  # These are the values of the Program's Number steps.
    const Constants* constants  # It may be NULL.
    KernelHeader header
    KernelAxis axes[MAX_RANK + 1]  # The fastest axis comes first.
    int64_t picks[MAX_PICKS]  # These are the source's offsets in bytes for the indices of the picked axis.
    int pick_count
    ShapeArguments specific  # These arguments belong to one loop shape alone.


@cython.final
cdef class KernelAttempt:
    cdef Device device


cdef void describe_launch(Launch* launch, const Job* job, const Constants* constants, bint counts_positions) noexcept
cdef uint64_t offset_bits(const Launch* launch, int k, int skipped, int also_skipped) noexcept
cdef AccessPattern access_along(const Launch* launch, int k, int axis, int pack) noexcept
cdef void set_access(Launch* launch, int k, int axis, int pack) noexcept
cdef int64_t count_of(const Launch* launch) noexcept
cdef void finish_axes(Launch* launch, int64_t elements) noexcept
cdef int launch_job(
    StreamRef stream, Program program, Job* job, const char* table, const Constants* constants, int flags
) except -1
cdef int start_kernel(StreamRef stream, Program program, Launch* launch, Job* job, int flags) except -1
cdef int unload_dropped_kernels(Device device) except -1


cdef inline int64_t aligned(int64_t nbytes) noexcept:
    """Round a size up to a multiple of the widest access."""
    return (nbytes + WIDEST_ACCESS - 1) & -WIDEST_ACCESS


cdef inline int alignment_of(uint64_t bits) noexcept:
    """Return the widest access that suits all the addresses and strides whose bits these are."""
    return (bits | WIDEST_ACCESS) & -(bits | WIDEST_ACCESS)  # The lowest set bit of x is x & -x.


cdef inline bint is_aligned_for(uint64_t bits, int64_t nbytes) noexcept:
    """Return whether those addresses and strides allow the widest accesses that divide `nbytes`."""
    return alignment_of(bits) >= alignment_of(nbytes)
