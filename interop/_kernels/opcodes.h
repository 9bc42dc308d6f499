/* Every instruction of the formula interpreter, once. This list makes the ids, their names and the interpreter's cases.
 *
 * The interpreter keeps one running value, x, in registers. An instruction may also read y and z, its operands in
 * memory. All three are float32, and a bool is 1 or 0.
 *
 * MOVE(name)                      written out in interpreter.h
 * COMPUTE(name, reads, formula)   replaces x with the formula. `reads` names y's reader in interpreter.h.
 */

MOVE(end) /* the last instruction of a list */
MOVE(spill)       /* y = x, for a later instruction */
MOVE(keep_scalar) /* the same, for an x that is the same for every element */
MOVE(store_float32)
MOVE(store_float16)
MOVE(store_bfloat16)
MOVE(store_unordered_bfloat16) /* see formats.h. It is for formulas whose arrays are all bfloat16. */

/* The commonest instructions have a variant for each way to get y, since one instruction less saves more time than its
 * arithmetic takes. A "scaled" y is an array's element times the scalar z. */
#define FROM_ARRAY(name, format, formula)     \
    COMPUTE(name##_##format, format, formula) \
    COMPUTE(name##_scaled_##format, scaled_##format, formula)
#define FROM_ANY_FLOAT(name, formula)       \
    COMPUTE(name##_scalar, scalar, formula) \
    FROM_ARRAY(name, float32, formula)      \
    FROM_ARRAY(name, float16, formula)      \
    FROM_ARRAY(name, bfloat16, formula)     \
    FROM_ARRAY(name, unordered_bfloat16, formula)
FROM_ANY_FLOAT(load, y)
FROM_ANY_FLOAT(add, x + y)
FROM_ANY_FLOAT(subtract, x - y)
FROM_ANY_FLOAT(subtract_from, y - x)
FROM_ANY_FLOAT(multiply, x * y)
FROM_ANY_FLOAT(divide, x / y)
FROM_ANY_FLOAT(divide_into, y / x)
#undef FROM_ANY_FLOAT
#undef FROM_ARRAY

COMPUTE(fmin, float32_or_scalar, select_float((y < x) | is_nan(x), y, x))
COMPUTE(fmax, float32_or_scalar, select_float((y > x) | is_nan(x), y, x))
COMPUTE(equal, float32_or_scalar, as_bool(x == y))
COMPUTE(not_equal, float32_or_scalar, as_bool(x != y))
COMPUTE(less, float32_or_scalar, as_bool(x < y))
COMPUTE(less_equal, float32_or_scalar, as_bool(x <= y))
COMPUTE(greater, float32_or_scalar, as_bool(x > y))
COMPUTE(greater_equal, float32_or_scalar, as_bool(x >= y))
COMPUTE(both, float32_or_scalar, as_float(float_bits(x) & float_bits(y)))
COMPUTE(either, float32_or_scalar, as_float(float_bits(x) | float_bits(y)))

COMPUTE(fma, float32_or_scalar, fused(x, y, z))
COMPUTE(add_product, float32_or_scalar, fused(y, z, x))
COMPUTE(where, float32_or_scalar, if_below(splat_float(0), x, y, z))
COMPUTE(clip, float32_or_scalar, clipped(x, y, z))
COMPUTE(round_to_precision, float32_or_scalar, round_to_precision(x, y, z))

COMPUTE(square, nothing, x * x)
COMPUTE(invert, nothing, 1 - x)
COMPUTE(abs, nothing, magnitude(x))
COMPUTE(negative, nothing, -x)
COMPUTE(reciprocal, nothing, 1 / x)
COMPUTE(sqrt, nothing, square_root(x))
COMPUTE(floor, nothing, round_down(x))
COMPUTE(ceil, nothing, round_up(x))
COMPUTE(rint, nothing, round_even(x))
COMPUTE(exp, nothing, exp_of(x))
COMPUTE(log, nothing, log_of(x))
COMPUTE(tanh, nothing, tanh_of(x))
COMPUTE(sigmoid, nothing, sigmoid_of(x))
COMPUTE(erf, nothing, erf_of(x))
COMPUTE(gelu, nothing, gelu_of(x))
COMPUTE(silu, nothing, silu_of(x))
