"""Runs resizes whose result is on a GPU, which must be current.

An upload is resized on the side that sends fewer bytes across the bus: the host shrinks, and a kernel enlarges.

On the GPU, a batch of images of any sizes takes one upload and, as a rule, one launch for each order of the two passes.
That upload holds the batch's metadata: a KernelImage for each image, and after those their weights and small
coefficients. `_kernels/resizing.cu` reads it.
"""
cimport cython
from cpython.ref cimport PyObject
from interop._device cimport (ACROSS, DOWN, HOST, HOST_BACKEND, OUT, SOURCE, Axis, Filter, Job, ResizedJob, Resizing,
                              Tensor, Weights, copy_job, copying_items, divide_up, end_of_taps, first_tap, only_picks,
                              start_axis, stride_key, weight_of, weight_word)
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from ._jit.launch cimport (IMAGE_CHANNELS, IMAGE_TILE, INTERLEAVED, MAX_CHANNELS, MAX_PICKS, MISALIGNED_BYTES,
                           ONE_PIXEL, REPEATED, RESIZING, TWO_BY_TWO, TWO_PASSES, Constants, ImageOperand,
                           KernelAttempt, KernelImage, Launch, OperandVariant, ResizingVariant, aligned, count_of,
                           describe_launch, finish_axes, start_kernel)
from ._memory.device cimport RECORD_EVENT, Workspace, keep_for_graphs
from ._transfer.copies cimport (bring_operand, dense_bytes, distinct_bytes, host_bytes, place_inputs, take_as_source,
                                upload_into, workspace_on_new_stream)


cdef enum:
    PIECE_BYTES = 4 * 1024 * 1024  # The host resizes this much while the previous piece is on its way.

    CHANNEL = 2  # In an ImageOperand, the channels' stride follows those of the two passes.


cdef int resize_for_device(Workspace space, list images, bint non_blocking) except -1:
    """Run ResizedJobs and their margins. Their sources are all on the host, or all on one GPU."""
    cdef ResizedJob image = images[0]
    if (<Tensor>image.work.job.tensors[SOURCE]).device_index != HOST:
        return resize_on_device(space, images, non_blocking)
    cdef list growing = [image for image in images if grows(image)]
    # If there can be no kernel, the host resizes these too.
    with KernelAttempt(space.stream.device) as may_try:
        if may_try and growing:
            resize_on_device(space, growing, non_blocking)
            images = [image for image in images if not grows(image)]
    for image in images:
        image.fill_margins(space)
        resize_and_upload(space, image)
    return 0


cdef bint grows(ResizedJob image) noexcept:
    """Return whether the resized image has more pixels than the part of the source that it reads."""
    cdef Job window
    describe_window(&window, &image.work)
    return distinct_bytes(&window, SOURCE) < resized_bytes(image)


cdef int64_t resized_bytes(ResizedJob image) noexcept:
    """Return the size of the resized image in the source's dtype."""
    return dense_bytes(&image.work.job, SOURCE)


cdef void describe_window(Job* window, const Resizing* work) noexcept:
    """Make `window` a job over the rectangle of the source that the filters read."""
    cdef const Filter* filter
    cdef Axis* along
    cdef int side
    copy_job(window, &work.job)
    for side in range(2):
        filter = &work.filters[side]
        along = &window.axes[window.ndim - 3 + side]
        along.extent = end_of_taps(filter, along.extent - 1) - first_tap(filter, 0)
        along.strides[SOURCE] = filter.stride
        window.data[SOURCE] += first_tap(filter, 0) * filter.stride


