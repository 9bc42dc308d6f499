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
FROM_ANY_FLOAT(add, apply_add(x, y, z))
FROM_ANY_FLOAT(subtract, apply_subtract(x, y, z))
FROM_ANY_FLOAT(subtract_from, apply_subtract(y, x, z))
FROM_ANY_FLOAT(multiply, apply_multiply(x, y, z))
FROM_ANY_FLOAT(divide, apply_divide(x, y, z))
FROM_ANY_FLOAT(divide_into, apply_divide(y, x, z))
#undef FROM_ANY_FLOAT
#undef FROM_ARRAY

/* These two spare a formula a spill. */
COMPUTE(square, nothing, apply_multiply(x, x, z))
COMPUTE(add_product, float32_or_scalar, apply_fma(y, z, x))

/* Every FUNCTION row has an instruction of its own name. */
#define OF_ARITY_1(name) COMPUTE(name, nothing, apply_##name(x, y, z))
#define OF_ARITY_2(name) COMPUTE(name, float32_or_scalar, apply_##name(x, y, z))
#define OF_ARITY_3 OF_ARITY_2
#define FUNCTION(name, arity, properties, expression) OF_ARITY_##arity(name)
#include "functions.h"
#undef OF_ARITY_1
#undef OF_ARITY_2
#undef OF_ARITY_3
