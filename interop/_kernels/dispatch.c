/* Lists the instruction sets that this CPU runs, and holds the names and item sizes of the kernels. */
#include "kernels.h"
#include "processor.h"

const KernelInfo interop_kernel_info[KERNEL_COUNT] = {
#define KERNEL(kind, name, out, a, b, c) {#name, KIND_##kind, out, {a, b, c}},
#include "list.h"
#undef KERNEL
};

const char *const interop_opcode_names[OPCODE_COUNT] = {
#define MOVE(name) #name,
#define COMPUTE(name, reads, formula) #name,
#include "opcodes.h"
#undef MOVE
#undef COMPUTE
};

extern const InstructionSet interop_scalar, interop_avx2, interop_avx512, interop_neon;

static bool always(void) { return true; }

/* The instruction sets that are built for this architecture, each with its test of the CPU. */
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
    for (size_t k = 0; k < sizeof BEST_FIRST / sizeof *BEST_FIRST; k++) {
        if (!BEST_FIRST[k].runs_here()) continue;
        if (rank == 0) return BEST_FIRST[k].set;
        rank--;
    }
    return NULL;
}
