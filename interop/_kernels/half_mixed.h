/* Arithmetic between 16-bit floats and "wide" operands, which are float32, with the exact result rounded once.
 *
 * The float32 result is rounded to odd, so that rounding it again to 16 bits is harmless. With a decimal
 * constant such as 0.9, several products in a hundred would otherwise land on a false tie. */

/* The loads and stores of each format's kernels. bfloat16 is quickest with the even elements before the odd ones, so
 * wide operands are put in that order too. "nothing" stands for an absent third operand. */
#define load_narrow_float16 load_float16
#define load_wide_float16 load_float32
#define store_narrow_float16 store_float16
#define load_narrow_bfloat16 load_unordered_bfloat16
#define load_wide_bfloat16(from) FLOATS(half_of_int64(from + k / 2 * 2 * VECTOR_BYTES, k % 2))
#define store_narrow_bfloat16 store_unordered_bfloat16
#define load_nothing_float16(from) ((void)from, (Floats){0})
#define load_nothing_bfloat16 load_nothing_float16

/* Defines the slow path of a product or a quotient, whose result is ready to be rounded to 16 bits. A product is exact
 * in float64, and a quotient too near the exact one to become a tie. */
#define IN_FLOAT64(name, operator)                                                \
    static __attribute__((noinline)) Floats name(Floats x, Floats y) {            \
        float xs[STEP], ys[STEP];                                                 \
        double results[STEP];                                                     \
        store_float32((char *)xs, x);                                             \
        store_float32((char *)ys, y);                                             \
        for (int i = 0; i < STEP; i++) results[i] = (double)xs[i] operator ys[i]; \
        return load_float64_as_odd((const char *)results);                        \
    }
IN_FLOAT64(multiply_in_float64, *)
IN_FLOAT64(divide_in_float64, /)

/* Up to this magnitude, the error of a product or a quotient may be lost to underflow. */
#define TINY 0x1p-100f

/* Returns a mask of the lanes that are at most TINY, but not zero. Subtracting 1 wraps a zero round to the top. */
INLINE vi32 is_tiny(vf32 x) { return (vu32)magnitude(x) - 1 < (vu32)splat_float(TINY); }

/* Returns x / y, rounded to odd. A fused multiply-add gives the exact remainder of a division, unless the dividend is
 * tiny. */
INLINE vf32 quotient_to_odd(vf32 x, vf32 y) {
    const vf32 quotient = x / y, remainder = fused(-quotient, y, x);
    return to_odd(quotient, (vf32)((vi32)remainder ^ sign_of(y)));
}

#if HAS_AVX512
/* Rounds an instruction's result to odd. Each can name its own rounding, and of the results rounded down and up, one is
 * the odd one. */
#define ODD_ONE_OF(instruction, ...)                                                              \
    __extension__({                                                                               \
        const __m512 down = instruction(__VA_ARGS__, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);  \
        const __m512 up = instruction(__VA_ARGS__, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);    \
        _mm512_mask_blend_ps(_mm512_test_epi32_mask((__m512i)down, (__m512i)splat(1)), up, down); \
    })
INLINE vf32 sum_to_odd(vf32 x, vf32 y) { return ODD_ONE_OF(_mm512_add_round_ps, x, y); }
INLINE vf32 product_to_odd(vf32 x, vf32 y) { return ODD_ONE_OF(_mm512_mul_round_ps, x, y); }
INLINE vf32 fused_to_odd(vf32 x, vf32 y, vf32 z) { return ODD_ONE_OF(_mm512_fmadd_round_ps, x, y, z); }
INLINE vi32 product_needs_float64(vf32 x UNUSED, vf32 y UNUSED) { return splat(0); }
INLINE vi32 fused_needs_float64(vf32 x UNUSED, vf32 y UNUSED, vf32 z UNUSED) { return splat(0); }
#else
/* A sum, a product and a fused multiply-add, each rounded to odd. A fused multiply-add gives the exact error of a
 * product, unless that is near the ends of the range. */
INLINE vf32 sum_to_odd(vf32 x, vf32 y) { return add_to_odd(x, y); }
INLINE vf32 product_to_odd(vf32 x, vf32 y) { return to_odd(x * y, fused(x, y, -(x * y))); }

