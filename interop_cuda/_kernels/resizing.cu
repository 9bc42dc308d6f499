// Resizing: a block makes a square tile of one image of a batch, with all its CHANNELS. Axes 0 and 1 count tiles along
// the axes of the first pass and the second, and the last axis counts the images. Each has a KernelImage.
//
// With TWO_PASSES, the block takes the source a few lines at a time: it filters them along the first axis into shared
// memory, and adds those to its totals along the second. So the work is separable, and fits whatever the scale is.
// Neighbouring threads read along SOURCE_AXIS and write along OUT_AXIS, or the channels if it INTERLEAVES_OUT.

enum {
    TILE = IMAGE_TILE,
    SPAN = TILE * TILE / THREADS,  // the lines, or the pixels, that a thread has in each pass
    GROUPS = TILE / SPAN,          // of SPAN lines in a tile
    PITCH = CHANNELS * TILE + 4,  // of a line in shared memory; the padding spreads a column over the banks
    WEIGHT_BITS = 22,  // after the binary point of Pillow's fixed-point weights
    CHANNEL = 2,  // among an operand's strides
};

// Loads a member of the KernelImage at the address `image`.
#define FIELD(type, image, member) GLOBAL(const type, (image) + (u64) & ((const KernelImage *)0)->member)

// One pass over this block's tile. The first three fields are those of its ImageFilter.
typedef struct {
    u64 table;
    u32 outputs, taps;
    i64 step;    // of the source, in bytes
    u32 corner;  // the tile's first output
} Filter;

// Returns row `row` of the table, for one output.
INLINE i32 entry(Filter filter, u32 row, u32 output) {
    return GLOBAL(const i32, filter.table + 4 * ((u64)row * filter.outputs + output));
}

INLINE u32 lesser(u32 a, u32 b) { return a < b ? a : b; }

// Turns a fixed-point sum into a byte. The sum started at one half, so the shift rounds it.
INLINE u32 rounded_byte(u32 sum) {
    const i32 value = (i32)sum >> WEIGHT_BITS;
    return value < 0 ? 0 : value > 255 ? 255 : value;
}

// Adds one tap to each channel of SPAN lines. Its pixels lie `ahead` bytes after the addresses in `at`.
INLINE void add_tap(u32 sums[][CHANNELS], const u64 *at, i64 ahead, const i64 *channels, u32 weight) {
    EACH(j, SPAN)
        EACH(c, CHANNELS) sums[j][c] += weight * GLOBAL(const u8, at[j] + ahead + channels[c]);
}

// Filters the lines from `line` on, but not past `last_line`, for one output of the first pass.
INLINE void filter_lines(u64 start, const i64 *channels, const Filter *filters, u32 output, u32 line, u32 last_line,
                         u32 *cells) {
    const i64 step = filters[0].step, row_bytes = 4 * (i64)filters[0].outputs;
    u64 at[SPAN], weights = filters[0].table + 4 * (u64)output + row_bytes;
    u32 sums[SPAN][CHANNELS];
    EACH(j, SPAN) {
        at[j] = start + lesser(line + j, last_line) * filters[1].step;
        EACH(c, CHANNELS) sums[j][c] = 1u << (WEIGHT_BITS - 1);
    }
    // One offset serves all the lines. If each address advances, NVRTC 13.0 never finishes a grey image's kernel.
    i64 ahead = 0;
    ROLLED for (u32 pairs = filters[0].taps / 2; pairs; pairs--) {
        EACH(tap, 2) add_tap(sums, at, ahead + tap * step, channels, GLOBAL(const u32, weights + tap * row_bytes));
        ahead += 2 * step;
        weights += 2 * row_bytes;
    }
    if (filters[0].taps % 2) add_tap(sums, at, ahead, channels, GLOBAL(const u32, weights));
    EACH(j, SPAN)
        EACH(c, CHANNELS) cells[j * PITCH + c * TILE] = rounded_byte(sums[j][c]);
}

