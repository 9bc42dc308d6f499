/* The interface of the kernels that work along an axis. */
#ifndef INTEROP_AXIS_KERNELS_H
#define INTEROP_AXIS_KERNELS_H

#include <stddef.h>

typedef struct AxisKernels {
    size_t lanes; /* how many float32 fit in a vector */
} AxisKernels;

#endif
