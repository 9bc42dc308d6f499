# tiles.pyx documents each function.
from libc.stdint cimport int64_t, uint16_t, uint64_t

from .._kernels.declarations cimport CopyKernel, Formula, InstructionSet, Params, Shuffle, Tile
from .._plan.work cimport MAX_OPERANDS, Job, Program
from .sides cimport Side


cdef enum:
    INTERPRETER = -1  # in place of a kernel: the stage runs the formula
    FIRST_BLOCK = 16  # a place below this is an operand of the job, and the others are blocks of scratch
    MAX_BLOCKS = 18  # one for each operand, and two between casts
    FORMULA_BYTES = 360 * 1024  # for the scalars and slots of the largest formula

cdef struct Stage:  # one call of a kernel
    int kernel  # its KernelId, or INTERPRETER
    int places[MAX_OPERANDS]  # of its results, and then of its inputs
    Params params

cdef struct Stages:  # a Program, as the engine runs it on each run of elements
    int count
    Stage* items  # in the order in which they run
    bint copies  # the Program only copies its source
    int uniform_operands  # a mask of the inputs that may be given as UNIFORM
    int single_operands  # those of them of which the stages read one element, so that they can stay IN_PLACE
    int blocks  # how many blocks of scratch the stages use
    int cost  # of an element, roughly, in simple kernels
    const Formula* formula  # what the INTERPRETER stage runs, or NULL


# Returns the stages that serve any element-wise job. They live as long as the Program.
cdef const Stages* stages_for(Program program) except NULL
# Returns the variant of those that suits one plan best.
cdef const Stages* stages_for_plan(Program program, int constant_operands) except NULL


cdef enum:
    TILE_BYTES = 64 * 1024  # the scratch of one operand's tile
    BLOCK_BYTES = 32 * 1024  # the scratch of one result between two stages
    STREAM_FROM_BYTES = 24 * 1024 * 1024  # a job that reads and writes this much may write past the cache

cdef enum Mode:
    IN_PLACE  # the kernels work on the operand's own memory
    STAGED  # each tile is copied through scratch
    UNIFORM  # constant along a run, so scratch holds just UNIFORM_COUNT copies

cdef struct Access:  # how the kernels reach one operand
    Mode mode
    int64_t row_pitch  # bytes between the rows that the kernels see
    CopyKernel copy_kernel  # between the operand and scratch, unless it is IN_PLACE
    Tile tile  # that kernel's arguments, but for the addresses and extents of the tile at hand
    Shuffle shuffle  # what `tile.shuffle` points to

cdef struct Plan:  # how the engine runs one Job
    Job* job
    const Stages* stages  # the kernels for each run
    const uint16_t* table  # the entries of `job.table`, or NULL
    const InstructionSet* isa
    Side row
    Side col  # The kernels run along this one.
    int plane_axis  # if each tile is only copied, and spans both its sides: the axis from one to the next. Else -1.
    const char* source_end  # as `Tile.src_end`
    bint flat  # a whole tile is one run
    int constant_operands  # a mask of the inputs that do not vary along a run
    uint64_t uniform_operands  # those of them that the stages take as UNIFORM
    bint copies_only  # the source's copy kernel writes the output, and no stage runs
    int streamed_operands  # a mask of the outputs that are written past the cache
    int64_t source_spacing  # the bytes of a staged source to prefetch for each element, or 0
    Access access[MAX_OPERANDS]
    int64_t elements  # in the whole job
    int64_t item_bytes  # of one element of every operand
    int64_t tiles  # in the whole job
    int64_t tasks  # for the pool
    int64_t tiles_per_task

# Gives a job of one axis a second one, so that it has rows and columns.
cdef void pad_to_two_axes(Job* job) noexcept nogil
# Planning has two halves. The caller sets `plan.stages` first, and may change it to a variant before the second.
cdef void choose_axes(Plan* plan, Job* job) noexcept nogil
cdef void choose_tiles(Plan* plan) noexcept nogil
