// Runs a kernel's CPU build. Blocks run in turn; threads that meet a barrier run as coroutines.
#include <ucontext.h>

#include "sim.h"

enum { MAX_THREADS = 1024, STACK_SIZE = 32 << 10 };

static struct {
    ucontext_t context;
    int finished;
    char stack[STACK_SIZE];
} coroutines[MAX_THREADS];
static ucontext_t scheduler;
static Kernel *running;
static void *const *running_parameters;
static int running_device, in_coroutine;
static unsigned blocks_at_each_end, next_window;

static void *reach_checked(Address address, size_t size) {
    static _Alignas(16) char scratch[16];
    void *bytes = reach(address, size, running_device);
    if (bytes && address % size == 0) {
        running->machine.windows[next_window++ % WINDOW_COUNT] = window_on(address);
        return bytes;
    }
    report_fault("a kernel touched %zu %s bytes at %#lx", size, bytes ? "misaligned" : "unallocated", address);
    return scratch;
}

static void barrier(void) {
    if (in_coroutine) swapcontext(&coroutines[running->machine.thread.x].context, &scheduler);
    else report_fault("a kernel has a barrier that thread 0 skipped");
}

static void run_coroutine(void) {
    running->run_thread(running_parameters);
    coroutines[running->machine.thread.x].finished = 1;
}

static void resume(unsigned thread) {
    running->machine.thread.x = thread;
    in_coroutine = 1;
    swapcontext(&scheduler, &coroutines[thread].context);
    in_coroutine = 0;
}

static void start(unsigned thread) {
    ucontext_t *context = &coroutines[thread].context;
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = coroutines[thread].stack, .ss_size = STACK_SIZE};
    context->uc_link = &scheduler;
    makecontext(context, run_coroutine, 0);
    coroutines[thread].finished = 0;
    resume(thread);
}

static void run_block(unsigned threads) {
    start(0);
    if (coroutines[0].finished) {
        for (unsigned *thread = &running->machine.thread.x; ++*thread < threads;)
            running->run_thread(running_parameters);
        return;
    }
    for (unsigned thread = 1; thread < threads; thread++) start(thread);
    while (!coroutines[0].finished) {
        for (unsigned thread = 0; thread < threads; thread++) {
            if (coroutines[thread].finished) report_fault("thread %u of a kernel skipped a barrier", thread);
            else resume(thread);
        }
    }
}

void run_grid(Kernel *kernel, void *const *parameters, unsigned blocks, unsigned threads, int device) {
    running = kernel;
    running_parameters = parameters;
    running_device = device;
    kernel->machine = (Machine){.reach = reach_checked, .barrier = barrier};
    // Backwards, so that a kernel which relies on the order of its blocks goes wrong.
    for (unsigned block = blocks; block--;) {
        if (blocks_at_each_end && block >= blocks_at_each_end && block < blocks - blocks_at_each_end) continue;
        kernel->machine.block.x = block;
        run_block(threads);
    }
}

EXPORT void sim_run_only_end_blocks(unsigned count) { blocks_at_each_end = count; }
