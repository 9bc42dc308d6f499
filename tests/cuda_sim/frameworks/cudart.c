// A libcudart on the simulated driver, written from NVIDIA's public cuda_runtime_api.h, for CUDA 12 and 13.
//
// The runtime's error codes, flags and handles are the driver's, so most functions only make a context current and
// call the driver. Launching a precompiled kernel computes nothing.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdint.h>

int sim_skip_launch(cudaStream_t stream);

static __thread cudaError_t last_error;

static cudaError_t noted(int status) {
    if (status && status != cudaErrorNotReady) last_error = status;
    return status;
}

static int get_context(CUcontext *context, int device) {
    return cuInit(0) ?: cuDevicePrimaryCtxRetain(context, device);
}

cudaError_t cudaSetDevice(int device) {
    CUcontext context;
    return noted(get_context(&context, device) ?: cuCtxSetCurrent(context));
}

// The runtime works in the thread's current context, and makes the first device's current if there is none.
static int bind(void) {
    CUcontext context = NULL;
    return cuInit(0) ?: cuCtxGetCurrent(&context) ?: context ? 0 : cudaSetDevice(0);
}

#define IN_CONTEXT(name, parameters, call) \
    cudaError_t name parameters { return noted(bind() ?: (call)); }
#define ANYWHERE(name, parameters, call) \
    cudaError_t name parameters { return noted(cuInit(0) ?: (call)); }
#define ADDRESS(pointer) ((CUdeviceptr)(pointer))

// Errors and versions

cudaError_t cudaGetLastError(void) { return __atomic_exchange_n(&last_error, cudaSuccess, __ATOMIC_RELAXED); }
cudaError_t cudaPeekAtLastError(void) { return last_error; }

const char *cudaGetErrorString(cudaError_t code) {
    const char *text;
    return cuGetErrorString((CUresult)code, &text), text;
}

const char *cudaGetErrorName(cudaError_t code) {
    const char *text;
    return cuGetErrorName((CUresult)code, &text), text;
}

cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { return noted(cuDriverGetVersion(version)); }
ANYWHERE(cudaGetDriverEntryPointByVersion,
         (const char *name, void **function, unsigned version, unsigned long long flags,
          enum cudaDriverEntryPointQueryResult *found),
         cuGetProcAddress(name, function, version, flags, (void *)found))

// Devices

ANYWHERE(cudaGetDevice, (int *device), cuCtxGetDevice(device) ? *device = 0 : 0)
ANYWHERE(cudaGetDeviceCount, (int *count), cuDeviceGetCount(count))
ANYWHERE(cudaDeviceGetAttribute, (int *value, enum cudaDeviceAttr which, int device),
         cuDeviceGetAttribute(value, (CUdevice_attribute)which, device))
ANYWHERE(cudaDeviceCanAccessPeer, (int *can, int device, int peer), cuDeviceCanAccessPeer(can, device, peer))
ANYWHERE(cudaDeviceGetPCIBusId, (char *id, int size, int device), cuDeviceGetPCIBusId(id, size, device))
IN_CONTEXT(cudaDeviceSynchronize, (void), cuCtxSynchronize())
IN_CONTEXT(cudaDeviceGetStreamPriorityRange, (int *lowest, int *highest), cuCtxGetStreamPriorityRange(lowest, highest))

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    CUcontext context;
    return noted(bind() ?: get_context(&context, peer) ?: cuCtxEnablePeerAccess(context, flags));
}

