/* Kernels that compute exp, tanh and gelu of 16-bit floats, where other functions look their results up in a table.
 *
 * That is quicker only with AVX-512, so elsewhere they are plain look-ups. A step goes to the table after all if it
 * holds an input for which the formula might round wrongly. A test compares every input. */

#if HAS_AVX512
/* gelu(x) is x * gate(x), and this holds a cubic for the gate around each multiple of 1/4 from -4.5 to 3.25. That of
 * n/4 is in column n modulo 32, with the highest power first. tests/kernels/fit_gelu.py generates the table. */
static const float GELU_GATES[4][32] = {
    {-7.04e-02f, 3.46422e-02f, -3.1425306e-01f, 2.9997176e-01f, 2.1413334e-01f, -3.8084385e-01f, 5.9815384e-02f,
     2.8706277e-02f, 1.566523e-01f, -2.8702515e-01f, 4.5714286e-04f, -5.261709e+00f, 0.0e+00f, 0.0e+00f, 7.413483e-05f,
     2.0569639e-04f, 4.199988e-04f, 6.143598e-04f, 1.7238146e-03f, 1.4766861e-03f, 5.12875e-03f, 1.1029235e-02f,
     2.5698215e-02f, 7.8715235e-03f, -8.532353e-03f, -4.656067e-03f, -8.673846e-02f, -6.3712e-01f, 4.1355554e-02f,
     -4.9650226e-02f, 2.8912e-01f, -5.241379e-02f},
    {0.0e+00f, -5.4341283e-02f, -8.516735e-02f, -6.224941e-02f, -1.1781111e-01f, -1.064e-01f, -8.550769e-02f,
     -4.9593307e-02f, -1.0435692e-01f, 6.615947e-01f, -1.0095238e-03f, 3.4575737e-01f, 0.0e+00f, 0.0e+00f,
     3.612798e-05f, 1.0199203e-04f, 2.7264812e-04f, 6.750696e-04f, 1.5511921e-03f, 3.2145204e-03f, 6.834719e-03f,
     1.31749315e-02f, 2.2992782e-02f, 3.738808e-02f, 5.2058823e-02f, 7.708452e-02f, 1.0808846e-01f, 1.01194285e-01f,
     1.13638885e-01f, 1.0601973e-01f, 8.8685e-02f, 4.6248276e-02f},
    {3.9889103e-01f, 3.8530275e-01f, 3.5456634e-01f, 3.008e-01f, 2.3873611e-01f, 1.8547261e-01f, 1.2780769e-01f,
     8.6448535e-02f, 5.2781537e-02f, 3.8789403e-02f, 2.5e-03f, 8.900546e-02f, 0.0e+00f, 0.0e+00f, 1.5778296e-05f,
     4.7301983e-05f, 1.3319563e-04f, 3.5408535e-04f, 8.7060634e-04f, 2.0349137e-03f, 4.441859e-03f, 9.066273e-03f,
     1.7484134e-02f, 3.1972125e-02f, 5.4009054e-02f, 8.646376e-02f, 1.3158786e-01f, 1.89776e-01f, 2.4191736e-01f,
     3.0161077e-01f, 3.4998313e-01f, 3.867845e-01f},
    {5.0e-01f, 5.9868944e-01f, 6.914161e-01f, 7.733544e-01f, 8.412743e-01f, 8.940938e-01f, 9.332685e-01f,
     9.5982176e-01f, 9.7741157e-01f, 9.8396057e-01f, 9.9375e-01f, 9.949743e-01f, 1.0e+00f, 1.0e+00f, 3.3927163e-06f,
     1.0697211e-05f, 3.1670737e-05f, 8.839562e-05f, 2.3251501e-04f, 5.7729695e-04f, 1.3489458e-03f, 2.97662e-03f,
     6.208131e-03f, 1.2229703e-02f, 2.2741642e-02f, 4.005827e-02f, 6.670676e-02f, 1.05675586e-01f, 1.5866232e-01f,
     2.2667466e-01f, 3.085157e-01f, 4.0130073e-01f},
};

/* Returns a float32 that rounds to the right bfloat16, if is_within_gates() holds. */
INLINE vf32 bfloat16_gelu_of(vf32 x) {
    const vf32 bounded = _mm512_min_ps(x, splat_float(3.25f));
    const vf32 counted = bounded + 0x1.8p21f;            /* its last place is 1/4, so its low bits are n */
    const vf32 rest = _mm512_reduce_ps(bounded, 2 << 4); /* bounded - n/4 */
    vf32 gate = {0};
    EACH(k) {
        const vf32 term = _mm512_permutex2var_ps(_mm512_loadu_ps(GELU_GATES[k]), (__m512i)counted,
                                                 _mm512_loadu_ps(GELU_GATES[k] + LANES));
        gate = k ? fused(gate, rest, term) : term;
    }
    return x * gate;
}

/* Says whether no x is a NaN, and no result is so near a tie of the 16-bit format that it might round the wrong way.
 * `dropped` is the number of float32 bits that the format lacks. The formulas err by one in the last of them. */
INLINE bool is_clear_of_ties(Floats x, Floats results, int dropped) {
    __mmask16 is_sure = 0xFFFF;
    EACH(k) {
        const vu32 from_tie = (vu32)results.v[k] + ((1u << (dropped - 1)) + 1);
        is_sure = _mm512_mask_test_epi32_mask(is_sure, (__m512i)from_tie, _mm512_set1_epi32((1 << dropped) - 2));
    }
    return is_sure == 0xFFFF && !any_nan_in(x.v[0], x.v[1], x.v[2], x.v[3]);
}

/* Says whether GELU_GATES serves the whole step: no x is a NaN or below -4.5, and no result is subnormal. */
INLINE bool is_within_gates(Floats x, Floats results) {
    enum { SUBNORMAL = 1 << 5 };
    __mmask16 is_out = 0;
    EACH(k)
        is_out = _kor_mask16(is_out, _kor_mask16(_mm512_cmp_ps_mask(x.v[k], splat_float(-4.5f), _CMP_NGE_UQ),
                                                 _mm512_fpclass_ps_mask(results.v[k], SUBNORMAL)));
    return !is_out;
}

/* Defines look_up_name_format. `order` names the load and the store, and `is_sure` is a formula in x and results. */
#define COMPUTED(name, format, function, order, is_sure)                                               \
    static void look_up_##name##_##format##_loop(const Run *run) {                                     \
        const Run whole = *run;                                                                        \
        size_t done = 0;                                                                               \
        for (; done + STEP <= whole.count; done += STEP) {                                             \
            const Floats x = load_##order(whole.in[0] + 2 * done), results = FLOATS(function(x.v[k])); \
            if (UNLIKELY(!is_sure)) look_up_elements(&whole, done, STEP);                              \
            else store_##order(whole.out + 2 * done, results);                                         \
        }                                                                                              \
        look_up_elements(&whole, done, whole.count - done);                                            \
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
