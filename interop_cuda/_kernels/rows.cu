// Rows: a thread takes UNROLL packs of neighbouring elements, THREADS packs apart, and loads all before it stores any.
// Where the rows are no whole number of packs but the output is dense, a pack WRAPS from one row into the next.
// This is the only shape that takes several outputs.

// Loads each input's pack from element `first` on. It may run past the end of its row, into the next.
INLINE void load_wrapping(Launch launch, Index first, Item inputs[][PACK]) {
    Index index[RANK], next[RANK];
    split_index(launch, first, index);
    const Index left = (Index)launch.axes->at[0].extent - index[0];
    split_index(launch, first + (left < PACK ? left : 0), next);
    EACH_INPUT(k) {
        const Stride stride = stride_of(launch, k, 0);
        const u64 here = address_of(launch, k, index), there = address_of(launch, k, next) - (i64)(Stride)left * stride;
        EACH(i, PACK) inputs[k][i] = load_item(launch, k, ((Index)i < left ? here : there) + (i64)i * stride);
    }
}

// Computes one element, for the few that fill no pack.
INLINE void run_one(Launch launch, Index element) {
    Index index[RANK];
    Item inputs[OPERANDS][1];
    split_index(launch, element, index);
    EACH_INPUT(k) inputs[k][0] = load_item(launch, k, address_of(launch, k, index));
    const Results results = COMPUTE_ALL(launch, inputs, 0);
    EACH(r, OUTPUTS) store_item(OUTPUT(r), address_of(launch, OUTPUT(r), index), results.at[r]);
}

// Computes `count` packs from element `first` on, each THREADS packs after the last.
INLINE void run_packs(Launch launch, Index first, int count) {
    Item inputs[UNROLL][OPERANDS][PACK];
    u64 targets[UNROLL][OUTPUTS];
    EACH(u, count) {
        const Index element = first + u * THREADS * PACK;
        if (WRAPS) {
            load_wrapping(launch, element, inputs[u]);
            targets[u][0] = launch.header->data[OUT] + (u64)element * SIZE(OUT);
        } else {
            Index index[RANK];
            split_index(launch, element, index);
            EACH_INPUT(k) load_run(launch, k, address_of(launch, k, index), 0, PACK, inputs[u][k]);
            EACH(r, OUTPUTS) targets[u][r] = address_of(launch, OUTPUT(r), index);
        }
    }
    EACH(u, count) {
        Item packs[OUTPUTS][PACK];
        EACH(i, PACK) {
            const Results results = COMPUTE_ALL(launch, inputs[u], i);
            EACH(r, OUTPUTS) packs[r][i] = results.at[r];
        }
        EACH(r, OUTPUTS) store_run(launch, OUTPUT(r), targets[u][r], PACK, packs[r]);
    }
}

// Runs one thread of the kernel.
INLINE void run_rows(Launch launch) {
    const Index count = (Index)launch.header->count, step = THREADS * PACK;
    const Index first = (Index)blockIdx.x * UNROLL * step + threadIdx.x * PACK;
    if (first + (UNROLL - 1) * step + PACK <= count) run_packs(launch, first, UNROLL);
    else if (UNROLL > 1) ROLLED for (Index at = first; at + PACK <= count; at += step) run_packs(launch, at, 1);
    // The first few threads also take the elements that fill no pack.
    if ((RANK == 1 || WRAPS) && first < count % PACK * PACK) run_one(launch, count - 1 - threadIdx.x);
}

ENTRY_POINT(run_rows)