static int attribute_of(int device, CUdevice_attribute which) {
    int value = 0;
    return cuDeviceGetAttribute(&value, which, device), value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
#define ATTRIBUTE(name) attribute_of(device, CU_DEVICE_ATTRIBUTE_##name)
    if (cuInit(0)) return noted(cuInit(0));
    *properties = (struct cudaDeviceProp){
        .major = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR),
        .minor = ATTRIBUTE(COMPUTE_CAPABILITY_MINOR),
        .sharedMemPerBlock = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK),
        .sharedMemPerBlockOptin = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .sharedMemPerMultiprocessor = ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .regsPerBlock = ATTRIBUTE(MAX_REGISTERS_PER_BLOCK),
        .regsPerMultiprocessor = ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .warpSize = ATTRIBUTE(WARP_SIZE),
        .maxThreadsPerBlock = ATTRIBUTE(MAX_THREADS_PER_BLOCK),
        .maxThreadsDim = {ATTRIBUTE(MAX_BLOCK_DIM_X), ATTRIBUTE(MAX_BLOCK_DIM_Y), ATTRIBUTE(MAX_BLOCK_DIM_Z)},
        .maxGridSize = {ATTRIBUTE(MAX_GRID_DIM_X), ATTRIBUTE(MAX_GRID_DIM_Y), ATTRIBUTE(MAX_GRID_DIM_Z)},
        .multiProcessorCount = ATTRIBUTE(MULTIPROCESSOR_COUNT),
        .maxThreadsPerMultiProcessor = ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR),
        .maxBlocksPerMultiProcessor = ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR),
        .unifiedAddressing = ATTRIBUTE(UNIFIED_ADDRESSING),
        .managedMemory = ATTRIBUTE(MANAGED_MEMORY),
        .canMapHostMemory = ATTRIBUTE(CAN_MAP_HOST_MEMORY),
        .l2CacheSize = ATTRIBUTE(L2_CACHE_SIZE),
    };
    return noted(cuDeviceGetName(properties->name, sizeof properties->name, device)
                     ?: cuDeviceTotalMem(&properties->totalGlobalMem, device)
                     ?: cuDeviceGetUuid(&properties->uuid, device));
}

// Memory

IN_CONTEXT(cudaMalloc, (void **made, size_t size), (*made = NULL, size ? cuMemAlloc((void *)made, size) : 0))
IN_CONTEXT(cudaMallocManaged, (void **made, size_t size, unsigned flags),
           (*made = NULL, size ? cuMemAllocManaged((void *)made, size, flags) : 0))
// With unified addressing, all pinned memory is portable.
IN_CONTEXT(cudaHostAlloc, (void **made, size_t size, unsigned flags),
           (*made = NULL, size ? cuMemHostAlloc(made, size, flags | CU_MEMHOSTALLOC_PORTABLE) : 0))
IN_CONTEXT(cudaMallocHost, (void **made, size_t size), cudaHostAlloc(made, size, 0))
IN_CONTEXT(cudaFree, (void *memory), cuMemFree(ADDRESS(memory)))
IN_CONTEXT(cudaFreeHost, (void *memory), memory ? cuMemFreeHost(memory) : 0)
IN_CONTEXT(cudaHostRegister, (void *memory, size_t size, unsigned flags),
           cuMemHostRegister(memory, size, flags | CU_MEMHOSTREGISTER_PORTABLE))
IN_CONTEXT(cudaHostUnregister, (void *memory), cuMemHostUnregister(memory))
IN_CONTEXT(cudaHostGetDevicePointer, (void **address, void *host, unsigned flags),
           cuMemHostGetDevicePointer((void *)address, host, flags))
IN_CONTEXT(cudaMemGetInfo, (size_t *available, size_t *total), cuMemGetInfo(available, total))
IN_CONTEXT(cudaMallocAsync, (void **made, size_t size, cudaStream_t stream),
           cuMemAllocAsync((void *)made, size, stream))
IN_CONTEXT(cudaMallocFromPoolAsync, (void **made, size_t size, cudaMemPool_t pool, cudaStream_t stream),
           cuMemAllocFromPoolAsync((void *)made, size, pool, stream))
IN_CONTEXT(cudaFreeAsync, (void *memory, cudaStream_t stream), cuMemFreeAsync(ADDRESS(memory), stream))
ANYWHERE(cudaDeviceGetDefaultMemPool, (cudaMemPool_t *pool, int device), cuDeviceGetDefaultMemPool(pool, device))
ANYWHERE(cudaDeviceGetMemPool, (cudaMemPool_t *pool, int device), cuDeviceGetMemPool(pool, device))
ANYWHERE(cudaDeviceSetMemPool, (int device, cudaMemPool_t pool), 0)
ANYWHERE(cudaMemPoolSetAttribute, (cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value), 0)
ANYWHERE(cudaMemPoolGetAttribute, (cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value),
         cuMemPoolGetAttribute(pool, (CUmemPool_attribute)which, value))
ANYWHERE(cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t size), 0)

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *memory) {
    unsigned type = 0, is_managed = 0;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                   CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void *values[] = {&type, &is_managed, &found->device, &found->devicePointer, &found->hostPointer};
    const int status = cuInit(0) ?: cuPointerGetAttributes(5, which, values, ADDRESS(memory));
    found->type = is_managed ? cudaMemoryTypeManaged : type;
    return noted(status);
}

