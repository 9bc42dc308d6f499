// One pass of a search for the lowest and the highest float: rows, in which a thread also walks the inner axis.
// The output's items are (low, high) pairs, and so are the input's in every pass but the first.

enum { END_SIZE = SIZE(0) / 2 };

#if SIZE(0) == 16
typedef i64 Key;
#else
typedef i32 Key;
#endif

// Orders as the value does, with the NaNs beyond the infinities. It is its own inverse.
INLINE Key flip(Key bits) { return bits < 0 ? bits ^ (Key)(~0ull >> (65 - 8 * sizeof(Key))) : bits; }
INLINE Key key_of(u64 bits) { return flip((Key)(bits << 8 * (sizeof(Key) - END_SIZE))); }
INLINE u64 end_of(Key key) { return (u64)(flip(key) >> 8 * (sizeof(Key) - END_SIZE)) & ~0ull >> (64 - 8 * END_SIZE); }

INLINE void run_ranges(Launch launch) {
    const Index element = ((Index)blockIdx.x * THREADS + threadIdx.x) * PACK;
    if (element >= (Index)launch.header->count) return;
    Index index[RANK];
    split_index(launch, element, index);
    u64 address = address_of(launch, 1, index);
    Key lows[PACK], highs[PACK];
    EACH(i, PACK) lows[i] = (Key)(~0ull >> (65 - 8 * sizeof(Key))), highs[i] = ~lows[i];
    for (u32 left = (u32)launch.header->inner.extent; left; left--, address += launch.header->inner.strides[1]) {
        Item inputs[2][PACK];
        load_run(launch, 1, address, 0, PACK, inputs[1]);
        EACH(i, PACK) {
            const Item item = READS_PAIRS ? inputs[1][i] : COMPUTE(launch, inputs, i);
            const u64 second = END_SIZE == 8 ? high_bits(item) : low_bits(item) >> 8 * END_SIZE % 64;
            const Key low = key_of(low_bits(item)), high = READS_PAIRS ? key_of(second) : low;
            lows[i] = low < lows[i] ? low : lows[i];
            highs[i] = high > highs[i] ? high : highs[i];
        }
    }
    Item results[PACK];
    EACH(i, PACK) {
        const u64 low = end_of(lows[i]), high = end_of(highs[i]);
        results[i] = END_SIZE == 8 ? item_of(low, high) : item_of(low | high << 8 * END_SIZE % 64, 0);
    }
    store_run(launch, 0, address_of(launch, 0, index), PACK, results);
}

ENTRY_POINT(run_ranges)
