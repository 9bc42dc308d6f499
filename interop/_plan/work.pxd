# work.pyx documents each function.
cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from .._array.axes cimport MAX_RANK, Axes, stride_key
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


@cython.final
cdef class Program:
    cdef readonly tuple inputs  # the dtype of each input
    cdef readonly tuple outputs  # the step that gives each result
    cdef readonly tuple steps  # all but the Inputs, each after its operands; none for a plain copy
    cdef readonly DType result  # the dtype of the first result
    cdef readonly int number_count  # how many of the Job's numbers it needs
    cdef readonly bint is_random  # whether it needs the Job's seed and positions
    cdef bint is_transient  # whether it is a user's formula, which is freed once nothing uses it

    # Each backend keeps here what it has built for the Program, so that all of it is freed together.
    cdef object host_code  # the CPU's, or None
    cdef object device_code  # the GPU's, or None

    cdef dict variants  # the results of `then` and of `with_swaps`, by their arguments
    cdef object __weakref__


cpdef Program casting(DType source, DType result, bint saturate)
cpdef Program copying(DType dtype)
cdef Program copying_items(int itemsize)
cdef Program with_swaps(Program program, int swapped)


cdef enum:
    # The indices of a job's operands. The output comes first, then the inputs, and then any more outputs.
    OUT = 0
    SOURCE = 1  # the first input
    MAX_OPERANDS = 16

    # The further operands of a job that has a BlockWork, and how many it has at most.
    BLOCK_SCALES = 2
    GLOBAL_SCALE = 3
    BLOCK_OPERANDS = 4

# One axis of a job's shape.
cdef struct Axis:
    int64_t extent
    int64_t strides[MAX_OPERANDS]  # each operand's step along it, in bytes; 0 for an operand that is broadcast
    int64_t position_step  # how much the position grows with each step along it; see `Job.position`
    bint picked  # the source's offsets along it are those in `Job.picks`, not multiples of its stride
    int64_t tile  # set by the backend: how many steps along it make one piece of work

# Some operands that share one shape, and the run-time values of a Program. A Job holds no references, so whoever makes
# it must keep all that it points to alive.
cdef struct Job:
    int ndim  # how many of `axes` are in use
    int operands  # how many operands there are, outputs included
    int more_outputs  # how many of the last operands are outputs too
    char* data[MAX_OPERANDS]  # the address of each operand's first element
    int64_t itemsize[MAX_OPERANDS]  # the size of each operand's elements, in bytes
    PyObject* tensors[MAX_OPERANDS]  # each operand's Tensor, or NULL for scratch memory
    PyObject* members  # a list of further Tensors that the job touches, whose pending work it must wait for; or NULL
    PyObject* table  # the Tensor of a LookUp step, on the host; or NULL

    # The source may be gathered along one axis, the picked axis. This table then has the source's offset, in bytes, for
    # each index of that axis. Otherwise it is NULL. A backend need not know why the offsets are irregular: they may
    # select channels, lead to the separate arrays of a stack, or stand for several short axes.
    const int64_t* picks

    const float* numbers  # the values of the Number steps, or NULL
    uint64_t seed  # of the RandomBits steps

    # Each element has a position: this number, plus the element's index on each axis times that axis's `position_step`.
    # It stays the same when the axes are reordered or the job is cut up. RandomBits hashes it, and Find returns it.
    int64_t position

    int swapped  # bit k is set if input k is in foreign byte order

    # Whether a large output may be written with streaming stores, which bypass the cache. They do not pay for new
    # memory, whose page faults have just brought it into the cache, or for scratch that is read again at once.
    bint may_stream

    # Outermost first, with room for one more axis for the parts of complex numbers. `copy_job` needs this to be last.
    Axis axes[MAX_RANK + 1]