// Returns the context of device memory, and NULL for any other.
static CUcontext context_of(const void *memory) {
    struct cudaPointerAttributes found;
    CUcontext context = NULL;
    if (!cudaPointerGetAttributes(&found, memory) && found.type == cudaMemoryTypeDevice)
        get_context(&context, found.device);
    return context;
}

static int copy(void *target, const void *source, size_t size, cudaStream_t stream) {
    const CUcontext to = context_of(target), from = context_of(source);
    if (to && from) return cuMemcpyPeerAsync(ADDRESS(target), to, ADDRESS(source), from, size, stream);
    return cuMemcpyAsync(ADDRESS(target), ADDRESS(source), size, stream);
}

// The device memory need not be the current device's.
static int copy_now(void *target, const void *source, size_t size) {
    const CUcontext to = context_of(target), from = context_of(source);
    if (to && from) return copy(target, source, size, NULL);
    if (!to && !from) return cuMemcpy(ADDRESS(target), ADDRESS(source), size);
    const int status = cuCtxPushCurrent(to ?: from) ?: cuMemcpy(ADDRESS(target), ADDRESS(source), size);
    return cuCtxPopCurrent(NULL) ?: status;
}

IN_CONTEXT(cudaMemcpyAsync, (void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream),
           copy(to, from, size, stream))
IN_CONTEXT(cudaMemcpyPeerAsync, (void *to, int a, const void *from, int b, size_t size, cudaStream_t stream),
           copy(to, from, size, stream))
IN_CONTEXT(cudaMemcpyPeer, (void *to, int a, const void *from, int b, size_t size), copy(to, from, size, NULL))
IN_CONTEXT(cudaMemcpy, (void *to, const void *from, size_t size, enum cudaMemcpyKind kind), copy_now(to, from, size))
IN_CONTEXT(cudaMemsetAsync, (void *to, int byte, size_t size, cudaStream_t stream),
           cuMemsetD8Async(ADDRESS(to), byte, size, stream))
IN_CONTEXT(cudaMemset, (void *to, int byte, size_t size), cuMemsetD8(ADDRESS(to), byte, size))

// Streams and events

IN_CONTEXT(cudaStreamCreate, (cudaStream_t *stream), cuStreamCreate(stream, 0))
IN_CONTEXT(cudaStreamCreateWithFlags, (cudaStream_t *stream, unsigned flags), cuStreamCreate(stream, flags))
IN_CONTEXT(cudaStreamCreateWithPriority, (cudaStream_t *stream, unsigned flags, int priority),
           cuStreamCreate(stream, flags))
IN_CONTEXT(cudaStreamDestroy, (cudaStream_t stream), cuStreamDestroy(stream))
IN_CONTEXT(cudaStreamSynchronize, (cudaStream_t stream), cuStreamSynchronize(stream))
IN_CONTEXT(cudaStreamQuery, (cudaStream_t stream), cuStreamQuery(stream))
IN_CONTEXT(cudaStreamGetFlags, (cudaStream_t stream, unsigned *flags), cuStreamGetFlags(stream, flags))
IN_CONTEXT(cudaStreamGetPriority, (cudaStream_t stream, int *priority), cuStreamGetPriority(stream, priority))
IN_CONTEXT(cudaStreamGetDevice, (cudaStream_t stream, int *device), cuStreamGetDevice(stream, device))
IN_CONTEXT(cudaStreamGetId, (cudaStream_t stream, unsigned long long *id), cuStreamGetId(stream, id))
IN_CONTEXT(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
           cuStreamWaitEvent(stream, event, flags))
IN_CONTEXT(cudaLaunchHostFunc, (cudaStream_t stream, cudaHostFn_t function, void *data),
           cuLaunchHostFunc(stream, function, data))
IN_CONTEXT(cudaStreamAddCallback, (cudaStream_t stream, cudaStreamCallback_t callback, void *data, unsigned flags),
           cuStreamAddCallback(stream, (CUstreamCallback)callback, data, flags))
IN_CONTEXT(cudaEventCreate, (cudaEvent_t *event), cuEventCreate(event, 0))
IN_CONTEXT(cudaEventCreateWithFlags, (cudaEvent_t *event, unsigned flags), cuEventCreate(event, flags))
IN_CONTEXT(cudaEventDestroy, (cudaEvent_t event), cuEventDestroy(event))
IN_CONTEXT(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), cuEventRecord(event, stream))
IN_CONTEXT(cudaEventRecordWithFlags, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
           cuEventRecord(event, stream))
