"""Launches a job as a kernel: describes it as a Launch, chooses its loop shape, and finds or builds its kernel.

The device must be current, and `flags` are those of `submit`. A *pack* is the run of neighbouring elements that one
thread takes at once. `k` is always an operand's number.

The loop shape of an element-wise job is rows, tiles or pixels, and `_kernels` explains each. They are chosen so that
each store has at most 16 bytes and lies next to the neighbouring thread's, several loads are in flight, and indices
have 32 bits. Each loaded kernel belongs to its Program, and is unloaded some time after that has been freed.
"""
cimport cython
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memmove, memset

from interop._device cimport (OUT, SOURCE, Axis, Job, Program, copy_job, copying_items, divide_up, is_output, magnitude,
                              narrow_axis, simplify_axes, stride_key)

from .._memory.device cimport submit
from .._runtime.devices cimport Device, Handle, check, cu, synchronize_device
from .._runtime.streams cimport StreamRef

from .._runtime.devices import call, version_name
from .._runtime.errors import CudaError
from .nvrtc import compiler_version, images_of, missing_compiler
from .source import kernel_source

cdef enum:
    PARAMETER_PADDING = 64  # This allows for the alignment of a kernel's parameters.

    MAX_PACK_BYTES = 128
    INDEX_MARGIN = 64 * 1024  # A thread may count this far past the last element.

    MAX_LOADED_BYTES = 32  # A thread loads at most this much of one input for a pack or a pixel.
    MAX_UNROLL = 4  # A thread of the rows loop takes at most this many packs.
    PIXELS_TO_A_THREAD = 4
    MAX_PIXEL_OPERANDS = 5  # More would not fit in a thread's registers.
    MIN_PIXELS = 16  # The pixels loop needs this many in a row.
    TILE_AREA = 4096  # This and the next three count elements.
    TILE_SIDE = 64
    MIN_TILE_SIDE = 16
    MAX_TILE_PACK = 8

    MAX_DROPPED_MODULES = 256  # Unloading must first wait for all of a device's work, so it is done rarely.

cdef char[MAX_CONSTANT_BYTES] NO_CONSTANTS  # This is passed for a parameter that the kernel does not read.

# With these statuses the driver refuses an image that is invalid, is for another GPU, or is PTX that it cannot compile.
cdef tuple UNUSABLE_IMAGE = (200, 209, 218, 221, 222, 223, 300)
cdef dict dropped_modules = {}  # This maps each device to the modules of its freed kernels.

cdef struct KernelCall:  # This is what cuLaunchKernel needs.
    Handle kernel
    unsigned blocks  # The grid has this many blocks.
    void* arguments[6]  # They are in the order of ENTRY_POINT in `_kernels/access.cu`.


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
    # The new size must be a power of two that divides all the offsets.
    if whole <= WIDEST_ACCESS and (whole | bits) & (whole - 1) == 0:
        job.itemsize[OUT] = job.itemsize[SOURCE] = whole
        job.ndim -= 1


cdef int start_kernel(StreamRef stream, Program program, Launch* launch, Job* job, int flags) except -1:
    """Submit the kernel of a Launch, which is used up by that. `job` has all the memory that it touches."""
    cdef KernelCall kernel_call
    cdef int axis
    if launch.blocks > INT32_MAX:
        raise OverflowError(f"the array needs {launch.blocks:,} blocks of threads, more than one launch can have")
    kernel_call.kernel = kernel_for(stream, program, &launch.variant)
    kernel_call.blocks = launch.blocks
    cdef size_t size = axis_bytes(launch.variant.operands)
    for axis in range(1, launch.variant.rank):  # The kernel's axes have no room for the operands that it lacks.
        memmove(<char*>launch.axes + axis * size, &launch.axes[axis], size)
    kernel_call.arguments[0] = &launch.header
    kernel_call.arguments[1] = launch.axes
    kernel_call.arguments[2] = launch.picks
    kernel_call.arguments[3] = <void*>launch.constants.bytes if launch.constants else <void*>NO_CONSTANTS
    kernel_call.arguments[4] = <void*>launch.numbers if program.number_count else <void*>NO_CONSTANTS
    kernel_call.arguments[5] = &launch.specific
    return submit(stream, job, enqueue_kernel, &kernel_call, flags)


cdef int enqueue_kernel(StreamRef stream, Job* job, void* context) except -1:
    """Launch a kernel on a one-dimensional grid. This is a Work whose context is a KernelCall."""
    cdef KernelCall* kernel_call = <KernelCall*>context
    cdef int status
    with nogil:
        status = cu.cuLaunchKernel(
            kernel_call.kernel,
            kernel_call.blocks, 1, 1,  # The grid has one dimension.
            THREADS, 1, 1,  # So does each block.
            0,  # The kernels need no dynamic shared memory.
            stream.handle, kernel_call.arguments, NULL,
        )
    return check(status, "cuLaunchKernel")


