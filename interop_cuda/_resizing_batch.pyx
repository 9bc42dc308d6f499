"""Resizes a batch of images of any sizes with one upload and, as a rule, one launch for each order of the two passes.

The upload holds the batch's metadata: a KernelImage for each image, and after those their weights and small
coefficients. `_kernels/resizing.cu` reads it. The device must be current.
"""
cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from interop._device cimport (ACROSS, DOWN, HOST, OUT, SOURCE, UINT8, Axis, Filter, Job, ResizedJob, Tensor, Weights,
                              allocate_elements, copy_job, divide_up, end_of_taps, first_tap, new_tensor, only_picks,
                              start_axis, stride_key, weight_of, weight_word)

from ._jit.launch cimport start_kernel
from ._jit.launch_config cimport (IMAGE_CHANNELS, IMAGE_TILE, INTERLEAVED, MAX_CHANNELS, MISALIGNED_BYTES, ONE_PIXEL,
                                  REPEATED, RESIZING, TWO_BY_TWO, TWO_PASSES, Constants, ImageOperand, KernelImage,
                                  Launch, OperandVariant, ResizingVariant, count_of, describe_launch, finish_axes)
from ._memory.ordering cimport RECORD_EVENT
from ._memory.owners cimport keep_for_graphs
from ._transfer.operands cimport place_inputs, upload_into, workspace_on_new_stream

cdef enum:
    ALIGNMENT = 16  # of each entry of the metadata
    CHANNEL = 2  # in an ImageOperand's strides, after those along the first pass and the second


@cython.final
@cython.internal
@cython.no_gc
cdef class Image:
    """A ResizedJob as the kernel sees it: a plane of pixels, repeated along any outer axes."""

    cdef ResizedJob resized
    cdef KernelImage record  # its tables' addresses, and those of the operands in `constants`, are not filled in yet
    cdef Constants constants  # its small coefficients
    cdef tuple tables  # the bytes for each pass; none for a margin
    cdef list copies  # of coefficients, on the device
    cdef int channels  # that one thread handles. More than IMAGE_CHANNELS become an outer axis.
    cdef int outer_rank  # the number of outer axes, which are the first of the job's


cdef int resize_together(Workspace space, list jobs, bint non_blocking) except -1:
    """Run ResizedJobs whose sources are on the device, and those that are margins. The jobs are used up."""
    cdef dict groups = {}
    cdef Image image
    for job in jobs:
        image = describe_image(space, job)
        groups.setdefault(key_of(image), []).append(image)
    cdef list images = [image for group in groups.values() for image in group]
    cdef Tensor metadata = upload_metadata(space, images)
    cdef uintptr_t records = <uintptr_t>metadata.data
    for group in groups.values():
        launch_group(space, group, records, metadata, RECORD_EVENT if non_blocking else 0)
        records += len(group) * sizeof(KernelImage)
    return 0


cdef Image describe_image(Workspace space, ResizedJob resized):
    """Return the Image of a job. What is left in the job are its outer axes."""
    cdef Image image = Image.__new__(Image)
    cdef Job* job = &resized.work.job
    cdef KernelImage* record = &image.record
    cdef int k, side, place, channel
    image.resized = resized
    image.copies = place_inputs(space, job, &image.constants, uploads=False, non_blocking=False)
    cdef Axis* sides = &job.axes[job.ndim - 3]
    cdef Axis channels = sides[2]
    image.outer_rank = job.ndim - 3
    record.is_margin = resized.weights is None
    image.tables = ()
    cdef int first_side = DOWN if resized.work.is_vertical_first else ACROSS
    cdef int second_side = ACROSS if resized.work.is_vertical_first else DOWN
    for place in range(2):  # the first pass, and then the second
        side = first_side if place == 0 else second_side
        record.filters[place].outputs = sides[side].extent
        for k in range(job.operands):
            record.operands[k].strides[place] = sides[side].strides[k]
        record.operands[job.operands].strides[place] = sides[side].position_step  # the positions are the last operand
        if not record.is_margin:
            record.operands[SOURCE].strides[place] = resized.work.filters[side].stride
            table = table_of(resized.weights[side], &resized.work.filters[side], resized.work.is_opencv)
            record.filters[place].taps = len(table) // (sides[side].extent * sizeof(int32_t)) - 1
            image.tables += (table,)
    if channels.extent > IMAGE_CHANNELS:  # more than a thread can hold
        sides[0], image.outer_rank = channels, image.outer_rank + 1
        start_axis(&channels, 1)
    image.channels = channels.extent
    for k in range(job.operands):
        record.operands[k].data, record.operands[k].strides[CHANNEL] = <uintptr_t>job.data[k], channels.strides[k]
    record.operands[job.operands].data = job.position
    record.operands[job.operands].strides[CHANNEL] = channels.position_step
    for channel in range(image.channels):
        record.source_channels[channel] = job.picks[channel] if channels.picked else channel * channels.strides[SOURCE]
    return image


