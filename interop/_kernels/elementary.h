/* exp, log and their relatives in float32, within 4 ulp, and rounding to a narrower float. The CPU and the GPU both
 * compile this file, and every operation in it is exactly defined, so all devices give the same bits.
 *
 * On the CPU `vf32` and `vu32` are vectors, and formats.h has the helpers. On a GPU they are single numbers, and
 * interop_cuda's basics.cu has them. tests/kernels/fit_polynomials.py makes the coefficients. */

/* Adding this to a float of small magnitude rounds it to a whole number, and leaves that in the low bits. */
#define ROUNDER 12582912.0f

/* Evaluates a polynomial by Horner's rule. The highest power comes first. */
INLINE vf32 polynomial(vf32 x, const float *coefficients, int count) {
    vf32 sum = splat_float(coefficients[0]);
    UNROLLED for (int k = 1; k < count; k++) sum = fused(sum, x, splat_float(coefficients[k]));
    return sum;
}

#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, sizeof coefficients / sizeof(float))

/* Returns r, and sets `whole`, such that exp(x) is 2^whole * (1 + r), for |x| <= 110. ln(2) is subtracted in two parts;
 * the first is exact. `power` becomes 2^(whole + offset), if that is a normal float. */
INLINE vf32 reduced_expm1(vf32 x, vf32 *whole, int offset, vf32 *power) {
    const float EXPM1_SERIES[] = {0.0013870727f, 0.008366277f, 0.041667435f, 0.16666546f, 0.49999997f};
    const float rounder = ROUNDER + (float)(127 + offset); /* It leaves the power's exponent field in the low bits. */
    const vf32 rounded = fused(x, splat_float(1.442695f), splat_float(rounder));
    *whole = rounded - rounder;
    *power = as_float(float_bits(rounded) << 23);
    const vf32 rest = fused(*whole, splat_float(1.9046542e-9f), fused(*whole, splat_float(-0.6931472f), x));
    return fused(rest * rest, POLYNOMIAL(rest, EXPM1_SERIES), rest);
}

/* A decay is first made 2^DECAY_OFFSET times too large, so that only the last multiplication can underflow. */
enum { DECAY_OFFSET = 64 };
#define DECAY_SCALE 5.421010862e-20f /* 2^-64 */

/* Returns exp(x) for -110 <= x <= 0, below which it is 0. */
INLINE vf32 exp_of_negative(vf32 x) {
    vf32 whole, power;
    const vf32 rest = reduced_expm1(x, &whole, DECAY_OFFSET, &power);
    return fused(rest, power, power) * DECAY_SCALE;
}

/* Returns exp(x). The power of two is applied in two halves, since it may lie outside float32's range. */
INLINE vf32 exp_of(vf32 x) {
    vf32 whole, power;
    const vf32 growth = reduced_expm1(at_most(at_least(x, -110.0f), 110.0f), &whole, 127, &power) + 1.0f;
#if HAS_AVX512
    return _mm512_scalef_ps(growth, whole);
#else
    const vu32 half = float_bits(fused(whole, splat_float(0.5f), splat_float(ROUNDER + 127))) << 23;
    return growth * as_float(half) * as_float(float_bits(power) - half);
#endif
}

/* Returns tanh(x) as (exp(2x) - 1) / (exp(2x) + 1), with no cancellation near 0. */
INLINE vf32 tanh_of(vf32 x) {
    vf32 whole, power;
    const vf32 rest = reduced_expm1(at_most(magnitude(x + x), 20.0f), &whole, 0, &power);
    const vf32 growth = fused(rest, power, power - 1.0f);
    return with_sign(growth / (growth + 2.0f), x);
}

/* Returns 1 / (1 + exp(-x)). Both signs use exp(-|x|), which cannot overflow. */
INLINE vf32 sigmoid_of(vf32 x) {
    const vf32 decay = exp_of_negative(at_least(-magnitude(x), -110.0f));
    return if_below(x, splat_float(0.0f), decay, splat_float(1.0f)) / (decay + 1.0f);
}

/* Returns x * sigmoid(x). A negative x takes exp's power of two last, since the result is still normal where exp(x) is
 * not. */
INLINE vf32 silu_of(vf32 x) {
    vf32 whole, power;
    const vf32 zero = splat_float(0.0f), bounded = at_least(-magnitude(x), -110.0f);
    const vf32 rest = reduced_expm1(bounded, &whole, DECAY_OFFSET, &power);
    const vf32 divisor = fused(fused(rest, power, power), splat_float(DECAY_SCALE), splat_float(1.0f));
    const vf32 quotient = if_below(x, zero, fused(bounded, rest, bounded), x) / divisor;
    return if_below(x, zero, quotient * power * DECAY_SCALE, quotient);
}

