// The product's .cu source, built for the CPU. Blocks run in turn; threads that meet a barrier run as coroutines.
#include <math.h>
#include <ucontext.h>

#include "sim.h"

enum { MAX_THREADS = 1024, STACK_SIZE = 32 << 10 };

static struct {
    unsigned x;
} gridDim, blockIdx, threadIdx;

static struct {
    ucontext_t context;
    int finished;
    char stack[STACK_SIZE];
} coroutines[MAX_THREADS];
static ucontext_t scheduler;
static const Kernel *running;
static const void *running_parameters;
static int running_device, in_coroutine;

static void *checked(Address address, size_t size) {
    static _Alignas(16) char scratch[16];
    void *bytes = reach(address, size, running_device);
    if (bytes && address % size == 0) return bytes;
    report_fault("%s touched %zu %s bytes at %#lx", running->name, size, bytes ? "misaligned" : "unallocated", address);
    return scratch;
}

static void __syncthreads(void) {
    if (in_coroutine) swapcontext(&coroutines[threadIdx.x].context, &scheduler);
    else report_fault("%s has a barrier that thread 0 skipped", running->name);
}

#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define KERNEL static void
#define GLOBAL(type, address) (*(type *)checked(address, sizeof(type)))
#include "convert.cu"

static void run_rows(const void *job) { convert_rows(*(const Job *)job); }
static void run_tiles(const void *job) { convert_tiles(*(const Job *)job); }

const Kernel *find_kernel(const char *name) {
    static const Kernel kernels[] = {
        {"convert_rows", run_rows, sizeof(Job)},
        {"convert_tiles", run_tiles, sizeof(Job)},
    };
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (!strcmp(kernels[i].name, name)) return &kernels[i];
    return NULL;
}

static void run_coroutine(void) {
    running->run_thread(running_parameters);
    coroutines[threadIdx.x].finished = 1;
}

static void resume(unsigned thread) {
    threadIdx.x = thread;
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
        for (threadIdx.x = 1; threadIdx.x < threads; threadIdx.x++) running->run_thread(running_parameters);
        return;
    }
    for (unsigned thread = 1; thread < threads; thread++) start(thread);
    while (!coroutines[0].finished) {
        for (unsigned thread = 0; thread < threads; thread++) {
            if (coroutines[thread].finished) report_fault("thread %u of %s skipped a barrier", thread, running->name);
            else resume(thread);
        }
    }
}

void run_grid(const Kernel *kernel, const void *parameters, unsigned blocks, unsigned threads, int device) {
    running = kernel;
    running_parameters = parameters;
    running_device = device;
    gridDim.x = blocks;
    // Backwards, so that a kernel which relies on the order of its blocks goes wrong.
    for (blockIdx.x = blocks; blockIdx.x--;) run_block(threads);
}
