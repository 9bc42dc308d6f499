/* The kernels that work along an axis. */
#include "axis_kernels.h"

static const AxisKernels axis_kernels = {.lanes = LANES};
