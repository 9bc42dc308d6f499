// Resizing: a thread makes one element. For each tap of the second pass it makes that byte of the first pass itself, so
// there is no intermediate image, and the work is a small multiple of the larger image's size.

enum { ENTRY_FIRST, ENTRY_COUNT, ENTRY_WEIGHTS };

typedef struct {
    u64 weights;
    i64 first, step;  // in bytes
    i32 count;
} Taps;

INLINE Taps taps_of(const KernelFilter *filter, Index output) {
    const u64 entry = filter->entries + output * filter->entry_bytes;
    const Taps taps = {entry + 4 * ENTRY_WEIGHTS, GLOBAL(const i32, entry + 4 * ENTRY_FIRST) * filter->stride,
                       filter->stride, GLOBAL(const i32, entry + 4 * ENTRY_COUNT)};
    return taps;
}

#if IS_OPENCV
INLINE u32 blend(u64 row, Taps across, u32 row_weight) {
    const u32 weights = GLOBAL(const u32, across.weights);
    const u32 left = GLOBAL(const u8, row), right = GLOBAL(const u8, row + (across.count - 1) * across.step);
    return ((left * (weights & 0xFFFF) + right * (weights >> 16)) >> 4) * row_weight >> 16;
}

INLINE u32 resample(u64 corner, Taps across, Taps down) {
    const u32 weights = GLOBAL(const u32, down.weights);
    const u32 lower = blend(corner + (down.count - 1) * down.step, across, weights >> 16);
    return (blend(corner, across, weights & 0xFFFF) + lower + 2) >> 2;
}
#else
INLINE u32 weight_of(Taps taps, i32 tap) {
    const uint2 halves = GLOBAL(const uint2, taps.weights + 8 * (u64)(tap / 2));
    return (u32)((short)(halves.x >> tap % 2 * 16) * 2048) + (u16)(halves.y >> tap % 2 * 16);
}

INLINE u32 rounded_byte(u32 sum) {
    const i32 value = (i32)(sum + (1u << 21)) >> 22;
    return value < 0 ? 0 : value > 255 ? 255 : value;
}

INLINE u32 resample(u64 corner, Taps first, Taps second) {
    u32 total = 0;
    ROLLED for (i32 line = 0; line < second.count; line++, corner += second.step) {
        u32 sum = 0;
        for (i32 tap = 0; tap < first.count; tap++)
            sum += weight_of(first, tap) * GLOBAL(const u8, corner + tap * first.step);
        total += weight_of(second, line) * rounded_byte(sum);
    }
    return rounded_byte(total);
}
#endif

INLINE void run_resize(Launch launch) {
    const Index element = (Index)blockIdx.x * THREADS + threadIdx.x;
    if (element >= (Index)launch.header->count) return;
    Index index[RANK];
    Item inputs[OPERANDS][1];
    split_index(launch, element, index);
    const Taps first = taps_of(&launch.header->passes[0], index[FIRST_PASS_AXIS]);
    const Taps second = taps_of(&launch.header->passes[1], index[SECOND_PASS_AXIS]);
    inputs[1][0] = item_of(resample(address_of(launch, 1, index) + first.first + second.first, first, second), 0);
    EACH_INPUT(k)
        if (k > 1) inputs[k][0] = load_item(launch, k, address_of(launch, k, index));
    store_item(0, address_of(launch, 0, index), COMPUTE(launch, inputs, 0));
}

ENTRY_POINT(run_resize)
