"""Many small host arrays cross the bus together, and one kernel deals them out. The device must be entered.

They are not left as views of one allocation, which torch.save and safetensors would refuse.
"""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

from interop._device cimport (HOST, UINT8, Job, Tensor, add_input, allocate_elements, cast_on_host, copying, nbytes_of,
                              new_tensor, same_view, start_job)

from .._jit.kernels cimport KernelAttempt
from .._jit.launch cimport start_kernel
from .._jit.launches cimport MAX_BUNDLE_MEMBERS, SCATTER, BundleMember, Launch, describe_launch
from .upload cimport send_job

cdef enum:
    MAX_MEMBER_BYTES = 64 << 10
    MAX_BUNDLE_BYTES = 512 << 10  # one piece of a staged upload
    MEMBER_ALIGNMENT = 16


cdef inline int64_t padded_bytes(Tensor tensor) noexcept:
    return (nbytes_of(tensor) + MEMBER_ALIGNMENT - 1) & -MEMBER_ALIGNMENT


cdef list send_in_bundles(Workspace space, list pairs, int flags):
    """Casts each source into its new, row-major output. Returns the (output, source) pairs that it has left."""
    cdef list bundles = [[]], left = []
    cdef int64_t used = 0, nbytes
    cdef Tensor out, source
    for out, source in pairs:
        nbytes = padded_bytes(out)
        if source.device_index != HOST or not 0 < nbytes <= MAX_MEMBER_BYTES or <uintptr_t>out.data % MEMBER_ALIGNMENT:
            left.append((out, source))
            continue
        if used + nbytes > MAX_BUNDLE_BYTES or len(bundles[-1]) == MAX_BUNDLE_MEMBERS:
            bundles.append([])
            used = 0
        bundles[-1].append((out, source))
        used += nbytes
    for bundle in bundles:
        with KernelAttempt(space.queue.device) as may_try:
            if may_try and len(bundle) > 1:
                send_bundle(space, bundle, flags)
                continue
        left += bundle
    return left


cdef int send_bundle(Workspace space, list pairs, int flags) except -1:
    cdef Tensor out, source, slot, packed = new_tensor(Tensor, 1, UINT8, None)
    cdef int64_t offset = 0
    cdef Launch launch
    cdef Job job
    space.queue.refuse_capture("an upload of pageable memory")
    packed.axes.shape[0] = sum([padded_bytes(pair[0]) for pair in pairs])
    allocate_elements(packed)
    cdef Tensor scratch = space.scratch(nbytes_of(packed))
    start_job(&job, scratch)
    add_input(&job, scratch)
    describe_launch(&launch, &job, NULL, False)
    for index, (out, source) in enumerate(pairs):
        slot = same_view(out)
        slot.data, slot.device_index = packed.data + offset, HOST
        cast_on_host(slot, source)
        launch.own.scatter.members[index] = BundleMember(<uintptr_t>out.data, offset, nbytes_of(out))
        offset += padded_bytes(out)
    start_job(&job, scratch)
    add_input(&job, packed)
    send_job(space, copying(UINT8), &job, False)

    launch.variant.shape, launch.blocks = SCATTER, len(pairs)
    outs = [pair[0] for pair in pairs]
    job.operands, job.members = 1, <PyObject*>outs
    return start_kernel(space.queue, copying(UINT8), &launch, &job, flags)
