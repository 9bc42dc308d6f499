/* The commonest table functions. With AVX-512 it is quicker to compute them in float32. A step goes to the table after
 * all if it holds an input for which the formula might round wrongly. A test compares every input. */

#if HAS_AVX512
/* A cubic for the gate around each quarter from -4.5 to 3.25, at the index of that quarter modulo 32. A linear program
 * chose each to leave the widest margin between its bfloat16 inputs' results and the ties on either side of them. */
static const float GELU_GATES[4][32] = {
    {-6.942746e-02f, 1.0499933e-02f,  -3.273912e-01f,  2.9880565e-01f,  1.689712e-01f,  -2.2284643e-01f, 1.666203e-01f,
     8.162024e-02f,  -5.368234e-02f,  -3.7237567e-01f, -1.479782e-01f,  -5.336541e+00f, -1.0011448e-01f, 0,
     5.2624935e-05f, 2.175658e-04f,   4.116209e-04f,   6.1219133e-04f,  1.6775508e-03f, 1.8695466e-03f,  4.9241683e-03f,
     1.0689246e-02f, 3.226823e-02f,   6.6909343e-03f,  -3.2939021e-03f, -7.982858e-03f, -9.011189e-02f,  -5.855326e-01f,
     4.401829e-02f,  -4.9834017e-02f, 2.956591e-01f,   -2.2777308e-02f},
    {-2.1953507e-04f,  -5.448946e-02f,
     -8.6624086e-02f,  -6.264803e-02f,
     -1.19086094e-01f, -1.0823564e-01f,
     -8.659846e-02f,   -5.2204937e-02f,
     -1.1274825e-01f,  6.671533e-01f,
     1.9330379e-02f,   3.458716e-01f,
     1.3787563e-02f,   0,
     3.666502e-05f,    1.0280237e-04f,
     2.7116138e-04f,   6.7264005e-04f,
     1.553519e-03f,    3.2589352e-03f,
     6.823599e-03f,    1.3197784e-02f,
     2.2850797e-02f,   3.7441567e-02f,
     5.1901594e-02f,   7.7037774e-02f,
     1.08202614e-01f,  9.907733e-02f,
     1.13410436e-01f,  1.0594564e-01f,
     8.841774e-02f,    4.9957518e-02f},
    {3.98907e-01f,   3.856839e-01f,  3.546846e-01f,  3.008373e-01f,  2.3923951e-01f, 1.8432081e-01f, 1.2709078e-01f,
     8.603782e-02f,  5.473866e-02f,  3.9338518e-02f, 3.5121809e-03f, 8.951072e-02f,  6.8340235e-04f, 0,
     1.5979798e-05f, 4.725323e-05f,  1.3324017e-04f, 3.5398387e-04f, 8.7120716e-04f, 2.0332835e-03f, 4.4443947e-03f,
     9.073704e-03f,  1.7430732e-02f, 3.1991694e-02f, 5.397751e-02f,  8.651377e-02f,  1.3161896e-01f, 1.8923856e-01f,
     2.419017e-01f,  3.0161124e-01f, 3.4996045e-01f, 3.8684165e-01f},
    {5.0000024e-01f, 5.9869236e-01f, 6.9141567e-01f, 7.733543e-01f,  8.4128743e-01f, 8.940982e-01f, 9.332757e-01f,
     9.59832e-01f,   9.774436e-01f,  9.839283e-01f,  9.935956e-01f,  9.9496573e-01f, 9.998947e-01f, 1,
     3.3942665e-06f, 1.0696694e-05f, 3.1680698e-05f, 8.839882e-05f,  2.325257e-04f,  5.771483e-04f, 1.3489722e-03f,
     2.9768753e-03f, 6.20739e-03f,   1.2230355e-02f, 2.2742307e-02f, 4.0057342e-02f, 6.670558e-02f, 1.0569974e-01f,
     1.5866338e-01f, 2.2667487e-01f, 3.085156e-01f,  4.0129748e-01f}};

INLINE vf32 bfloat16_gelu_of(vf32 x) {
    const vf32 bounded = _mm512_min_ps(x, splat_float(3.25f)), counted = bounded + 0x1.8p21f;
    const vf32 rest = _mm512_reduce_ps(bounded, 2 << 4);
    vf32 gate = {0};
    EACH(k) {
        const vf32 term = _mm512_permutex2var_ps(_mm512_loadu_ps(GELU_GATES[k]), (__m512i)counted,
                                                 _mm512_loadu_ps(GELU_GATES[k] + LANES));
        gate = k ? fused(gate, rest, term) : term;
    }
    return x * gate;
}

/* `dropped` is the number of float32 bits that the format lacks. The formulas err by one in the last of them. */
INLINE bool is_clear_of_ties(Floats x, Floats results, int dropped) {
    __mmask16 is_sure = 0xFFFF;
    EACH(k) {
        const vu32 from_tie = (vu32)results.v[k] + ((1u << (dropped - 1)) + 1);
        is_sure = _mm512_mask_test_epi32_mask(is_sure, (__m512i)from_tie, _mm512_set1_epi32((1 << dropped) - 2));
    }
    return is_sure == 0xFFFF && !any_nan_in(x.v[0], x.v[1], x.v[2], x.v[3]);
}

INLINE bool is_within_gates(Floats x, Floats results) {
    enum { SUBNORMAL = 1 << 5 };
    __mmask16 is_out = 0;
    EACH(k)
        is_out = _kor_mask16(is_out, _kor_mask16(_mm512_cmp_ps_mask(x.v[k], splat_float(-4.5f), _CMP_NGE_UQ),
                                                 _mm512_fpclass_ps_mask(results.v[k], SUBNORMAL)));
    return !is_out;
}

#define COMPUTED(name, format, function, order, is_sure)                                                      \
    static void look_up_##name##_##format##_loop(const Run *run) {                                            \
        const Run whole = *run;                                                                               \
        size_t done = 0;                                                                                      \
        for (; done + STEP <= whole.count; done += STEP) {                                                    \
            const Floats x = load_##order(whole.in[0] + 2 * done), results = FLOATS(function(x.v[k]));        \
            if (UNLIKELY(!is_sure)) look_up_elements(&whole, done, STEP);                                     \
            else store_##order(whole.out + 2 * done, results);                                                \
        }                                                                                                     \
        look_up_elements(&whole, done, whole.count - done);                                                   \
    }
#else
#define COMPUTED(name, format, function, order, is_sure) \
    static void look_up_##name##_##format##_loop(const Run *run) { look_up_loop(run); }
#endif

COMPUTED(exp, float16, exp_of, float16, is_clear_of_ties(x, results, 13))
COMPUTED(exp, bfloat16, exp_of, unordered_bfloat16, is_clear_of_ties(x, results, 16))
COMPUTED(tanh, float16, tanh_of, float16, is_clear_of_ties(x, results, 13))
COMPUTED(tanh, bfloat16, tanh_of, unordered_bfloat16, is_clear_of_ties(x, results, 16))
COMPUTED(gelu, bfloat16, bfloat16_gelu_of, unordered_bfloat16, is_within_gates(x, results))
