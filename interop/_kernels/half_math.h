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

/* Returns x * 2^exponent, for |exponent| <= 252. */
INLINE vf32 scale_by(vf32 x, vi32 exponent) {
    return x * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
}

/* Returns log2(x) for a normal x > 0, to 2e-6 of itself, from its fraction in [sqrt(1/2), sqrt(2)). The polynomials
 * here are those of tests/kernels/fit_polynomials.py. */
INLINE vf32 binary_logarithm(vf32 x) {
    const float LOG2_SERIES[] = {0.17157055f, -0.2693092f,  0.29570886f, -0.35937294f,
                                 0.4806263f,  -0.72136354f, 1.4426965f};
    const vi32 exponent = (vi32)((vu32)x - 0x3F3504F3) >> 23; /* the bits of sqrt(1/2) */
    const vf32 rest = (vf32)((vu32)x - ((vu32)exponent << 23)) - 1;
    return fused(POLYNOMIAL(rest, LOG2_SERIES), rest, to_float(exponent));
}

/* Returns 2^t for |t| <= 1/2, to 4e-6. */
INLINE vf32 exp2_near_zero(vf32 t) {
    const float EXP2_SERIES[] = {0.009583037f, 0.05590651f, 0.24024095f, 0.6931242f};
    return fused(POLYNOMIAL(t, EXP2_SERIES), t, splat_float(1));
}

/* These exponents need no logarithm. Each has the bits in BELOW_SIMPLE clear, which rules most others out at once. */
static const float SIMPLE_EXPONENTS[] = {2, 0.5f, -1, 3, 4, -0.5f, -2, 1};
enum { BELOW_SIMPLE = 0x3FFFFF };

/* Replaces x by pow(x, y) if y is one of SIMPLE_EXPONENTS, and says whether it is. */
INLINE bool raise_simply(Floats *x, float y) {
    if (y == 0.5f || y == -0.5f) /* Unlike a square root, pow gives a positive result for -0 and -infinity. */
        *x = FLOATS(square_root(select_float(x->v[k] == -INFINITY, splat_float(INFINITY), x->v[k] + 0.0f)));
    else if (!(y == 2 || y == -1 || y == 3 || y == 4 || y == -2 || y == 1)) return false;
    if (y < 0) *x = FLOATS(1 / x->v[k]);
    if (y == 3) *x = FLOATS(x->v[k] * x->v[k] * x->v[k]);
    if (y == 2 || y == -2 || y == 4) *x = FLOATS(x->v[k] * x->v[k]);
    if (y == 4) *x = FLOATS(x->v[k] * x->v[k]);
    return true;
}

/* Returns pow(x, y) as 2^(y * log2|x|). A negative x gives its sign for an odd y, and NaN for a fractional one. */
INLINE vf32 any_power(vf32 x, vf32 y) {
    const vi32 is_whole = round_to_zero(y) == y, is_odd = is_whole & (round_to_zero(y / 2) != y / 2);
    const vi32 covered = (is_normal(x) | ((x == 0) & (y != 0))) & is_finite(y);
    const vf32 logarithm = select_float(x == 0, splat_float(-INFINITY), binary_logarithm(magnitude(x)));
    const vf32 exponent = clamp((vf32)((vi32)(y * logarithm) & covered), splat_float(-200), splat_float(200));
    const vi32 whole = nearest_int(exponent);
    const vi32 size = (vi32)scale_by(exp2_near_zero(exponent - to_float(whole)), whole);
    const vi32 result = size | (sign_of(x) & is_odd) | ((x < 0) & ~is_whole & QUIET_NAN_BITS);
    return patched((vf32)result, covered, powf, x, y);
}

/* Returns pow(x, y) for any operands. Each lane gets what powers() gives it, so no result depends on its neighbours. */
static __attribute__((noinline)) Floats any_powers(Floats x, Floats y) {
    Floats results;
    vi32 may_be_simple = splat(0);
    _Pragma("GCC unroll 1") EACH(k) {
        results.v[k] = any_power(x.v[k], y.v[k]);
        may_be_simple |= ((vi32)y.v[k] & BELOW_SIMPLE) == 0;
    }
    if (!any(may_be_simple)) return results;
    _Pragma("GCC unroll 1") for (size_t i = 0; i < sizeof SIMPLE_EXPONENTS / sizeof(float); i++) {
        const Floats matches = FLOATS(y.v[k] == SIMPLE_EXPONENTS[i]);
        Floats simple = x;
        if (!any((vi32)matches.v[0] | (vi32)matches.v[1] | (vi32)matches.v[2] | (vi32)matches.v[3])) continue;
        raise_simply(&simple, SIMPLE_EXPONENTS[i]);
        results = FLOATS(select_float((vi32)matches.v[k], simple.v[k], results.v[k]));
    }
    return results;
}

