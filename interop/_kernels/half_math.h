/* float16 and bfloat16 arithmetic in float32. With 24 bits against at most 11, rounding a float32 sum, difference,
 * product, quotient or square root a second time gives the correctly rounded result. */

/* Replaces the lanes in the mask `lanes` by libm's `exact(x, y)`. NaNs are made quiet first, since libm would treat a
 * signalling one differently. */
static __attribute__((noinline)) vf32 patch_lanes(vf32 result, vi32 lanes, float (*exact)(float, float), vf32 x,
                                                  vf32 y) {
    for (int lane = 0; lane < LANES; lane++)
        if (lanes[lane]) result[lane] = exact(isnan(x[lane]) ? NAN : x[lane], isnan(y[lane]) ? NAN : y[lane]);
    return result;
}

/* Returns a vector formula's `result` in the lanes that it has `covered`, and libm's in the rare others. */
INLINE vf32 patched(vf32 result, vi32 covered, float (*exact)(float, float), vf32 x, vf32 y) {
    return UNLIKELY(any(~covered)) ? patch_lanes(result, ~covered, exact, x, y) : result;
}

INLINE vi32 is_normal(vf32 x) { return is_finite(x) & (magnitude(x) >= 0x1p-126f); }

/* Below this quotient, the division cannot round across a whole or half number, and quotient * y is exact. */
#define SMALL_QUOTIENT 0x1p11f

/* Returns x - quotient * y, for fmod and remainder. A zero takes the sign of x. */
INLINE vf32 remainder_for(vf32 x, vf32 y, vf32 quotient, float (*exact)(float, float)) {
    const vf32 rest = x - quotient * y;
    const vi32 covered = (magnitude(quotient) < SMALL_QUOTIENT) & is_finite(rest);
    return patched(select_float(rest == 0, (vf32)sign_of(x), rest), covered, exact, x, y);
}

/* Returns what quotient_bits() does, for one lane and through libm. */
static float exact_quotient(float x, float y) {
    int quotient = 0;
    return isnan(remquof(x, y, &quotient)) ? 0.0f : (float)(quotient % 8);
}

/* Returns remquo's second result: the sign and the three low bits of the rounded quotient. */
INLINE vi32 quotient_bits(vf32 x, vf32 y) {
    const vf32 quotient = round_even(x / y), low_bits = quotient - 8 * round_to_zero(quotient / 8);
    return nearest_int(patched(low_bits, magnitude(quotient) < SMALL_QUOTIENT, exact_quotient, x, y));
}

/* Returns log2(x) for a normal x > 0, by the atanh series on the fraction in [sqrt(1/2), sqrt(2)). */
INLINE vf32 binary_logarithm(vf32 x) {
    const vi32 exponent = ((vi32)x - 0x3F3504F3) >> 23; /* the bits of sqrt(1/2) */
    const vf32 fraction = (vf32)((vu32)x - ((vu32)exponent << 23));
    const vf32 s = (fraction - 1) / (fraction + 1), square = s * s;
    const vf32 series = s * (1 + square * (1.0f / 3 + square * (1.0f / 5 + square * (1.0f / 7))));
    return to_float(exponent) + series * (float)(2 / M_LN2);
}

/* Returns x * 2^exponent, for |exponent| <= 252. */
INLINE vf32 scale_by(vf32 x, vi32 exponent) {
    return x * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
}

/* Returns 2^x, by Taylor's series on the distance from the nearest whole number. */
INLINE vf32 binary_exponential(vf32 x) {
    x = clamp(x, splat_float(-200), splat_float(200));
    const vi32 whole = to_integer(x, -200, 200);
    const vf32 t = (x - to_float(whole)) * (float)M_LN2;
    return scale_by(1 + t * (1 + t * (0.5f + t * (1.0f / 6 + t * (1.0f / 24 + t * (1.0f / 120))))), whole);
}

/* Returns pow(x, y) as 2^(y * log2|x|). A negative x gives its sign for an odd y, and NaN for a fractional one. */
INLINE vf32 any_power(vf32 x, vf32 y) {
    const vi32 whole = round_to_zero(y) == y, odd = whole & (round_to_zero(y / 2) != y / 2);
    const vi32 size = (vi32)binary_exponential(y * binary_logarithm(magnitude(x)));
    const vi32 result = size | (sign_of(x) & odd) | ((x < 0) & ~whole & QUIET_NAN_BITS);
    return patched((vf32)result, is_normal(x) & is_finite(y), powf, x, y);
}

/* Returns pow(x, y). Squares, cubes and fourth powers are products in every lane, so no result depends on its
 * neighbours. */
