from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from .._array.strides cimport MAX_RANK, Axes, slowness
from .._array.tensor cimport Tensor
from .program cimport Program


cdef enum:
    # A job's operands: its output, then its inputs, and then any more outputs.
    OUT = 0
    SOURCE = 1
    MAX_OPERANDS = 16
    BLOCK_SCALES = 2  # see BlockWork
    GLOBAL_SCALE = 3
    BLOCK_OPERANDS = 4

cdef struct Axis:
    int64_t extent
    int64_t strides[MAX_OPERANDS]
    int64_t position_step  # see `Job.position`
    bint picked  # the source is at `Job.picks` along it, not at multiples of its stride
    int64_t tile  # the backend's own: how many elements it takes at a time

cdef struct Job:  # the memory that a Program runs over. It borrows its objects from whoever made it.
    int ndim
    int operands
    int more_outputs  # how many of the last operands are outputs too
    char* data[MAX_OPERANDS]
    int64_t itemsize[MAX_OPERANDS]
    PyObject* tensors[MAX_OPERANDS]
    PyObject* members  # a list of more Tensors that the job touches, whose pending work it must respect; or NULL
    PyObject* table  # the Tensor of a LookUp step, on the host; or NULL
    const int64_t* picks  # for each index of the picked axis, the source's offset in bytes; NULL if none is picked
    const float* numbers  # those of the Number steps; or NULL
    uint64_t seed  # of the RandomBits steps
    int64_t position  # of the first element, for a search or for random bits. Each axis says how it grows.
    int swapped  # a mask of the inputs in foreign byte order
    bint reduces  # the output holds accumulators, and has stride 0 on the axes being reduced
    # A large output may be written past the cache. That does not pay for new memory, whose page faults have just
    # brought it into the cache, or for scratch that is read again at once.
    bint may_stream
    Axis axes[MAX_RANK + 1]  # and one for the parts of complex numbers

# With this, a Job's elements are the blocks of a format. The output and the source are the data and the values, or the
# reverse. Then come the blocks' scales, which an encoding writes too, and the global scale, if the format has them.
cdef struct BlockWork:
    int format  # in block_formats.h
    int elements  # to a block
    int bytes  # of a block's data
    bint encodes
    bint rounds_up
    int64_t strides[BLOCK_OPERANDS]  # within a block

cdef void start_job(Job* job, Tensor out) noexcept
cdef void add_input(Job* job, Tensor tensor) noexcept
cdef void add_output(Job* job, Tensor tensor) noexcept
cdef void count_positions(Job* job, const Axes* whole, int64_t first) noexcept
cdef void start_scratch_job(Job* job, int ndim) noexcept nogil
cdef void add_bare_operand(Job* job, char* data, int64_t itemsize) noexcept nogil
cdef void split_into_parts(Job* job, Program program) noexcept
cdef void copy_job(Job* copy, const Job* job) noexcept nogil
cdef int64_t count_work(const Job* job) noexcept nogil
cdef void simplify_axes(Job* job, int leader) noexcept nogil
cdef void face_forwards(Job* job, int leader) noexcept nogil
cdef bint is_dense_operand(const Job* job, int operand) noexcept nogil
cdef void narrow_axis(Job* job, int axis, int64_t start, int64_t extent) noexcept nogil


cdef inline void start_axis(Axis* axis, int64_t extent) noexcept nogil:
    """Make an axis along which no operand moves yet."""
    cdef int index
    axis.extent, axis.position_step, axis.picked, axis.tile = extent, 0, False, 0
    for index in range(MAX_OPERANDS):
        axis.strides[index] = 0


cdef inline bint is_output(const Job* job, int operand) noexcept nogil:
    return operand == OUT or operand >= job.operands - job.more_outputs


cdef inline void pick_along(Job* job, int axis, const int64_t* offsets) noexcept nogil:
    """Have the source lie at these byte offsets along one axis, in place of multiples of its stride."""
    job.picks, job.axes[axis].picked = offsets, True


cdef inline bint is_faster(const Axis* axis, const Axis* other, int operand) noexcept nogil:
    return slowness(axis.strides[operand]) < slowness(other.strides[operand])


cdef inline int64_t divide_up(int64_t a, int64_t b) noexcept nogil:
    return 1 if a <= b else (a + b - 1) // b
