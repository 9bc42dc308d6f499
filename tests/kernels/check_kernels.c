/* Runs every kernel in list.h, and every opcode, on a vector instruction set and on the scalar one, and requires the
 * same bytes. Prints the instruction set, then each kernel's name and a digest of its results. */
#include <math.h>

#include "harness.h"
#include "resizing_kernels.h"

static const char *const NAMES[] = {
#define KERNEL(kind, name, out, a, b, c) #name,
#include "list.h"
#undef KERNEL
};

/* The columns are mantissa_bits, bias, specials and largest_code. */
static const FloatFormat FLOAT8_FORMATS[] = {
    {4, 3, SPECIALS_IEEE, 0x6F},  /* e3m4 */
    {3, 7, SPECIALS_IEEE, 0x77},  /* e4m3 */
    {3, 11, SPECIALS_FNUZ, 0x7F}, /* e4m3b11fnuz */
    {3, 7, SPECIALS_FN, 0x7E},    /* e4m3fn */
    {3, 8, SPECIALS_FNUZ, 0x7F},  /* e4m3fnuz */
    {2, 15, SPECIALS_IEEE, 0x7B}, /* e5m2 */
    {2, 16, SPECIALS_FNUZ, 0x7F}, /* e5m2fnuz */
};
static const FloatFormat HALF_FORMATS[] = {
    {10, 15, SPECIALS_IEEE, 0x7BFF}, /* float16 */
    {7, 127, SPECIALS_IEEE, 0x7F7F}, /* bfloat16 */
};

/* These write accumulators, or values that a later kernel reads, so the bits of their NaNs mean nothing. */
static const char *const ANY_NAN[] = {"sum", "dot", "squared_deviation", "dequantize_", "round_and_shift_", "_whole_"};

static const size_t LONG_COUNTS[] = {127, 128, 129, 257, 511, 512, 513, 1100};
enum { EVERY_COUNT_UP_TO = 3 * UNIFORM_COUNT + 1, TRIALS = 2 * PLACEMENTS };

/* What random items are like: any bits, those of edge_bits(), floats of moderate size, or integers near zero. */
typedef enum { ANY_BITS, EDGES, ORDINARY, SMALL_INTEGERS, DISTRIBUTIONS } Distribution;

static uint16_t table[1 << 16];
static const InstructionSet *tested;
static char *input_buffers[MAX_INPUTS], *output_buffers[2];

/* Returns random bits for an item of `size` bytes, in a few long runs. Runs of zeros and ones make the infinities,
 * NaNs, subnormals, ties and integer limits of every format. */
static uint64_t edge_bits(size_t size) {
    const size_t width = 8 * size;
    uint64_t bits = 0;
    for (size_t flips = random_below(4); flips > 0; flips--) {
        const size_t sign_and_exponent = width < 13 ? width : 13;
        const size_t reach = random_below(2) ? width : sign_and_exponent;
        bits ^= UINT64_MAX >> (64 - width + random_below(reach));
    }
    return bits + random_below(3) - 1;
}

/* Writes one random item of up to 8 bytes. */
static void draw_item(char *item, size_t size, Distribution values) {
    uint64_t bits = random_bits();
    if (values == EDGES) bits = edge_bits(size);
    if (values == SMALL_INTEGERS) bits = bits % 41 - 8;
    if (values == ORDINARY) {
        const double value = (double)(int16_t)bits / (double)(1 << (bits >> 60));
        if (size == 8) memcpy(&bits, &value, 8);
        if (size == 4) memcpy(&bits, &(float){(float)value}, 4);
        if (size == 2) bits = (bits & 0x8000) | (0x3A00 + (bits >> 16) % 0xC00);
    }
    memcpy(item, &bits, size);
}

/* Fills an array with random items. */
static void draw(char *array, size_t bytes, size_t itemsize, Distribution values) {
    const size_t size = itemsize < 8 ? itemsize : 8;
    for (size_t offset = 0; offset < bytes; offset += size) draw_item(array + offset, size, values);
}

