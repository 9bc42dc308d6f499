// The other kinds of work that frameworks put on streams, and their questions about streams and graphs.
#include <pthread.h>
#include <unistd.h>

#include "frameworks.h"

enum { HOST_FUNCTION_LAG_US = 3000, LOWEST_PRIORITY = 0, HIGHEST_PRIORITY = -5 };

CUresult cuCtxGetStreamPriorityRange(int *lowest, int *highest) {
    if (lowest) *lowest = LOWEST_PRIORITY;
    if (highest) *highest = HIGHEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamGetPriority(CUstream stream, int *priority) {
    *priority = LOWEST_PRIORITY;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green) {
    if (green) *green = NULL;
    return cuStreamGetCtx(stream, context);
}

EXPORT CUresult cuCtxSynchronize_v2(CUcontext context) {
    if (!context) return cuCtxSynchronize();
    TRY(cuCtxPushCurrent(context));
    const CUresult status = cuCtxSynchronize();
    return cuCtxPopCurrent(NULL) ?: status;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) { return cuEventRecord(event, stream); }

// Nothing takes any time here, but a framework may divide by this.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = 1;
    return CUDA_SUCCESS;
}

// Graphs

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *state, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count) {
    TRY(cuStreamIsCapturing(stream, state));
    ENTER_ANYWHERE();
    if (id) *id = (cuuint64_t)*capture_of((Handle)stream);
    if (graph) *graph = (CUgraph)*capture_of((Handle)stream);
    if (nodes) *nodes = NULL;
    if (edges) *edges = NULL;
    if (count) *count = 0;
    return CUDA_SUCCESS;
}

IGNORED(cuGraphUpload, CUgraphExec executable, CUstream stream)
IGNORED(cuGraphDestroy, CUgraph graph)
IGNORED(cuGraphExecDestroy, CUgraphExec executable)

// Host functions. A framework may wait for one without calling the driver, so a thread runs the stream up to it.

typedef struct {
    CUhostFn function;
    CUstreamCallback callback;
    CUstream stream;
    void *data;
} HostCall;

static void run_host_call(void *argument) {
    const HostCall *call = argument;
    if (call->function) call->function(call->data);
    else call->callback(call->stream, CUDA_SUCCESS, call->data);
}

static void *reach_later(void *mark) {
    usleep(HOST_FUNCTION_LAG_US);
    take_lock();
    await_mark(mark);
    end_call(NULL);
    free(mark);
    return NULL;
}

static CUresult queue_host_call(HostCall call) {
    const Handle stream = (Handle)call.stream;
    pthread_t thread;
    ENTER_WITH(stream <= (Handle)CU_STREAM_PER_THREAD, 0, stream);
    enqueue(stream, run_host_call, memcpy(malloc(sizeof call), &call, sizeof call));
    return pthread_create(&thread, NULL, reach_later, new_mark(stream)) ? OUT_OF_MEMORY : pthread_detach(thread);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    return queue_host_call((HostCall){function, NULL, stream, data});
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *data, unsigned flags) {
    return queue_host_call((HostCall){NULL, callback, stream, data});
}

// Kernels

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) { return cuModuleLoadData(module, image); }

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                          config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, parameters,
                          extra);
}

// Linking joins the modules' PTX.
struct CUlinkState_st {
    char *text;
    size_t length;
};

CUresult cuLinkCreate(unsigned count, CUjit_option *options, void **values, CUlinkState *state) {
    *state = calloc(1, sizeof **state);
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void *data, size_t size, const char *name,
                       unsigned count, CUjit_option *options, void **values) {
    size = strnlen(data, size);
    state->text = realloc(state->text, state->length + size + 1);
    memcpy(state->text + state->length, data, size);
    state->text[state->length += size] = 0;
    return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState state, void **image, size_t *size) {
    *image = state->text;
    *size = state->length + 1;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState state) {
    free(state->text);
    free(state);
    return CUDA_SUCCESS;
}

// The rest lets torch_kernels.py do the work of torch's precompiled kernels.

static __thread int skipped_launches;

EXPORT int sim_skip_launch(Handle stream) {
    ENTER_WITH(1, 0, stream);
    TRY(check_stream(stream));
    skipped_launches++;
    enqueue(stream, do_nothing, NULL);
    return SUCCESS;
}

EXPORT int sim_swap_skipped_launches(int count) {
    const int previous = skipped_launches;
    skipped_launches = count;
    return previous;
}

typedef struct {
    int (*function)(long key);  // returns whether it worked
    long key;
} PythonCall;

static void run_python_call(void *argument) {
    const PythonCall *call = argument;
    runs_python = 1;
    if (!call->function(call->key)) report_fault("a kernel of torch's failed");
    runs_python = 0;
}

EXPORT int sim_enqueue_python(Handle stream, int (*function)(long), long key) {
    const PythonCall call = {function, key};
    ENTER_WITH(1, 0, stream);
    enqueue(stream, run_python_call, memcpy(malloc(sizeof call), &call, sizeof call));
    return SUCCESS;
}

// For use only inside such a call, which holds the lock.
EXPORT void *sim_reach(Address address, size_t size, int device) { return reach(address, size, device); }
