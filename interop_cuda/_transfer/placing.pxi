# The part of copies.pyx that puts a job's inputs where a kernel can read them: among its arguments, or on its device.
#
# A broadcast input is not expanded. Only its distinct elements move, and they keep the order of their memory.


cdef inline bint varies(const Job* job, int operand, int axis) noexcept:
    """Return whether an operand has different elements along an axis, rather than being broadcast."""
    return job.axes[axis].strides[operand] != 0 or (operand == SOURCE and job.axes[axis].picked)


cdef int64_t distinct_bytes(const Job* job, int operand) noexcept:
    """Return the size of an operand without its broadcast axes."""
    cdef int64_t nbytes = job.itemsize[operand]
    cdef int axis
    for axis in range(job.ndim):
        if varies(job, operand, axis):
            nbytes *= job.axes[axis].extent
    return nbytes


cdef void plan_gather(Job* job, int operand, Job* gather, char* place) noexcept:
    """Fill in `gather` as the job that copies an operand densely to `place`, and have `job` read it there."""
    cdef int64_t shape[MAX_RANK + 1]
    cdef int64_t strides[MAX_RANK + 1]
    cdef int order[MAX_RANK + 1]
    cdef Axes axes = Axes(job.ndim, &shape[0], &strides[0])
    cdef int64_t stride = job.itemsize[operand]
    cdef int axis, rank
    take_as_source(gather, job, operand)
    for axis in range(job.ndim):
        shape[axis] = gather.axes[axis].extent = job.axes[axis].extent if varies(job, operand, axis) else 1
        strides[axis] = job.axes[axis].strides[operand]
    for rank in range(order_by_stride(&axes, order)):
        axis = order[rank]
        if strides[axis] < 0 and not gather.axes[axis].picked:
            place += (shape[axis] - 1) * stride
            job.axes[axis].strides[operand] = gather.axes[axis].strides[OUT] = -stride
        else:
            job.axes[axis].strides[operand] = gather.axes[axis].strides[OUT] = stride
        if operand == SOURCE:  # The gather does the picking.
            job.axes[axis].picked = False
        stride *= shape[axis]
    gather.data[OUT] = job.data[operand] = place
    gather.itemsize[OUT], gather.tensors[OUT] = job.itemsize[operand], NULL
    if operand == SOURCE:
        job.picks = NULL
    simplify_axes(gather, OUT)
    flip_backward_axes(gather, OUT)


cdef list place_inputs(Workspace space, Job* job, Constants* constants, bint uploads, bint non_blocking):
    """Put small host inputs in `constants`, and copy to the device every other input that is not there.

    Return a list of those copies, to keep alive until the job is queued, or None. With `uploads`, a source on the host
    is the user's array and never goes in `constants`. `non_blocking` applies to the source alone.
    """
    cdef int64_t end
    cdef int operand, place
    cdef list brought = None
    constants.mask = constants.used = 0
    for operand in range(job.operands - 1, OUT, -1):
        place = (<Tensor>job.tensors[operand]).device_index
        if place == space.device_index:
            continue
        end = constants.used + distinct_bytes(job, operand)
        if place == HOST and end <= MAX_CONSTANT_BYTES and not (operand == SOURCE and uploads):
            place_in_constants(job, operand, constants.bytes, constants.used)
            constants.used = aligned(end)
            constants.mask |= 1 << operand
        else:
            if brought is None:
                brought = []
            brought.append(bring_operand(space, job, operand, non_blocking and operand == SOURCE))
    return brought


cdef int place_in_constants(Job* job, int operand, char* constants, int64_t offset) except -1:
    """Copy a small host input among the kernel's arguments. Its address in the job becomes an offset."""
    cdef Job gather
    plan_gather(job, operand, &gather, constants + offset)
    job.data[operand] = <char*>(job.data[operand] - constants)
    if is_dense_operand(&gather, SOURCE):
        memcpy(gather.data[OUT], gather.data[SOURCE], dense_bytes(&gather, OUT))
        return 0
    return HOST_BACKEND.run(copying_items(gather.itemsize[OUT]), &gather)