INLINE vf32 power(vf32 x, vf32 y) {
    const vf32 square = x * x;
    const vi32 is_small = (y == 2) | (y == 3) | (y == 4);
    const vf32 product = select_float(y == 2, square, square * select_float(y == 3, x, square));
    return any(~is_small) ? select_float(is_small, product, any_power(x, y)) : product;
}

/* Returns the smaller magnitude over the larger, which neither overflows nor underflows harmfully. Sets `larger`. */
INLINE vf32 slope_of(vf32 x, vf32 y, vf32 *larger) {
    *larger = (vf32)max_int((vi32)magnitude(x), (vi32)magnitude(y));
    const vf32 smaller = (vf32)min_int((vi32)magnitude(x), (vi32)magnitude(y));
    return (vf32)((vi32)(smaller / *larger) & (*larger != 0));
}

/* Returns hypot(x, y). */
INLINE vf32 hypotenuse(vf32 x, vf32 y) {
    vf32 larger;
    const vf32 slope = slope_of(x, y, &larger);
    return patched(larger * square_root(1 + slope * slope), is_finite(larger), hypotf, x, y);
}

/* Returns atan2(y, x), by Taylor's series on an angle of at most pi/8, which is then moved to its octant. */
INLINE vf32 arctangent(vf32 y, vf32 x) {
    vf32 larger;
    const vf32 slope = slope_of(x, y, &larger);
    const vi32 past_eighth = slope > (float)(M_SQRT2 - 1);
    const vf32 t = select_float(past_eighth, (slope - 1) / (slope + 1), slope), square = t * t;
    vf32 angle =
        t * (1 - square * (1.0f / 3 - square * (1.0f / 5 - square * (1.0f / 7 - square * (1.0f / 9 - square / 11)))));
    angle = select_float(past_eighth, angle + (float)M_PI_4, angle);
    angle = select_float(magnitude(y) > magnitude(x), (float)M_PI_2 - angle, angle);
    angle = select_float((vi32)x < 0, (float)M_PI - angle, angle);
    return patched(with_sign(angle, y), is_finite(larger), atan2f, y, x);
}

/* Returns ldexp(x, exponent). Exact wherever the result does not vanish in 16 bits. */
INLINE vf32 ldexp_of(vf32 x, vi32 exponent) {
    exponent = min_int(max_int(exponent, splat(-400)), splat(400));
    return scale_by(scale_by(x, exponent / 2), exponent - exponent / 2);
}

/* Returns exp(x) * scale for x <= 0, to 1e-5. Adding 1.5 * 2^23 rounds, and leaves the whole number in the low bits.
 * The quartic 1 + t * EXP2_SERIES(t) stands for 2^t on [-1/2, 1/2]; tests/kernels/fit_polynomials.py fits it. */
INLINE vf32 scaled_exponential(vf32 x, vf32 scale) {
    const float EXP2_SERIES[] = {0.009583037f, 0.05590651f, 0.24024095f, 0.6931242f};
    const vf32 power = clamp(x * (float)M_LOG2E, splat_float(-180), splat_float(0)), rounded = power + 0x1.8p23f;
    const vf32 t = power - (rounded - 0x1.8p23f);
    const vf32 series = fused(polynomial(t, EXP2_SERIES, 4), t, splat_float(1));
    const vf32 raised = (vf32)(((vu32)rounded + 127 + 64) << 23); /* 2^64 times too large, to stay normal */
    return series * scale * raised * 0x1p-64f;
}

/* Returns x * y + z for any operands, ready to be rounded to 16 bits. */
static __attribute__((noinline)) Floats multiply_add_in_float64(Floats x, Floats y, Floats z) {
    float xs[STEP], ys[STEP], zs[STEP];
    uint64_t sums[STEP];
    store_float32((char *)xs, x);
    store_float32((char *)ys, y);
    store_float32((char *)zs, z);
    for (int i = 0; i < STEP; i++) sums[i] = multiply_add_to_odd(xs[i], ys[i], zs[i]);
    return load_float64_as_odd((const char *)sums);
}

/* Returns x * y + z for 16-bit operands, rounded to odd. The product is exact in float32, unless it is of two bfloat16
 * values and near the ends of the range. */
