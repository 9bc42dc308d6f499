/* The kernels of stochastic rounding: one draws a run's random bits, and the others round with them. */
#include "stochastic.h"

/* Draws the random bits of elements `start` to `end` of a run, with a hash for each, so their positions may be any. */
INLINE void draw_one_by_one(const Run *run, size_t start, size_t end, uint64_t key) {
    for (; start < end; start += STEP) {
        uint32_t lows[STEP], highs[STEP], shifts[STEP];
        char drawn[2 * STEP];
        for (size_t i = 0; i < STEP; i++) {
            const uint64_t position = (uint64_t)run->position + (start + i) * (uint64_t)run->position_step;
            lows[i] = (uint32_t)(position >> 1);
            highs[i] = (uint32_t)(position >> 33);
            shifts[i] = position & 1 ? 16 : 0;
        }
        const Floats pairs =
            FLOATS(random_pair(load((char *)(lows + k * LANES)), load((char *)(highs + k * LANES)), key));
        store_halves(drawn, FLOATS((vu32)pairs.v[k] >> load((char *)(shifts + k * LANES)) & 0xFFFF));
        memcpy(run->out + 2 * start, drawn, 2 * MIN(end - start, (size_t)STEP));
    }
}

/* Draws 16 random bits for each element. Neighbours share one hash, so a run of them takes half as many.
 * `params->within` holds the number of the result that they are for. */
static void draw_random_bits_loop(const Run *run) {
    const uint64_t key = random_key(run->seed, (int)run->params->within.int64[0]), first = (uint64_t)run->position;
    const size_t count = run->count, odd_start = first & 1;
    if (run->position_step != 1 || first >> 33 != (first + count) >> 33) {
        draw_one_by_one(run, 0, count, key);
        return;
    }
    char *out = run->out;
    const vu32 high = (vu32)splat((int32_t)(first >> 33));
    vu32 low = (vu32)lane_numbers() + (uint32_t)((first + 1) >> 1);
    size_t done = odd_start;
    for (; done + 2 * LANES <= count; done += 2 * LANES, low += LANES)
        store(out + 2 * done, random_pair(low, high, key));
    draw_one_by_one(run, 0, odd_start, key);
    draw_one_by_one(run, done, count, key);
}

/* Loads a step of float32, and rounds it to values of `format` with a step of 16-bit `random` numbers. */
INLINE Floats load_stochastically_rounded(const char *from, const char *random, FloatFormat format) {
    const Floats x = load_float32(from);
    return FLOATS(round_stochastically(x.v[k], (vu32)widen_uint16(random + 2 * k * LANES), format.mantissa_bits,
                                       format.bias, (unsigned)format.largest_code));
}

STEP_KERNEL(round_stochastically) { store_float32(out, load_stochastically_rounded(a, b, params->format)); }

STEP_KERNEL(round_stochastically_to_float16) {
    store_float16(out, quiet_nans(load_stochastically_rounded(a, b, FLOAT16)));
}

/* Below bfloat16's largest value, which nearly every step is, rounding is one addition. */
STEP_KERNEL(round_stochastically_to_bfloat16) {
    const Floats x = load_float32(a), random = FLOATS(widen_uint16(b + 2 * k * LANES));
    vi32 largest = splat(0);
    EACH(k) largest = max_int(largest, (vi32)magnitude(x.v[k]));
    if (UNLIKELY(any(largest >= 0x7F7F0000))) {
        const Floats quiet = quiet_nans(x);
        store_high_halves(out, FLOATS(round_stochastically_to_bfloat16(quiet.v[k], (vu32)random.v[k])));
    } else {
        store_high_halves(out, FLOATS((vu32)x.v[k] + (vu32)random.v[k]));
    }
}
