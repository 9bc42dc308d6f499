"""Finds or builds the kernel for a job, and queues it. The device must be entered, and the work is not ordered here."""
from libc.stdint cimport INT32_MAX, int64_t, uint64_t, uintptr_t

from interop._device cimport OUT, SOURCE, Axis, copy_job, copying_items, narrow_axis, simplify_axes

from .._runtime.driver cimport Handle, check, cu
from .shapes cimport MAX_CONSTANT_BYTES, MAX_PICKS, THREADS, Variant, choose_shape, describe_launch

from .._runtime.driver import call
from .._runtime.errors import CudaError
from .nvrtc import has_compiler, images_of
from .source import kernel_source

cdef enum:
    WIDEST_ITEM = 16

# How the driver says that it cannot use an image: invalid, not for this GPU, or PTX that it cannot compile.
cdef tuple UNUSABLE_IMAGE = (200, 209, 218, 221, 222, 223)
cdef dict kernels = {}
cdef dict usable = {}
cdef char[MAX_CONSTANT_BYTES] NO_CONSTANTS


cdef bint can_run_kernels(Device device) except -1:
    """False without NVRTC, and once the driver has refused what NVRTC made."""
    found = usable.get(device)
    if found is None:
        found = usable[device] = has_compiler(device.architecture)
    return found


cdef int launch_job(
    Queue queue, Program program, Job* job, const char* table, const char* constants, int mask
) except -1:
    """`job` is simplified. Its operands in `mask` lie in `constants`, and the rest on the device."""
    cdef Launch launch
    cdef Job part
    cdef int axis
    cdef int64_t start = 0, extent
    for axis in range(job.ndim):
        extent = job.axes[axis].extent
        if job.axes[axis].picked and extent > MAX_PICKS:
            while start < extent:
                copy_job(&part, job)
                narrow_axis(&part, axis, start, min(<int64_t>MAX_PICKS, extent - start))
                simplify_axes(&part, OUT)
                launch_job(queue, program, &part, table, constants, mask)
                start += MAX_PICKS
            return 0
    if not program.steps:
        if not mask:
            widen_items(job)
        program = copying_items(job.itemsize[OUT])
    describe_launch(&launch, job, mask)
    choose_shape(&launch)
    launch.header.table = <uintptr_t>table
    return start_kernel(queue, program, &launch, constants)


cdef void widen_items(Job* job) noexcept:
    """A copy takes a short, dense last axis as one item, if that is aligned."""
    cdef Axis* last = &job.axes[job.ndim - 1]
    cdef int64_t size = job.itemsize[OUT], whole = size * last.extent
    cdef uint64_t bits = <uintptr_t>job.data[OUT] | <uintptr_t>job.data[SOURCE]
    cdef int axis
    if job.ndim == 1 or job.picks or last.strides[OUT] != size or last.strides[SOURCE] != size:
        return
    for axis in range(job.ndim - 1):
        bits |= job.axes[axis].strides[OUT] | job.axes[axis].strides[SOURCE]
    if whole <= WIDEST_ITEM and (whole | bits) & (whole - 1) == 0:
        job.itemsize[OUT] = job.itemsize[SOURCE] = whole
        job.ndim -= 1


cdef int start_kernel(Queue queue, Program program, Launch* launch, const char* constants) except -1:
    cdef void* arguments[4]
    cdef int status
    launch.variant.program, launch.variant.device = program.serial, queue.device.ordinal
    key = (<char*>&launch.variant)[:sizeof(Variant)]
    found = kernels.get(key)
    if found is None:
        found = kernels.setdefault(key, load_kernel(queue.device, kernel_source(program, launch.variant)))
    if launch.blocks > INT32_MAX:
        raise OverflowError(f"the array needs {launch.blocks:,} blocks of threads, more than one launch can have")
    cdef Handle kernel = found
    arguments[0], arguments[1], arguments[2] = &launch.header, launch.axes, launch.picks
    arguments[3] = <void*>constants if constants else <void*>NO_CONSTANTS
    with nogil:
        status = cu.cuLaunchKernel(kernel, launch.blocks, 1, 1, THREADS, 1, 1, 0, queue.stream, arguments, NULL)
    return check(status, "cuLaunchKernel")


cdef object load_kernel(Device device, str source):
    """Modules are never unloaded, as a graph may name their kernels."""
    refusal = None
    for image in images_of(source, device.architecture):
        try:
            return int(call("cuModuleGetFunction", call("cuModuleLoadData", image), b"run"))
        except CudaError as error:
            if error.code not in UNUSABLE_IMAGE:
                raise
            refusal = error
    usable[device] = False
    raise refusal
