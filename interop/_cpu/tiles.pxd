from libc.stdint cimport int64_t, uint16_t, uint64_t

from .._kernels.declarations cimport InstructionSet, Mover, Shuffle, Tile
from .._plan.job cimport MAX_OPERANDS, Job
from .pipeline cimport Stages


cdef enum:
    TILE_BYTES = 64 * 1024  # the scratch of one operand's tile
    BLOCK_BYTES = 32 * 1024  # the scratch of one result between two stages
    MAX_MERGED = 256
    STREAM_FROM_BYTES = 24 * 1024 * 1024

cdef enum Mode:
    IN_PLACE  # the kernels work on the operand's own memory
    STAGED  # each tile is moved through scratch
    UNIFORM  # constant along a run, so scratch holds just UNIFORM_COUNT copies

cdef struct Access:
    Mode mode
    int64_t row_pitch  # bytes between the rows that the kernels see
    Mover mover
    Tile tile  # but for the addresses and extents of the tile at hand
    Shuffle shuffle

cdef struct Plan:
    Job* job
    const Stages* stages
    const uint16_t* table
    const InstructionSet* isa
    int row_axis
    int col_axis  # kernels run along it
    bint flat  # a whole tile is one run
    int constant_operands  # a mask of the inputs that do not vary along a run
    uint64_t uniform_operands  # those of them that the stages take as UNIFORM
    bint adds_rows  # the kernel takes all of a tile's rows at once
    bint moves_only  # the source's mover writes the output, and no kernel runs
    bint stream
    Access access[MAX_OPERANDS]
    int64_t merged_picks[MAX_MERGED]  # see merge_short_axes
    int64_t elements
    int64_t tiles
    int64_t tasks
    int64_t tiles_per_task
    # Where the output has too few tiles to share out, each one's `reduced_tiles` are cut into parts.
    int64_t reduced_tiles
    int64_t parts
    int64_t part_stride  # bytes between the parts' accumulators

cdef void pad_to_two_axes(Job* job) noexcept nogil
cdef void choose_axes(Plan* plan, Job* job) noexcept nogil
cdef void choose_tiles(Plan* plan) noexcept nogil
