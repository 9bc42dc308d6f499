/* Every kernel, once. This list makes the ids, each instruction set's table, and the cross-architecture test.
 *
 * The columns are KERNEL(kind, name, out, a, b, c). The last four are the item sizes in bytes of the output and of the
 * three inputs, with 0 for an input that is not read. The kinds are:
 *
 * STEP    name_step() handles STEP elements; the loop and the tail are supplied
 * STREAM  the same, with a second loop that stores whole cache lines past the cache; see streaming.h
 * LOOP    name_loop() handles the whole run
 * FOLD    name_loop() folds the whole run into the one accumulator at `out`
 */

/* name_float16 and name_bfloat16. */
#define FOR_HALVES(kind, name, out, a, b, c) \
    KERNEL(kind, name##_float16, out, a, b, c) KERNEL(kind, name##_bfloat16, out, a, b, c)

/* The casts between a type of `size` bytes and float32, both ways. */
#define THROUGH_FLOAT32(kind, type, size) \
    KERNEL(kind, type##_to_float32, 4, size, 0, 0) KERNEL(kind, float32_to_##type, size, 4, 0, 0)

/* The casts from an integer to each size. `narrowing` is the kind of those to 1 and 2 bytes. */
#define CLAMPS_OF(narrowing, type, size)                                                              \
    KERNEL(narrowing, type##_within1, 1, size, 0, 0) KERNEL(narrowing, type##_within2, 2, size, 0, 0) \
    KERNEL(LOOP, type##_within4, 4, size, 0, 0) KERNEL(LOOP, type##_within8, 8, size, 0, 0)

/* The casts between a type and a 64-bit one, `wide`, both ways. `kind` is that of the cast from `wide`. */
#define THROUGH(kind, wide, type, size) \
    KERNEL(LOOP, type##_to_##wide, 8, size, 0, 0) KERNEL(kind, wide##_to_##type, size, 8, 0, 0)

/* The casts from a 64-bit type to the integers of 8 and 16 bits. */
#define TO_SMALL_INTEGERS(wide)                                                        \
    KERNEL(STEP, wide##_to_int8, 1, 8, 0, 0) KERNEL(STEP, wide##_to_uint8, 1, 8, 0, 0) \
    KERNEL(STEP, wide##_to_int16, 2, 8, 0, 0) KERNEL(STEP, wide##_to_uint16, 2, 8, 0, 0)

/* casts.h and int64_casts.h */
KERNEL(STREAM, copy1, 1, 1, 0, 0)
KERNEL(STREAM, copy2, 2, 2, 0, 0)
KERNEL(STREAM, copy4, 4, 4, 0, 0)
KERNEL(STREAM, copy8, 8, 8, 0, 0)
KERNEL(STREAM, copy16, 16, 16, 0, 0)
KERNEL(LOOP, swap2, 2, 2, 0, 0)
KERNEL(LOOP, swap4, 4, 4, 0, 0)
KERNEL(LOOP, swap8, 8, 8, 0, 0)
THROUGH_FLOAT32(STREAM, float16, 2)
THROUGH_FLOAT32(STREAM, bfloat16, 2)
THROUGH_FLOAT32(STREAM, float8, 1)
THROUGH_FLOAT32(STREAM, uint8, 1)
THROUGH_FLOAT32(STREAM, int8, 1)
THROUGH_FLOAT32(STEP, bool, 1)
THROUGH_FLOAT32(STEP, uint4, 1)
THROUGH_FLOAT32(STEP, int4, 1)
THROUGH_FLOAT32(STEP, float4, 1)
THROUGH_FLOAT32(STEP, uint16, 2)
THROUGH_FLOAT32(STEP, int16, 2)
THROUGH_FLOAT32(STEP, int32, 4)
THROUGH_FLOAT32(STREAM, float64, 8)
KERNEL(STEP, exponent_to_float32, 4, 1, 0, 0)
KERNEL(LOOP, float64_to_exponent, 1, 8, 0, 0)
KERNEL(STREAM, float16_to_bfloat16, 2, 2, 0, 0)
KERNEL(STREAM, bfloat16_to_float16, 2, 2, 0, 0)
KERNEL(STREAM, float64_to_float16, 2, 8, 0, 0)
KERNEL(STREAM, float64_to_bfloat16, 2, 8, 0, 0)
KERNEL(STEP, float64_to_odd_float32, 4, 8, 0, 0)
KERNEL(LOOP, float64_to_whole_float32, 4, 8, 0, 0)
KERNEL(LOOP, int64_to_odd_float64, 8, 8, 0, 0)
KERNEL(LOOP, uint64_to_odd_float64, 8, 8, 0, 0)
KERNEL(STEP, int64_to_float32, 4, 8, 0, 0)
KERNEL(LOOP, float64_to_bool, 1, 8, 0, 0)
KERNEL(LOOP, uint32_to_float32, 4, 4, 0, 0)
KERNEL(STEP, float32_to_uint32, 4, 4, 0, 0)
KERNEL(LOOP, float32_to_int64, 8, 4, 0, 0)
KERNEL(LOOP, float32_to_complex64, 8, 4, 0, 0)
KERNEL(LOOP, float64_to_complex128, 16, 8, 0, 0)
THROUGH(STEP, float64, int32, 4)
THROUGH(STEP, float64, uint32, 4)
THROUGH(LOOP, float64, int64, 8)
THROUGH(LOOP, float64, uint64, 8)
KERNEL(LOOP, int64_to_bool, 1, 8, 0, 0)
TO_SMALL_INTEGERS(float64)
TO_SMALL_INTEGERS(int64)
KERNEL(STEP, int64_to_int32, 4, 8, 0, 0)
KERNEL(STEP, int64_to_uint32, 4, 8, 0, 0)
FOR_HALVES(STEP, int32_to, 2, 4, 0, 0)
FOR_HALVES(STEP, uint32_to, 2, 4, 0, 0)
THROUGH(LOOP, int64, uint64, 8)
CLAMPS_OF(LOOP, int8, 1)
CLAMPS_OF(LOOP, uint8, 1)
CLAMPS_OF(LOOP, int16, 2)
CLAMPS_OF(LOOP, uint16, 2)
CLAMPS_OF(STEP, int32, 4)
CLAMPS_OF(STEP, uint32, 4)

/* scaling.h */
KERNEL(STEP, clamp_float32, 4, 4, 0, 0)
KERNEL(LOOP, clamp_float64, 8, 8, 0, 0)
KERNEL(STREAM, normalize_float32, 4, 4, 4, 4)
KERNEL(LOOP, normalize_float64, 8, 8, 8, 8)
KERNEL(STREAM, normalize_uint8_to_float32, 4, 1, 4, 4)
KERNEL(STREAM, normalize_uint8_to_float16, 2, 1, 4, 4)
KERNEL(STREAM, normalize_uint8_to_bfloat16, 2, 1, 4, 4)
KERNEL(STREAM, normalize_float8_to_float32, 4, 1, 4, 4)
KERNEL(STREAM, normalize_float8_to_float16, 2, 1, 4, 4)
KERNEL(STREAM, normalize_float8_to_bfloat16, 2, 1, 4, 4)
KERNEL(STREAM, normalize_int8_to_float32, 4, 1, 4, 4)
FOR_HALVES(STEP, normalize_int8_to, 2, 1, 4, 4)
KERNEL(LOOP, dequantize_float64, 4, 8, 8, 4)
KERNEL(STEP, divide_float32, 4, 4, 4, 0)
FOR_HALVES(STEP, quantize_to_float8, 1, 2, 4, 0)
KERNEL(STEP, quantize_to_float8_float32, 1, 4, 4, 0)
FOR_HALVES(STEP, quantize_to_byte, 1, 2, 4, 4)
KERNEL(STEP, quantize_to_byte_float32, 1, 4, 4, 4)
KERNEL(LOOP, divide_float64, 8, 8, 8, 0)
KERNEL(STEP, round_and_shift_float32, 4, 4, 0, 4)
KERNEL(LOOP, round_and_shift_float64, 8, 8, 0, 8)
KERNEL(LOOP, scale_for_range_float64, 4, 8, 8, 8)
KERNEL(LOOP, scale_for_span_float32, 4, 4, 4, 4)
KERNEL(LOOP, zero_for_span_float32, 4, 4, 4, 4)
KERNEL(LOOP, inverse_scale_float32, 4, 4, 4, 0)

/* stochastic_casts.h */
KERNEL(LOOP, draw_random_bits, 2, 0, 0, 0)
KERNEL(STEP, round_stochastically, 4, 4, 2, 0)
FOR_HALVES(STREAM, round_stochastically_to, 2, 4, 2, 0)

/* half_bits.h, whose kernels serve both 16-bit formats, and computed.h */
KERNEL(LOOP, look_up, 2, 2, 0, 0)
KERNEL(LOOP, look_up_exp_float16, 2, 2, 0, 0)
KERNEL(LOOP, look_up_exp_bfloat16, 2, 2, 0, 0)
KERNEL(LOOP, look_up_tanh_float16, 2, 2, 0, 0)
KERNEL(LOOP, look_up_tanh_bfloat16, 2, 2, 0, 0)
KERNEL(LOOP, look_up_gelu_bfloat16, 2, 2, 0, 0)
KERNEL(STEP, where, 2, 1, 2, 2)

/* half_bits.h and half_math.h make these from the rows of functions.h. */
#define ON_BITS(name, expression) \
    KERNEL(STEP, name, (PROPERTIES_##name & GIVES_BOOL ? 1 : 2), 2, (ARITY_##name > 1 ? 2 : 0), 0)
#define HALF_FUNCTION(name, arity, properties, expression) \
    FOR_HALVES(STEP, name, 2, 2, (arity > 1 ? 2 : 0), (arity > 2 ? 2 : 0))
#include "functions.h"

/* half_math.h */
FOR_HALVES(STEP, reciprocal, 2, 2, 0, 0)
FOR_HALVES(STEP, sqrt, 2, 2, 0, 0)
FOR_HALVES(STEP, ceil, 2, 2, 0, 0)
FOR_HALVES(STEP, floor, 2, 2, 0, 0)
FOR_HALVES(STEP, rint, 2, 2, 0, 0)
FOR_HALVES(STREAM, add, 2, 2, 2, 0)
FOR_HALVES(STREAM, subtract, 2, 2, 2, 0)
FOR_HALVES(STREAM, multiply, 2, 2, 2, 0)
FOR_HALVES(STEP, divide, 2, 2, 2, 0)
FOR_HALVES(STEP, fmod, 2, 2, 2, 0)
FOR_HALVES(STEP, remainder, 2, 2, 2, 0)
FOR_HALVES(STEP, quotient_bits, 4, 2, 2, 0)
FOR_HALVES(STEP, pow, 2, 2, 2, 0)
FOR_HALVES(STEP, hypot, 2, 2, 2, 0)
FOR_HALVES(STEP, atan2, 2, 2, 2, 0)
FOR_HALVES(STEP, ldexp, 2, 2, 4, 0)
FOR_HALVES(STEP, fma, 2, 2, 2, 2)

/* half_mixed.h */
FOR_HALVES(STEP, add_wide, 2, 2, 4, 0)
FOR_HALVES(STEP, subtract_wide, 2, 2, 4, 0)
FOR_HALVES(STEP, subtract_from_wide, 2, 2, 4, 0)
FOR_HALVES(STEP, multiply_wide, 2, 2, 4, 0)
FOR_HALVES(STEP, divide_by_wide, 2, 2, 4, 0)
FOR_HALVES(STEP, divide_into_wide, 2, 2, 4, 0)
FOR_HALVES(STEP, fma_wide_factor, 2, 2, 4, 2)
FOR_HALVES(STEP, fma_wide_addend, 2, 2, 2, 4)
FOR_HALVES(STEP, fma_wide_both, 2, 2, 4, 4)
FOR_HALVES(STEP, add_wide_product, 2, 2, 4, 4)
FOR_HALVES(STEP, pow_wide_exponent, 2, 2, 4, 0)
FOR_HALVES(STEP, pow_wide_base, 2, 2, 4, 0)

#include "fold_list.h"

#undef FOR_HALVES
#undef THROUGH_FLOAT32
#undef THROUGH
#undef CLAMPS_OF
#undef TO_SMALL_INTEGERS