INLINE vf32 fused_to_odd(vf32 x, vf32 y, vf32 z) {
    const vf32 nearest = fused(x, y, z), product = x * y, lost = fused(x, y, -product), addend = z + lost;
    const vf32 error = ((product + addend) - nearest) + error_of_sum(product, addend);
    return to_odd(nearest, error + error_of_sum(z, lost));
}

/* Return a mask of the lanes in which the functions above may be wrong. */
INLINE vi32 product_needs_float64(vf32 x, vf32 y) { return is_tiny(x * y); }

INLINE vi32 fused_needs_float64(vf32 x, vf32 y, vf32 z) {
    const vf32 size = magnitude(x * y);
    return ((size <= TINY) & (x != 0) & (y != 0)) | (size + magnitude(z) > 0x1p126f);
}
#endif

/* Defines a kernel with a usual path in float32 and a rare one in float64. `odd` and `needs_float64` are formulas in
 * the vectors x, y and z, and `in_float64` is one in the whole steps xs, ys and zs. The first operand is the 16-bit
 * one; `second` and `third` say whether the others are narrow or wide. The rare path loads the operands again, so that
 * the usual one can keep them in registers. */
#define ROUNDED_ONCE(name, format, second, third, odd, needs_float64, in_float64)                            \
    static __attribute__((noinline, cold)) void name##_##format##_in_float64(char *out, const char *a,       \
                                                                             const char *b, const char *c) { \
        const Floats xs = load_narrow_##format(a), ys = load_##second##_##format(b);                         \
        const Floats zs UNUSED = load_##third##_##format(c);                                                 \
        store_narrow_##format(out, positive_nans(in_float64));                                               \
    }                                                                                                        \
    STEP_KERNEL(name##_##format) {                                                                           \
        const Floats xs = load_narrow_##format(a), ys = load_##second##_##format(b);                         \
        const Floats zs = load_##third##_##format(c);                                                        \
        Floats results;                                                                                      \
        vi32 is_doubtful = splat(0);                                                                         \
        UNROLLED EACH(k) {                                                                                   \
            const vf32 x = xs.v[k], y = ys.v[k], z UNUSED = zs.v[k];                                         \
            results.v[k] = odd;                                                                              \
            is_doubtful |= needs_float64;                                                                    \
        }                                                                                                    \
        if (UNLIKELY(any(is_doubtful))) name##_##format##_in_float64(out, a, b, c);                          \
        else store_narrow_##format(out, positive_nans(results));                                             \
    }

/* Defines a kernel of a narrow x and a wide y that needs no rare path. `formula` is one in those whole steps. */
#define WIDE_FUNCTION(name, format, formula)                                 \
    STEP_KERNEL(name##_##format) {                                           \
        const Floats x = load_narrow_##format(a), y = load_wide_##format(b); \
        store_narrow_##format(out, positive_nans(formula));                  \
    }

/* Returns x + y, ready to be rounded to 16 bits. Only a sum that lands on a tie can be rounded wrongly, and every tie
 * of either format has its low 12 bits clear. So other steps are spared the rounding to odd, where that is slow. */
INLINE Floats sums_to_narrow(Floats x, Floats y) {
#if !HAS_AVX512
    const Floats sums = FLOATS(x.v[k] + y.v[k]), low_bits = FLOATS((vi32)sums.v[k] & 0xFFF);
    const vi32 lowest = min_int(min_int((vi32)low_bits.v[0], (vi32)low_bits.v[1]),
                                min_int((vi32)low_bits.v[2], (vi32)low_bits.v[3]));
    if (!any(lowest == 0)) return sums;
#endif
    return FLOATS(sum_to_odd(x.v[k], y.v[k]));
}

/* In float16, whatever is tiny rounds to zero, so its error does not matter. */
#define UNDERFLOW_MATTERS_float16 0
#define UNDERFLOW_MATTERS_bfloat16 -1