IN_CONTEXT(cudaEventQuery, (cudaEvent_t event), cuEventQuery(event))
IN_CONTEXT(cudaEventSynchronize, (cudaEvent_t event), cuEventSynchronize(event))
IN_CONTEXT(cudaEventElapsedTime, (float *milliseconds, cudaEvent_t start, cudaEvent_t end),
           cuEventElapsedTime(milliseconds, start, end))

// Graphs

ANYWHERE(cudaThreadExchangeStreamCaptureMode, (enum cudaStreamCaptureMode *mode),
         cuThreadExchangeStreamCaptureMode((void *)mode))
IN_CONTEXT(cudaStreamIsCapturing, (cudaStream_t stream, enum cudaStreamCaptureStatus *state),
           cuStreamIsCapturing(stream, (void *)state))
IN_CONTEXT(cudaStreamBeginCapture, (cudaStream_t stream, enum cudaStreamCaptureMode mode),
           cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode))
IN_CONTEXT(cudaStreamEndCapture, (cudaStream_t stream, cudaGraph_t *graph), cuStreamEndCapture(stream, graph))
IN_CONTEXT(cudaGraphGetNodes, (cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count),
           cuGraphGetNodes(graph, nodes, count))
IN_CONTEXT(cudaGraphInstantiate, (cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags),
           cuGraphInstantiateWithFlags(executable, graph, flags))
IN_CONTEXT(cudaGraphInstantiateWithFlags, (cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags),
           cuGraphInstantiateWithFlags(executable, graph, flags))
IN_CONTEXT(cudaGraphLaunch, (cudaGraphExec_t executable, cudaStream_t stream), cuGraphLaunch(executable, stream))
ANYWHERE(cudaGraphUpload, (cudaGraphExec_t executable, cudaStream_t stream), 0)
ANYWHERE(cudaGraphDestroy, (cudaGraph_t graph), 0)
ANYWHERE(cudaGraphExecDestroy, (cudaGraphExec_t executable), 0)
#if CUDART_VERSION >= 13000
IN_CONTEXT(cudaStreamGetCaptureInfo,
           (cudaStream_t stream, enum cudaStreamCaptureStatus *state, unsigned long long *id, cudaGraph_t *graph,
            const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges, size_t *count),
           cuStreamGetCaptureInfo(stream, (void *)state, (void *)id, graph, nodes, (void *)edges, count))
#endif

// Kernels. The names with underscores are what nvcc's generated code calls, as crt/host_runtime.h declares them.

static __thread cudaLaunchConfig_t pushed;

void **__cudaRegisterFatBinary(void *image) {
    static void *handle;
    return &handle;
}

void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaRegisterFunction(void) {}
void __cudaRegisterVar(void) {}
char __cudaInitModule(void) { return 1; }
cudaError_t __cudaGetKernel(const void **kernel, const void *function) { return *kernel = function, cudaSuccess; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    pushed = (cudaLaunchConfig_t){.gridDim = grid, .blockDim = block, .dynamicSmemBytes = shared, .stream = stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    *grid = pushed.gridDim, *block = pushed.blockDim, *shared = pushed.dynamicSmemBytes, *stream = pushed.stream;
    return cudaSuccess;
}

#define LAUNCH (const void *function, dim3 grid, dim3 block, void **parameters, size_t shared, cudaStream_t stream)
IN_CONTEXT(cudaLaunchKernel, LAUNCH, sim_skip_launch(stream))
IN_CONTEXT(__cudaLaunchKernel, LAUNCH, sim_skip_launch(stream))
IN_CONTEXT(cudaLaunchKernelExC, (const cudaLaunchConfig_t *config, const void *function, void **parameters),
           sim_skip_launch(config->stream))
ANYWHERE(cudaFuncSetAttribute, (const void *function, enum cudaFuncAttribute which, int value), 0)
ANYWHERE(cudaFuncGetAttributes, (struct cudaFuncAttributes *found, const void *function),
         (*found = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .ptxVersion = 80, .binaryVersion = 80}, 0))
ANYWHERE(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
         (int *blocks, const void *function, int threads, size_t shared, unsigned flags),
         cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, NULL, threads, shared))
