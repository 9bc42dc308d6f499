"""The loaded kernels. Each belongs to its Program, and is unloaded some time after that has been freed."""
cimport cython

from .._runtime.devices cimport synchronize_device

from .._runtime.driver import call, version_name
from .._runtime.errors import CudaError
from .nvrtc import compiler_version, images_of, missing_compiler
from .source import kernel_source

cdef enum:
    MAX_DROPPED = 256  # for one device. Unloading must first wait for all its work, so it is done rarely.

# How the driver says that it cannot use an image: invalid, not for this GPU, or PTX that it cannot compile.
cdef tuple UNUSABLE_IMAGE = (200, 209, 218, 221, 222, 223, 300)
cdef dict dropped = {}  # by device: the modules of the kernels that have been freed


@cython.final
@cython.internal
@cython.no_gc
cdef class Kernel:
    """One loaded kernel."""

    cdef Handle function  # the CUfunction
    cdef object module  # the CUmodule that holds it
    cdef list unload_list  # where its module goes when it is freed; None to leave that loaded for good

    def __dealloc__(self):
        if self.unload_list is not None:
            self.unload_list.append(self.module)


@cython.no_gc
@cython.freelist(2)
cdef class KernelAttempt:
    """A `with` block for work that is best done by a kernel, but can do without one.

        with KernelAttempt(device) as may_try:
            if may_try:
                return with_a_kernel()
        return without_one()

    If NVRTC is missing or the driver refuses its kernel, the block ends quietly, and later ones need not try.
    """

    def __cinit__(self, Device device not None):
        self.device = device

    def __enter__(self):
        """Return whether kernels may work on this device."""
        if self.device.kernel_refusal is None:
            self.device.kernel_refusal = missing_compiler(self.device.architecture)
        return not self.device.kernel_refusal

    def __exit__(self, kind, error, traceback):
        """Suppress the error if it is the one that says that they do not."""
        return kind is CudaError and (str(error), error.code, error.name) == self.device.kernel_refusal


cdef Handle kernel_for(StreamRef stream, Program program, Variant* variant) except? 0:
    """Find or build the kernel for one variant of a Program, to launch on `stream`, whose device must be current."""
    variant.device = stream.device.ordinal
    # The key is the struct's bytes, up to the end of the operands that are in use.
    key = (<char*>variant)[:<char*>&variant.operand[variant.operands] - <char*>variant]
    if program.device_code is None:
        program.device_code = {}
    cdef Kernel kernel = (<dict>program.device_code).get(key)
    if kernel is None:
        waiting = dropped.setdefault(stream.device, [])
        if len(waiting) >= MAX_DROPPED and program.is_transient and not stream.is_capturing():
            unload_dropped(stream.device)
        kernel = load_kernel(stream.device, kernel_source(program, variant[0]))
        kernel.unload_list = waiting if program.is_transient else None
        kernel = (<dict>program.device_code).setdefault(key, kernel)
    if kernel.unload_list is not None and stream.is_capturing():
        kernel.unload_list = None  # the graph may be replayed at any time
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
    message = (
        f"{refusal}. The driver, for CUDA {version_name(call('cuDriverGetVersion'))}, refuses the kernels of NVRTC "
        f"{compiler_version()}; install this project's cuda13 or cuda12 extra to match the driver"
    )
    device.kernel_refusal = message, refusal.code, refusal.name
    raise CudaError(*device.kernel_refusal)


cdef int unload_dropped(Device device) except -1:
    """Unload the kernels that have been freed, once none can still be running. The device must be current."""
    cdef list waiting = dropped.get(device, [])
    cdef list modules = [waiting.pop() for _ in range(len(waiting))]
    if modules:
        synchronize_device(device)
    for module in modules:
        call("cuModuleUnload", module)
    return 0