/* Returns an Interval in the type that the kernel of this name reads. */
static Interval interval_for(const char *name, double low, double high) {
    if (strstr(name, "float32")) return (Interval){.float32 = {(float)low, (float)high}};
    if (strstr(name, "float64")) return (Interval){.float64 = {low, high}};
    return (Interval){.int64 = {strstr(name, "uint64") ? 0 : (int64_t)low, (int64_t)high}};
}

/* Returns Params that suit the kernel of this name, with a random format. */
static Params params_for(const char *name) {
    const FloatFormat format = strstr(name, "float8") ? FLOAT8_FORMATS[random_below(COUNT_OF(FLOAT8_FORMATS))]
                                                      : HALF_FORMATS[random_below(COUNT_OF(HALF_FORMATS))];
    if (strstr(name, "to_byte")) return (Params){format, {.int64 = {-128, 127}}};
    if (strstr(name, "int") && strstr(name, "_within"))
        return (Params){format, interval_for(name, *name == 'u' ? 0 : -100, 100)};
    return (Params){format, interval_for(name, -448, 448), interval_for(name, -2, 2)};
}

/* Gives every NaN in a kernel's output the same bits, if the kernel is among ANY_NAN. */
static void unify_nans(const char *name, char *array, size_t bytes, size_t size) {
    bool any_nan = false;
    for (size_t k = 0; k < COUNT_OF(ANY_NAN); k++) any_nan |= strstr(name, ANY_NAN[k]) != NULL;
    if (!any_nan) return;
    for (size_t offset = 0; offset < bytes; offset += size) {
        union {
            float narrow;
            double wide;
        } item = {0};
        memcpy(&item, array + offset, size);
        if (size == 4 ? isnan(item.narrow) : isnan(item.wide)) memset(array + offset, 0xFF, size);
    }
}

/* Gives a run random inputs, some of which are uniform. */
static void draw_inputs(Run *run, const KernelInfo *info, Placement placement, Distribution values) {
    for (int k = 0; k < MAX_INPUTS; k++) {
        const size_t size = info->in_size[k];
        const bool can_be_uniform = k > 0 || (info->in_size[1] && info->kind != KIND_FOLD);
        const bool uniform = size == 0 || (can_be_uniform && random_below(3) == 0);
        const size_t bytes = size * (uniform ? UNIFORM_COUNT : run->count);
        char *array = place(input_buffers[k], bytes, placement);
        draw(array, uniform ? size : bytes, size, values);
        if (uniform)
            for (size_t offset = size; offset < bytes; offset += size) memcpy(array + offset, array, size);
        run->in[k] = array;
        run->in_mask[k] = uniform ? 0 : SIZE_MAX;
    }
}

/* Checks one kernel on `count` random elements, and that it writes nothing beside them. Like the other checks, it
 * returns `digest` with the results added. */
