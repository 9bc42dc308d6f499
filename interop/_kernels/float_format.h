/* The description of a floating-point format, which the dtypes and the kernels share. */
#ifndef INTEROP_FLOAT_FORMAT_H
#define INTEROP_FLOAT_FORMAT_H

#include <stdint.h>

/* How a float format spells its special values, named by the suffixes of ml_dtypes. */
typedef enum {
    SPECIALS_IEEE, /* infinities, and NaNs above them */
    SPECIALS_FN,   /* no infinity; the all-ones magnitude is NaN */
    SPECIALS_FNUZ, /* no infinity; the code of -0 is the only NaN */
    SPECIALS_FNU,  /* powers of two alone: no sign, zero or infinity */
    SPECIALS_NONE, /* every code is a number */
} Specials;

/* A binary floating-point format. */
typedef struct {
    int mantissa_bits;     /* without the implicit one */
    int bias;              /* of the exponent */
    Specials specials;     /* which codes are infinities and NaNs */
    uint64_t largest_code; /* that of the largest finite value */
} FloatFormat;

#endif