cdef int resize_and_upload(Workspace space, ResizedJob image) except -1:
    """Resize an image on the host, and then run its Program as an upload. A large one is halved first."""
    cdef Job upload
    cdef int axis
    cdef int64_t extent, stride
    if resized_bytes(image) > PIECE_BYTES:
        for axis in range(image.work.job.ndim - 2):  # The width and the channels are never cut.
            extent = image.work.job.axes[axis].extent
            if extent > 1:
                resize_and_upload(space, image.narrowed(axis, 0, extent // 2))
                return resize_and_upload(space, image.narrowed(axis, extent // 2, extent - extent // 2))

    # The bytes lie in the order of the result, so that the upload reads them in a row.
    cdef ResizedJob plain = image.narrowed(0, 0, image.work.job.axes[0].extent)
    cdef Job* job = &plain.work.job
    cdef Tensor pixels = host_bytes(resized_bytes(plain))
    cdef int64_t itemsize = job.itemsize[SOURCE]
    copy_job(&upload, job)
    take_as_source(job, &upload, SOURCE)
    stride = itemsize
    for _, axis in sorted([(stride_key(job.axes[axis].strides[OUT]), axis) for axis in range(job.ndim)]):
        job.axes[axis].strides[OUT] = upload.axes[axis].strides[SOURCE] = stride
        upload.axes[axis].picked = False
        stride *= job.axes[axis].extent
    job.data[OUT], job.itemsize[OUT], job.tensors[OUT] = pixels.data, itemsize, <PyObject*>pixels
    plain.program = copying_items(itemsize)
    upload.data[SOURCE], upload.tensors[SOURCE], upload.picks = pixels.data, <PyObject*>pixels, NULL
    HOST_BACKEND.run_resized([plain])
    return space.run(image.program, &upload)


cdef Tensor bring_window(Workspace space, Resizing* work, bint non_blocking):
    """Copy the pixels that are read to this device, and have `work` read them there. Return that memory."""
    cdef Job window
    cdef Job* job = &work.job
    cdef int axis, side
    describe_window(&window, work)
    cdef Tensor scratch = bring_operand(space, &window, SOURCE, non_blocking)
    job.data[SOURCE], job.tensors[SOURCE], job.picks = window.data[SOURCE], window.tensors[SOURCE], NULL
    for axis in range(job.ndim):
        job.axes[axis].picked = False
        side = axis - (job.ndim - 3)  # The last three axes go down, across, and over the channels.
        if side in (DOWN, ACROSS):
            work.filters[side].stride = window.axes[axis].strides[SOURCE]
            job.data[SOURCE] -= first_tap(&work.filters[side], 0) * work.filters[side].stride
        else:
            job.axes[axis].strides[SOURCE] = window.axes[axis].strides[SOURCE]
    return scratch


cdef list with_few_picks(ResizedJob image):
    """Return copies of an image, cut up so that none has more picked channels than a launch can hold."""
    cdef Job* job = &image.work.job
    cdef int axis, picked = 0
    for axis in range(job.ndim):
        if job.axes[axis].picked:
            picked = axis
    cdef int64_t extent = job.axes[picked].extent
    cdef int64_t step = MAX_PICKS if job.picks else extent
    return [image.narrowed(picked, start, min(step, extent - start)) for start in range(0, extent, step)]


cdef int resize_on_device(Workspace space, list images, bint non_blocking) except -1:
    """Resize images by a kernel, after bringing over any source that is not on this device."""
    cdef ResizedJob image, part
    cdef list parts = []
    for image in images:
        for part in with_few_picks(image):
            if (<Tensor>part.work.job.tensors[SOURCE]).device_index != space.device_index:
                part.kept += (bring_window(space, &part.work, non_blocking),)
            parts.append(part)
        parts += image.margins
    return resize_together(space, parts, non_blocking)


@cython.final
@cython.internal
@cython.no_gc
cdef class Image:
    """A ResizedJob as the kernel sees it: a plane of pixels, repeated along any outer axes."""

    cdef ResizedJob resized
    cdef KernelImage record  # Its tables' addresses, and those of the operands in `constants`, are not filled in yet.
    cdef Constants constants  # These are its small coefficients.
    cdef tuple tables  # These are the weights of each pass, as bytes. A margin has none.
    cdef list copies  # These are the coefficients that were copied to the device.
    cdef int channels  # One thread handles this many. More than IMAGE_CHANNELS become an outer axis.
    cdef int outer_rank  # The job's axes start with this many outer ones.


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
    for place in range(2):  # `place` counts the passes in the order in which they run.
        side = first_side if place == 0 else second_side
        record.filters[place].outputs = sides[side].extent
        for k in range(job.operands):
            record.operands[k].strides[place] = sides[side].strides[k]
        record.operands[job.operands].strides[place] = sides[side].position_step  # The positions are the last operand.
        if not record.is_margin:
            record.operands[SOURCE].strides[place] = resized.work.filters[side].stride
            table = table_of(resized.weights[side], &resized.work.filters[side], resized.work.is_opencv)
            record.filters[place].taps = len(table) // (sides[side].extent * sizeof(int32_t)) - 1
            image.tables += (table,)
    if channels.extent > IMAGE_CHANNELS:  # A thread cannot hold so many.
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
        if not is_opencv:  # Leave out zeros at either end, but keep the windows in order.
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


cdef Tensor upload_metadata(Workspace space, list images):
    """Put the images' records, tables and constants on the device. Return that memory."""
    cdef Image image
    cdef int64_t nbytes = aligned(len(images) * sizeof(KernelImage))
    cdef dict offsets = {}  # Each distinct table or set of constants is stored once.
    for image in images:
        for contents in (*image.tables, image.constants.bytes[:image.constants.used]):
            if contents not in offsets:
                offsets[contents] = nbytes
                nbytes += aligned(len(contents))
    # A graph cannot hold an upload, so its metadata is sent ahead of it, and stays.
    cdef Workspace sender = workspace_on_new_stream(space.stream.device) if space.stream.is_capturing() else space
    cdef Tensor metadata = sender.scratch(nbytes)
    cdef Tensor staged = host_bytes(nbytes)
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
    choose_resizing_variant(&launch, images)
    launch.specific.resizing.images = records
    launch.blocks = count_of(&launch)
    finish_axes(&launch, launch.blocks)

    cdef list touched = [] if space.stream.is_capturing() else [metadata]
    for image in images:
        for k in range(SOURCE, job.operands):
            if (<Tensor>image.resized.work.job.tensors[k]).device_index != HOST:
                touched.append(<object>image.resized.work.job.tensors[k])
    job.operands, job.members = 1, <PyObject*>touched  # The outputs are all parts of one array.
    return start_kernel(space.stream, leader.resized.program, &launch, &job, flags)


cdef int choose_resizing_variant(Launch* launch, list images) except -1:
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
        bits = 0  # This is the OR of all its addresses and strides, which shows their alignment.
        repeats = k > SOURCE and not variant.is_position  # Only a coefficient can be the same for every pixel.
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