static uint64_t check_run(KernelId id, size_t count, Placement placement, uint64_t digest) {
    const InstructionSet *sets[] = {tested, scalar_set()};
    const KernelInfo *info = &interop_kernel_info[id];
    const Params params = params_for(NAMES[id]);
    const bool folds = info->kind == KIND_FOLD, needs_finite = strstr(NAMES[id], "normalize_uint8");
    const Distribution values = needs_finite ? ORDINARY : (Distribution)random_below(DISTRIBUTIONS);
    Run run = {.count = count, .params = &params, .position = 5, .position_step = 3};
    if (id == KERNEL_draw_random_bits) { /* also across the carry into the high half of a pair's number */
        run.position = (int64_t)((random_below(3) << 33) + (UINT64_C(1) << 33) - random_below(2 * count + 2));
        run.position_step = random_below(2) ? 1 : (int64_t)random_below(7) - 3;
        run.seed = random_bits();
    }
    run.table = table;
    draw_inputs(&run, info, placement, values);
    const bool in_place =
        random_below(3) == 0 && !folds && run.in_mask[0] && info->out_size == info->in_size[0];

    const size_t bytes = info->out_size * (folds ? 1 : count);
    char *outputs[2];
    for (int k = 0; k < 2; k++) outputs[k] = place(output_buffers[k], bytes, folds ? AT_END : placement);
    const Surroundings around = surroundings(output_buffers[0], outputs[0], bytes);
    memset(output_buffers[0] + around.offset, CANARY, around.bytes);
    const bool streams = !folds && !in_place && random_below(2);
    if (in_place) memcpy(outputs[0], run.in[0], bytes);
    else draw(outputs[0], bytes, info->out_size, strstr(NAMES[id], "statistics") ? SMALL_INTEGERS : values);
    memcpy(output_buffers[1] + around.offset, output_buffers[0] + around.offset, around.bytes);

    for (int k = 0; k < 2; k++) {
        Run own = run;
        own.out = outputs[k];
        if (in_place && k == 0) own.in[0] = own.out;
        if (streams && sets[k]->stream_kernel) {
            LineWriter writer = {0};
            sets[k]->stream_kernel(sets[k]->kernels[id], info, &own, &writer);
            sets[k]->finish_streaming(&writer);
        } else {
            sets[k]->kernels[id](&own);
        }
        unify_nans(NAMES[id], outputs[k], bytes, info->out_size);
        for (const char *at = output_buffers[k] + around.offset, *end = at + around.bytes; at < end; at++)
            if ((at < outputs[k] || at >= outputs[k] + bytes) && (uint8_t)*at != CANARY)
                FAIL("%s on %s wrote outside its %zu elements", NAMES[id], sets[k]->name, count);
    }
    if (memcmp(outputs[0], outputs[1], bytes))
        FAIL("%s differs from scalar: count %zu, placement %d, values %d, in place %d", NAMES[id], count, placement,
             values, in_place);
    return add_to_digest(digest, outputs[0], bytes);
}

/* Checks one block format's encoder or decoder on a random chunk. Each buffer ends at a guard page. A decoder gets any
 * bytes at all. */
static uint64_t check_chunk(int id, bool encodes, uint64_t digest) {
    const BlockFormat *format = &block_formats[id];
    const InstructionSet *sets[] = {tested, scalar_set()};
    const size_t blocks = CHUNK / (size_t)format->elements;
    const size_t sizes[] = {format->scaling == UNSCALED ? CHUNK : 4 * CHUNK, blocks * (size_t)format->bytes, blocks};
    char *buffers[3], given[3][4 * CHUNK], results[3][4 * CHUNK];
    Chunk chunk = {.global_scale = 1.0f + (float)random_below(99)};
    chunk.global_scale /= (float)(1 << random_below(24));
    chunk.rounds_up = random_below(2);
    const Distribution values = (Distribution)random_below(DISTRIBUTIONS);
    for (int k = 0; k < 3; k++) {
        buffers[k] = place(input_buffers[k], sizes[k], AT_END);
        draw(given[k], sizes[k], k ? 1 : 4, k ? ANY_BITS : values);
    }
    chunk.values = buffers[0];
    chunk.data = buffers[1];
    chunk.scales = buffers[2];
    for (int set = 0; set < 2; set++) {
        for (int k = 0; k < 3; k++) memcpy(buffers[k], given[k], sizes[k]);
        (encodes ? sets[set]->encoders : sets[set]->decoders)[id](&chunk);
        for (int k = 0; k < 3; k++) {
            if (set && memcmp(results[k], buffers[k], sizes[k]))
                FAIL("%s differs from scalar: encodes %d, values %d", format->name, encodes, values);
            memcpy(results[k], buffers[k], sizes[k]);
            digest = add_to_digest(digest, buffers[k], sizes[k]);
        }
    }
    return digest;
}

/* Fills a table of resizing weights whose taps move through `extent` lines, from line `origin` on. Pillow's weights
 * are large enough for the sums to wrap and clamp, and some cancel. OpenCV's are never negative, and add up to one. */
