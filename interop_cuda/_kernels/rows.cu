// Rows: a thread takes UNROLL packs of neighbouring elements, a block apart, and loads them all before it stores any.
// Where the rows are no whole number of packs but the output is dense, a pack WRAPS from one row into the next.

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

INLINE void run_one(Launch launch, Index element) {
    Index index[RANK];
    Item inputs[OPERANDS][1];
    split_index(launch, element, index);
    EACH_INPUT(k) inputs[k][0] = load_item(launch, k, address_of(launch, k, index));
    store_item(address_of(launch, 0, index), COMPUTE(launch, inputs, 0));
}

INLINE void run_packs(Launch launch, Index first, int count) {
    Item inputs[UNROLL][OPERANDS][PACK];
    u64 targets[UNROLL];
    EACH(u, count) {
        const Index element = first + u * THREADS * PACK;
        if (WRAPS) {
            load_wrapping(launch, element, inputs[u]);
            targets[u] = launch.header->data[0] + (u64)element * SIZE(0);
        } else {
            Index index[RANK];
            split_index(launch, element, index);
            EACH_INPUT(k) load_run(launch, k, address_of(launch, k, index), 0, PACK, inputs[u][k]);
            targets[u] = address_of(launch, 0, index);
        }
    }
    EACH(u, count) {
        Item results[PACK];
        EACH(i, PACK) results[i] = COMPUTE(launch, inputs[u], i);
        store_run(launch, targets[u], PACK, results);
    }
}

INLINE void run_rows(Launch launch) {
    const Index count = (Index)launch.header->count, step = THREADS * PACK;
    const Index first = (Index)blockIdx.x * UNROLL * step + threadIdx.x * PACK;
    if (first + (UNROLL - 1) * step + PACK <= count) run_packs(launch, first, UNROLL);
    else if (UNROLL > 1) ROLLED for (Index at = first; at + PACK <= count; at += step) run_packs(launch, at, 1);
    // The first few threads also take the elements that fill no pack.
    if ((RANK == 1 || WRAPS) && first < count % PACK * PACK) run_one(launch, count - 1 - threadIdx.x);
}

ENTRY_POINT(run_rows)
