/* Which instruction sets this CPU runs, and what is known of each kernel. */
#include "kernels.h"

const KernelInfo interop_kernel_info[KERNEL_COUNT] = {
#define KERNEL(kind, name, out, a, b, c) {#name, KIND_##kind, out, {a, b, c}},
#include "list.h"
#undef KERNEL
};

extern const InstructionSet interop_scalar, interop_avx2, interop_avx512, interop_neon;

static bool always(void) { return true; }

#if defined(__x86_64__)
#include <cpuid.h>

/* The builtin also checks that the operating system saves the wide registers. */
static bool has_avx2(void) {
    unsigned a, b, features = 0, d;
    __get_cpuid(1, &a, &b, &features, &d);
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && features & bit_F16C;
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

static const struct {
    const InstructionSet *set;
    bool (*runs_here)(void);
} BEST_FIRST[] = {
#if defined(__x86_64__)
    {&interop_avx512, has_avx512},
    {&interop_avx2, has_avx2},
#elif defined(__aarch64__)
    {&interop_neon, always},
#endif
    {&interop_scalar, always},
};

const InstructionSet *interop_instruction_set(size_t rank) {
    for (size_t k = 0; k < sizeof BEST_FIRST / sizeof *BEST_FIRST; k++)
        if (BEST_FIRST[k].runs_here() && rank-- == 0) return BEST_FIRST[k].set;
    return NULL;
}
