// What the simulated driver and a kernel's CPU build know of each other.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_PARAMETERS = 128, PARAMETER_ALIGNMENT = 16, WINDOW_COUNT = 4, WARP_SIZE = 32 };

// An allocation that the kernel has touched before.
typedef struct {
    uint64_t address, size;
    char *bytes;
} Window;

typedef struct {
    unsigned grid[3], block[3];
} Geometry;

typedef enum { WHOLE_BLOCK, OWN_WARP } BarrierScope;

typedef struct {
    struct {
        unsigned x;
    } block, thread;  // counted through all three dimensions
    Geometry geometry;
    uint64_t phase;  // changes with each block, and whenever a block's threads have all met at a barrier
    Window windows[WINDOW_COUNT];
    void *(*reach)(uint64_t address, size_t size);  // reports a fault, or opens a window
    void (*barrier)(BarrierScope scope);
    void (*report_fault)(const char *format, ...);
} Machine;

// A module's CPU build exports `sim_machine`, and `sim_kernels` and `sim_variables`, which end with a NULL name.
typedef struct {
    const char *name;
    void (*run_thread)(void *const *parameters);  // which lie one after another, each padded to PARAMETER_ALIGNMENT
    size_t parameter_sizes[MAX_PARAMETERS];
} Kernel;

typedef struct {
    const char *name;
    char *bytes;
    size_t size;
} Variable;