/* Defines a division. `top` and `bottom` are x and y, in either order. */
#define WIDE_QUOTIENT(name, format, top, bottom)                            \
    ROUNDED_ONCE(name, format, wide, nothing, quotient_to_odd(top, bottom), \
                 is_tiny(top) & UNDERFLOW_MATTERS_##format, divide_in_float64(top##s, bottom##s))

/* Defines left * right + addend, where those three are x, y and z in some order. */
#define WIDE_FMA(name, format, second, third, left, right, addend)               \
    ROUNDED_ONCE(name, format, second, third, fused_to_odd(left, right, addend), \
                 fused_needs_float64(left, right, addend), multiply_add_in_float64(left##s, right##s, addend##s))

/* Defines all of one format's kernels. pow promises one unit in the last place, so it needs no rounding to odd. */
#define WIDE_KERNELS(format)                                                                            \
    WIDE_FUNCTION(add_wide, format, sums_to_narrow(x, y))                                               \
    WIDE_FUNCTION(subtract_wide, format, sums_to_narrow(x, FLOATS(-y.v[k])))                            \
    WIDE_FUNCTION(subtract_from_wide, format, sums_to_narrow(y, FLOATS(-x.v[k])))                       \
    ROUNDED_ONCE(any_product, format, wide, nothing, product_to_odd(x, y),                              \
                 product_needs_float64(x, y) & UNDERFLOW_MATTERS_##format, multiply_in_float64(xs, ys)) \
    WIDE_QUOTIENT(any_quotient, format, x, y)                                                           \
    WIDE_QUOTIENT(divide_into_wide, format, y, x)                                                       \
    WIDE_FMA(fma_wide_factor, format, wide, narrow, x, y, z)                                            \
    WIDE_FMA(fma_wide_addend, format, narrow, wide, x, y, z)                                            \
    WIDE_FMA(fma_wide_both, format, wide, wide, x, y, z)                                                \
    WIDE_FMA(add_wide_product, format, wide, wide, y, z, x)                                             \
    WIDE_FUNCTION(pow_wide_exponent, format, powers(x, y, b, 4))                                        \
    WIDE_FUNCTION(pow_wide_base, format, powers(y, x, a, 2))
WIDE_KERNELS(float16)
WIDE_KERNELS(bfloat16)

STEP_KERNEL(divide_by_wide_float16) { any_quotient_float16_step(out, a, b, c, params); }

/* Only a quotient that lands on a tie can be rounded wrongly, and in bfloat16 that is rare and quick to test for. */
STEP_KERNEL(divide_by_wide_bfloat16) {
    const Floats x = load_narrow_bfloat16(a), y = load_wide_bfloat16(b), quotients = FLOATS(x.v[k] / y.v[k]);
    vi32 is_tie = splat(0);
    UNROLLED EACH(k) is_tie |= ((vi32)quotients.v[k] & 0xFFFF) == 0x8000;
    if (UNLIKELY(any(is_tie))) any_quotient_bfloat16_step(out, a, b, c, params);
    else store_narrow_bfloat16(out, positive_nans(quotients));
}

STEP_KERNEL(multiply_wide_float16) { any_product_float16_step(out, a, b, c, params); }

#if LANES == 8
/* Scaling bfloat16 is so common that it is worth a shorter way than rounding to odd: the product's exact error breaks a
 * tie directly. That error is NaN for an infinite operand, and inexact for a tiny product. */
STEP_KERNEL(multiply_wide_bfloat16) {
    const Floats x = load_narrow_bfloat16(a), y = load_wide_bfloat16(b), products = FLOATS(x.v[k] * y.v[k]);
    const Floats errors = FLOATS(fused(x.v[k], y.v[k], -products.v[k]));
    vu32 rounded[4], smallest = (vu32)splat(-1); /* twice the magnitude, less one, so that zero is not tiny */
    UNROLLED EACH(k) {
        const vu32 bits = (vu32)products.v[k];
        const vi32 excess = (vi32)_mm256_sign_epi32((__m256i)errors.v[k], (__m256i)bits); /* of the exact magnitude */
        rounded[k] = bits + 0x7FFF - (vu32)((vi32)((vu32)excess + (bits >> 16 & 1)) > 0);
        smallest = (vu32)_mm256_min_epu32((__m256i)smallest, (__m256i)(bits + bits - 1));
    }
    const vi32 has_nan = either_nan(errors.v[0], errors.v[1]) | either_nan(errors.v[2], errors.v[3]);
    const vi32 is_doubtful = has_nan | (smallest >> 1 < (vu32)splat_float(TINY));
    if (UNLIKELY(any(is_doubtful))) any_product_bfloat16_step(out, a, b, c, params);
    else store_unordered_high_halves(out, FLOATS(rounded[k]));
}
#else
STEP_KERNEL(multiply_wide_bfloat16) { any_product_bfloat16_step(out, a, b, c, params); }
#endif
