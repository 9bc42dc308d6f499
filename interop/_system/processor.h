/* What this processor runs. It asks the processor itself, since the compilers' builtins need a library that a Windows
 * build does not link. */
#ifndef INTEROP_PROCESSOR_H
#define INTEROP_PROCESSOR_H

#include <stdbool.h>

#if defined(__x86_64__)
#include <cpuid.h>

static inline bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* The registers that the operating system saves. */
static inline unsigned saved_registers(void) {
    unsigned low, high;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static inline bool has_avx2(void) {
    enum { XMM_AND_YMM = 0x06 };
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) &&
           has_all(saved_registers(), XMM_AND_YMM) && __get_cpuid_count(7, 0, &a, &b, &c, &d) && has_all(b, bit_AVX2);
}

static inline bool has_avx512(void) {
    enum { MASKS_AND_ZMM = 0xE0 };
    unsigned a, b, c, d;
    return has_avx2() && has_all(saved_registers(), MASKS_AND_ZMM) && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
}

/* Asked once, as under a hypervisor that takes microseconds. */
static inline bool has_avx512_bfloat16(void) {
    static int answer = -1;
    unsigned a, b, c, d;
    if (__atomic_load_n(&answer, __ATOMIC_RELAXED) < 0)
        __atomic_store_n(&answer, __get_cpuid_count(7, 1, &a, &b, &c, &d) && has_all(a, bit_AVX512BF16),
                         __ATOMIC_RELAXED);
    return __atomic_load_n(&answer, __ATOMIC_RELAXED);
}

static inline void pause_briefly(void) { __asm__ volatile("pause"); }
#elif defined(__aarch64__)
static inline void pause_briefly(void) { __asm__ volatile("yield"); }
#else
static inline void pause_briefly(void) {}
#endif

#endif