cdef void describe_launch(Launch* launch, const Job* job, const Constants* constants, bint counts_positions) noexcept:
    """Fill in all of a Launch but its loop shape, from a simplified job. The axes are reversed, to be fastest first.

    `counts_positions` adds a last operand that gives each element's position.
    """
    cdef Variant* variant = &launch.variant
    cdef const Axis* along
    cdef int axis, k
    cdef int in_constants = constants.mask if constants else 0
    cdef uint64_t strides
    memset(launch, 0, <char*>&launch.axes[0] - <char*>launch)
    variant.rank = job.ndim
    variant.operands = job.operands
    variant.outputs = 1 + job.more_outputs
    variant.pack = 1
    variant.picked_axis = NOT_PICKED
    launch.pick_count = 0
    launch.numbers = job.numbers
    launch.constants = constants
    launch.header.seed = job.seed
    for axis in range(job.ndim):
        along = &job.axes[job.ndim - 1 - axis]
        launch.axes[axis].extent = along.extent
        for k in range(job.operands):
            launch.axes[axis].strides[k] = along.strides[k]
        launch.axes[axis].strides[job.operands] = along.position_step
        if along.picked:
            variant.picked_axis = axis
            launch.pick_count = along.extent
            launch.axes[axis].strides[SOURCE] = 0
            memcpy(launch.picks, job.picks, along.extent * sizeof(int64_t))
    for k in range(job.operands):
        launch.header.data[k] = <uintptr_t>job.data[k]
        variant.operand[k].size = job.itemsize[k]
        variant.operand[k].in_constants = in_constants >> k & 1
        strides = offset_bits(launch, k, -1, -1)
        variant.operand[k].is_one_number = strides == 0
        variant.operand[k].is_output = is_output(job, k)
        if (strides | launch.header.data[k]) & (job.itemsize[k] - 1):
            variant.operand[k].access = MISALIGNED_BYTES
    if counts_positions:
        k = job.operands
        variant.operands = job.operands + 1
        variant.operand[k].size = 1
        variant.operand[k].in_constants = True
        variant.operand[k].is_position = True
        launch.header.data[k] = job.position


cdef uint64_t offset_bits(const Launch* launch, int k, int skipped, int also_skipped) noexcept:
    """Return the bitwise OR of an operand's strides, which shows their common alignment.

    Two axes may be left out. Pass -1 to leave out none.
    """
    cdef uint64_t bits = 0
    cdef int axis, index
    for axis in range(launch.variant.rank):
        if axis != skipped and axis != also_skipped:
            bits |= launch.axes[axis].strides[k]
            if k == SOURCE and axis == launch.variant.picked_axis:
                for index in range(launch.pick_count):
                    bits |= launch.picks[index]
    return bits


cdef AccessPattern access_along(const Launch* launch, int k, int axis, int pack) noexcept:
    """Return the best way to access packs of `pack` elements of an operand, along an axis."""
    cdef const OperandVariant* operand = &launch.variant.operand[k]
    cdef int64_t stride = launch.axes[axis].strides[k]
    if operand.access == MISALIGNED_BYTES:
        return MISALIGNED_BYTES
    if pack == 1:
        return STRIDED
    if stride != operand.size:
        return STRIDED if stride else REPEATED
    if operand.in_constants or operand.size * pack > MAX_PACK_BYTES:
        return ADJACENT
    if is_aligned_for(launch.header.data[k] | offset_bits(launch, k, axis, -1), operand.size * pack):
        return PACKED
    return ADJACENT


cdef void set_access(Launch* launch, int k, int axis, int pack) noexcept:
    """Store the result of `access_along` in the variant."""
    launch.variant.operand[k].access = access_along(launch, k, axis, pack)
    launch.variant.operand[k].access_axis = axis


