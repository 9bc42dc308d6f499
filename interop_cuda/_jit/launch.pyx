"""Launches the kernel for a job. The device must be current. `flags` are those of `submit`."""
from libc.stdint cimport INT32_MAX, int64_t, uint64_t, uintptr_t
from libc.string cimport memmove

from interop._device cimport OUT, SOURCE, Axis, copy_job, copying_items, narrow_axis, simplify_axes

from .._memory.ordering cimport submit
from .._runtime.driver cimport Handle, check, cu
from .kernels cimport kernel_for
from .launch_config cimport (KERNEL_OPERANDS, MAX_CONSTANT_BYTES, MAX_PARAMETER_BYTES, MAX_PICKS, THREADS, KernelAxis,
                             KernelHeader, PixelsArguments, describe_launch)
from .shapes cimport choose_shape

cdef enum:
    WIDEST_ITEM = 16  # in bytes
    PARAMETER_PADDING = 64  # an allowance for the alignment of a kernel's parameters

cdef char[MAX_CONSTANT_BYTES] NO_CONSTANTS  # what is passed for a parameter that the kernel does not read

cdef struct KernelCall:  # what cuLaunchKernel needs
    Handle kernel
    unsigned blocks  # the size of the grid
    void* arguments[6]  # in the order of ENTRY_POINT in `_kernels/access.cu`


cdef int launch_job(
    StreamRef stream, Program program, Job* job, const char* table, const Constants* constants, int flags
) except -1:
    """Run a simplified, element-wise job, whose operands are on the device or among any `constants`."""
    cdef Launch launch
    cdef Job part
    cdef int64_t start = 0, step = 0, extent
    cdef int axis = axis_to_cut(program, job, &step)
    if axis >= 0:
        extent = job.axes[axis].extent
        while start < extent:
            copy_job(&part, job)
            narrow_axis(&part, axis, start, min(step, extent - start))
            simplify_axes(&part, OUT)
            launch_job(stream, program, &part, table, constants, flags)
            start += step
        return 0
    if not program.steps:
        if not (constants and constants.mask):
            widen_items(job)
        program = copying_items(job.itemsize[OUT])
    describe_launch(&launch, job, constants, program.is_random)
    choose_shape(&launch)
    launch.header.table = <uintptr_t>table
    return start_kernel(stream, program, &launch, job, flags)


cdef inline size_t axis_bytes(int operands) noexcept:
    """Return the size of one axis among a kernel's parameters."""
    return sizeof(KernelAxis) - (<int>KERNEL_OPERANDS - operands) * sizeof(int64_t)


cdef int axis_to_cut(Program program, const Job* job, int64_t* step) noexcept:
    """Return an axis that must be cut into pieces of `step` for the job's parameters to fit in a launch, or -1."""
    cdef int axis
    for axis in range(job.ndim):
        if job.axes[axis].picked and job.axes[axis].extent > MAX_PICKS:
            step[0] = MAX_PICKS
            return axis
    cdef size_t nbytes = sizeof(KernelHeader) + job.ndim * axis_bytes(job.operands + 1) + PARAMETER_PADDING
    nbytes += sizeof(PixelsArguments) + MAX_CONSTANT_BYTES + program.number_count * sizeof(float)
    if job.picks:
        nbytes += MAX_PICKS * sizeof(int64_t)
    step[0] = 1
    return 0 if nbytes > MAX_PARAMETER_BYTES else -1


cdef void widen_items(Job* job) noexcept:
    """Have a plain copy take a short, dense last axis as one larger item, if every such item is aligned."""
    cdef Axis* last = &job.axes[job.ndim - 1]
    cdef int64_t size = job.itemsize[OUT]
    cdef int64_t whole = size * last.extent
    cdef uint64_t bits = <uintptr_t>job.data[OUT] | <uintptr_t>job.data[SOURCE]
    cdef int axis
    if job.ndim == 1 or job.picks or last.strides[OUT] != size or last.strides[SOURCE] != size:
        return
    for axis in range(job.ndim - 1):
        bits |= job.axes[axis].strides[OUT] | job.axes[axis].strides[SOURCE]
    if whole <= WIDEST_ITEM and (whole | bits) & (whole - 1) == 0:  # a power of two that divides all the offsets
        job.itemsize[OUT] = job.itemsize[SOURCE] = whole
        job.ndim -= 1


cdef int start_kernel(StreamRef stream, Program program, Launch* launch, Job* job, int flags) except -1:
    """Submit the kernel of a Launch, which is used up by that. `job` has all the memory that it touches."""
    cdef KernelCall call
    cdef int axis
    if launch.blocks > INT32_MAX:
        raise OverflowError(f"the array needs {launch.blocks:,} blocks of threads, more than one launch can have")
    call.kernel = kernel_for(stream, program, &launch.variant)
    call.blocks = launch.blocks
    cdef size_t size = axis_bytes(launch.variant.operands)
    for axis in range(1, launch.variant.rank):  # the kernel's axes have no room for the operands that it lacks
        memmove(<char*>launch.axes + axis * size, &launch.axes[axis], size)
    call.arguments[0] = &launch.header
    call.arguments[1] = launch.axes
    call.arguments[2] = launch.picks
    call.arguments[3] = <void*>launch.constants.bytes if launch.constants else <void*>NO_CONSTANTS
    call.arguments[4] = <void*>launch.numbers if program.number_count else <void*>NO_CONSTANTS
    call.arguments[5] = &launch.specific
    return submit(stream, job, enqueue_kernel, &call, flags)


cdef int enqueue_kernel(StreamRef stream, Job* job, void* context) except -1:
    """Launch a kernel on a one-dimensional grid. This is a Work whose context is a KernelCall."""
    cdef KernelCall* call = <KernelCall*>context
    cdef int status
    with nogil:
        status = cu.cuLaunchKernel(
            call.kernel,
            call.blocks, 1, 1,  # the grid
            THREADS, 1, 1,  # a block
            0,  # no dynamic shared memory
            stream.handle, call.arguments, NULL,
        )
    return check(status, "cuLaunchKernel")