# Goes with a Job whose elements are whole blocks of a block format. When encoding, the job's output is the encoded data
# and its source is the values; when decoding, the reverse. Then come the blocks' scales, which an encoding writes too,
# and the global scale, if the format has them.
cdef struct BlockWork:
    int format  # its index in the table of block_formats.h
    int elements  # the number of values in a block
    int bytes  # the size of a block's encoded data
    bint encodes  # The job encodes values into blocks. Otherwise it decodes them.
    bint rounds_up  # an encoding rounds each MX scale up, so that no value is clipped
    int64_t strides[BLOCK_OPERANDS]  # each operand's step within a block, in bytes

cdef void start_job(Job* job, Tensor out) noexcept
cdef void add_input(Job* job, Tensor tensor) noexcept
cdef void add_output(Job* job, Tensor tensor) noexcept
cdef void set_positions(Job* job, const Axes* whole, int64_t first) noexcept
cdef void start_scratch_job(Job* job, int ndim) noexcept nogil
cdef void add_bare_operand(Job* job, char* data, int64_t itemsize) noexcept nogil
cdef void split_into_parts(Job* job, Program program) noexcept
cdef void copy_job(Job* copy, const Job* job) noexcept nogil
cdef int64_t count_job_elements(const Job* job) noexcept nogil
cdef void simplify_axes(Job* job, int leader) noexcept nogil
cdef void flip_backward_axes(Job* job, int leader) noexcept nogil
cdef bint is_dense_operand(const Job* job, int operand) noexcept nogil
cdef void narrow_axis(Job* job, int axis, int64_t start, int64_t extent) noexcept nogil


cdef inline void start_axis(Axis* axis, int64_t extent) noexcept nogil:
    """Initialise an axis of this extent, on which every operand has stride 0."""
    cdef int index
    axis.extent = extent
    axis.position_step = 0
    axis.picked = False
    axis.tile = 0
    for index in range(MAX_OPERANDS):
        axis.strides[index] = 0


cdef inline bint is_output(const Job* job, int operand) noexcept nogil:
    """Say whether the job writes this operand."""
    return operand == OUT or operand >= job.operands - job.more_outputs


cdef inline void pick_along(Job* job, int axis, const int64_t* offsets) noexcept nogil:
    """Make `axis` the picked axis, along which the source lies at these byte offsets."""
    job.picks = offsets
    job.axes[axis].picked = True


cdef inline bint is_faster(const Axis* axis, const Axis* other, int operand) noexcept nogil:
    """Say whether an operand has a smaller stride on `axis` than on `other`. Stride 0 counts as the largest."""
    return stride_key(axis.strides[operand]) < stride_key(other.strides[operand])


cdef inline int64_t divide_up(int64_t a, int64_t b) noexcept nogil:
    """Return `a / b` rounded up, but at least 1. The common case of `a <= b` needs no division."""
    return 1 if a <= b else (a + b - 1) // b


cdef class Backend:
    cdef int device_index  # HOST, or the CUDA ordinal of the device that it works on
    cdef readonly bint is_synchronous  # it queues no work, so the host can read and write its arrays directly

    cdef Tensor allocate(self, const Axes* axes, DType dtype)
    cdef Tensor allocate_temporary(self, const Axes* axes, DType dtype)
    cdef Tensor try_direct_cast(self, Tensor source, DType dtype)
    cpdef Tensor cast(self, Tensor source, DType dtype)
    cdef int check_runs(self, Program program) except -1
    cdef uint64_t draw_seed(self) except? 0
    cdef int run(self, Program program, Job* job) except -1
    cdef int run_copies(self, list pairs) except -1
    cdef int run_blocks(self, Program program, Job* job, const BlockWork* work) except -1
    cdef int run_resized(self, list jobs) except -1
    cpdef Tensor find_range(self, Program program, tuple inputs, tuple axes, bytes numbers)


cdef int run_job(Backend backend, Program program, Job* job) except -1
cpdef int run_into(Backend backend, Program program, Tensor out, tuple inputs, Tensor table, bint is_new) except -1
cdef int run_unary(Backend backend, Program program, Tensor out, Tensor source, bint is_new) except -1
