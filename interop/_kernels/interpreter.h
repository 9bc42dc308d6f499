/* Runs a Formula. Each instruction works on a whole group of vectors, which stay in registers, so choosing the next
 * instruction costs little beside the arithmetic. Other values wait in slots, in the first-level cache. */

enum {
    /* The running value takes half of the registers. */
    STEPS_IN_REGISTERS = HAS_AVX512 || LANES == 4 ? 4 : 2,
    PREFETCH_BYTES = 2048, /* how far ahead each array is prefetched */
};
_Static_assert(STEPS_IN_REGISTERS * STEP * sizeof(float) <= FORMULA_SLOT_BYTES, "a slot holds the running value");

/* Where an operand's elements are for one group. `pitch` is the distance between float32 vectors: 0 for a scalar. */
typedef struct {
    const char *start;
    size_t pitch;
} Source;

/* Defines read_name(), which returns vector number `k` of the operand y, and ARRAY_BYTES_name, the item size of the
 * array that it may read. */
#define READER(name, array_bytes, formula)     \
    enum { ARRAY_BYTES_##name = array_bytes }; \
    INLINE vf32 read_##name(Source y UNUSED, Source z UNUSED, int k UNUSED) { return formula; }

/* Defines a format's plain reader, and the one that also multiplies by the scalar z. */
#define ARRAY_READERS(format, array_bytes, formula) \
    READER(format, array_bytes, formula)            \
    READER(scaled_##format, array_bytes, (formula) * (vf32)load(z.start))

READER(nothing, 0, splat_float(0))
READER(scalar, 0, (vf32)load(y.start))
READER(float32_or_scalar, 4, (vf32)load(y.start + k * y.pitch))
ARRAY_READERS(float32, 4, (vf32)load(y.start + k * VECTOR_BYTES))
ARRAY_READERS(float16, 2, widen_float16(y.start + 2 * k * LANES))
ARRAY_READERS(bfloat16, 2, widen_bfloat16(y.start + 2 * k * LANES))
ARRAY_READERS(unordered_bfloat16, 2, bfloat16_of_parity(y.start + k / 2 * VECTOR_BYTES, k % 2))

/* Returns the address of one of an operand's elements. */
INLINE char *address_of(const FormulaOperand *operand, char *const *arrays, size_t element) {
    return arrays[operand->array] + operand->offset + element * operand->itemsize;
}

INLINE Source source_of(const FormulaOperand *operand, char *const *arrays, size_t element) {
    return (Source){address_of(operand, arrays, element), operand->is_scalar ? 0 : VECTOR_BYTES};
}

/* Prefetches `bytes` of an array, PREFETCH_BYTES beyond `from`. The processor's own prefetching falls behind when one
 * loop alternates between several arrays. */
INLINE void prefetch_ahead(const FormulaOperand *operand, const char *from, size_t bytes) {
    if (bytes && operand->itemsize)
        UNROLLED for (size_t line = 0; line < bytes; line += 64)
            __builtin_prefetch((const void *)((uintptr_t)from + PREFETCH_BYTES + line));
}

/* Loops over the steps of the running value. */
#define EACH_STEP(s) UNROLLED for (int s = 0; s < steps; s++)

/* Runs the instructions on `steps` steps at a time, from element `first` up to `end`. If that is no whole number of
 * groups, the last one overlaps the elements before it. */
INLINE void interpret(const Instruction *instructions, char *const *arrays, size_t first, size_t end, const int steps) {
    const size_t last = end - (size_t)steps * STEP;
    first = MIN(first, last);
    Floats running[STEPS_IN_REGISTERS];
    EACH_STEP(s) running[s] = FLOATS(splat_float(0));
    for (const Instruction *instruction = instructions;;) {
        const FormulaOperand *second = &instruction->y, *third = &instruction->z;
        switch ((Opcode)instruction++->opcode) {
        case OPCODE_end:
        next_group:
            instruction = instructions;
            if (first == last) return;
            first = MIN(first + steps * STEP, last);
            break;
        case OPCODE_spill: {
            char *to = address_of(second, arrays, 0);
            EACH_STEP(s) store_float32(to + s * STEP * 4, running[s]);
            break;
        }
        case OPCODE_keep_scalar: store(address_of(second, arrays, 0), (vu32)running[0].v[0]); break;

#define STORE(format)                                                                                 \
    case OPCODE_store_##format: {                                                                     \
        char *to = address_of(second, arrays, first);                                                 \
        prefetch_ahead(second, to, steps * STEP * ARRAY_BYTES_##format);                              \
        EACH_STEP(s) store_##format(to + s * STEP * ARRAY_BYTES_##format, positive_nans(running[s])); \
        if (instruction->opcode == OPCODE_end) goto next_group; /* quicker than the switch */         \
        break;                                                                                        \
    }
            STORE(float32)
            STORE(float16)
            STORE(bfloat16)
            STORE(unordered_bfloat16)
#undef STORE

#define MOVE(name)
#define COMPUTE(name, reads, formula)                                                             \
    case OPCODE_##name: {                                                                         \
        const Source ys = source_of(second, arrays, first), zs = source_of(third, arrays, first); \
        prefetch_ahead(second, ys.start, steps * STEP * ARRAY_BYTES_##reads);                     \
        EACH_STEP(s) UNROLLED EACH(k) {                                                           \
            const vf32 x UNUSED = running[s].v[k], y UNUSED = read_##reads(ys, zs, 4 * s + k);    \
            const vf32 z UNUSED = read_float32_or_scalar(zs, zs, 4 * s + k);                      \
            running[s].v[k] = formula;                                                            \
        }                                                                                         \
        break;                                                                                    \
    }
#include "opcodes.h"
#undef MOVE
#undef COMPUTE
        default: __builtin_unreachable();
        }
    }
}

/* Runs the instructions on groups of STEPS_IN_REGISTERS steps, from element 0 up to `end`. */
static __attribute__((noinline)) void interpret_groups(const Instruction *instructions, char *const *arrays,
                                                       size_t end) {
    interpret(instructions, arrays, 0, end, STEPS_IN_REGISTERS);
}

/* Runs the instructions one step at a time, from element `first` up to `end`. */
static __attribute__((noinline)) void interpret_steps(const Instruction *instructions, char *const *arrays,
                                                      size_t first, size_t end) {
    interpret(instructions, arrays, first, end, 1);
}

/* Runs the elements that fill no step on padded copies, so as to touch nothing outside the arrays. */
static __attribute__((noinline)) void interpret_tail(const Formula *formula, const FormulaRun *run) {
    const size_t rest = run->count % STEP, done = run->count - rest;
    char padded[MAX_FORMULA_ARRAYS][STEP * sizeof(float)], *arrays[MAX_FORMULA_ARRAYS + 1];
    arrays[FORMULA_MEMORY] = run->arrays[FORMULA_MEMORY];
    for (int k = 0; k < formula->array_count; k++) {
        const size_t itemsize = formula->itemsizes[k];
        arrays[k] = padded[k];
        if (k < formula->result_count) continue;
        clear(padded[k], sizeof padded[k]);
        memcpy(padded[k], run->arrays[k] + done * itemsize, rest * itemsize);
    }
    interpret_steps(formula->for_each, arrays, 0, STEP);
    for (int k = 0; k < formula->result_count; k++)
        memcpy(run->arrays[k] + done * formula->itemsizes[k], padded[k], rest * formula->itemsizes[k]);
}

/* Computes the scalars that do not change along a run. */
INLINE void prepare_scalars(const Formula *formula, const FormulaRun *run) {
    for (int k = 0; k < formula->number_count; k++)
        store(run->arrays[FORMULA_MEMORY] + k * FORMULA_SCALAR_BYTES, (vu32)splat_float(run->numbers[k]));
    if (formula->once->opcode != OPCODE_end) interpret_steps(formula->once, run->arrays, 0, STEP);
}

/* Says whether a result is written over an input, so that no element may be computed twice. */
INLINE bool works_in_place(const Formula *formula, const FormulaRun *run) {
    bool found = false;
    for (int result = 0; result < formula->result_count; result++)
        for (int k = formula->result_count; k < formula->array_count; k++)
            found |= run->arrays[k] == run->arrays[result];
    return found;
}

/* Computes a run's results, once its scalars are ready: in groups, then in steps, and then the tail. */
INLINE void interpret_elements(const Formula *formula, const FormulaRun *run, bool is_in_place) {
    const size_t group = STEPS_IN_REGISTERS * STEP, count = run->count, rest = count % group;
    const bool may_overlap = !is_in_place && count >= STEP;
    const size_t in_groups = may_overlap && count >= group && rest > group / 2 ? count : count - rest;
    const size_t in_steps = may_overlap ? count : count - count % STEP;
    if (in_groups) interpret_groups(formula->for_each, run->arrays, in_groups);
    if (in_steps > in_groups) interpret_steps(formula->for_each, run->arrays, in_groups, in_steps);
    if (count > in_steps) interpret_tail(formula, run);
}

INLINE void interpret_run(const Formula *formula, const FormulaRun *run) {
    interpret_elements(formula, run, works_in_place(formula, run));
}

static void run_formula(const Formula *formula, const FormulaRun *given) {
    FormulaRun run = *given;
    const bool is_in_place = works_in_place(formula, &run);
    bool scalars_vary = false;
    for (int k = 0; run.more_rows && k < formula->array_count; k++)
        scalars_vary |= !formula->itemsizes[k] && run.pitches[k];
    prepare_scalars(formula, &run);
    for (;; run.more_rows--) {
        interpret_elements(formula, &run, is_in_place);
        if (!run.more_rows) return;
        for (int k = 0; k < formula->array_count; k++) run.arrays[k] += run.pitches[k];
        if (scalars_vary) interpret_steps(formula->once, run.arrays, 0, STEP);
    }
}