// Leaves the resized tile in `cells`, with a line for each output of the second pass.
INLINE void resize_tile(u64 source, const i64 *channels, const Filter *filters, u32 *cells) {
    const Filter first = filters[0], second = filters[1];

    // This thread's share of the first pass: one output, on SPAN lines.
    const u32 column = SOURCE_AXIS == 0 ? threadIdx.x % TILE : threadIdx.x / GROUPS;
    const u32 group = SOURCE_AXIS == 0 ? threadIdx.x / TILE : threadIdx.x % GROUPS;
    const u32 first_output = lesser(first.corner + column, first.outputs - 1);
    const u64 start = source + entry(first, 0, first_output) * first.step;

    // Its share of the second: one output, on SPAN columns. `window` is the first source line of that output.
    const u32 row = threadIdx.x / GROUPS, columns = threadIdx.x % GROUPS * SPAN;
    const u32 second_output = lesser(second.corner + row, second.outputs - 1);
    const u32 window = entry(second, 0, second_output), window_end = window + second.taps;
    const u32 end = entry(second, 0, lesser(second.corner + TILE, second.outputs) - 1) + second.taps;
    const i64 row_bytes = 4 * (i64)second.outputs;
    u64 weights = second.table + 4 * (u64)second_output + row_bytes;
    u32 totals[CHANNELS][SPAN], next = window;
    EACH(c, CHANNELS)
        EACH(i, SPAN) totals[c][i] = 1u << (WEIGHT_BITS - 1);

    // Take the source lines that the tile needs, TILE at a time.
    ROLLED for (u32 top = entry(second, 0, second.corner); top < end; top += TILE) {
        if (top + group * SPAN < end)
            filter_lines(start, channels, filters, first_output, top + group * SPAN, end - 1,
                         cells + group * SPAN * PITCH + column);
        __syncthreads();
        ROLLED for (; next < lesser(window_end, top + TILE); next++, weights += row_bytes) {
            const u32 weight = GLOBAL(const u32, weights);
            EACH(c, CHANNELS) {
                const uint4 four = POINTED_TO(const uint4, cells + (next - top) * PITCH + c * TILE + columns);
                totals[c][0] += weight * four.x, totals[c][1] += weight * four.y;
                totals[c][2] += weight * four.z, totals[c][3] += weight * four.w;
            }
        }
        __syncthreads();
    }
    EACH(c, CHANNELS) {
        const u32 *sums = totals[c];
        POINTED_TO(uint4, cells + row * PITCH + c * TILE + columns) =
            make_uint4(rounded_byte(sums[0]), rounded_byte(sums[1]), rounded_byte(sums[2]), rounded_byte(sums[3]));
    }
    __syncthreads();
}

// Returns one row's share of OpenCV's bilinear blend, with two bits after the binary point. `weights` has the left
// pixel's weight in its low half, and the right one's in its high half.
INLINE u32 blend_across(u64 row, i64 step, u32 weights, u32 row_weight) {
    const u32 left = GLOBAL(const u8, row), right = GLOBAL(const u8, row + step);
    return ((left * (weights & 0xFFFF) + right * (weights >> 16)) >> 4) * row_weight >> 16;
}

// Makes one element straight from the source, for the samplings that read only a few pixels. ONE_PIXEL takes any dtype.
INLINE Item sample(Launch launch, u64 source, const Filter *filters, const u32 *outputs) {
    EACH(axis, 2) source += entry(filters[axis], 0, outputs[axis]) * filters[axis].step;
    if (SAMPLING == ONE_PIXEL) return load_item(launch, SOURCE, source);
    const u32 across = entry(filters[0], 1, outputs[0]), down = entry(filters[1], 1, outputs[1]);
    const i64 right = entry(filters[0], 2, outputs[0]) * filters[0].step;
    const u64 below = source + entry(filters[1], 2, outputs[1]) * filters[1].step;
    const u32 upper = blend_across(source, right, across, down & 0xFFFF);
    return item_of((upper + blend_across(below, right, across, down >> 16) + 2) >> 2, 0);
}