/* Returns the natural logarithm. It writes x as 2^exponent * (1 + rest), with 1 + rest in [sqrt(1/2), sqrt(2)). A
 * subnormal x is first multiplied by 2^23. */
INLINE vf32 log_of(vf32 x) {
    const float LOG_SERIES[] = {0.087374546f, -0.14308698f, 0.14917232f, -0.16570202f,
                                0.1996214f,   -0.2500178f,  0.33333948f, -0.4999999f};
    const unsigned one = 0x3F800000, root_of_half = 0x3F3504F3;
    const vf32 zero = splat_float(0.0f), smallest_normal = splat_float(1.17549435e-38f);
    const vu32 shifted = float_bits(if_below(x, smallest_normal, x * 8388608.0f, x)) + (one - root_of_half);
    const vf32 bias = if_below(x, smallest_normal, splat_float(ROUNDER + 127 + 23), splat_float(ROUNDER + 127));
    const vf32 exponent = as_float(float_bits(splat_float(ROUNDER)) + (shifted >> 23)) - bias;
    const vf32 rest = as_float((shifted & 0x7FFFFF) + root_of_half) - 1.0f;
    const vf32 log_of_fraction = fused(rest * rest, POLYNOMIAL(rest, LOG_SERIES), rest);
    const vf32 result = fused(exponent, splat_float(0.6931472f), log_of_fraction);

    const vf32 infinity = as_float(float_bits(zero) + 0x7F800000), nan = as_float(float_bits(zero) + 0x7FC00000);
    /* Infinity gives itself, and a negative x gives NaN. x - infinity serves both a zero and a NaN. */
    return if_below(zero, x, if_below(x, infinity, result, x), if_below(x, zero, nan, x - infinity));
}

/* Returns erf(x), from a series near 0, and as 1 - erfc beyond. From 4 on, the result is 1. */
INLINE vf32 erf_of(vf32 x) {
    const float ERF_SERIES[] = {-0.00059455936f, 0.0049850987f, -0.02676185f, 0.112817146f, -0.3761249f, 0.12837915f};
    const float LOG_ERFC_SERIES[] = {0.00021291414f, -0.0032061792f, 0.022861993f,
                                     -0.10521849f, -0.635751f, -1.1285048f};
    const vf32 size = at_most(magnitude(x), 4.0f);
    const vf32 near_zero = fused(size, POLYNOMIAL(size * size, ERF_SERIES), size);
    const vf32 beyond = 1.0f - exp_of_negative(size * POLYNOMIAL(size, LOG_ERFC_SERIES));
    return with_sign(if_below(size, splat_float(0.9375f), near_zero, beyond), x);
}

/* Returns gelu(x), from the normal distribution's tail beyond |x|, which is 0 from 14.5 on. Far out, it keeps three
 * digits. */
INLINE vf32 gelu_of(vf32 x) {
    const float LOG_TAIL_SERIES[] = {-1.0952443e-11f, 8.404945e-10f, -2.7688811e-08f, 5.1120526e-07f, -5.766523e-06f,
                                     3.9889215e-05f, -0.00014496797f, -0.00010407402f, 0.004942348f, -0.036434323f,
                                     -0.31828025f, -0.79788786f, -0.6931471f};
    const vf32 size = at_most(magnitude(x), 14.5f), tail = exp_of_negative(POLYNOMIAL(size, LOG_TAIL_SERIES));
    return with_sign(if_below(x, splat_float(0.0f), size * tail, fused(-size, tail, magnitude(x))), x);
}

/* Rounds x, ties to even, to a float format that has no largest value. `rounder` is 2^23 times the format's epsilon, so
 * adding it to a significand drops the bits that the format lacks. A subnormal's significand is below 1, and so keeps
 * fewer bits. The limit of 2^127 keeps an infinity from being divided by itself. */
INLINE vf32 round_to_precision(vf32 x, vf32 smallest_normal, vf32 rounder) {
    const vf32 own_power = as_float(float_bits(x) & 0x7F800000), largest_power = splat_float(1.7014118e38f);
    const vf32 finite_power = if_below(own_power, largest_power, own_power, largest_power);
    const vf32 power = if_below(finite_power, smallest_normal, smallest_normal, finite_power);
    return with_sign((magnitude(x) / power + rounder - rounder) * power, x);
}
