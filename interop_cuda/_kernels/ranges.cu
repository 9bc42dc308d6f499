// Ranges: the lowest and the highest float over the first REDUCED_RANK axes, as a (low, high) pair. With READS_PAIRS,
// the input's items are such pairs too. The last axis numbers the parts into which each range is cut.
//
// A group of threads within a block takes one part. They take turns along its packs, each loading UNROLL at a time, and
// then exchange what they have found. If the source RUNS_ALONG a reduced axis, a group is neighbouring threads.
// Otherwise neighbours belong to neighbouring groups, and each element of a pack belongs to another range.

enum {
    END_SIZE = SIZE(OUT) / 2,                                  // the bytes of a low or a high
    RANGES = RUNS_ALONG ? 1 : PACK,                            // that one thread works on
    THREAD_BITS = 8,                                           // THREADS is 2 to this power
    IS_ONE_RUN = RUNS_ALONG && REDUCED_RANK == 1 && PACK > 1,  // each range is adjacent elements
};

#if SIZE(OUT) == 16
typedef i64 Key;
#else
typedef i32 Key;
#endif

// Floats are compared as Keys: signed integers that order as the values do, with the NaNs beyond the infinities. This
// turns a float's bits into a Key, or back, by inverting all but the sign of a negative one.
INLINE Key flip(Key bits) { return bits < 0 ? bits ^ (Key)(~0ull >> (65 - 8 * sizeof(Key))) : bits; }

// These two do that for a float of END_SIZE bytes, which lies in the top of its Key.
INLINE Key key_of(u64 bits) { return flip((Key)(bits << 8 * (sizeof(Key) - END_SIZE))); }
INLINE u64 end_of(Key key) { return (u64)(flip(key) >> 8 * (sizeof(Key) - END_SIZE)) & ~0ull >> (64 - 8 * END_SIZE); }

// The lowest and the highest that a thread has seen in each of its ranges.
typedef struct {
    Key low[RANGES], high[RANGES];
} Ends;

// Widens one range to include `low` and `high`.
INLINE void extend(Ends *ends, int range, Key low, Key high) {
    ends->low[range] = low < ends->low[range] ? low : ends->low[range];
    ends->high[range] = high > ends->high[range] ? high : ends->high[range];
}

// Widens one range to include a loaded element, or a loaded pair.
INLINE void add_item(Launch launch, Ends *ends, int range, Item stored) {
    const Item item = READS_PAIRS ? stored : compute(launch, stored).at[0];
    const u64 second = END_SIZE == 8 ? high_bits(item) : low_bits(item) >> 8 * END_SIZE % 64;
    extend(ends, range, key_of(low_bits(item)), key_of(READS_PAIRS ? second : low_bits(item)));
}

// Returns how far a range's pack number `pack` lies from its first.
INLINE i64 offset_of_pack(Launch launch, Index pack) {
    Index index[RANK];
    i64 offset = 0;
    split_between(launch, pack, index, 0, REDUCED_RANK);
    if (RUNS_ALONG) index[0] *= PACK;
    EACH(axis, REDUCED_RANK) offset += (i64)(Stride)index[axis] * stride_of(launch, SOURCE, axis);
    return offset;
}

