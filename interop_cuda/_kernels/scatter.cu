// Scatter: copies the members of one uploaded bundle to their own aligned arrays. Each block of threads copies one
// member, 16 bytes at a time, and then its last few bytes singly.

INLINE void run_scatter(Launch launch) {
    const BundleMember member = launch.specific->members[blockIdx.x];
    const u64 source = launch.header->data[SOURCE] + member.offset, target = member.target;
    const u32 size = member.size, whole = size / 16 * 16;
    for (u32 at = threadIdx.x * 16; at < whole; at += THREADS * 16)
        GLOBAL(uint4, target + at) = GLOBAL(uint4, source + at);
    if (whole + threadIdx.x < size) GLOBAL(u8, target + whole + threadIdx.x) = GLOBAL(u8, source + whole + threadIdx.x);
}

ENTRY_POINT(run_scatter)