/* Says whether all the elements of a step have the same bits. */
INLINE bool is_uniform(const char *step, size_t itemsize) {
    vu32 differences = {0};
    for (size_t k = 0; k < itemsize; k++) differences |= load(step + k * VECTOR_BYTES) ^ repeated(step, itemsize);
    return !any(differences != 0);
}

/* Returns pow(x, y). It is quickest where all the exponents are the same, or where each x is positive and each result
 * is normal. `exponents` is their address, and `itemsize` their size there. */
INLINE Floats powers(Floats x, Floats y, const char *exponents, size_t itemsize) {
    vi32 is_unusual = splat(0);
    if (!is_uniform(exponents, itemsize)) EACH(k) is_unusual |= ((vi32)y.v[k] & BELOW_SIMPLE) == 0;
    else if (raise_simply(&x, y.v[0][0])) return x;

    Floats results;
    vi32 largest = splat(0), lowest_x = splat(INT32_MAX);
    UNROLLED EACH(k) {
        const vf32 exponent = y.v[k] * binary_logarithm(x.v[k]), rounded = exponent + ROUNDER;
        results.v[k] = (vf32)((vu32)exp2_near_zero(exponent - (rounded - ROUNDER)) + ((vu32)rounded << 23));
        largest = max_int(largest, (vi32)magnitude(exponent));
        /* The addition leaves an infinity or a NaN negative, or else as small as a subnormal x. */
        lowest_x = min_int(lowest_x, (vi32)((vu32)x.v[k] + (1 << 23)));
    }
    is_unusual |= (largest > (vi32)splat_float(125)) | (lowest_x < 2 << 23);
    return UNLIKELY(any(is_unusual)) ? any_powers(x, y) : results;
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
KERNELS_FOR_ROW(sqrt)
KERNELS_FOR_ROW(ceil)
KERNELS_FOR_ROW(floor)
KERNELS_FOR_ROW(rint)
KERNELS_FOR_ROW(add)
KERNELS_FOR_ROW(subtract)
KERNELS_FOR_ROW(multiply)
KERNELS_FOR_ROW(divide)

HALF_KERNELS(fmod, 2, remainder_for(x, y, round_to_zero(x / y), fmodf))
HALF_KERNELS(remainder, 2, remainder_for(x, y, round_even(x / y), remainderf))
HALF_KERNELS(hypot, 2, hypotenuse(x, y))
HALF_KERNELS(atan2, 2, arctangent(x, y))

/* Says whether every 16-bit element of a step has these bits. */
INLINE bool are_all(const char *step, uint16_t bits) {
    return *(const any_uint16 *)step == bits && is_uniform(step, 2);
}

/* Defines pow, with short cuts for the exponents 2 and -1, which cost less than telling the simple ones apart. Both
 * formats write 2 as 0x4000. `order` names the load and the store. */
#define POW(format, order, minus_one)                                                           \
    STEP_KERNEL(pow_##format) {                                                                 \
        if (are_all(b, 0x4000)) multiply_##format##_step(out, a, a, c, params);                 \
        else if (are_all(b, minus_one)) reciprocal_##format##_step(out, a, b, c, params);       \
        else store_##order(out, positive_nans(powers(load_##order(a), load_##order(b), b, 2))); \
    }
POW(float16, float16, 0xBC00)
POW(bfloat16, unordered_bfloat16, 0xBF80)

/* Defines the kernels that have an int32 or a float32 among their operands or as their result. */
#define MIXED_FUNCTIONS(format)                                                                         \
    STEP_KERNEL(quotient_bits_##format) {                                                               \
        const Floats x = load_##format(a), y = load_##format(b);                                        \
        store_float32(out, FLOATS(quotient_bits(x.v[k], y.v[k])));                                      \
    }                                                                                                   \
    STEP_KERNEL(ldexp_##format) {                                                                       \
        const Floats x = load_##format(a);                                                              \
        store_##format(out, positive_nans(FLOATS(ldexp_of(x.v[k], (vi32)load(b + k * VECTOR_BYTES))))); \
    }
MIXED_FUNCTIONS(float16)
MIXED_FUNCTIONS(bfloat16)