cdef int64_t count_of(const Launch* launch) noexcept:
    """Return the product of the extents, as they now stand."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(launch.variant.rank):
        count *= launch.axes[axis].extent
    return count


cdef void finish_axes(Launch* launch, int64_t elements) noexcept:
    """Choose the width of the indices, and find the numbers by which the kernel divides them."""
    cdef KernelAxis* along
    cdef int axis, k
    if elements > INT32_MAX - INDEX_MARGIN:
        launch.variant.wide_index = True
    for k in range(launch.variant.operands):
        for axis in range(launch.variant.rank):
            if magnitude(launch.axes[axis].strides[k]) > INT32_MAX:
                launch.variant.wide_index = True
    if launch.variant.wide_index:  # Such a kernel uses true division.
        return

    # A 32-bit index is divided by a multiplication and a shift; see KernelAxis. The slowest axis needs no division.
    for axis in range(launch.variant.rank - 1):
        along = &launch.axes[axis]
        along.shift = 0
        while (1ULL << along.shift) < along.extent:
            along.shift += 1
        along.magic = (((1ULL << along.shift) - along.extent) << 32) // along.extent + 1


cdef int fastest_axis(const Launch* launch, int k) noexcept:
    """Return the axis along which operand `k` takes the smallest steps."""
    cdef int fastest = 0, axis
    for axis in range(1, launch.variant.rank):
        if step_along(launch, k, axis) < step_along(launch, k, fastest):
            fastest = axis
    return fastest


cdef inline size_t step_along(const Launch* launch, int k, int axis) noexcept:
    """Return the size of an operand's step along an axis, for comparison. A broadcast counts as the largest."""
    if k == SOURCE and axis == launch.variant.picked_axis:
        return stride_key(launch.picks[1] - launch.picks[0])
    return stride_key(launch.axes[axis].strides[k])


cdef void choose_shape(Launch* launch) noexcept:
    """Finish a Launch with the first loop shape that suits it: pixels, tiles, or else rows, which suits any."""
    cdef int64_t elements = count_of(launch)
    cdef bint is_chosen = False
    if launch.variant.rank != 1 and launch.variant.outputs == 1:
        is_chosen = try_pixels(launch)
        if not is_chosen:
            is_chosen = try_tiles(launch)
    if not is_chosen:
        choose_rows(launch, elements)
    finish_axes(launch, elements)


