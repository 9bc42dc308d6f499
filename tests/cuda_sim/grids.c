// Runs a kernel's CPU build. Blocks run in turn; threads that meet a barrier run as coroutines.
#include <ucontext.h>

#include "sim.h"

enum { MAX_THREADS = 1024, STACK_SIZE = 256 << 10 };

// One load or store of a kernel.
typedef struct {
    Address address;
    uint32_t size, launch, block, thread;
} Access;

// The compiler's own jumps switch between coroutines, because swapcontext makes a system call each time.
typedef void *Jump[5];

static struct {
    Jump jump;
    int exists, finished;
    BarrierScope awaited;
    char stack[STACK_SIZE];
} coroutines[MAX_THREADS];
static Jump scheduler;
static Machine *machine;
static const Kernel *running;
static uint64_t phases;
static void *const *running_parameters;
static int running_device, in_coroutine, tracing;
static unsigned blocks_at_each_end, next_window, traced_launches;
static Access *accesses;
static size_t access_count, access_capacity;

static void trace(Address address, size_t size) {
    if (access_count == access_capacity)
        accesses = realloc(accesses, (access_capacity = 2 * access_capacity + 1024) * sizeof *accesses);
    accesses[access_count++] = (Access){address, size, traced_launches, machine->block.x, machine->thread.x};
}

static void *reach_checked(Address address, size_t size) {
    static _Alignas(16) char scratch[32];
    void *bytes = reach(address, size, running_device);
    if (bytes && address % size == 0) {
        if (tracing) trace(address, size);  // with no window open, every access comes here
        else machine->windows[next_window++ % WINDOW_COUNT] = window_on(address);
        return bytes;
    }
    report_fault("a kernel touched %zu %s bytes at %#lx", size, bytes ? "misaligned" : "unallocated", address);
    return scratch;
}

__attribute__((noinline)) static void jump_to(Jump jump) { __builtin_longjmp(jump, 1); }

__attribute__((noinline)) static void switch_to(Jump to, Jump from) {
    if (!__builtin_setjmp(from)) jump_to(to);
}

static void barrier(BarrierScope scope) {
    coroutines[machine->thread.x].awaited = scope;
    if (in_coroutine) switch_to(scheduler, coroutines[machine->thread.x].jump);
    else report_fault("a kernel has a barrier that thread 0 skipped");
}

// Runs one thread of every block that needs it, for as long as the process lives.
static void run_coroutine(void) {
    for (const unsigned thread = machine->thread.x;;) {
        running->run_thread(running_parameters);
        coroutines[thread].finished = 1;
        switch_to(scheduler, coroutines[thread].jump);
    }
}

__attribute__((noinline)) static void enter_new_coroutine(unsigned thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = coroutines[thread].stack, .ss_size = STACK_SIZE};
    makecontext(&context, run_coroutine, 0);
    coroutines[thread].exists = 1;
    setcontext(&context);
}

static void resume(unsigned thread) {
    machine->thread.x = thread;
    in_coroutine = 1;
    if (coroutines[thread].exists) switch_to(coroutines[thread].jump, scheduler);
    else if (!__builtin_setjmp(scheduler)) enter_new_coroutine(thread);
    in_coroutine = 0;
}

static int awaits(unsigned thread, BarrierScope scope) {
    return !coroutines[thread].finished && coroutines[thread].awaited == scope;
}

// Runs a warp's threads in turn, until each has finished or waits for the whole block.
static void run_warp(unsigned first, unsigned end) {
    for (int moved = 1; moved;) {
        moved = 0;
        for (unsigned thread = first; thread < end; thread++)
            if (awaits(thread, OWN_WARP)) resume(thread), moved = 1;
    }
}

static void run_block(unsigned threads) {
    machine->phase = ++phases;
    coroutines[0].finished = 0;
    resume(0);
    if (coroutines[0].finished) {
        for (unsigned *thread = &machine->thread.x; ++*thread < threads;) running->run_thread(running_parameters);
        return;
    }
    for (unsigned thread = 1; thread < threads; thread++) {
        coroutines[thread].finished = 0;
        coroutines[thread].awaited = OWN_WARP;
        if (thread < WARP_SIZE) resume(thread);  // to catch up with thread 0
    }
    for (unsigned waiting = threads; waiting; machine->phase = ++phases) {
        for (unsigned first = 0; first < threads; first += WARP_SIZE)
            run_warp(first, first + WARP_SIZE < threads ? first + WARP_SIZE : threads);
        waiting = 0;
        for (unsigned thread = 0; thread < threads; thread++) {
            waiting += awaits(thread, WHOLE_BLOCK);
            coroutines[thread].awaited = OWN_WARP;
        }
        if (waiting && waiting < threads) report_fault("%u threads of a kernel skipped a barrier", threads - waiting);
    }
}

static unsigned volume(const unsigned extents[3]) { return extents[0] * extents[1] * extents[2]; }

void run_grid(Machine *its_machine, const Kernel *kernel, void *const *parameters, Geometry geometry, int device) {
    const unsigned blocks = volume(geometry.grid);
    machine = its_machine;
    running = kernel;
    running_parameters = parameters;
    running_device = device;
    *machine = (Machine){.geometry = geometry, .reach = reach_checked, .barrier = barrier, .report_fault = report_fault};
    // Backwards, so that a kernel which relies on the order of its blocks goes wrong.
    for (unsigned block = blocks; block--;) {
        if (blocks_at_each_end && block >= blocks_at_each_end && block < blocks - blocks_at_each_end) continue;
        machine->block.x = block;
        run_block(volume(geometry.block));
    }
    traced_launches++;
}

EXPORT void sim_start_trace(void) {
    access_count = traced_launches = 0;
    tracing = 1;
}

EXPORT size_t sim_stop_trace(Access **found) {
    tracing = 0;
    *found = accesses;
    return access_count;
}

EXPORT void sim_run_only_end_blocks(unsigned count) { blocks_at_each_end = count; }
