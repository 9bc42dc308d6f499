// What the simulated driver and a kernel's CPU build know of each other.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { PARAMETER_COUNT = 6, WINDOW_COUNT = 4 };

// An allocation that the kernel has touched before.
typedef struct {
    uint64_t address, size;
    char *bytes;
} Window;

typedef struct {
    struct {
        unsigned x;
    } block, thread;
    Window windows[WINDOW_COUNT];
    void *(*reach)(uint64_t address, size_t size);  // reports a fault, or opens a window
    void (*barrier)(void);
} Machine;

typedef struct {
    Machine machine;
    size_t parameter_sizes[PARAMETER_COUNT];
    void (*run_thread)(void *const *parameters);
} Kernel;
