/* float16 and bfloat16 functions that need only the bits. Both formats are a sign and an ordered magnitude. */

/* Replaces `count` elements of a run, from `start` on, by their entries in the run's table. */
static void look_up_elements(const Run *run, size_t start, size_t count) {
    const uint16_t *table = run->table;
    const any_uint16 *in = (const any_uint16 *)run->in[0] + start;
    any_uint16 *out = (any_uint16 *)run->out + start;
    size_t i = 0;
    /* Wide loads and stores leave the load ports to the table. */
    for (; i + 8 <= count; i += 8) {
        for (size_t k = i; k < i + 8; k += 4) {
            const uint64_t x = *(const any_uint64 *)(in + k);
            const uint32_t low = (uint32_t)x, high = (uint32_t)(x >> 32);
            *(any_uint32 *)(out + k) = table[low & 0xFFFF] | (uint32_t)table[low >> 16] << 16;
            *(any_uint32 *)(out + k + 2) = table[high & 0xFFFF] | (uint32_t)table[high >> 16] << 16;
        }
    }
    for (; i < count; i++) out[i] = table[in[i]];
}

static void look_up_loop(const Run *run) { look_up_elements(run, 0, run->count); }

/* Each ON_BITS row becomes one kernel, which serves both formats. */
#define ON_BITS(name, expression)                                                                                \
    STEP_KERNEL(name) {                                                                                          \
        const vi16 infinity = splat16((int16_t)(params->format.largest_code + 1));                               \
        const char *second = ARITY_##name > 1 ? b : a;                                                           \
        vi16 results[2];                                                                                         \
        for (int k = 0; k < 2; k++) {                                                                            \
            const vi16 x = (vi16)load(a + k * VECTOR_BYTES), y = (vi16)load(second + k * VECTOR_BYTES);          \
            results[k] = name##_on_bits(x, y, infinity);                                                         \
        }                                                                                                        \
        if (PROPERTIES_##name & GIVES_BOOL) store(out, pack_masks(results[0], results[1]) & 0x01010101);         \
        else for (int k = 0; k < 2; k++) store(out + k * VECTOR_BYTES, (vu32)results[k]);                        \
    }
#include "functions.h"

STEP_KERNEL(where) {
    const Floats flags = FLOATS(min_int(widen_uint8(a + k * LANES), splat(1)));
    for (int k = 0; k < 2; k++) {
        const vi16 is_set = -(vi16)pack_halves((vi32)flags.v[2 * k], (vi32)flags.v[2 * k + 1]);
        const vi16 yes = (vi16)load(b + k * VECTOR_BYTES), no = (vi16)load(c + k * VECTOR_BYTES);
        store(out + k * VECTOR_BYTES, (vu32)select16(is_set, yes, no));
    }
}