static void draw_entries(int32_t *entries, size_t count, size_t taps, size_t origin, size_t extent, bool is_opencv) {
    for (size_t k = 0; k < count; k++) {
        int32_t *entry = entries + k * (ENTRY_WEIGHTS + taps);
        const size_t used = 1 + random_below(taps);
        entry[ENTRY_FIRST] = (int32_t)(origin + (extent - taps) * k / (count - 1));
        entry[ENTRY_COUNT] = (int32_t)used;
        for (size_t tap = 0; tap < taps; tap += 2) {
            const uint32_t has_first = tap < used ? UINT32_MAX : 0, has_second = tap + 1 < used ? UINT32_MAX : 0;
            const uint32_t low = random_bits() & 0xFFFF, second_low = random_below(2) ? -low : (uint32_t)random_bits();
            const uint32_t high = (uint32_t)(random_below(80) - 16) & 0xFF, second_high = random_below(65) & 0xFF;
            entry[ENTRY_WEIGHTS + tap] = (int32_t)((low & has_first) | (second_low & has_second) << 16);
            const uint32_t highs = (high & has_first) | (second_high & has_second) << 8;
            entry[ENTRY_WEIGHTS + tap + 1] = (int32_t)(highs | highs << 16);
        }
        const int32_t weight = (int32_t)random_below((1 << OPENCV_WEIGHT_BITS) + 1);
        if (is_opencv) entry[ENTRY_WEIGHTS] = weight | ((1 << OPENCV_WEIGHT_BITS) - weight) << 16;
    }
}

enum { FILTERED_LINES = 9, MOST_TAPS = 12, FILTER_ORIGIN = 3 };

/* Checks the vertical pass of resizing. */
static uint64_t check_down_pass(uint64_t digest) {
    const InstructionSet *sets[] = {tested, scalar_set()};
    enum { SOURCE_ROWS = 20 };
    int32_t entries[FILTERED_LINES * (ENTRY_WEIGHTS + MOST_TAPS)];
    DownPass pass = {.entries = entries, .rows = FILTERED_LINES, .origin = FILTER_ORIGIN};
    pass.taps = 2 + 2 * random_below(MOST_TAPS / 2);
    pass.bytes = LINE_ROWS + random_below(100);
    pass.dst_pitch = pass.src_pitch = (ptrdiff_t)pass.bytes;
    draw_entries(entries, FILTERED_LINES, pass.taps, FILTER_ORIGIN, SOURCE_ROWS, false);
    char *source = place(input_buffers[0], SOURCE_ROWS * pass.bytes, AT_END), *outputs[2];
    draw(source, SOURCE_ROWS * pass.bytes, 1, ANY_BITS);
    pass.src = source;
    for (int k = 0; k < 2; k++) {
        pass.dst = outputs[k] = place(output_buffers[k], FILTERED_LINES * pass.bytes, AT_END);
        sets[k]->resizing->filter_down(&pass);
    }
    if (memcmp(outputs[0], outputs[1], FILTERED_LINES * pass.bytes))
        FAIL("the vertical pass differs from scalar: %zu taps", pass.taps);
    return add_to_digest(digest, outputs[0], FILTERED_LINES * pass.bytes);
}

