// Runs a kernel's CPU build. Blocks run in turn; threads that meet a barrier run as coroutines.
#include <ucontext.h>

#include "sim.h"

enum { MAX_THREADS = 1024, STACK_SIZE = 32 << 10 };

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
    char stack[STACK_SIZE];
} coroutines[MAX_THREADS];
static Jump scheduler;
static Kernel *running;
static void *const *running_parameters;
static int running_device, in_coroutine, tracing;
static unsigned blocks_at_each_end, next_window, traced_launches;
static Access *accesses;
static size_t access_count, access_capacity;

static void trace(Address address, size_t size) {
    if (access_count == access_capacity)
        accesses = realloc(accesses, (access_capacity = 2 * access_capacity + 1024) * sizeof *accesses);
    const Machine *machine = &running->machine;
    accesses[access_count++] = (Access){address, size, traced_launches, machine->block.x, machine->thread.x};
}

static void *reach_checked(Address address, size_t size) {
    static _Alignas(16) char scratch[16];
    void *bytes = reach(address, size, running_device);
    if (bytes && address % size == 0) {
        if (tracing) trace(address, size);  // with no window open, every access comes here
        else running->machine.windows[next_window++ % WINDOW_COUNT] = window_on(address);
        return bytes;
    }
    report_fault("a kernel touched %zu %s bytes at %#lx", size, bytes ? "misaligned" : "unallocated", address);
    return scratch;
}

__attribute__((noinline)) static void jump_to(Jump jump) { __builtin_longjmp(jump, 1); }

__attribute__((noinline)) static void switch_to(Jump to, Jump from) {
    if (!__builtin_setjmp(from)) jump_to(to);
}

static void barrier(void) {
    if (in_coroutine) switch_to(scheduler, coroutines[running->machine.thread.x].jump);
    else report_fault("a kernel has a barrier that thread 0 skipped");
}

// Runs one thread of every block that needs it, for as long as the process lives.
static void run_coroutine(void) {
    for (const unsigned thread = running->machine.thread.x;;) {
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
    running->machine.thread.x = thread;
    in_coroutine = 1;
    if (coroutines[thread].exists) switch_to(coroutines[thread].jump, scheduler);
    else if (!__builtin_setjmp(scheduler)) enter_new_coroutine(thread);
    in_coroutine = 0;
}

static void start(unsigned thread) {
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
    for (unsigned thread = 1; thread < threads; thread++) {
        if (coroutines[thread].finished) continue;
        report_fault("thread %u of a kernel met more barriers than thread 0", thread);
        coroutines[thread].exists = 0;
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
