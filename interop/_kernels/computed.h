/* The commonest table functions. With AVX-512 it is quicker to compute them in float32. A step goes to the table after
 * all if it holds a NaN, or a result so near a tie that the formula's error could tip it. A test compares every input.
 */

#if HAS_AVX512
/* exp(x) is 2^whole * (1 + the result). */
INLINE vf32 reduced_expm1(vf32 x, vf32 *whole) {
    static const float series[] = {0.00138581581f, 0.00836668141f, 0.0416675968f, 0.166665419f, 0.499999967f};
    *whole = fused(x, splat_float((float)M_LOG2E), splat_float(0x1.8p23f)) - 0x1.8p23f;
    const vf32 rest = fused(*whole, splat_float(0x1.05c61p-29f), fused(*whole, splat_float(-0x1.62e43p-1f), x));
    return fused(rest * rest, polynomial(rest, series, 5), rest);
}

INLINE vf32 exponential(vf32 x) {
    vf32 whole;
    const vf32 rest = reduced_expm1(x, &whole);
    return _mm512_scalef_ps(rest + 1, whole);
}

INLINE vf32 computed_exp(vf32 x) { return exponential(clamp(x, splat_float(-110), splat_float(110))); }

INLINE vf32 computed_tanh(vf32 x) {
    vf32 whole;
    const vf32 rest = reduced_expm1(_mm512_min_ps(magnitude(x + x), splat_float(20)), &whole);
    const vf32 power = _mm512_scalef_ps(splat_float(1), whole), growth = fused(rest, power, power - 1);
    return with_sign(growth / (growth + 2), x);
}

/* `dropped` is the number of float32 bits that the format lacks, and `doubt` the formula's error in the last of them.
 */
#define COMPUTED(name, format, order, dropped, doubt)                                                         \
    static void look_up_##name##_##format##_loop(const Run *run) {                                            \
        const Run whole = *run;                                                                               \
        size_t done = 0;                                                                                      \
        for (; done + STEP <= whole.count; done += STEP) {                                                    \
            const Floats x = load_##order(whole.in[0] + 2 * done), results = FLOATS(computed_##name(x.v[k])); \
            __mmask16 is_sure = 0xFFFF;                                                                       \
            EACH(k) {                                                                                         \
                const vu32 from_tie = (vu32)results.v[k] + ((1u << (dropped - 1)) + doubt);                   \
                is_sure = _mm512_mask_test_epi32_mask(is_sure, (__m512i)from_tie,                             \
                                                      _mm512_set1_epi32((1 << dropped) - 2 * doubt));         \
            }                                                                                                 \
            if (UNLIKELY(is_sure != 0xFFFF || any_nan_in(x.v[0], x.v[1], x.v[2], x.v[3])))                    \
                look_up_elements(&whole, done, STEP);                                                         \
            else store_##order(whole.out + 2 * done, results);                                                \
        }                                                                                                     \
        look_up_elements(&whole, done, whole.count - done);                                                   \
    }
#else
#define COMPUTED(name, format, order, dropped, doubt) \
    static void look_up_##name##_##format##_loop(const Run *run) { look_up_loop(run); }
#endif

COMPUTED(exp, float16, float16, 13, 1)
COMPUTED(exp, bfloat16, unordered_bfloat16, 16, 1)
COMPUTED(tanh, float16, float16, 13, 1)
COMPUTED(tanh, bfloat16, unordered_bfloat16, 16, 1)
