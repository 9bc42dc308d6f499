// The other ways in which frameworks get, copy and fill memory.
#define _GNU_SOURCE
#include <sys/mman.h>

#include "frameworks.h"

enum { GRANULE = 2 << 20, FIRST_POOL = 0xB00, FIRST_PHYSICAL = 0x100, SCRIBBLE = 0xEE };

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags) {
    ENTER_ANYWHERE();
    *address = (CUdeviceptr)host;
    return memory_kind(*address) == PAGEABLE ? INVALID_VALUE : SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    ENTER_ANYWHERE();
    if (memory_kind(address) == PAGEABLE) return CUDA_ERROR_NOT_FOUND;
    if (base) *base = window_on(address).address;
    if (size) *size = window_on(address).size;
    return CUDA_SUCCESS;
}

static int is_device_memory(CUdeviceptr address) {
    take_lock();
    const MemoryKind kind = memory_kind(address);
    end_call(NULL);
    return kind == DEVICE;
}

// Like the real one, it does not wait for a copy within the device.
CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t size) {
    if (is_device_memory(source) && is_device_memory(target)) return cuMemcpyDtoD(target, source, size);
    if (is_device_memory(target)) return cuMemcpyHtoD(target, (void *)source, size);
    return cuMemcpyAsync(target, source, size, NULL) ?: cuStreamSynchronize(NULL);
}

CUresult cuMemcpyDtoD(CUdeviceptr target, CUdeviceptr source, size_t size) {
    return cuMemcpyDtoDAsync(target, source, size, NULL);
}

CUresult cuMemsetD8(CUdeviceptr target, unsigned char value, size_t size) {
    return cuMemsetD8Async(target, value, size, NULL);
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
    unsigned *words = malloc(count * sizeof *words + 1);
    for (size_t index = 0; index < count; index++) words[index] = value;
    const CUresult status = cuMemcpyHtoDAsync(target, words, count * sizeof *words, stream);
    free(words);
    return status;
}

// Stream-ordered memory. Freeing it scribbles over it in the stream's order, and it is never used again.

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
    *pool = (CUmemoryPool)(intptr_t)(FIRST_POOL + device);
    return check_device(device);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) { return cuDeviceGetMemPool(pool, device); }

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) *(int *)value = 0;
    else *(uint64_t *)value = attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? UINT64_MAX : 0;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;  // since this allocation spoils no capture
    *address = 0;
    cuThreadExchangeStreamCaptureMode(&mode);
    const CUresult status = size ? cuMemAlloc(address, size) : CUDA_SUCCESS;
    cuThreadExchangeStreamCaptureMode(&mode);
    return status;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    return cuMemAllocAsync(address, size, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    size_t size;
    if (!address) return CUDA_SUCCESS;
    return cuMemGetAddressRange(NULL, &size, address) ?: cuMemsetD8Async(address, SCRIBBLE, size, stream);
}

IGNORED(cuMemPoolSetAttribute, CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
IGNORED(cuMemPoolTrimTo, CUmemoryPool pool, size_t size)

// Virtual memory, for XLA. Each mapping is an allocation of its own, and a handle only names the device.

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags flags) {
    *size = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    ENTER_WITH(0, size, 0);
    *handle = FIRST_PHYSICAL + properties->location.id;
    return has_room(properties->location.id, size) ? SUCCESS : OUT_OF_MEMORY;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    void *reserved = mmap(NULL, size + GRANULE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *address = ((CUdeviceptr)reserved + GRANULE - 1) & -GRANULE;
    return reserved == MAP_FAILED ? OUT_OF_MEMORY : SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    ENTER_WITH(0, size, 0);
    return map_memory(address, size, handle - FIRST_PHYSICAL);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    ENTER_WITH(0, size, 0);
    return unmap_memory(address);
}

IGNORED(cuMemRelease, CUmemGenericAllocationHandle handle)
IGNORED(cuMemAddressFree, CUdeviceptr address, size_t size)
IGNORED(cuMemSetAccess, CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
