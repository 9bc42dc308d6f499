"""Resized jobs whose result is on a GPU, which must be entered. An upload resizes where fewer bytes cross the bus."""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

from interop._device cimport (ACROSS, DOWN, HOST, HOST_BACKEND, OUT, SOURCE, UINT8, Axis, Filter, Job, Resampling,
                              Tensor, Weights, allocate_elements, copy_job, copying, count_work, end_of_taps, first_tap,
                              new_tensor, slowness)

from ._jit.kernels cimport can_run_kernels
from ._jit.launch cimport start_kernel
from ._jit.shapes cimport MAX_CONSTANT_BYTES, MAX_PICKS, KernelFilter, Launch, choose_resize, describe_launch
from ._memory.ordering cimport MARKS_END, await_job, note_job
from ._transfer.operands cimport bring_operand, distinct_bytes, place_inputs, table_on, upload_table
from ._transfer.within cimport take_as_source

from ._runtime.errors import CudaError

cdef enum:
    PIECE_BYTES = 4 * 1024 * 1024  # resized on the host while the last piece is on its way

cdef set captured_tables = set()  # a graph may read their copies at any time


cdef int resize_for_device(Workspace space, ResizedJob image, bint non_blocking) except -1:
    cdef Job window
    if (<Tensor>image.work.job.tensors[SOURCE]).device_index != HOST:
        return resize_on_device(space, image, non_blocking)
    describe_window(&window, &image.work)
    if distinct_bytes(&window, SOURCE) < count_work(&image.work.job) and can_run_kernels(space.queue.device):
        try:
            return resize_on_device(space, image, non_blocking)
        except CudaError:
            if can_run_kernels(space.queue.device):
                raise
    return resize_and_upload(space, image)


cdef void describe_window(Job* window, const Resampling* work) noexcept:
    """A job over the pixels of the source that are read."""
    cdef const Filter* filter
    cdef Axis* along
    cdef int side
    copy_job(window, &work.job)
    for side in range(2):
        filter = &work.filters[side]
        along = &window.axes[window.ndim - 3 + side]
        along.extent, along.strides[SOURCE] = end_of_taps(
            filter, along.extent - 1
        ) - first_tap(filter, 0), filter.stride
        window.data[SOURCE] += first_tap(filter, 0) * filter.stride


cdef int resize_and_upload(Workspace space, ResizedJob image) except -1:
    cdef Job upload
    cdef int axis
    cdef int64_t extent
    for axis in range(image.work.job.ndim - 2 if count_work(&image.work.job) > PIECE_BYTES else 0):
        extent = image.work.job.axes[axis].extent
        if extent > 1:
            resize_and_upload(space, image.narrowed(axis, 0, extent // 2))
            return resize_and_upload(space, image.narrowed(axis, extent // 2, extent - extent // 2))

    # The bytes lie in the order of the result, so that the upload reads them in a row.
    cdef ResizedJob plain = image.narrowed(0, 0, image.work.job.axes[0].extent)
    cdef Job* job = &plain.work.job
    cdef Tensor pixels = new_tensor(Tensor, 1, UINT8, None)
    pixels.axes.shape[0], extent = count_work(job), 1
    allocate_elements(pixels)
    copy_job(&upload, job)
    take_as_source(job, &upload, SOURCE)
    for _, axis in sorted([(slowness(job.axes[axis].strides[OUT]), axis) for axis in range(job.ndim)]):
        job.axes[axis].strides[OUT] = upload.axes[axis].strides[SOURCE] = extent
        upload.axes[axis].picked, extent = False, extent * job.axes[axis].extent
    job.data[OUT], job.itemsize[OUT], job.tensors[OUT] = pixels.data, 1, <PyObject*>pixels
    plain.program = copying(UINT8)
    upload.data[SOURCE], upload.tensors[SOURCE], upload.picks = pixels.data, <PyObject*>pixels, NULL
    HOST_BACKEND.run_resized([plain])
    return space.run(image.program, &upload)


cdef Tensor bring_window(Workspace space, Resampling* work, bint non_blocking):
    """Copies the pixels that are read to this device, and has `work` read them there."""
    cdef Job window
    cdef Job* job = &work.job
    cdef int axis, side
    describe_window(&window, work)
    cdef Tensor scratch = bring_operand(space, &window, SOURCE, non_blocking)
    job.data[SOURCE], job.tensors[SOURCE], job.picks = window.data[SOURCE], window.tensors[SOURCE], NULL
    for axis in range(job.ndim):
        side, job.axes[axis].picked = axis - (job.ndim - 3), False
        if side in (DOWN, ACROSS):
            work.filters[side].stride = window.axes[axis].strides[SOURCE]
            job.data[SOURCE] -= first_tap(&work.filters[side], 0) * work.filters[side].stride
        else:
            job.axes[axis].strides[SOURCE] = window.axes[axis].strides[SOURCE]
    return scratch


cdef Tensor table_for(Workspace space, Weights weights):
    """Photos come in too many sizes to keep their tables on the device, and one is quickly sent."""
    if not space.queue.is_capturing():
        return upload_table(space, weights.table)
    captured_tables.add(weights.table)
    return table_on(space.queue.device, weights.table)


cdef int resize_on_device(Workspace space, ResizedJob image, bint non_blocking) except -1:
    cdef Resampling work = image.work
    cdef Job* job = &work.job
    cdef char constants[MAX_CONSTANT_BYTES]
    cdef Launch launch
    cdef KernelFilter filters[2]
    cdef Weights weights
    cdef Tensor table
    cdef int axis, side, mask = 0
    cdef int64_t extent
    for axis in range(job.ndim):
        extent = job.axes[axis].extent
        if job.axes[axis].picked and extent > MAX_PICKS:
            resize_on_device(space, image.narrowed(axis, 0, extent // 2), non_blocking)
            return resize_on_device(space, image.narrowed(axis, extent // 2, extent - extent // 2), non_blocking)
    cdef list kept = []
    if (<Tensor>job.tensors[SOURCE]).device_index != space.device_index:
        kept.append(bring_window(space, &work, non_blocking))
    kept.append(place_inputs(space, job, constants, &mask, False, False))
    for side in range(2):
        weights = image.weights[side]
        table = table_for(space, weights)
        kept.append(table)
        filters[side].entries = <uintptr_t>table.data + (<char*>work.filters[side].entries - weights.table.data)
        filters[side].entry_bytes, filters[side].stride = weights.table.axes.strides[0], work.filters[side].stride
    describe_launch(&launch, job, mask, image.program.is_random)
    choose_resize(&launch, filters, work.is_vertical_first, work.is_opencv)
    cdef int64_t since = await_job(space.queue, job)
    try:
        return start_kernel(space.queue, image.program, &launch, constants)
    finally:
        note_job(space.queue, job, since, MARKS_END if non_blocking else 0)
