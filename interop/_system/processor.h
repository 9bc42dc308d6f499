/* Finds which instruction sets this processor runs. It asks the processor itself, since the compilers' builtins need a
 * library that a Windows build does not link. In each function, a, b, c and d are the registers that CPUID fills. */
#ifndef INTEROP_PROCESSOR_H
#define INTEROP_PROCESSOR_H

#include <stdbool.h>

#if defined(__x86_64__)
#include <cpuid.h>

/* Says whether every bit of `wanted` is set in `bits`. */
static inline bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* Returns the mask of the register sets that the operating system saves. No others can be used. */
static inline unsigned saved_registers(void) {
    unsigned low, high;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

/* Says whether AVX2, FMA and F16C can all be used. */
static inline bool has_avx2(void) {
    enum { XMM_AND_YMM = 0x06 };
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return false;
    if (!has_all(saved_registers(), XMM_AND_YMM)) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && has_all(b, bit_AVX2);
}

/* Says whether AVX-512 F, BW, DQ and VL can be used too. */
static inline bool has_avx512(void) {
    enum { MASKS_AND_ZMM = 0xE0 };
    unsigned a, b, c, d;
    if (!has_avx2() || !has_all(saved_registers(), MASKS_AND_ZMM)) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
}

/* Says whether the processor has AVX-512 BF16. The answer is kept, as CPUID takes microseconds under a hypervisor. */
static inline bool has_avx512_bfloat16(void) {
    static int answer = -1; /* not asked yet */
    if (__atomic_load_n(&answer, __ATOMIC_RELAXED) < 0) {
        unsigned a, b, c, d;
        const bool found = __get_cpuid_count(7, 1, &a, &b, &c, &d) && has_all(a, bit_AVX512BF16);
        __atomic_store_n(&answer, found, __ATOMIC_RELAXED);
    }
    return __atomic_load_n(&answer, __ATOMIC_RELAXED);
}

/* Tells the processor that this thread is waiting in a spin loop. */
static inline void pause_briefly(void) { __asm__ volatile("pause"); }
#elif defined(__aarch64__)
static inline void pause_briefly(void) { __asm__ volatile("yield"); }
#else
static inline void pause_briefly(void) {}
#endif

#endif
