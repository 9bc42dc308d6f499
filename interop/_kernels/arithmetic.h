/* Arithmetic that the CPU and the GPU both compile, as they do elementary.h. functions.h must follow this file.
 *
 * formats.h has the CPU's version of the operations that this is written in, and interop_cuda's basics.cu has the
 * GPU's. A comparison gives a mask, which is -1 or 0 in each lane on the CPU, and 1 or 0 on a GPU. So masks are joined
 * with & | ^, and are never used as numbers. */

INLINE vi32 is_finite(vf32 x) { return magnitude(x) < INFINITY; }

/* Limits x to the range from `low` to `high`. A tie keeps x, and a NaN in any of the three gives a NaN. */
INLINE vf32 clipped(vf32 x, vf32 low, vf32 high) {
    const vf32 raised = if_below(x, low, low, x);
    return nan_where(either_nan(low, high), if_below(high, raised, high, raised));
}

/* Rounds to the nearest whole number, with ties away from zero. The addend is the float just below 1/2. */
INLINE vf32 round_away(vf32 x) { return round_to_zero(x + with_sign(splat_float(0x1.fffffep-2f), x)); }

/* Turns a result that was rounded to nearest into one rounded to odd, which can safely be rounded again to 16 bits.
 * Only the sign of `error`, the exact result less the rounded one, matters. */
INLINE vf32 to_odd(vf32 nearest, vf32 error) {
    const vu32 inexact = (vu32)(magnitude(error) > 0) & 1, overshot = (float_bits(error) ^ float_bits(nearest)) >> 31;
    return as_float((float_bits(nearest) - (inexact & overshot)) | inexact);
}

/* Returns exactly what rounding x + y loses, by the TwoSum algorithm. */
INLINE vf32 error_of_sum(vf32 x, vf32 y) {
    const vf32 sum = x + y, addend = sum - x;
    return (x - (sum - addend)) + (y - addend);
}

/* Returns x + y, rounded to odd. */
INLINE vf32 add_to_odd(vf32 x, vf32 y) { return to_odd(x + y, error_of_sum(x, y)); }

/* The next five functions take single numbers on both devices. */

/* Returns the bits of x * y + z as a float64, rounded to odd. The product is exact, and the sum's exact error says
 * which way it was rounded. */
INLINE unsigned long long multiply_add_to_odd(float x, float y, float z) {
    const double product = (double)x * y, sum = product + z, addend = sum - product;
    const double error = (product - (sum - addend)) + (z - addend);
    const unsigned long long inexact = fabs(error) > 0 ? 1 : 0;
    const unsigned long long overshot = (double_bits(error) ^ double_bits(sum)) >> 63;
    return (double_bits(sum) - (inexact & overshot)) | inexact;
}

/* Returns the scale that maps the larger magnitude of `low` and `high` to `largest`, or 1 if both are zero. A scale
 * that vanished in float32 could not be divided by, so it stays above zero. */
INLINE float scale_for_range(double low, double high, double largest) {
    const double peak = fabs(low) > fabs(high) ? fabs(low) : fabs(high);
    if (low != low || high != high) return NAN;
    return peak == 0 ? 1 : (float)(peak / largest > 0x1p-149 ? peak / largest : 0x1p-149);
}

/* Returns the scale that cuts the range, widened to hold zero, into `intervals`. It is 1 for an empty range. */
INLINE float scale_for_span(float low, float high, float intervals) {
    const float scale = ((high < 0 ? 0 : high) - (low > 0 ? 0 : low)) / intervals;
    return scale == 0 ? 1 : scale;
}

/* Returns the zero point that goes with that scale, before it is rounded. */
INLINE float zero_for_span(float low, float scale, float lowest_code) {
    return lowest_code - (low > 0 ? 0 : low) / scale;
}

/* Returns the factor that maps `peak` to `largest`, limited to the finite range, or 1 if `peak` is zero. */
INLINE float inverse_scale(float peak, float largest) {
    const float scale = 1 / peak * largest;
    return peak == 0 ? 1 : scale < 0x1.fffffep127f ? scale : 0x1.fffffep127f;
}

/* The rest work on the bits of either 16-bit format, which are a sign and a magnitude that orders as an integer. The
 * format is told by its code for infinity, in which just the bits of the exponent are set. */

INLINE vi16 magnitude16(vi16 x) { return x & 0x7FFF; }
INLINE vi16 is_nan16(vi16 x, vi16 infinity) { return magnitude16(x) > infinity; }
INLINE vi16 smallest_normal16(vi16 infinity) { return infinity & -infinity; }
INLINE vi16 quiet_nan16(vi16 infinity) { return infinity | infinity >> 1; }

/* Returns an integer that orders as the value does. Both zeros give 0. */
INLINE vi16 key16(vi16 x) { return negate_where16(x >> 15, magnitude16(x)); }

/* Returns a mask of the lanes where neither value is a NaN. */
INLINE vi16 ordered16(vi16 x, vi16 y, vi16 infinity) { return not16(is_nan16(x, infinity) | is_nan16(y, infinity)); }

/* Returns the better of x and y, for fmin and fmax. It skips a NaN, and keeps x on a tie. */
INLINE vi16 prefer16(vi16 x, vi16 y, vi16 y_is_better, vi16 infinity) {
    const vi16 best = select16(is_nan16(x, infinity) | (y_is_better & not16(is_nan16(y, infinity))), y, x);
    return select16(is_nan16(best, infinity), quiet_nan16(infinity), best);
}

/* Returns the neighbour of x in the direction of y. The codes of neighbours differ by one, except around zero. */
INLINE vi16 next_after16(vi16 x, vi16 y, vi16 infinity) {
    const vi16 towards_zero = (key16(y) < key16(x)) ^ (x >> 15);
    const vi16 stepped = (vi16)((vu16)x + (vu16)negate_where16(towards_zero, splat16(1)));
    const vi16 moved = select16(magnitude16(x) == 0, (y & SIGN16) | 1, stepped);
    return select16(ordered16(x, y, infinity), select16(key16(x) == key16(y), y, moved), quiet_nan16(infinity));
}

/* These turn the rows of functions.h into apply_add(), abs_on_bits() and their like. */
#define FUNCTION(name, arity, properties, expression) \
    INLINE vf32 apply_##name(vf32 x, vf32 y UNUSED, vf32 z UNUSED) { return expression; }
#define HALF_FUNCTION FUNCTION
#define ON_BITS(name, expression) \
    INLINE vi16 name##_on_bits(vi16 x, vi16 y UNUSED, vi16 infinity UNUSED) { return expression; }