// Runs one thread of the kernel.
INLINE void run_resize(Launch launch) {
    __shared__ uint4 tile[SAMPLING == TWO_PASSES ? TILE * PITCH / 4 : 1];
    Index index[RANK];
    split_index(launch, blockIdx.x, index);
    const u64 image = launch.specific->images + index[RANK - 1] * sizeof(KernelImage);
    Filter filters[2];
    EACH(axis, 2) {
        const int is_fixed = ACCESS(SOURCE) == INTERLEAVED && axis == SOURCE_AXIS;
        const i64 step = is_fixed ? PIXEL_ITEMS(SOURCE) : FIELD(i64, image, operands[SOURCE].strides[axis]);
        const Filter filter = {FIELD(u64, image, filters[axis].table), FIELD(u32, image, filters[axis].outputs),
                               FIELD(u32, image, filters[axis].taps), step, (u32)index[axis] * TILE};
        filters[axis] = filter;
        index[axis] = 0;
    }
    if (filters[0].corner >= filters[0].outputs || filters[1].corner >= filters[1].outputs) return;
    const int is_margin = FIELD(u32, image, is_margin);
    u64 starts[OPERANDS];
    EACH(k, OPERANDS) starts[k] = FIELD(u64, image, operands[k].data) + address_of(launch, k, index);
    i64 channels[CHANNELS];
    EACH(c, CHANNELS)
        channels[c] = ACCESS(SOURCE) == INTERLEAVED ? PLACE(SOURCE, c) : FIELD(i64, image, source_channels[c]);
    if (SAMPLING == TWO_PASSES && !is_margin) resize_tile(starts[SOURCE], channels, filters, (u32 *)tile);

    // A warp writes SPAN of the tile's rows, a warp's width at a time.
    const u32 lane = threadIdx.x % WARP, first_row = threadIdx.x / WARP * SPAN;
    EACH(turn, CHANNELS) {
        const u32 element = lane + turn * WARP, c = INTERLEAVES_OUT ? element % CHANNELS : turn;
        u32 within[2], outputs[2];
        within[OUT_AXIS] = INTERLEAVES_OUT ? element / CHANNELS : lane, within[1 - OUT_AXIS] = first_row;
        EACH(axis, 2) outputs[axis] = filters[axis].corner + within[axis];
        if (outputs[OUT_AXIS] >= filters[OUT_AXIS].outputs) continue;
        u64 at[OPERANDS];
        i64 downwards[OPERANDS];
        EACH(k, OPERANDS) {
            if (k == SOURCE) continue;
            at[k] = starts[k] + c * FIELD(i64, image, operands[k].strides[CHANNEL]), downwards[k] = 0;
            if (ACCESS(k) == REPEATED) continue;
            EACH(axis, 2) at[k] += outputs[axis] * FIELD(i64, image, operands[k].strides[axis]);
            downwards[k] = FIELD(i64, image, operands[k].strides[1 - OUT_AXIS]);
        }
        const int reads_source = is_margin || SAMPLING != TWO_PASSES;
        const u64 source = reads_source ? starts[SOURCE] + FIELD(i64, image, source_channels[c]) : 0;
        Item inputs[OPERANDS][1];
        const Item fill = is_margin ? load_item(launch, SOURCE, source) : item_of(0, 0);
        EACH(j, SPAN) {
            if (outputs[1 - OUT_AXIS] >= filters[1 - OUT_AXIS].outputs) break;
            const u32 cell = within[1] * PITCH + c * TILE + within[0];
            inputs[SOURCE][0] = is_margin                ? fill
                           : SAMPLING == TWO_PASSES ? item_of(((const u32 *)tile)[cell], 0)
                                                    : sample(launch, source, filters, outputs);
            EACH_INPUT(k)
                if (k > SOURCE && (j == 0 || ACCESS(k) != REPEATED))
                    inputs[k][0] = load_item(launch, k, at[k] + j * downwards[k]);
            store_item(OUT, at[OUT] + j * downwards[OUT], COMPUTE(launch, inputs, 0));
            within[1 - OUT_AXIS]++, outputs[1 - OUT_AXIS]++;
        }
    }
}

ENTRY_POINT(run_resize)
