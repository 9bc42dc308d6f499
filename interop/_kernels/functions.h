/* Every element-wise function, once. The CPU and the GPU both compile this list, and Python reads it as
 * `_plan.work.FUNCTIONS`. A file that includes it first defines the kinds of row that it needs.
 *
 * FUNCTION(name, arity, properties, expression)
 *     A function of float32. It gets an instruction in the interpreter, a formula on the GPU, and a place in
 *     `half.fuse`. On 16-bit arrays it runs in float32 between casts, unless a backend has something faster.
 * HALF_FUNCTION(name, arity, properties, expression)
 *     The same for 16-bit arrays alone. It gets a kernel for each format in place of the instruction.
 * DECLARE(name, arity, properties)
 *     A function of 16-bit arrays that has no float32 expression. It has an ON_BITS row, or code in each backend.
 * ON_BITS(name, expression)
 *     Computes a function from above on the bits of either 16-bit format. Both devices prefer this for 16-bit arrays.
 *
 * An expression reads the operands x, y and z, of which there are `arity`. They are vectors on the CPU and single
 * numbers on a GPU, so it may use only C's arithmetic and comparisons, and what arithmetic.h and elementary.h offer.
 * In float32 a bool is 1 or 0, which as_bool() makes from a comparison. formula.h explains the properties, and 0 stands
 * for none. */
#ifndef FUNCTION
#define FUNCTION(name, arity, properties, expression)
#endif
#ifndef HALF_FUNCTION
#define HALF_FUNCTION(name, arity, properties, expression)
#endif
#ifndef DECLARE
#define DECLARE(name, arity, properties)
#endif
#ifndef ON_BITS
#define ON_BITS(name, expression)
#endif

FUNCTION(add, 2, COMMUTES | TAKES_FLOAT32_ARRAYS, x + y)
FUNCTION(subtract, 2, TAKES_FLOAT32_ARRAYS, x - y)
FUNCTION(multiply, 2, COMMUTES | TAKES_FLOAT32_ARRAYS, x * y)
FUNCTION(divide, 2, TAKES_FLOAT32_ARRAYS, x / y)
FUNCTION(fma, 3, COMMUTES | TAKES_FLOAT32_NUMBERS, fused(x, y, z))
FUNCTION(abs, 1, 0, magnitude(x))
FUNCTION(negative, 1, 0, -x)
FUNCTION(reciprocal, 1, 0, 1.0f / x)
FUNCTION(sqrt, 1, 0, square_root(x))
FUNCTION(rsqrt, 1, 0, 1.0f / square_root(x))
FUNCTION(fmin, 2, 0, select_float((y < x) | is_nan(x), y, x))
FUNCTION(fmax, 2, 0, select_float((y > x) | is_nan(x), y, x))
FUNCTION(floor, 1, 0, round_down(x))
FUNCTION(ceil, 1, 0, round_up(x))
FUNCTION(rint, 1, 0, round_even(x))
FUNCTION(exp, 1, 0, exp_of(x))
FUNCTION(log, 1, 0, log_of(x))
FUNCTION(tanh, 1, 0, tanh_of(x))
FUNCTION(sigmoid, 1, 0, sigmoid_of(x))
FUNCTION(erf, 1, 0, erf_of(x))
FUNCTION(gelu, 1, 0, gelu_of(x))
FUNCTION(silu, 1, 0, silu_of(x))
FUNCTION(isnan, 1, GIVES_BOOL, as_bool(is_nan(x)))
FUNCTION(isfinite, 1, GIVES_BOOL, as_bool(is_finite(x)))
FUNCTION(where, 3, 0, if_below(splat_float(0.0f), x, y, z))
FUNCTION(clip, 3, 0, clipped(x, y, z))

