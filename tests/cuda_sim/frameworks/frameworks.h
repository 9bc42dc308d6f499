// For the driver's entry points that only frameworks call. NVIDIA's public cuda.h checks their signatures, and gives
// them the versioned names under which they are linked.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "../sim.h"

#define ENTER_ANYWHERE() ENTER_WITH(0, 0, 0)
// Defines an entry point that has nothing to do here.
#define IGNORED(name, ...) \
    CUresult name(__VA_ARGS__) { return CUDA_SUCCESS; }