cdef Tensor bring_operand(Workspace space, Job* job, int operand, bint non_blocking):
    """Copy an input from the host or another device to scratch memory, and have `job` read it there.

    Return that memory, which the caller must keep until the job has been queued.
    """
    cdef Job gather
    cdef Tensor original = <Tensor>job.tensors[operand]
    if original.device_index != HOST:
        space.stream.refuse_capture("a copy from another device")
    elif not non_blocking:
        space.stream.refuse_capture(
            f"an upload; put coefficients of over {<int>MAX_CONSTANT_BYTES} bytes on the device"
        )
    cdef Tensor scratch = space.scratch(distinct_bytes(job, operand))
    plan_gather(job, operand, &gather, scratch.data)
    gather.tensors[OUT] = job.tensors[operand] = <PyObject*>scratch
    if original.device_index == HOST:
        upload_job(space, copying_items(gather.itemsize[OUT]), &gather, non_blocking)
    else:
        fetch_from_peer(space.stream, &gather, memory_of(original).work_stream())
    return scratch


cdef int fetch_from_peer(StreamRef stream, Job* job, StreamRef peer_stream) except -1:
    """Copy to a dense output from another GPU, where the source's stream is `peer_stream`."""
    cdef Job gather
    with OnDevice(peer_stream.device):
        enable_peer_access(peer_stream.device, stream.device)
        if not is_dense_operand(job, SOURCE):
            copy_job(&gather, job)
            scratch = replace_with_scratch(workspace_on(peer_stream), &gather, OUT)
            job.data[SOURCE], job.tensors[SOURCE] = gather.data[OUT], <PyObject*>scratch
            copy_within(peer_stream, &gather)
    enable_peer_access(stream.device, peer_stream.device)
    return submit(stream, job, enqueue_peer_copy, <void*>peer_stream.device, 0)


cdef int enqueue_peer_copy(StreamRef stream, Job* job, void* context) except -1:
    """Queue a dense copy between devices. This is a Work whose context is the source's Device."""
    cdef Device peer = <Device>context
    cdef int64_t nbytes = dense_bytes(job, OUT)
    cdef int status
    with nogil:
        status = cu.cuMemcpyPeerAsync(
            job.data[OUT], stream.device.context, job.data[SOURCE], peer.context, nbytes, stream.handle
        )
    return check(status, "cuMemcpyPeerAsync")


cdef int upload_into(Workspace space, Tensor copy, Tensor table) except -1:
    """Copy a dense host array into as many bytes of scratch."""
    cdef Job job
    start_job(&job, table)
    add_input(&job, table)
    job.data[OUT], job.tensors[OUT] = copy.data, <PyObject*>copy
    return upload_job(space, copying(table.dtype), &job, non_blocking=False)


cdef Workspace workspace_on_new_stream(Device device):
    """Return a Workspace on a new stream. Waiting for that holds up no other work, and invalidates no capture."""
    return workspace_on(parse_stream(Stream(device.ordinal), None))


cdef Tensor table_on(Device device, Tensor table):
    """Return the device's copy of a look-up table. Any stream may read it, and it lasts as long as the host's table."""
    key = device.ordinal, id(table)
    found = device_tables.get(key)
    if found is not None:
        return found[1]
    cdef Workspace space = workspace_on_new_stream(device)
    cdef Tensor copy = space.scratch(nbytes_of(table))
    upload_into(space, copy, table)
    space.stream.synchronize()
    cdef Memory memory = memory_of(copy)
    memory.note_export()
    # Let go of the upload's stream. No job has the table as an operand, so nothing will ask for its pending work.
    memory.write_stream = stream_from_handle(device, LEGACY_STREAM)
    memory.last_stream = None
    return device_tables.setdefault(key, (weakref.ref(table, partial(device_tables.pop, key)), copy))[1]
