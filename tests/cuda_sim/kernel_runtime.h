// How a kernel's CPU build reaches device memory and the other threads of its warp.
#include "kernel_abi.h"

Machine sim_machine;

static void *checked(uint64_t address, size_t size) {
    for (const Window *at = sim_machine.windows; at < sim_machine.windows + WINDOW_COUNT; at++)
        if (address >= at->address && address + size <= at->address + at->size && address % size == 0)
            return at->bytes + (address - at->address);
    return sim_machine.reach(address, size);
}

// Returns the `value` that another lane of this warp passes.
static uint64_t of_lane(uint64_t value, unsigned lane) {
    static uint64_t values[WARP_SIZE];
    values[sim_machine.thread.x % WARP_SIZE] = value;
    sim_machine.barrier(OWN_WARP);
    value = values[lane];
    sim_machine.barrier(OWN_WARP);
    return value;
}