FUNCTION(equal, 2, UNLISTED | GIVES_BOOL | COMMUTES, as_bool(x == y))
FUNCTION(not_equal, 2, UNLISTED | GIVES_BOOL | COMMUTES, as_bool(x != y))
FUNCTION(less, 2, UNLISTED | GIVES_BOOL, as_bool(x < y))
FUNCTION(less_equal, 2, UNLISTED | GIVES_BOOL, as_bool(x <= y))
FUNCTION(greater, 2, UNLISTED | GIVES_BOOL, as_bool(x > y))
FUNCTION(greater_equal, 2, UNLISTED | GIVES_BOOL, as_bool(x >= y))
FUNCTION(logical_and, 2, UNLISTED | TAKES_BOOLS | GIVES_BOOL | COMMUTES, as_float(float_bits(x) & float_bits(y)))
FUNCTION(logical_or, 2, UNLISTED | TAKES_BOOLS | GIVES_BOOL | COMMUTES, as_float(float_bits(x) | float_bits(y)))
FUNCTION(logical_not, 1, UNLISTED | TAKES_BOOLS | GIVES_BOOL, 1.0f - x)
FUNCTION(round_to_precision, 3, UNLISTED, round_to_precision(x, y, z))

HALF_FUNCTION(trunc, 1, 0, round_to_zero(x))
HALF_FUNCTION(round, 1, 0, round_away(x))
HALF_FUNCTION(fdim, 2, 0, select_float(x <= y, splat_float(0.0f), x - y))

/* Each device has its own algorithm for these. The last three call the C library, whose bits a GPU could not match. */
DECLARE(fmod, 2, 0)
DECLARE(remainder, 2, 0)
DECLARE(quotient_bits, 2, GIVES_INT32) /* This is the second result of remquo. */
DECLARE(ldexp, 2, 0)                   /* Its y is an int32. */
DECLARE(pow, 2, HOST_ONLY | TAKES_FLOAT32_NUMBERS)
DECLARE(hypot, 2, HOST_ONLY)
DECLARE(atan2, 2, HOST_ONLY)

DECLARE(copysign, 2, 0)
DECLARE(nextafter, 2, 0)
DECLARE(signbit, 1, GIVES_BOOL)
DECLARE(isinf, 1, GIVES_BOOL)
DECLARE(isnormal, 1, GIVES_BOOL)
DECLARE(is_zero, 2, GIVES_BOOL)

/* Here `infinity` is the format's code for infinity, and a bool result is the mask that a comparison gives. */
ON_BITS(abs, magnitude16(x))
ON_BITS(negative, x ^ SIGN16)
ON_BITS(copysign, magnitude16(x) | (y & SIGN16))
ON_BITS(fmin, prefer16(x, y, key16(y) < key16(x), infinity))
ON_BITS(fmax, prefer16(x, y, key16(y) > key16(x), infinity))
ON_BITS(nextafter, next_after16(x, y, infinity))
ON_BITS(signbit, x >> 15)
ON_BITS(isnan, is_nan16(x, infinity))
ON_BITS(isinf, magnitude16(x) == infinity)
ON_BITS(isfinite, magnitude16(x) < infinity)
ON_BITS(isnormal, (magnitude16(x) < infinity) & (magnitude16(x) >= smallest_normal16(infinity)))
ON_BITS(is_zero, magnitude16(x) <= magnitude16(y))
ON_BITS(equal, ordered16(x, y, infinity) & (key16(x) == key16(y)))
ON_BITS(not_equal, not16(ordered16(x, y, infinity) & (key16(x) == key16(y))))
ON_BITS(less, ordered16(x, y, infinity) & (key16(x) < key16(y)))
ON_BITS(less_equal, ordered16(x, y, infinity) & (key16(x) <= key16(y)))
ON_BITS(greater, ordered16(x, y, infinity) & (key16(x) > key16(y)))
ON_BITS(greater_equal, ordered16(x, y, infinity) & (key16(x) >= key16(y)))

#undef FUNCTION
#undef HALF_FUNCTION
#undef DECLARE
#undef ON_BITS