cdef int best_row_pack(const Launch* launch) noexcept:
    """Return the largest pack that the operands' element sizes allow, whatever their alignment."""
    cdef int pack = WIDEST_ACCESS // launch.variant.operand[OUT].size, k
    for k in range(SOURCE, launch.variant.operands):
        if launch.variant.operand[k].is_output:
            pack = min(pack, WIDEST_ACCESS // launch.variant.operand[k].size)
        elif launch.axes[0].strides[k]:
            pack = min(pack, MAX_LOADED_BYTES // launch.variant.operand[k].size)
    return 1 if launch.variant.picked_axis == 0 else pack


cdef bint can_wrap(const Launch* launch, int pack) noexcept:
    """Return whether packs may run from one row into the next, which needs a dense, aligned output."""
    cdef int64_t size = launch.variant.operand[OUT].size, expected = size
    cdef int axis
    for axis in range(launch.variant.rank):
        if launch.axes[axis].strides[OUT] != expected:
            return False
        expected *= launch.axes[axis].extent
    return <int64_t>launch.axes[0].extent >= pack and is_aligned_for(launch.header.data[OUT], size * pack)


cdef void choose_rows(Launch* launch, int64_t elements) noexcept:
    """Set up the rows loop, with the largest pack that can be stored at once."""
    cdef Variant* variant = &launch.variant
    cdef int k
    cdef int pack = best_row_pack(launch)
    cdef int loaded = 0  # A thread loads this many bytes for one pack, from all the inputs.
    while pack > 1:
        if (variant.rank == 1 or launch.axes[0].extent % pack == 0) and access_along(launch, OUT, 0, pack) == PACKED:
            break
        if variant.rank > 1 and variant.outputs == 1 and can_wrap(launch, pack):
            variant.specific.rows.wraps = True
            break
        pack //= 2
    for k in range(variant.operands):
        set_access(launch, k, 0, pack)
        if variant.specific.rows.wraps and variant.operand[k].access in (PACKED, ADJACENT):
            variant.operand[k].access = PACKED if k == OUT else ADJACENT
        if launch.axes[0].strides[k] and not (variant.operand[k].is_output or variant.operand[k].is_position):
            loaded += variant.operand[k].size * pack
    variant.shape = ROWS
    variant.pack = pack
    variant.specific.rows.unroll = 1
    if loaded and not variant.specific.rows.wraps:
        variant.specific.rows.unroll = max(1, min(<int>MAX_UNROLL, WIDEST_ACCESS // loaded))
    launch.header.count = elements
    launch.blocks = divide_up(elements, THREADS * pack * variant.specific.rows.unroll)


cdef void move_axis(Launch* launch, int axis, int place) noexcept:
    """Move an axis to an earlier or a later place. The others keep their order."""
    cdef int step = 1 if place > axis else -1
    while axis != place:
        launch.axes[axis], launch.axes[axis + step] = launch.axes[axis + step], launch.axes[axis]
        if launch.variant.picked_axis == axis:
            launch.variant.picked_axis = axis + step
        elif launch.variant.picked_axis == axis + step:
            launch.variant.picked_axis = axis
        axis += step


cdef bint try_tiles(Launch* launch) noexcept:
    """Set up the tiles loop if an input is transposed against the output. Otherwise change nothing and return False."""
    cdef Variant* variant = &launch.variant
    cdef TilesVariant* tiles = &variant.specific.tiles
    cdef int k
    cdef int leader  # This is the first input whose fastest axis is not the output's.
    cdef int down = 0  # This is the leader's fastest axis.
    cdef int size = variant.operand[OUT].size
    for leader in range(SOURCE, variant.operands):
        if launch.axes[0].strides[leader] and not variant.operand[leader].in_constants:
            down = fastest_axis(launch, leader)
            if down:
                break
    if not down or variant.picked_axis in (0, down):
        return False
    cdef int64_t width = launch.axes[0].extent, height = launch.axes[down].extent
    if min(width, height) <= MAX_CHANNELS:
        return False
    move_axis(launch, down, 1)

    cdef int area = TILE_AREA if size < 8 else TILE_AREA // 2
    cdef int short_side = TILE_SIDE
    while short_side > MIN_TILE_SIDE and short_side >= 2 * min(width, height):
        short_side //= 2
    tiles.tile_width = short_side if width <= height else area // short_side
    tiles.tile_height = area // tiles.tile_width
    tiles.out_pack = 1
    if size < 4 or variant.operand[leader].size < 4:  # Larger elements are fastest one at a time.
        variant.pack, tiles.out_pack = tile_pack(launch, leader, 1), tile_pack(launch, OUT, 0)
    for k in range(SOURCE, variant.operands):
        set_access(launch, k, 1, variant.pack)
    set_access(launch, OUT, 0, tiles.out_pack)
    variant.shape = TILES
    launch.specific.tiles.width, launch.specific.tiles.height = width, height
    launch.axes[0].extent = divide_up(width, tiles.tile_width)
    launch.axes[1].extent = divide_up(height, tiles.tile_height)
    launch.blocks = count_of(launch)
    return True


cdef int tile_pack(const Launch* launch, int k, int axis) noexcept:
    """Return the largest pack of an operand that divides an axis of the tiles, and is one aligned access."""
    cdef int pack = min(<int>MAX_TILE_PACK, WIDEST_ACCESS // launch.variant.operand[k].size)
    while pack > 1 and (launch.axes[axis].extent % pack or access_along(launch, k, axis, pack) != PACKED):
        pack //= 2
    return pack


cdef int channel_axis_of(const Launch* launch) noexcept:
    """Return the axis that the pixels loop would take as the channels, or -1 if there is none.

    That is a short axis that is the fastest of the output or of the source, and that the rows loop would serve badly.
    """
    cdef int fastest = fastest_axis(launch, SOURCE), size = launch.variant.operand[OUT].size
    if launch.axes[0].extent <= MAX_CHANNELS:
        if (
            launch.axes[0].extent * size % WIDEST_ACCESS
            or launch.axes[0].strides[SOURCE] != launch.variant.operand[SOURCE].size
        ):
            return 0
    elif fastest and launch.axes[fastest].extent <= MAX_CHANNELS and launch.axes[0].strides[SOURCE]:
        return fastest
    return -1


cdef bint try_pixels(Launch* launch) noexcept:
    """Set up the pixels loop if the job has a channel axis. Otherwise change nothing and return False."""
    cdef Variant* variant = &launch.variant
    cdef int k
    cdef bint is_interleaved
    cdef int channel = channel_axis_of(launch)
    cdef int pixel = 1 if channel == 0 else 0  # A thread's pixels lie along this axis.
    if channel < 0 or variant.picked_axis == pixel or launch.axes[pixel].extent < MIN_PIXELS:
        return False
    if variant.operands > MAX_PIXEL_OPERANDS:
        return False
    for k in range(variant.operands):
        if variant.operand[k].size * launch.axes[channel].extent > MAX_LOADED_BYTES:
            return False
    variant.shape, variant.specific.pixels.channels = PIXELS, launch.axes[channel].extent
    move_axis(launch, channel, variant.rank - 1)
    channel = variant.rank - 1

    variant.pack = PIXELS_TO_A_THREAD
    for k in (OUT, SOURCE):
        if access_along(launch, k, 0, variant.pack) in (PACKED, REPEATED):
            continue
        if not interleave(launch, k, commit=False):
            variant.pack = 1
    for k in range(variant.operands):
        is_interleaved = False
        if variant.pack > 1:
            is_interleaved = interleave(launch, k, commit=True)
        if not is_interleaved:
            set_access(launch, k, 0, variant.pack)
        if magnitude(launch.axes[channel].strides[k]) > INT32_MAX:
            variant.wide_index = True

    # A thread loops over the channels itself, so they stop being one of the launch's axes.
    launch.specific.pixels.channels, launch.specific.pixels.width = launch.axes[channel], launch.axes[0].extent
    if variant.picked_axis == channel:
        variant.picked_axis = INNER_AXIS
    variant.rank -= 1
    launch.axes[0].extent = divide_up(launch.specific.pixels.width, variant.pack)
    launch.header.count = count_of(launch)
    launch.blocks = divide_up(launch.header.count, THREADS)
    return True


cdef bint interleave(Launch* launch, int k, bint commit) noexcept:
    """Return whether an operand's pixels, along axis 0, can be moved whole. The channels are on the last axis.

    If they can and `commit` is set, make the operand INTERLEAVED.
    """
    cdef OperandVariant* operand = &launch.variant.operand[k]
    cdef int index
    cdef int channel = launch.variant.rank - 1
    cdef int count = launch.variant.specific.pixels.channels
    cdef int64_t pitch = launch.axes[0].strides[k]  # The pixels are this many bytes apart.
    cdef int64_t lowest = INT64_MAX, highest = INT64_MIN  # These bound the channels' offsets.
    cdef int64_t offsets[MAX_CHANNELS]
    if operand.in_constants or operand.access == MISALIGNED_BYTES or not operand.size < pitch <= MAX_LOADED_BYTES:
        return False
    for index in range(count):
        if k == SOURCE and launch.variant.picked_axis == channel:
            offsets[index] = launch.picks[index]
        else:
            offsets[index] = index * launch.axes[channel].strides[k]
        lowest, highest = min(lowest, offsets[index]), max(highest, offsets[index])
    if highest - lowest >= pitch or pitch > MAX_CHANNELS * operand.size or (k == OUT and pitch != count * operand.size):
        return False
    if not is_aligned_for(
        (launch.header.data[k] + lowest) | offset_bits(launch, k, 0, channel), PIXELS_TO_A_THREAD * pitch
    ):
        return False
    if commit:
        launch.header.data[k] += lowest
        operand.access, operand.pixel_items = INTERLEAVED, pitch // operand.size
        if highest - lowest + operand.size < pitch:
            launch.variant.specific.pixels.has_gaps = True
        for index in range(count):
            operand.places[index] = (offsets[index] - lowest) // operand.size
    return True


@cython.final
@cython.internal
@cython.no_gc
cdef class Kernel:
    """One loaded kernel."""

    cdef Handle function  # This is a CUfunction.
    cdef object module  # This CUmodule holds the function.
    cdef list unload_list  # Its module goes here when it is freed. With None, the module stays loaded.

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
        """Suppress the error if it has the status with which kernels were refused on this device."""
        return kind is CudaError and (error.code, error.name) == self.device.kernel_refusal[1:]


cdef Handle kernel_for(StreamRef stream, Program program, Variant* variant) except? 0:
    """Find or build the kernel for one variant of a Program, to launch on `stream`, whose device must be current."""
    variant.device = stream.device.ordinal
    # The key is the struct's bytes, up to the end of the operands that are in use.
    key = (<char*>variant)[:<char*>&variant.operand[variant.operands] - <char*>variant]
    if program.device_code is None:
        program.device_code = {}
    cdef Kernel kernel = (<dict>program.device_code).get(key)
    if kernel is None:
        waiting = dropped_modules.setdefault(stream.device, [])
        if len(waiting) >= MAX_DROPPED_MODULES and program.is_transient and not stream.is_capturing():
            unload_dropped_kernels(stream.device)
        kernel = load_kernel(stream.device, kernel_source(program, variant[0]))
        kernel.unload_list = waiting if program.is_transient else None
        kernel = (<dict>program.device_code).setdefault(key, kernel)
    if kernel.unload_list is not None and stream.is_capturing():
        kernel.unload_list = None  # The graph may be replayed at any time.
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


cdef int unload_dropped_kernels(Device device) except -1:
    """Unload the kernels that have been freed, once none can still be running. The device must be current."""
    cdef list waiting = dropped_modules.get(device, [])
    cdef list modules = [waiting.pop() for _ in range(len(waiting))]
    if modules:
        synchronize_device(device)
    for module in modules:
        call("cuModuleUnload", module)
    return 0
