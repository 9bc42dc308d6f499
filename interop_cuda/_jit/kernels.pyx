"""The loaded kernels. Each belongs to its Program, and is unloaded some time after that has been freed."""
cimport cython

from .._runtime.devices cimport synchronize_device

from .._runtime.driver import call
from .._runtime.errors import CudaError
from .nvrtc import has_compiler, images_of
from .source import kernel_source

cdef enum:
    MAX_DROPPED = 256  # for one device. Unloading must first wait for all its work, so it is done rarely.

# How the driver says that it cannot use an image: invalid, not for this GPU, or PTX that it cannot compile.
cdef tuple UNUSABLE_IMAGE = (200, 209, 218, 221, 222, 223)
cdef dict usable = {}
cdef dict dropped = {}  # by device: the modules of the kernels that have been freed


@cython.final
@cython.internal
@cython.no_gc
cdef class Kernel:
    cdef Handle function
    cdef object module
    cdef list graveyard  # where its module goes when it is freed; None to leave that loaded for good

    def __dealloc__(self):
        if self.graveyard is not None:
            self.graveyard.append(self.module)


cdef bint can_run_kernels(Device device) except -1:
    """False without NVRTC, and once the driver has refused what NVRTC made."""
    found = usable.get(device)
    if found is None:
        found = usable[device] = has_compiler(device.architecture)
    return found


cdef Handle kernel_for(Queue queue, Program program, Variant* variant) except? 0:
    """Find or build the kernel for one variant of a Program, to launch on `queue`, whose device must be entered."""
    variant.device = queue.device.ordinal
    key = (<char*>variant)[:<char*>&variant.operand[variant.operands] - <char*>variant]
    if program.device_code is None:
        program.device_code = {}
    cdef Kernel kernel = (<dict>program.device_code).get(key)
    if kernel is None:
        if len(dropped.setdefault(queue.device, [])) >= MAX_DROPPED and not queue.is_capturing():
            unload_dropped(queue.device)
        kernel = load_kernel(queue.device, kernel_source(program, variant[0]))
        kernel.graveyard = dropped[queue.device] if program.is_transient else None
        kernel = (<dict>program.device_code).setdefault(key, kernel)
    if kernel.graveyard is not None and queue.is_capturing():
        kernel.graveyard = None  # the graph may be replayed at any time
    return kernel.function


cdef Kernel load_kernel(Device device, str source):
    """Compile a kernel, or find it on disk, and load it."""
    cdef Kernel kernel = Kernel.__new__(Kernel)
    refusal = None
    for image in images_of(source, device.architecture):
        try:
            kernel.module = call("cuModuleLoadData", image)
            kernel.function = int(call("cuModuleGetFunction", kernel.module, b"run"))
            return kernel
        except CudaError as error:
            if error.code not in UNUSABLE_IMAGE:
                raise
            refusal = error
    usable[device] = False
    raise refusal


cdef int unload_dropped(Device device) except -1:
    """Unload the kernels that have been freed, once none can still be running. The device must be entered."""
    cdef list waiting = dropped.get(device, [])
    cdef list modules = [waiting.pop() for _ in range(len(waiting))]
    if modules:
        synchronize_device(device)
    for module in modules:
        call("cuModuleUnload", module)
    return 0