cdef bytes table_of(Weights weights, const Filter* filter, bint is_opencv):
    """Return one axis's weights as rows of int32, with a column for each output, so that neighbours load together.

    The first row has each output's first source pixel. For OpenCV, the next has its two weights and the last says how
    far on its second pixel is. For Pillow, there is a row for each tap.
    """
    if weights.device_table is not None:
        return weights.device_table
    cdef int64_t count = weights.table.axes.shape[0]
    cdef int64_t taps = 2 if is_opencv else 1
    cdef int64_t output, tap, first, end

    # Find where each output's window starts, and how many taps the longest has.
    cdef bytearray room = bytearray(count * sizeof(int32_t))
    cdef int32_t* firsts = <int32_t*><char*>room
    for output in range(count - 1, -1, -1):
        first, end = first_tap(filter, output), end_of_taps(filter, output)
        if not is_opencv:  # leave out zeros at either end, but keep the windows in order
            while end - first > 1 and weight_of(filter, output, end - 1 - first_tap(filter, output)) == 0:
                end -= 1
            while end - first > 1 and weight_of(filter, output, first - first_tap(filter, output)) == 0:
                first += 1
            if output < count - 1:
                first = min(first, firsts[output + 1])
            taps = max(taps, end - first)
        firsts[output] = first

    cdef bytearray table = bytearray((1 + taps) * count * sizeof(int32_t))
    cdef int32_t* rows = <int32_t*><char*>table
    for output in range(count):
        first, end = first_tap(filter, output), end_of_taps(filter, output)
        if is_opencv:
            rows[output], rows[count + output] = first, weight_word(filter, output, 0)
            rows[2 * count + output] = end - first - 1
            continue
        # Every output has as many taps, so the last windows start early enough to end with the image.
        rows[output] = min(firsts[output], end_of_taps(filter, count - 1) - taps)
        for tap in range(max(first, rows[output]), min(end, rows[output] + taps)):
            rows[(1 + tap - rows[output]) * count + output] = weight_of(filter, output, tap - first)
    weights.device_table = bytes(table)
    return weights.device_table


cdef tuple key_of(Image image):
    """Return what the images of one launch have in common."""
    cdef const Job* job = &image.resized.work.job
    cdef const Axis* along
    cdef int axis, k
    cdef list outer = []
    for axis in range(image.outer_rank):
        along = &job.axes[axis]
        outer += [along.extent, along.position_step, <uintptr_t>job.picks if along.picked else 0]
        outer += [along.strides[k] for k in range(job.operands)]
    return image.resized.program, image.resized.work.is_vertical_first, image.channels, tuple(outer)


cdef inline int64_t aligned(int64_t nbytes) noexcept:
    """Round a size up to a multiple of ALIGNMENT."""
    return (nbytes + ALIGNMENT - 1) & -ALIGNMENT


cdef Tensor upload_metadata(Workspace space, list images):
    """Put the images' records, tables and constants on the device. Return that memory."""
    cdef Image image
    cdef int64_t nbytes = aligned(len(images) * sizeof(KernelImage))
    cdef dict offsets = {}  # of each distinct table and set of constants
    for image in images:
        for contents in (*image.tables, image.constants.bytes[:image.constants.used]):
            if contents not in offsets:
                offsets[contents] = nbytes
                nbytes += aligned(len(contents))
    # A graph cannot hold an upload, so its metadata is sent ahead of it, and stays.
    cdef Workspace sender = workspace_on_new_stream(space.stream.device) if space.stream.is_capturing() else space
    cdef Tensor metadata = sender.scratch(nbytes)
    cdef Tensor staged = new_tensor(Tensor, 1, UINT8, None)
    staged.axes.shape[0] = nbytes
    allocate_elements(staged)
    for contents, offset in offsets.items():
        memcpy(staged.data + <int64_t>offset, <const char*><bytes>contents, len(contents))
    cdef KernelImage* record = <KernelImage*>staged.data
    cdef uintptr_t base = <uintptr_t>metadata.data
    cdef int k
    for image in images:
        for k, table in enumerate(image.tables):
            image.record.filters[k].table = base + offsets[table]
        for k in range(image.resized.work.job.operands):
            if image.constants.mask >> k & 1:
                image.record.operands[k].data += base + offsets[image.constants.bytes[:image.constants.used]]
        record[0] = image.record
        record += 1
    upload_into(sender, metadata, staged)
    if sender is not space:
        sender.stream.synchronize()
        keep_for_graphs(metadata)
    return metadata


