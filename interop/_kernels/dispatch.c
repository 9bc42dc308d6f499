/* Which instruction sets this CPU runs, and what is known of each kernel. */
#include "kernels.h"

const KernelInfo interop_kernel_info[KERNEL_COUNT] = {
#define KERNEL(kind, name, out, a, b, c) {#name, KIND_##kind, out, {a, b, c}},
#include "list.h"
#undef KERNEL
};

extern const InstructionSet interop_scalar, interop_avx2, interop_neon;

#if defined(__x86_64__)
#include <cpuid.h>

static const InstructionSet *vector_set(void) {
    unsigned a, b, features = 0, d;
    __get_cpuid(1, &a, &b, &features, &d);
    /* The builtin also checks that the operating system saves the wide registers. */
    return __builtin_cpu_supports("avx2") && features & bit_F16C ? &interop_avx2 : NULL;
}
#elif defined(__aarch64__)
static const InstructionSet *vector_set(void) { return &interop_neon; }
#else
static const InstructionSet *vector_set(void) { return NULL; }
#endif

const InstructionSet *interop_instruction_set(size_t rank) {
    const InstructionSet *vector = vector_set();
    if (vector && rank == 0) return vector;
    return rank == (vector ? 1 : 0) ? &interop_scalar : NULL;
}
