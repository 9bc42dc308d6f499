// Ranges: the lowest and the highest float over the first REDUCED_RANK axes, as a (low, high) pair. With READS_PAIRS,
// the input's items are such pairs too. The last axis numbers the parts into which each range is cut.
//
// A team of threads takes one part. Each member loads every so many packs of it, UNROLL at a time, and then the members
// exchange what they have found. If the source RUNS_ALONG a reduced axis, the members are neighbouring threads.
// Otherwise neighbours belong to neighbouring teams, and each element of a pack belongs to another range.

enum { END_SIZE = SIZE(0) / 2, RANGES = RUNS_ALONG ? 1 : PACK, THREAD_BITS = 8 };
enum { IS_ONE_RUN = RUNS_ALONG && REDUCED_RANK == 1 && PACK > 1 };  // each range is adjacent elements

#if SIZE(0) == 16
typedef i64 Key;
#else
typedef i32 Key;
#endif

// Orders as the value does, with the NaNs beyond the infinities. It is its own inverse.
INLINE Key flip(Key bits) { return bits < 0 ? bits ^ (Key)(~0ull >> (65 - 8 * sizeof(Key))) : bits; }
INLINE Key key_of(u64 bits) { return flip((Key)(bits << 8 * (sizeof(Key) - END_SIZE))); }
INLINE u64 end_of(Key key) { return (u64)(flip(key) >> 8 * (sizeof(Key) - END_SIZE)) & ~0ull >> (64 - 8 * END_SIZE); }

typedef struct {
    Key low[RANGES], high[RANGES];
} Ends;

INLINE void extend(Ends *ends, int range, Key low, Key high) {
    ends->low[range] = low < ends->low[range] ? low : ends->low[range];
    ends->high[range] = high > ends->high[range] ? high : ends->high[range];
}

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
    EACH(axis, REDUCED_RANK) offset += (i64)(Stride)index[axis] * stride_of(launch, 1, axis);
    return offset;
}

// Adds a member's share of one part of the range that starts at `address`.
INLINE void add_part(Launch launch, Ends *ends, u64 address, Index part, u32 member) {
    const Index team_size = 1u << launch.own->team_bits;
    Index length = (Index)launch.own->length;
    if (IS_ONE_RUN && (REACH(1) == ADJACENT || launch.own->tail)) {
        // The packs start where the address allows. The first part also takes the elements before and after them.
        const u32 head = REACH(1) == ADJACENT ? (u32)-address / SIZE(1) % PACK : 0;
        const u32 loose = launch.own->tail + (head > launch.own->tail ? PACK : 0);
        length -= head > launch.own->tail;
        ROLLED for (u32 i = member; i < (part ? 0 : loose); i += (u32)team_size) {
            const u64 at = address + ((i < head ? 0 : (u64)length * PACK) + i) * SIZE(1);
            add_item(launch, ends, 0, load_item(launch, 1, at));
        }
        address += head * SIZE(1);
    }
    const Index start = part * (Index)launch.own->part_length, limit = start + (Index)launch.own->part_length;
    const Index end = limit < length ? limit : length;
    ROLLED for (Index pack = start + member; pack < end; pack += UNROLL * team_size) {
        Item items[UNROLL][PACK];
        EACH(u, UNROLL) {
            // Past the end, a member takes its pack again: that changes no range, and needs no branch.
            const u64 at = address + offset_of_pack(launch, pack + u * team_size < end ? pack + u * team_size : pack);
            if (IS_ONE_RUN) load_pack(at, SIZE(1), PACK, items[u]);
            else load_run(launch, 1, at, REACH_AXIS(1), PACK, items[u]);
        }
        EACH(u, UNROLL)
            EACH(i, PACK) add_item(launch, ends, i % RANGES, items[u][i]);
    }
}

// Joins the ends of the threads whose numbers differ only in the bits from `mask` up to `end_mask`.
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

INLINE void run_ranges(Launch launch) {
    const u32 team_bits = launch.own->team_bits, other_bits = THREAD_BITS - team_bits;
    const u32 member = RUNS_ALONG ? threadIdx.x & ((1u << team_bits) - 1) : threadIdx.x >> other_bits;
    const u32 team_in_block = RUNS_ALONG ? threadIdx.x >> team_bits : threadIdx.x & ((1u << other_bits) - 1);
    const Index team = ((Index)blockIdx.x << other_bits) + team_in_block;
    const int has_work = team < (Index)launch.header->count;
    Index index[RANK];
    split_between(launch, team, index, REDUCED_RANK, RANK);
    index[REDUCED_RANK] *= RANGES;
    EACH(axis, REDUCED_RANK) index[axis] = 0;

    Ends ends;
    EACH(r, RANGES) ends.low[r] = (Key)(~0ull >> (65 - 8 * sizeof(Key))), ends.high[r] = ~ends.low[r];
    if (has_work) add_part(launch, &ends, address_of(launch, 1, index), index[RANK - 1], member);
    exchange(&ends, RUNS_ALONG ? 1 : 1u << other_bits, RUNS_ALONG ? 1u << team_bits : THREADS);
    if (!has_work || member) return;

    Item results[RANGES];
    EACH(r, RANGES) {
        const u64 low = end_of(ends.low[r]), high = end_of(ends.high[r]);
        results[r] = END_SIZE == 8 ? item_of(low, high) : item_of(low | high << 8 * END_SIZE % 64, 0);
    }
    store_run(launch, 0, address_of(launch, 0, index), RANGES, results);
}

ENTRY_POINT(run_ranges)
