/* float16 and bfloat16 functions that need only the bits. Both formats are a sign and an ordered magnitude. */

/* Replaces `count` elements of a run, from `start` on, by their entries in the run's table. */
static void look_up_elements(const Run *run, size_t start, size_t count) {
    const uint16_t *table = run->table;
    const any_uint16 *in = (const any_uint16 *)run->in[0] + start;
    any_uint16 *out = (any_uint16 *)run->out + start;
    size_t i = 0;
    /* Wide loads and stores leave the load ports to the table. */
    for (; i + 8 <= count; i += 8) {
        for (size_t k = i; k < i + 8; k += 4) {
            const uint64_t x = *(const any_uint64 *)(in + k);
            const uint32_t low = (uint32_t)x, high = (uint32_t)(x >> 32);
            *(any_uint32 *)(out + k) = table[low & 0xFFFF] | (uint32_t)table[low >> 16] << 16;
            *(any_uint32 *)(out + k + 2) = table[high & 0xFFFF] | (uint32_t)table[high >> 16] << 16;
        }
    }
    for (; i < count; i++) out[i] = table[in[i]];
}

static void look_up_loop(const Run *run) { look_up_elements(run, 0, run->count); }

/* Small operations on 16-bit lanes. `params` has the format. */
INLINE vi16 magnitude16(vi16 x) { return x & INT16_MAX; }
INLINE vi16 select16(vi16 mask, vi16 yes, vi16 no) { return (mask & yes) | (~mask & no); }
INLINE int16_t infinity16(const Params *params) { return (int16_t)(params->format.largest_code + 1); }
INLINE vi16 is_nan16(vi16 x, const Params *params) { return magnitude16(x) > infinity16(params); }

INLINE vi16 quiet_nan16(const Params *params) {
    return (vi16){0} + (int16_t)(infinity16(params) | 1 << (params->format.mantissa_bits - 1));
}

/* Returns an integer that orders as the value does, with both zeros at 0: the magnitude, negated by the sign. */
INLINE vi16 key16(vi16 x) { return (magnitude16(x) ^ (x >> 15)) - (x >> 15); }

/* Returns a mask of the lanes where neither value is a NaN. */
INLINE vi16 ordered16(vi16 x, vi16 y, const Params *params) { return ~(is_nan16(x, params) | is_nan16(y, params)); }

/* Returns the better of x and y, for fmin and fmax. It skips a NaN, and keeps x on a tie. */
INLINE vi16 prefer16(vi16 x, vi16 y, vi16 y_is_better, const Params *params) {
    const vi16 best = select16(is_nan16(x, params) | (y_is_better & ~is_nan16(y, params)), y, x);
    return select16(is_nan16(best, params), quiet_nan16(params), best);
}

/* Returns the neighbour of x in the direction of y. The codes of neighbours differ by one, except around zero. */
INLINE vi16 next_after16(vi16 x, vi16 y, const Params *params) {
    const vi16 towards_zero = (key16(y) < key16(x)) ^ (x >> 15);
    const vi16 stepped = (vi16)((vu16)x + (vu16)(towards_zero | 1));
    const vi16 moved = select16(magnitude16(x) == 0, (y & INT16_MIN) | 1, stepped);
    return select16(ordered16(x, y, params), select16(key16(x) == key16(y), y, moved), quiet_nan16(params));
}

/* Returns a mask of the lanes that lie in `params->within`. */
INLINE vi16 within16(vi16 x, const Params *params) {
    return ~((x < (int16_t)params->within.int64[0]) | (x > (int16_t)params->within.int64[1]));
}

/* Declares `results`, and fills it with a formula of one step. The formula reads x, and y if `second` is b. */
#define ON_BITS(results, second, formula)                            \
    vi16 results[2];                                                 \
    for (int k = 0; k < 2; k++) {                                    \
        const vi16 x = (vi16)load(a + k * VECTOR_BYTES);             \
        const vi16 y UNUSED = (vi16)load(second + k * VECTOR_BYTES); \
        results[k] = formula;                                        \
    }

/* Defines a kernel whose formula gives 16-bit floats. */
#define BIT_FUNCTION(name, second, formula)                                          \
    STEP_KERNEL(name) {                                                              \
        ON_BITS(results, second, formula)                                            \
        for (int k = 0; k < 2; k++) store(out + k * VECTOR_BYTES, (vu32)results[k]); \
    }

/* Defines a kernel whose formula gives a mask, which is stored as bools. */
#define BIT_TEST(name, second, formula)                          \
    STEP_KERNEL(name) {                                          \
        ON_BITS(masks, second, formula)                          \
        store(out, pack_masks(masks[0], masks[1]) & 0x01010101); \
    }

BIT_FUNCTION(abs, a, magnitude16(x))
BIT_FUNCTION(negative, a, x ^ INT16_MIN)
BIT_FUNCTION(copysign, b, magnitude16(x) | (y & INT16_MIN))
BIT_FUNCTION(fmin, b, prefer16(x, y, key16(y) < key16(x), params))
BIT_FUNCTION(fmax, b, prefer16(x, y, key16(y) > key16(x), params))
BIT_FUNCTION(nextafter, b, next_after16(x, y, params))
BIT_TEST(signbit, a, x >> 15)
BIT_TEST(magnitude_within, a, within16(magnitude16(x), params))
BIT_TEST(magnitude_at_most, b, magnitude16(x) <= magnitude16(y))
BIT_TEST(equal, b, ordered16(x, y, params) & (key16(x) == key16(y)))
BIT_TEST(not_equal, b, ~(ordered16(x, y, params) & (key16(x) == key16(y))))
BIT_TEST(less, b, ordered16(x, y, params) & (key16(x) < key16(y)))
BIT_TEST(less_equal, b, ordered16(x, y, params) & (key16(x) <= key16(y)))
BIT_TEST(greater, b, ordered16(x, y, params) & (key16(x) > key16(y)))
BIT_TEST(greater_equal, b, ordered16(x, y, params) & (key16(x) >= key16(y)))

STEP_KERNEL(where) {
    const Floats flags = FLOATS(min_int(widen_uint8(a + k * LANES), splat(1)));
    for (int k = 0; k < 2; k++) {
        const vi16 is_set = -(vi16)pack_halves((vi32)flags.v[2 * k], (vi32)flags.v[2 * k + 1]);
        const vi16 yes = (vi16)load(b + k * VECTOR_BYTES), no = (vi16)load(c + k * VECTOR_BYTES);
        store(out + k * VECTOR_BYTES, (vu32)select16(is_set, yes, no));
    }
}
