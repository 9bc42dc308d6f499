// Deals one uploaded bundle out to separate, aligned arrays, a block for each. The picks are pairs: an array's address,
// and then its offset in the bundle above its size in bytes.

INLINE void run_scatter(Launch launch) {
    const u64 target = launch.picks->at[2 * blockIdx.x], place = launch.picks->at[2 * blockIdx.x + 1];
    const u64 source = launch.header->data[1] + (place >> 32);
    const u32 size = (u32)place, whole = size / 16 * 16;
    for (u32 at = threadIdx.x * 16; at < whole; at += THREADS * 16) GLOBAL(uint4, target + at) = GLOBAL(uint4, source + at);
    if (whole + threadIdx.x < size) GLOBAL(u8, target + whole + threadIdx.x) = GLOBAL(u8, source + whole + threadIdx.x);
}

ENTRY_POINT(run_scatter)