// Adds one thread's share of one part of the range that starts at `address`. `thread_rank` is its number in its group.
INLINE void add_part(Launch launch, Ends *ends, u64 address, Index part, u32 thread_rank) {
    const Index group_size = 1u << launch.specific->group_bits;
    Index length = (Index)launch.specific->length;
    if (IS_ONE_RUN && (ACCESS(SOURCE) == ADJACENT || launch.specific->tail)) {
        // The packs start where the address allows. The first part also takes the elements before and after them.
        const u32 head = ACCESS(SOURCE) == ADJACENT ? (u32)-address / SIZE(SOURCE) % PACK : 0;
        const u32 loose = launch.specific->tail + (head > launch.specific->tail ? PACK : 0);
        length -= head > launch.specific->tail;
        const u32 loose_here = part ? 0 : loose;
        ROLLED for (u32 i = thread_rank; i < loose_here; i += (u32)group_size) {
            const u64 at = address + ((i < head ? 0 : (u64)length * PACK) + i) * SIZE(SOURCE);
            add_item(launch, ends, 0, load_item(launch, SOURCE, at));
        }
        address += head * SIZE(SOURCE);
    }
    const Index start = part * (Index)launch.specific->part_length, limit = start + (Index)launch.specific->part_length;
    const Index end = limit < length ? limit : length;
    ROLLED for (Index pack = start + thread_rank; pack < end; pack += UNROLL * group_size) {
        Item items[UNROLL][PACK];
        EACH(u, UNROLL) {
            // Past the end, a thread takes its pack again: that changes no range, and needs no branch.
            const u64 at = address + offset_of_pack(launch, pack + u * group_size < end ? pack + u * group_size : pack);
            if (IS_ONE_RUN) load_pack(at, SIZE(SOURCE), PACK, items[u]);
            else load_run(launch, SOURCE, at, ACCESS_AXIS(SOURCE), PACK, items[u]);
        }
        EACH(u, UNROLL)
            EACH(i, PACK) add_item(launch, ends, i % RANGES, items[u][i]);
    }
}

// Joins the ends of the threads whose numbers differ only in the bits from `mask` up to `end_mask`: by shuffles within
// a warp, and through shared memory between warps.
INLINE void exchange(Ends *ends, u32 mask, u32 end_mask) {
    __shared__ Key lows[RANGES][THREADS], highs[RANGES][THREADS];
    ROLLED for (; mask < end_mask && mask < WARP; mask *= 2)
        EACH(r, RANGES) extend(ends, r, OF_LANE_XOR(ends->low[r], mask), OF_LANE_XOR(ends->high[r], mask));
    ROLLED for (; mask < end_mask; mask *= 2) {
        EACH(r, RANGES) lows[r][threadIdx.x] = ends->low[r], highs[r][threadIdx.x] = ends->high[r];
        __syncthreads();
        EACH(r, RANGES) extend(ends, r, lows[r][threadIdx.x ^ mask], highs[r][threadIdx.x ^ mask]);
        __syncthreads();
    }
}

// Runs one thread of the kernel. The first thread of each group stores the results.
INLINE void run_ranges(Launch launch) {
    const u32 group_bits = launch.specific->group_bits, other_bits = THREAD_BITS - group_bits;
    const u32 thread_rank = RUNS_ALONG ? threadIdx.x & ((1u << group_bits) - 1) : threadIdx.x >> other_bits;
    const u32 group_in_block = RUNS_ALONG ? threadIdx.x >> group_bits : threadIdx.x & ((1u << other_bits) - 1);
    const Index group = ((Index)blockIdx.x << other_bits) + group_in_block;
    const int has_work = group < (Index)launch.header->count;
    Index index[RANK];
    split_between(launch, group, index, REDUCED_RANK, RANK);
    index[REDUCED_RANK] *= RANGES;
    EACH(axis, REDUCED_RANK) index[axis] = 0;

    Ends ends;
    EACH(r, RANGES) ends.low[r] = (Key)(~0ull >> (65 - 8 * sizeof(Key))), ends.high[r] = ~ends.low[r];
    if (has_work) add_part(launch, &ends, address_of(launch, SOURCE, index), index[RANK - 1], thread_rank);
    exchange(&ends, RUNS_ALONG ? 1 : 1u << other_bits, RUNS_ALONG ? 1u << group_bits : THREADS);
    if (!has_work || thread_rank) return;

    Item results[RANGES];
    EACH(r, RANGES) {
        const u64 low = end_of(ends.low[r]), high = end_of(ends.high[r]);
        results[r] = END_SIZE == 8 ? item_of(low, high) : item_of(low | high << 8 * END_SIZE % 64, 0);
    }
    store_run(launch, OUT, address_of(launch, OUT, index), RANGES, results);
}

ENTRY_POINT(run_ranges)
