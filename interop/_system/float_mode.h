/* Sets and restores a thread's floating-point mode. Other libraries leave threads in flush-to-zero mode, so all our
 * arithmetic runs between these two calls:
 *
 *   enter_default_float_mode  makes the thread round to nearest and keep subnormals, and returns its former mode
 *   restore_float_mode        sets that former mode again
 */
#ifndef INTEROP_FLOAT_MODE_H
#define INTEROP_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned FloatMode;

enum {
    DEFAULT_MXCSR = 0x1F80, /* every exception masked, rounding to nearest, and no flushing to zero */
    MXCSR_FLAGS = 0x3F,     /* the bits that record past exceptions, which are no part of the mode */
};

static inline FloatMode enter_default_float_mode(void) {
    const FloatMode saved = _mm_getcsr();
    if ((saved & ~MXCSR_FLAGS) != DEFAULT_MXCSR) _mm_setcsr(DEFAULT_MXCSR);
    return saved;
}

static inline void restore_float_mode(FloatMode saved) {
    if ((saved & ~MXCSR_FLAGS) != DEFAULT_MXCSR) _mm_setcsr(saved);
}
#elif defined(__aarch64__)
typedef uint64_t FloatMode; /* the register FPCR, whose default is 0 */

static inline FloatMode enter_default_float_mode(void) {
    FloatMode saved;
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    if (saved) __asm__ volatile("msr fpcr, xzr" ::: "memory");
    return saved;
}

static inline void restore_float_mode(FloatMode saved) {
    if (saved) __asm__ volatile("msr fpcr, %0" ::"r"(saved) : "memory");
}
#else
#include <fenv.h>

typedef fenv_t FloatMode;

static inline FloatMode enter_default_float_mode(void) {
    FloatMode saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

static inline void restore_float_mode(FloatMode saved) { fesetenv(&saved); }
#endif

#endif