INLINE Floats multiply_add(Floats x, Floats y, Floats z, bool is_bfloat16) {
    const Floats products = FLOATS(x.v[k] * y.v[k]);
    vi32 is_exact = splat(-1);
    EACH(k) {
        const vf32 size = magnitude(products.v[k]);
        is_exact &= (size < 0x1p126f) & ((size > 0x1p-126f) | (x.v[k] == 0) | (y.v[k] == 0));
    }
    if (is_bfloat16 && UNLIKELY(any(~is_exact))) return multiply_add_in_float64(x, y, z);
    return FLOATS(add_to_odd(products.v[k], z.v[k]));
}

/* Defines the fused multiply-add of one format. */
#define FMA(name, format, is_bfloat16)                                                                            \
    STEP_KERNEL(name) {                                                                                           \
        store_##format(                                                                                           \
            out, positive_nans(multiply_add(load_##format(a), load_##format(b), load_##format(c), is_bfloat16))); \
    }
FMA(fma_float16, float16, false)
FMA(fma_bfloat16, unordered_bfloat16, true)

/* Defines a kernel that widens its operands, applies `formula` to each vector, and narrows the results. */
#define HALF_KERNEL(name, format, arity, formula)                                                               \
    STEP_KERNEL(name) {                                                                                         \
        const Floats xs = load_##format(a), ys = load_##format(arity > 1 ? b : a);                              \
        const Floats zs = load_##format(arity > 2 ? c : a);                                                     \
        Floats results;                                                                                         \
        EACH(k) {                                                                                               \
            const vf32 x = xs.v[k], y UNUSED = ys.v[k], z UNUSED = zs.v[k];                                     \
            results.v[k] = formula;                                                                             \
        }                                                                                                       \
        store_##format(out, positive_nans(results));                                                            \
    }

/* Defines name_float16 and name_bfloat16. */
#define HALF_KERNELS(name, arity, formula)               \
    HALF_KERNEL(name##_float16, float16, arity, formula) \
    HALF_KERNEL(name##_bfloat16, unordered_bfloat16, arity, formula)
#define KERNELS_FOR_ROW(name) HALF_KERNELS(name, ARITY_##name, apply_##name(x, y, z))

#define HALF_FUNCTION(name, arity, properties, expression) KERNELS_FOR_ROW(name)
#include "functions.h"

/* These functions are so cheap that the interpreter's dispatch would slow them down. */
KERNELS_FOR_ROW(reciprocal)
KERNELS_FOR_ROW(ceil)
KERNELS_FOR_ROW(floor)
KERNELS_FOR_ROW(rint)
KERNELS_FOR_ROW(add)
KERNELS_FOR_ROW(subtract)
KERNELS_FOR_ROW(multiply)
KERNELS_FOR_ROW(divide)

HALF_KERNELS(fmod, 2, remainder_for(x, y, round_to_zero(x / y), fmodf))
HALF_KERNELS(remainder, 2, remainder_for(x, y, round_even(x / y), remainderf))
HALF_KERNELS(general_pow, 2, power(x, y))
HALF_KERNELS(hypot, 2, hypotenuse(x, y))
HALF_KERNELS(atan2, 2, arctangent(x, y))

/* Defines pow, with a short cut for a step whose exponents are all 2. Both formats write that as 0x4000. */
#define POW(format)                                                                                             \
    STEP_KERNEL(pow_##format) {                                                                                 \
        const vu32 twos = (vu32)splat(0x40004000), others = (load(b) ^ twos) | (load(b + VECTOR_BYTES) ^ twos); \
        if (any(others != 0)) general_pow_##format##_step(out, a, b, c, params);                                \
        else multiply_##format##_step(out, a, a, c, params);                                                    \
    }
POW(float16)
POW(bfloat16)

/* Defines the kernels that have an int32 or a float32 among their operands or as their result. */
#define MIXED_FUNCTIONS(format)                                                                         \
    STEP_KERNEL(quotient_bits_##format) {                                                               \
        const Floats x = load_##format(a), y = load_##format(b);                                        \
        store_float32(out, FLOATS(quotient_bits(x.v[k], y.v[k])));                                      \
    }                                                                                                   \
    STEP_KERNEL(ldexp_##format) {                                                                       \
        const Floats x = load_##format(a);                                                              \
        store_##format(out, positive_nans(FLOATS(ldexp_of(x.v[k], (vi32)load(b + k * VECTOR_BYTES))))); \
    }                                                                                                   \
    STEP_KERNEL(scaled_exp_##format) {                                                                  \
        const Floats x = load_##format(a), peak = load_float32(b), scale = load_float32(c);             \
        store_float32(out, positive_nans(FLOATS(scaled_exponential(x.v[k] - peak.v[k], scale.v[k]))));  \
    }
MIXED_FUNCTIONS(float16)
MIXED_FUNCTIONS(bfloat16)