cdef int launch_group(Workspace space, list images, uintptr_t records, Tensor metadata, int flags) except -1:
    """Launch one kernel for images that have the same key. Its axes are the tiles, the outer axes and the images."""
    cdef Image leader = images[0], image
    cdef const Job* first = &leader.resized.work.job
    cdef Job job
    cdef Launch launch
    cdef int axis, k, place
    copy_job(&job, first)
    job.ndim, job.position = leader.outer_rank + 3, 0
    start_axis(&job.axes[0], len(images))
    for axis in range(leader.outer_rank):
        job.axes[1 + axis] = first.axes[axis]
    for place in range(2):
        start_axis(&job.axes[job.ndim - 1 - place], max([
            divide_up(image.record.filters[place].outputs, IMAGE_TILE) for image in images
        ]))
    for k in range(job.operands):
        job.data[k] = NULL
    describe_launch(&launch, &job, constants=NULL, counts_positions=leader.resized.program.is_random)
    choose_variant(&launch, images)
    launch.specific.resizing.images = records
    launch.blocks = count_of(&launch)
    finish_axes(&launch, launch.blocks)

    cdef list touched = [] if space.stream.is_capturing() else [metadata]
    for image in images:
        for k in range(SOURCE, job.operands):
            if (<Tensor>image.resized.work.job.tensors[k]).device_index != HOST:
                touched.append(<object>image.resized.work.job.tensors[k])
    job.operands, job.members = 1, <PyObject*>touched  # the outputs are all parts of one array
    return start_kernel(space.stream, leader.resized.program, &launch, &job, flags)


cdef int choose_variant(Launch* launch, list images) except -1:
    """Choose how the threads are laid over a tile, and which strides the kernel may take for granted."""
    cdef list resized = [image for image in images if not (<Image>image).record.is_margin]
    cdef Image leader = (resized or images)[0], each
    cdef const ImageOperand* out = &leader.record.operands[OUT]
    cdef const ImageOperand* operand = &leader.record.operands[SOURCE]
    cdef ResizingVariant* resizing = &launch.variant.specific.resizing
    cdef OperandVariant* variant
    cdef uint64_t bits
    cdef int k, channel
    launch.variant.shape = RESIZING
    resizing.channels = leader.channels
    resizing.sampling = ONE_PIXEL
    resizing.out_axis = stride_key(out.strides[1]) < stride_key(out.strides[0])
    resizing.interleaves_out = (
        leader.channels > 1 and stride_key(out.strides[CHANNEL]) < stride_key(out.strides[resizing.out_axis])
    )
    for each in resized:
        if each.resized.work.is_opencv:
            resizing.sampling = TWO_BY_TWO
        elif not only_picks(&each.resized.work):
            resizing.sampling = TWO_PASSES
    for k in range(launch.variant.operands):
        variant = &launch.variant.operand[k]
        bits = 0  # of all its addresses and strides, to find their alignment
        repeats = k > SOURCE and not variant.is_position  # it is a coefficient that is the same for every pixel
        for each in images:
            operand = &each.record.operands[k]
            bits |= operand.data | operand.strides[0] | operand.strides[1] | operand.strides[CHANNEL]
            if k == SOURCE:
                for channel in range(each.channels):
                    bits |= each.record.source_channels[channel]
            repeats = repeats and not (operand.strides[0] or operand.strides[1])
        if bits & (variant.size - 1):
            variant.access = MISALIGNED_BYTES
        elif repeats and variant.access != MISALIGNED_BYTES:
            variant.access = REPEATED
    if resizing.sampling == TWO_PASSES:
        operand = &leader.record.operands[SOURCE]
        resizing.source_axis = stride_key(operand.strides[1]) < stride_key(operand.strides[0])
        fix_source_layout(&launch.variant.operand[SOURCE], resizing.source_axis, resized)
    return 0


cdef int fix_source_layout(OperandVariant* variant, int axis, list images) except -1:
    """If all the sources have the same small pixels along `axis`, make their layout a constant of the kernel."""
    cdef Image leader = images[0], image
    cdef int64_t pitch = leader.record.operands[SOURCE].strides[axis]
    cdef int channel
    for image in images:
        if not 0 < pitch <= MAX_CHANNELS or image.record.operands[SOURCE].strides[axis] != pitch:
            return 0
        for channel in range(leader.channels):
            offset = image.record.source_channels[channel]
            if offset != leader.record.source_channels[channel] or not -pitch < offset < pitch:
                return 0
    variant.access, variant.pixel_items = INTERLEAVED, pitch
    for channel in range(leader.channels):
        variant.places[channel] = leader.record.source_channels[channel]
    return 0