/* Checks the horizontal pass, on rows that start anywhere in one run of bytes. */
static uint64_t check_across_pass(bool is_opencv, uint64_t digest) {
    const InstructionSet *sets[] = {tested, scalar_set()};
    enum { MOST_ROW_OFFSET = 99, SCRATCH_BYTES = 80 * 1024 };
    static char scratch[SCRATCH_BYTES] __attribute__((aligned(LINE_ROWS))), outputs[2][LINE_ROWS][LINE_ROWS];
    int32_t entries[FILTERED_LINES * (ENTRY_WEIGHTS + MOST_TAPS)];
    int64_t row_offsets[2 * LINE_ROWS], channel_offsets[4];
    uint16_t row_weights[2 * LINE_ROWS];
    AcrossPass pass = {.dst_pitch = LINE_ROWS, .width = FILTERED_LINES, .origin = FILTER_ORIGIN, .entries = entries,
                       .row_offsets = row_offsets, .channel_offsets = channel_offsets, .scratch = scratch};
    const size_t pixels = ROW_PIECE + random_below(200);
    pass.rows = 1 + random_below(LINE_ROWS);
    pass.channels = 1 + random_below(4);
    pass.is_planar = random_below(2);
    pass.src_step = pass.is_planar ? 1 : pass.channels;
    pass.src_bytes = pixels * pass.src_step;
    pass.pixel_step = pass.channels, pass.channel_step = 1;
    pass.taps = is_opencv ? 2 : 2 + 2 * random_below(MOST_TAPS / 2);
    pass.row_weights = is_opencv ? row_weights : NULL;
    draw_entries(entries, FILTERED_LINES, pass.taps, FILTER_ORIGIN, pixels, is_opencv);
    for (size_t k = 0; k < pass.channels; k++) channel_offsets[k] = (int64_t)(k * (pass.is_planar ? pixels : 1));
    for (size_t row = 0; row < 2 * LINE_ROWS; row++) {
        row_offsets[row] = row ? (int64_t)random_below(MOST_ROW_OFFSET) : MOST_ROW_OFFSET;
        row_weights[row] = (uint16_t)random_below(1 << (OPENCV_WEIGHT_BITS - 1));
    }
    char *source = place(input_buffers[0], MOST_ROW_OFFSET + pixels * pass.channels, AT_END);
    draw(source, MOST_ROW_OFFSET + pixels * pass.channels, 1, ANY_BITS);
    pass.src = source;
    if (across_scratch_bytes(&pass) > SCRATCH_BYTES) FAIL("too little scratch for %zu taps", pass.taps);
    for (int k = 0; k < 2; k++) {
        pass.dst = outputs[k][0];
        sets[k]->resizing->filter_across(&pass);
    }
    for (size_t row = 0; row < pass.rows; row++) {
        if (memcmp(outputs[0][row], outputs[1][row], FILTERED_LINES * pass.channels))
            FAIL("the horizontal pass differs from scalar: is_opencv %d, %zu taps", is_opencv, pass.taps);
        digest = add_to_digest(digest, outputs[0][row], FILTERED_LINES * pass.channels);
    }
    return digest;
}

/* Checks `result = opcode(x, y, z)` on the interpreter, whose operands y and z are arrays or scalars. The arrays of
 * four below describe the result, x, y and z. */
