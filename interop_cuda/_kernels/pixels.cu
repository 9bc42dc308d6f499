// Pixels: a thread holds every channel of PACK neighbouring pixels in registers. Each operand is planar, or interleaved
// with channel c at place PLACE(k, c) of the pixel.

// Returns the address of one channel of the pixel whose address is `pixel`.
INLINE u64 channel_address(Launch launch, int k, u64 pixel, int channel) {
    if (ACCESS(k) == INTERLEAVED) return pixel + PLACE(k, channel) * SIZE(k);
    if (k == SOURCE && PICKED_AXIS == INNER_AXIS) return pixel + launch.picks->at[channel];
    return IS_ONE_NUMBER(k) ? pixel : pixel + (i64)channel * (Stride)launch.specific->channels.strides[k];
}

// Computes PACK pixels from `index` on, with wide loads and stores.
INLINE void run_pack(Launch launch, const Index *index) {
    Item inputs[CHANNELS][OPERANDS][PACK], results[PACK * CHANNELS];
    EACH_INPUT(k) {
        const u64 pixel = address_of(launch, k, index);
        if (ACCESS(k) == INTERLEAVED) {
            Item items[PACK * MAX_CHANNELS];
            load_pack(pixel, SIZE(k), PACK * PIXEL_ITEMS(k), items);
            EACH(c, CHANNELS)
                EACH(i, PACK) inputs[c][k][i] = items[i * PIXEL_ITEMS(k) + PLACE(k, c)];
        } else {
            EACH(c, CHANNELS) load_run(launch, k, channel_address(launch, k, pixel, c), 0, PACK, inputs[c][k]);
        }
    }
    const u64 pixel = address_of(launch, OUT, index);
    if (ACCESS(OUT) == INTERLEAVED) {
        EACH(c, CHANNELS)
            EACH(i, PACK) results[i * CHANNELS + PLACE(OUT, c)] = COMPUTE(launch, inputs[c], i);
        store_pack(OUT, pixel, PACK * CHANNELS, results);
        return;
    }
    EACH(c, CHANNELS) {
        EACH(i, PACK) results[i] = COMPUTE(launch, inputs[c], i);
        store_run(launch, OUT, channel_address(launch, OUT, pixel, c), PACK, results);
    }
}

// Computes one pixel an element at a time, for the end of a row.
INLINE void run_pixel(Launch launch, const Index *index) {
    Item inputs[OPERANDS][CHANNELS];
    EACH_INPUT(k)
        EACH(c, CHANNELS)
            inputs[k][c] = load_item(launch, k, channel_address(launch, k, address_of(launch, k, index), c));
    EACH(c, CHANNELS)
        store_item(OUT, channel_address(launch, OUT, address_of(launch, OUT, index), c), COMPUTE(launch, inputs, c));
}

// Runs one thread of the kernel.
INLINE void run_pixels(Launch launch) {
    const Index thread = (Index)blockIdx.x * THREADS + threadIdx.x, width = (Index)launch.specific->width;
    if (thread >= (Index)launch.header->count) return;
    Index index[RANK];
    split_index(launch, thread, index);
    index[0] *= PACK;
    // A row's last pixel may end before the channels that are skipped, so with HAS_GAPS it is never loaded whole.
    if (index[0] + PACK + HAS_GAPS <= width) run_pack(launch, index);
    else if (PACK > 1) ROLLED for (; index[0] < width; index[0]++) run_pixel(launch, index);
}

ENTRY_POINT(run_pixels)
