/* Runs a Formula. Each instruction works on a whole group of vectors, which stay in registers, so choosing the next
 * instruction costs little beside the arithmetic. Other values wait in slots, in the first-level cache. */

enum {
    /* The running value takes half of the registers. */
    STEPS_IN_REGISTERS = HAS_AVX512 || LANES == 4 ? 4 : 2,
    PREFETCH_BYTES = 2048, /* how far ahead each array is prefetched */
};
_Static_assert(STEPS_IN_REGISTERS * STEP * sizeof(float) <= FORMULA_SLOT_BYTES, "a slot holds the running value");

/* Where an operand's elements are for one group. */
typedef struct {
    char *start;
    size_t pitch;  /* the distance between vectors: 0 for a scalar */
    ptrdiff_t gap; /* the distance between steps */
} Source;

/* Defines read_name(), which returns vector number `k` of a step of the operand y, and ITEMSIZE_name. That is the item
 * size of the array that it reads, 0 for a scalar, or EITHER where only the operand says whether it is a scalar. */
#define EITHER (-4)
#define READER(name, itemsize, formula)  \
    enum { ITEMSIZE_##name = itemsize }; \
    INLINE vf32 read_##name(Source y UNUSED, Source z UNUSED, int k UNUSED) { return formula; }

/* Defines a format's plain reader, and the one that also multiplies by the scalar z. */
#define ARRAY_READERS(format, itemsize, formula) \
    READER(format, itemsize, formula)            \
    READER(scaled_##format, itemsize, (formula) * read_scalar(z, z, k))

READER(nothing, 0, splat_float(0))
READER(scalar, 0, (vf32)repeated(y.start, 4))
READER(float32_or_scalar, EITHER, (vf32)load(y.start + k * y.pitch))
ARRAY_READERS(float32, 4, (vf32)load(y.start + k * VECTOR_BYTES))
ARRAY_READERS(float16, 2, widen_float16(y.start + 2 * k * LANES))
ARRAY_READERS(bfloat16, 2, widen_bfloat16(y.start + 2 * k * LANES))
ARRAY_READERS(unordered_bfloat16, 2, bfloat16_of_parity(y.start + k / 2 * VECTOR_BYTES, k % 2))

/* Returns the address of one of an operand's elements. */
INLINE char *address_of(const FormulaOperand *operand, char *const *arrays, size_t element) {
    return arrays[operand->array] + operand->offset + element * operand->itemsize;
}

/* Locates an operand for the group that starts at `element`. With `pitches`, each step is in a row of its own. */
INLINE Source source_of(const FormulaOperand *operand, char *const *arrays, const ptrdiff_t *pitches, size_t element,
                        int itemsize) {
    const size_t pitch = itemsize != EITHER ? (size_t)itemsize * LANES : operand->is_scalar ? 0 : VECTOR_BYTES;
    const bool goes_down = pitches && operand->array != FORMULA_MEMORY;
    return (Source){address_of(operand, arrays, element), pitch,
                    goes_down ? pitches[operand->array] : (ptrdiff_t)(4 * pitch)};
}

INLINE Source at_step(Source source, int step) { return (Source){source.start + step * source.gap, source.pitch, 0}; }

/* Loops over the steps of the running value. */
#define EACH_STEP(s) UNROLLED for (int s = 0; s < steps; s++)

/* Prefetches a later group of an array. The processor's own prefetching falls behind when one loop alternates between
 * several arrays. */
INLINE void prefetch_ahead(const FormulaOperand *operand, Source source, int steps, size_t itemsize) {
    if (!itemsize || !operand->itemsize) return;
    const uintptr_t later = (uintptr_t)source.start + PREFETCH_BYTES / (STEP * itemsize) * (uintptr_t)source.gap;
    EACH_STEP(s) UNROLLED for (size_t line = 0; line < STEP * itemsize; line += CACHE_LINE)
        __builtin_prefetch((const void *)(later + (uintptr_t)(s * source.gap) + line));
}

/* Runs the instructions on `steps` steps at a time, from element `first` up to `end`. If that is no whole number of
 * groups, the last one overlaps the elements before it. A group's steps follow each other, or with `pitches`, lie in
 * rows that are so far apart. */
INLINE void interpret(const Instruction *instructions, char *const *arrays, const ptrdiff_t *pitches, size_t first,
                      size_t end, const int steps) {
    const size_t width = pitches ? STEP : (size_t)steps * STEP, last = end - width;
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
            first = MIN(first + width, last);
            break;
        case OPCODE_spill: {
            char *to = address_of(second, arrays, 0);
            EACH_STEP(s) store_float32(to + s * STEP * 4, running[s]);
            break;
        }
        case OPCODE_keep_scalar: store(address_of(second, arrays, 0), (vu32)running[0].v[0]); break;

#define STORE(format)                                                                         \
    case OPCODE_store_##format: {                                                             \
        const Source to = source_of(second, arrays, pitches, first, ITEMSIZE_##format);       \
        prefetch_ahead(second, to, steps, ITEMSIZE_##format);                                 \
        EACH_STEP(s) store_##format(at_step(to, s).start, positive_nans(running[s]));         \
        if (instruction->opcode == OPCODE_end) goto next_group; /* quicker than the switch */ \
        break;                                                                                \
    }
            STORE(float32)
            STORE(float16)
            STORE(bfloat16)
            STORE(unordered_bfloat16)
#undef STORE

#define MOVE(name)
#define COMPUTE(name, reads, formula)                                                                          \
    case OPCODE_##name: {                                                                                      \
        const Source ys = source_of(second, arrays, pitches, first, ITEMSIZE_##reads);                         \
        const Source zs = source_of(third, arrays, pitches, first, ITEMSIZE_##reads == EITHER ? EITHER : 0);   \
        prefetch_ahead(second, ys, steps, abs(ITEMSIZE_##reads));                                              \
        EACH_STEP(s) UNROLLED EACH(k) {                                                                        \
            const vf32 x UNUSED = running[s].v[k], y UNUSED = read_##reads(at_step(ys, s), at_step(zs, s), k); \
            const vf32 z UNUSED = read_float32_or_scalar(at_step(zs, s), zs, k);                               \
            running[s].v[k] = formula;                                                                         \
        }                                                                                                      \
        break;                                                                                                 \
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
    interpret(instructions, arrays, NULL, 0, end, STEPS_IN_REGISTERS);
}

/* Runs the instructions on the first STEPS_IN_REGISTERS rows of a run at once. */
static __attribute__((noinline)) void interpret_rows(const Instruction *instructions, const FormulaRun *run) {
    interpret(instructions, run->arrays, run->pitches, 0, run->count, STEPS_IN_REGISTERS);
}

/* Runs the instructions one step at a time, from element `first` up to `end`. */
static __attribute__((noinline)) void interpret_steps(const Instruction *instructions, char *const *arrays,
                                                      size_t first, size_t end) {
    interpret(instructions, arrays, NULL, first, end, 1);
}

/* Runs the elements that fill no step on padded copies, so as to touch nothing outside the arrays. */
static __attribute__((noinline)) void interpret_tail(const Formula *formula, const FormulaRun *run) {
    const size_t rest = run->count % STEP, done = run->count - rest;
    char padded[MAX_FORMULA_ARRAYS][STEP * sizeof(float)], *arrays[MAX_FORMULA_ARRAYS + 1];
    arrays[FORMULA_MEMORY] = run->arrays[FORMULA_MEMORY];
    for (int k = 0; k < formula->array_count; k++) {
        const size_t itemsize = formula->itemsizes[k];
        arrays[k] = itemsize ? padded[k] : run->arrays[k];
        if (k < formula->result_count || !itemsize) continue;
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

INLINE void skip_rows(const Formula *formula, FormulaRun *run, ptrdiff_t count) {
    _Pragma("GCC unroll 1") for (int k = 0; k < formula->array_count; k++) run->arrays[k] += count * run->pitches[k];
}

static void run_formula(const Formula *formula, const FormulaRun *given) {
    FormulaRun run = *given;
    const size_t group = STEPS_IN_REGISTERS * STEP;
    const bool is_in_place = works_in_place(formula, &run);
    bool scalars_vary = false;
    for (int k = 0; run.more_rows && formula->once->opcode != OPCODE_end && k < formula->array_count; k++)
        scalars_vary |= !formula->itemsizes[k] && run.pitches[k];
    prepare_scalars(formula, &run);

    /* Short rows would leave much of their work to single steps, so several of them make a group. Only AVX-512's groups
     * are longer than the rows that the engine joins into one run. */
    size_t rows = run.more_rows + 1;
    const bool is_short = HAS_AVX512 && run.count >= STEP && run.count < 2 * group && run.count % group;
    while (is_short && rows >= STEPS_IN_REGISTERS && !scalars_vary && !(is_in_place && run.count % STEP)) {
        interpret_rows(formula->for_each, &run);
        if (!(rows -= STEPS_IN_REGISTERS)) return;
        skip_rows(formula, &run, STEPS_IN_REGISTERS);
    }
    for (;;) {
        interpret_elements(formula, &run, is_in_place);
        if (!--rows) return;
        skip_rows(formula, &run, 1);
        if (scalars_vary) interpret_steps(formula->once, run.arrays, 0, STEP);
    }
}
