"""Uploads many small host arrays in one copy. The device must be current.

The arrays are packed into one buffer, a *bundle*. Once that is on the device, one kernel scatters its members to their
own allocations. They are not left as views of the bundle, which torch.save and safetensors would refuse.
"""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

from interop._device cimport (HOST, UINT8, Job, Tensor, add_input, allocate_elements, cast_on_host, copying, nbytes_of,
                              new_tensor, same_view, start_job)

from .._jit.kernels cimport KernelAttempt
from .._jit.launch cimport start_kernel
from .._jit.launch_config cimport MAX_BUNDLE_MEMBERS, SCATTER, BundleMember, Launch, describe_launch
from .upload cimport upload_job

cdef enum:
    MAX_MEMBER_BYTES = 64 << 10
    MAX_BUNDLE_BYTES = 512 << 10  # one piece of a staged upload
    MEMBER_ALIGNMENT = 16


cdef inline int64_t padded_bytes(Tensor tensor) noexcept:
    """Return the room that a tensor takes in a bundle."""
    return (nbytes_of(tensor) + MEMBER_ALIGNMENT - 1) & -MEMBER_ALIGNMENT


cdef list upload_in_bundles(Workspace space, list pairs, int flags):
    """Upload the small ones among (output, source) pairs, with a cast to each new, row-major output's dtype.

    Return the pairs that are left for the caller to copy one by one. `flags` are those of `submit`.
    """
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
        with KernelAttempt(space.stream.device) as may_try:
            if may_try and len(bundle) > 1:
                upload_bundle(space, bundle, flags)
                continue
        left += bundle
    return left


cdef int upload_bundle(Workspace space, list pairs, int flags) except -1:
    """Pack the sources of `pairs` on the host, upload them together, and scatter them to the outputs."""
    cdef Tensor out, source, slot
    cdef Tensor packed = new_tensor(Tensor, 1, UINT8, None)
    cdef int64_t offset = 0
    cdef Launch launch
    cdef Job job
    space.stream.refuse_capture("an upload of pageable memory")
    packed.axes.shape[0] = sum([padded_bytes(pair[0]) for pair in pairs])
    allocate_elements(packed)
    cdef Tensor scratch = space.scratch(nbytes_of(packed))
    start_job(&job, scratch)
    add_input(&job, scratch)
    describe_launch(&launch, &job, constants=NULL, counts_positions=False)
    for index, (out, source) in enumerate(pairs):
        slot = same_view(out)
        slot.data, slot.device_index = packed.data + offset, HOST
        cast_on_host(slot, source)
        launch.specific.scatter.members[index] = BundleMember(<uintptr_t>out.data, offset, nbytes_of(out))
        offset += padded_bytes(out)
    start_job(&job, scratch)
    add_input(&job, packed)
    upload_job(space, copying(UINT8), &job, non_blocking=False)
    launch.variant.shape, launch.blocks = SCATTER, len(pairs)
    outs = [pair[0] for pair in pairs]
    job.operands, job.members = 1, <PyObject*>outs
    return start_kernel(space.stream, copying(UINT8), &launch, &job, flags)
