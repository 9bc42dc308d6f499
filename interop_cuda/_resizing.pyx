"""Runs resizes whose result is on a GPU, which must be current.

An upload is resized on the side that sends fewer bytes across the bus: the host shrinks, and a kernel enlarges.
"""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from interop._device cimport (ACROSS, DOWN, HOST, HOST_BACKEND, OUT, SOURCE, UINT8, Axis, Filter, Job, ResizedJob,
                              Resizing, Tensor, allocate_elements, copy_job, copying_items, count_job_elements,
                              end_of_taps, first_tap, new_tensor, stride_key)

from ._jit.kernels cimport KernelAttempt
from ._jit.launch_config cimport MAX_PICKS
from ._resizing_batch cimport resize_together
from ._transfer.operands cimport bring_operand, distinct_bytes
from ._transfer.within cimport take_as_source

cdef enum:
    PIECE_BYTES = 4 * 1024 * 1024  # resized on the host while the last piece is on its way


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
    return count_job_elements(&image.work.job) * image.work.job.itemsize[SOURCE]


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
        for axis in range(image.work.job.ndim - 2):  # any but the width and the channels
            extent = image.work.job.axes[axis].extent
            if extent > 1:
                resize_and_upload(space, image.narrowed(axis, 0, extent // 2))
                return resize_and_upload(space, image.narrowed(axis, extent // 2, extent - extent // 2))

    # The bytes lie in the order of the result, so that the upload reads them in a row.
    cdef ResizedJob plain = image.narrowed(0, 0, image.work.job.axes[0].extent)
    cdef Job* job = &plain.work.job
    cdef Tensor pixels = new_tensor(Tensor, 1, UINT8, None)
    cdef int64_t itemsize = job.itemsize[SOURCE]
    pixels.axes.shape[0] = resized_bytes(plain)
    allocate_elements(pixels)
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
        side = axis - (job.ndim - 3)  # the last three axes go down, across, and over the channels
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