static uint64_t check_opcode(Opcode opcode, size_t count, uint64_t digest) {
    static const Opcode STORES[] = {OPCODE_store_float32, OPCODE_store_float16, OPCODE_store_bfloat16,
                                    OPCODE_store_unordered_bfloat16};
    const InstructionSet *sets[] = {tested, scalar_set()};
    const Placement placement = (Placement)random_below(PLACEMENTS);
    const Distribution values = (Distribution)random_below(DISTRIBUTIONS);
    /* The order of unordered lanes differs between instruction sets, so such arrays mix with no others. */
    const char *name = interop_opcode_names[opcode];
    const bool is_unordered = strstr(name, "unordered"), is_typed = strstr(name, "float");
    const bool is_scalar[] = {false, false, strstr(name, "scalar") || (!is_typed && random_below(3) == 0),
                              is_typed || random_below(3) == 0};
    const Opcode store = STORES[is_unordered ? 3 : random_below(3)];
    const uint8_t sizes[] = {store == OPCODE_store_float32 ? 4 : 2, is_unordered ? 2 : 4,
                             strstr(name, "16") ? 2 : 4, 4};
    FormulaOperand operands[4];
    Formula formula = {.number_count = 2, .result_count = 1, .array_count = 4};
    float numbers[2];
    char memory[2 * FORMULA_SCALAR_BYTES];
    FormulaRun run = {.count = count, .numbers = numbers, .arrays[FORMULA_MEMORY] = memory};
    draw((char *)numbers, sizeof numbers, 4, values);
    for (uint8_t k = 0; k < 4; k++) {
        formula.itemsizes[k] = sizes[k];
        operands[k] = (FormulaOperand){.array = k, .itemsize = sizes[k]};
        if (is_scalar[k])
            operands[k] = (FormulaOperand){(k - 2u) * FORMULA_SCALAR_BYTES, FORMULA_MEMORY, .is_scalar = true};
        if (k == 0) continue;
        run.arrays[k] = place(input_buffers[k - 1], count * sizes[k], placement);
        draw(run.arrays[k], count * sizes[k], sizes[k], values);
    }
    const Opcode load = is_unordered ? OPCODE_load_unordered_bfloat16 : OPCODE_load_float32;
    const Instruction instructions[] = {
        {load, operands[1]}, {opcode, operands[2], operands[3]}, {store, operands[0]}, {OPCODE_end}};
    formula.for_each = instructions;
    formula.once = &instructions[3]; /* an empty list */
    char *outputs[2];
    for (int k = 0; k < 2; k++) {
        run.arrays[0] = outputs[k] = place(output_buffers[k], count * sizes[0], placement);
        sets[k]->run_formula(&formula, &run);
    }
    if (memcmp(outputs[0], outputs[1], count * sizes[0]))
        FAIL("opcode %s differs from scalar: count %zu, values %d", name, count, values);
    return add_to_digest(digest, outputs[0], count * sizes[0]);
}

/* Checks every opcode that computes, and prints its digest. */
static void check_opcodes(void) {
    for (Opcode opcode = OPCODE_load_scalar; opcode < OPCODE_COUNT; opcode++) {
        uint64_t digest = 0;
        for (int trial = 0; trial < 60; trial++) digest = check_opcode(opcode, 1 + random_below(700), digest);
        printf("opcode_%s %016llx\n", interop_opcode_names[opcode], (unsigned long long)digest);
    }
}

int main(int argc, char **argv) {
    tested = chosen_set(argc, argv);
    if (tested == scalar_set()) return 0;
    for (size_t k = 0; k < COUNT_OF(table); k++) table[k] = (uint16_t)random_bits();
    for (int k = 0; k < MAX_INPUTS; k++) input_buffers[k] = guarded_buffer();
    for (int k = 0; k < 2; k++) output_buffers[k] = guarded_buffer();
    for (KernelId id = 0; id < KERNEL_COUNT; id++) {
        if (strstr(NAMES[id], "look_up_")) continue; /* these need their function's real table: see test_unary.py */
        uint64_t digest = 0;
        printf("%s ", NAMES[id]); /* flushed first, so that a fault names its kernel */
        fflush(stdout);
        for (int trial = 0; trial < TRIALS; trial++) {
            for (size_t count = 1; count <= EVERY_COUNT_UP_TO; count++)
                digest = check_run(id, count, trial % PLACEMENTS, digest);
            for (size_t k = 0; k < COUNT_OF(LONG_COUNTS); k++)
                digest = check_run(id, LONG_COUNTS[k], trial % PLACEMENTS, digest);
        }
        printf("%016llx\n", (unsigned long long)digest);
    }
    for (int id = 0; id < BLOCK_FORMAT_COUNT; id++) {
        uint64_t digest = 0;
        for (int trial = 0; trial < 200; trial++) digest = check_chunk(id, trial % 2, digest);
        printf("%s %016llx\n", block_formats[id].name, (unsigned long long)digest);
    }
    uint64_t digest = 0;
    for (int trial = 0; trial < 200; trial++) digest = check_across_pass(trial % 4 == 0, check_down_pass(digest));
    printf("resampling %016llx\n", (unsigned long long)digest);
    check_opcodes();
    return 0;
}
