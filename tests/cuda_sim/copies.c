// Copies and fills. Pinned and device memory is touched only when the stream gets there.
#include "sim.h"

typedef struct {
    Address address;
    int device;
    size_t pitch;
} Side;

typedef struct {
    Side target, source;
    size_t width, height;
    char snapshot[];  // of a pageable source, whose side then has address 0
} Copy;

// The layout of CUDA_MEMCPY2D.
typedef struct {
    struct {
        size_t x, y;
        unsigned memory_type;
        Address host, device;
        Handle array;
        size_t pitch;
    } source, target;
    size_t width, height;
} Copy2D;

static Side here(Address address) { return (Side){address, current_device(), 0}; }

static char *reach_side(Side side, size_t width, size_t height) {
    return reach(side.address, (height - 1) * side.pitch + width, side.device);
}

static void run_copy(void *argument) {
    Copy *copy = argument;
    char *target = reach_side(copy->target, copy->width, copy->height);
    char *source = copy->source.address ? reach_side(copy->source, copy->width, copy->height) : copy->snapshot;
    if (!target || !source) {
        Address freed = target ? copy->source.address : copy->target.address;
        report_fault("memory at %#lx was freed before a queued copy ran", freed);
        return;
    }
    if (copy->height == 1 && target < source + copy->width && source < target + copy->width)
        report_fault("a copy to %#lx overlaps its source", copy->target.address);
    for (size_t row = 0; row < copy->height; row++)
        memmove(target + row * copy->target.pitch, source + row * copy->source.pitch, copy->width);
}

static int queue_copy(Side target, Side source, size_t width, size_t height, Handle stream) {
    TRY(check_stream(stream));
    if (!width || !height) return SUCCESS;
    if (!reach_side(target, width, height) || !reach_side(source, width, height)) return INVALID_VALUE;
    Copy *copy = malloc(sizeof *copy);
    *copy = (Copy){target, source, width, height};
    enqueue(stream, run_copy, copy);
    return SUCCESS;
}

// Queues a copy of bytes as they are now, or of one repeated byte if there are none.
static int queue_snapshot(Address target, const void *bytes, int fill, size_t size, Handle stream) {
    TRY(check_stream(stream));
    if (!size) return SUCCESS;
    if (!reach(target, size, current_device())) return INVALID_VALUE;
    Copy *copy = malloc(sizeof *copy + size);
    *copy = (Copy){here(target), here(0), size, 1};
    if (bytes) memcpy(copy->snapshot, bytes, size);
    else memset(copy->snapshot, fill, size);
    enqueue(stream, run_copy, copy);
    return SUCCESS;
}

static void read_stale_memory(void *unused) {
    (void)unused;
    report_fault("a graph replayed an upload from pageable memory");
}

static int upload(Address target, Address source, size_t size, Handle stream) {
    if (memory_kind(source) == DEVICE) return INVALID_VALUE;
    TRY(check_stream(stream));
    if (memory_kind(source) == PAGEABLE && *capture_of(stream))
        return enqueue(stream, read_stale_memory, NULL), SUCCESS;
    if (memory_kind(source) == PAGEABLE) return queue_snapshot(target, (void *)source, 0, size, stream);
    return queue_copy(here(target), here(source), size, 1, stream);
}

static int download(Address target, Address source, size_t size, Handle stream) {
    if (memory_kind(target) == DEVICE) return INVALID_VALUE;
    if (memory_kind(target) != PAGEABLE) return queue_copy(here(target), here(source), size, 1, stream);
    TRY(check_stream(stream));
    if (!size) return SUCCESS;
    if (!reach(source, size, current_device())) return INVALID_VALUE;
    TRY(finish_stream(stream));
    memcpy((void *)target, reach(source, size, current_device()), size);
    return SUCCESS;
}

EXPORT int cuMemcpyHtoDAsync(Address target, Address source, size_t size, Handle stream) {
    ENTER_WITH(1, size, stream);
    return upload(target, source, size, stream);
}

EXPORT int cuMemcpyDtoHAsync(Address target, Address source, size_t size, Handle stream) {
    ENTER_WITH(1, size, stream);
    return download(target, source, size, stream);
}

EXPORT int cuMemcpyDtoDAsync(Address target, Address source, size_t size, Handle stream) {
    ENTER_WITH(1, size, stream);
    return queue_copy(here(target), here(source), size, 1, stream);
}

EXPORT int cuMemcpyAsync(Address target, Address source, size_t size, Handle stream) {
    ENTER_WITH(1, size, stream);
    if (memory_kind(source) == PAGEABLE) return upload(target, source, size, stream);
    if (memory_kind(target) == PAGEABLE) return download(target, source, size, stream);
    return queue_copy(here(target), here(source), size, 1, stream);
}

// Like the real one, returns from a pageable source before the data has arrived.
EXPORT int cuMemcpyHtoD(Address target, Address source, size_t size) {
    ENTER_WITH(1, size, 0);
    TRY(upload(target, source, size, 0));
    return memory_kind(source) == PAGEABLE ? SUCCESS : finish_stream(0);
}

EXPORT int cuMemcpyDtoH(Address target, Address source, size_t size) {
    ENTER_WITH(1, size, 0);
    TRY(download(target, source, size, 0));
    return finish_stream(0);
}

EXPORT int cuMemcpyPeerAsync(Address target, Handle target_context, Address source, Handle source_context, size_t size,
                             Handle stream) {
    ENTER_WITH(1, size, stream);
    Side to = {target, context_device(target_context), 0}, from = {source, context_device(source_context), 0};
    return to.device < 0 || from.device < 0 ? INVALID_CONTEXT : queue_copy(to, from, size, 1, stream);
}

// The asynchronous 2-D copy is left out: within a device it is promised only for the driver's own pitches.
EXPORT int cuMemcpy2DUnaligned(const Copy2D *copy) {
    enum { TYPE_DEVICE = 2 };
    ENTER_WITH(1, copy->width * copy->height, 0);
    if (copy->source.memory_type != TYPE_DEVICE || copy->target.memory_type != TYPE_DEVICE) return NOT_SUPPORTED;
    if (copy->source.x || copy->source.y || copy->target.x || copy->target.y) return NOT_SUPPORTED;
    Side to = {copy->target.device, current_device(), copy->target.pitch};
    Side from = {copy->source.device, current_device(), copy->source.pitch};
    if (to.pitch < copy->width || from.pitch < copy->width || (to.pitch | from.pitch) > INT32_MAX) return INVALID_VALUE;
    return queue_copy(to, from, copy->width, copy->height, 0);
}

EXPORT int cuMemsetD8Async(Address target, unsigned char value, size_t size, Handle stream) {
    ENTER_WITH(1, size, stream);
    return queue_snapshot(target, NULL, value, size, stream);
}
