// Allocations. A device address is a reservation that nothing can read; its bytes lie elsewhere.
#define _GNU_SOURCE
#include <sys/mman.h>

#include "sim.h"

enum { POISON = 0xCD, PORTABLE = 1, GUARD = 4096, LARGEST_POISONED = 1 << 30 };

typedef struct Allocation {
    struct Allocation *next;
    MemoryKind kind;
    int device;
    int portable;
    Address address;
    size_t size;
    char *bytes;
    Handle context;
} Allocation;

static const size_t HOST_CAPACITY = (size_t)4 << 30;
static Allocation *live, *last_found;
static size_t capacity = (size_t)4 << 30;

static Allocation *find(Address address) {
    if (last_found && address - last_found->address < last_found->size) return last_found;
    for (Allocation *allocation = live; allocation; allocation = allocation->next)
        if (address - allocation->address < allocation->size) return last_found = allocation;
    return NULL;
}

static size_t bytes_held(MemoryKind kind, int device) {
    size_t total = 0;
    for (Allocation *allocation = live; allocation; allocation = allocation->next)
        if (allocation->kind == kind && (device < 0 || allocation->device == device)) total += allocation->size;
    return total;
}

MemoryKind memory_kind(Address address) { return find(address) ? find(address)->kind : PAGEABLE; }

void *reach(Address address, size_t bytes, int device) {
    Allocation *allocation = find(address);
    if (!allocation || bytes > allocation->address + allocation->size - address) return NULL;
    if (allocation->device != device && !allocation->portable) return NULL;
    return allocation->bytes + (address - allocation->address);
}

Window window_on(Address address) {
    return (Window){find(address)->address, find(address)->size, find(address)->bytes};
}

static void track(MemoryKind kind, int portable, Address address, size_t size, char *bytes) {
    Allocation *allocation = malloc(sizeof *allocation);
    *allocation = (Allocation){live, kind, current_device(), portable, address, size, bytes, current_context()};
    live = allocation;
}

// A huge allocation takes memory only where it is written.
static char *device_bytes(size_t size) {
    if (size <= LARGEST_POISONED) return malloc(size);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return bytes == MAP_FAILED ? NULL : bytes;
}

int has_room(int device, size_t size) { return size <= capacity && bytes_held(DEVICE, device) + size <= capacity; }

static char *poisoned(char *bytes, size_t size) { return size > LARGEST_POISONED ? bytes : memset(bytes, POISON, size); }

static int allocate(Address *address, size_t size, MemoryKind kind, int portable) {
    if (!size) return INVALID_VALUE;
    TRY(check_unsafe_call());
    const int fits_host = size <= HOST_CAPACITY && bytes_held(kind, current_device()) + size <= HOST_CAPACITY;
    if (!(kind == DEVICE ? has_room(current_device(), size) : fits_host)) return OUT_OF_MEMORY;
    char *reserved = mmap(NULL, size + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (reserved == MAP_FAILED) return OUT_OF_MEMORY;
    char *bytes = kind == DEVICE ? device_bytes(size) : reserved;
    if (!bytes || (kind != DEVICE && mprotect(bytes, size, PROT_READ | PROT_WRITE))) return OUT_OF_MEMORY;
    track(kind, portable, *address = (Address)reserved, size, poisoned(bytes, size));
    return SUCCESS;
}

// The addresses stay reserved, so any later use faults. A real driver does not promise to wait for queued work first,
// but it does, and Numba counts on that.
static int release(Address address, MemoryKind kind) {
    Allocation **link = &live;
    while (*link && ((*link)->address != address || (*link)->kind != kind)) link = &(*link)->next;
    Allocation *allocation = *link;
    if (!allocation) return INVALID_VALUE;
    TRY(check_unsafe_call());
    if (RUNS_FRAMEWORKS) finish_device(allocation->device);
    if (kind == DEVICE && allocation->size > LARGEST_POISONED) munmap(allocation->bytes, allocation->size);
    else if (kind == DEVICE) free(allocation->bytes);
    else if (kind != REGISTERED)
        mmap(allocation->bytes, allocation->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    *link = allocation->next;
    last_found = NULL;
    free(allocation);
    return SUCCESS;
}

int map_memory(Address address, size_t size, int device) {
    char *bytes = device_bytes(size);
    if (!bytes) return OUT_OF_MEMORY;
    track(DEVICE, 0, address, size, poisoned(bytes, size));
    live->device = device;
    live->context = 0;  // such memory belongs to no context
    return SUCCESS;
}

int unmap_memory(Address address) { return release(address, DEVICE); }

// Every device that loads a module shares its CPU build, and so its variables.
void expose_variable(char *bytes, size_t size) {
    if (!find((Address)bytes)) track(VARIABLE, 1, (Address)bytes, size, bytes);
}

EXPORT int cuMemAlloc(Address *address, size_t size) {
    ENTER_WITH(1, size, 0);
    return allocate(address, size, DEVICE, 0);
}

EXPORT int cuMemAllocManaged(Address *address, size_t size, unsigned flags) {
    ENTER_WITH(1, size, 0);
    return flags ? allocate(address, size, MANAGED, 1) : INVALID_VALUE;
}

EXPORT int cuMemFree(Address address) {
    ENTER();
    if (!address && RUNS_FRAMEWORKS) return SUCCESS;
    return release(address, memory_kind(address) == MANAGED ? MANAGED : DEVICE);
}

EXPORT int cuMemHostAlloc(Address *address, size_t size, unsigned flags) {
    ENTER_WITH(1, size, 0);
    return allocate(address, size, PINNED, flags & PORTABLE);
}

EXPORT int cuMemAllocHost(Address *address, size_t size) {
    ENTER_WITH(1, size, 0);
    return allocate(address, size, PINNED, 1);
}

EXPORT int cuMemFreeHost(Address address) {
    ENTER();
    return release(address, PINNED);
}

EXPORT int cuMemHostRegister(char *bytes, size_t size, unsigned flags) {
    ENTER_WITH(1, size, 0);
    if (find((Address)bytes) || find((Address)bytes + size - 1)) return ALREADY_REGISTERED;
    track(REGISTERED, flags & PORTABLE, (Address)bytes, size, bytes);
    return SUCCESS;
}

EXPORT int cuMemHostUnregister(Address address) {
    ENTER();
    return release(address, REGISTERED) ? NOT_REGISTERED : SUCCESS;
}

EXPORT int cuMemGetInfo(size_t *available, size_t *total) {
    ENTER();
    *available = capacity - bytes_held(DEVICE, current_device());
    *total = capacity;
    return SUCCESS;
}

EXPORT int cuDeviceTotalMem(size_t *total, int device) {
    ENTER_WITH(0, 0, 0);
    *total = capacity;
    return device >= 0 && device < DEVICE_COUNT ? SUCCESS : INVALID_DEVICE;
}

static int read_attribute(void *value, int attribute, Address address) {
    enum { CONTEXT = 1, MEMORY_TYPE, DEVICE_POINTER, HOST_POINTER };
    enum { IS_MANAGED = 8, DEVICE_ORDINAL = 9, RANGE_START = 11, RANGE_SIZE = 12 };
    enum { TYPE_HOST = 1, TYPE_DEVICE = 2 };
    const unsigned types[] = {[DEVICE] = TYPE_DEVICE, [PINNED] = TYPE_HOST, [REGISTERED] = TYPE_HOST,
                              [MANAGED] = TYPE_DEVICE, [VARIABLE] = TYPE_DEVICE};
    const Allocation none = {.device = -2}, *found = find(address) ? find(address) : &none;
    switch (attribute) {
    case CONTEXT: *(Handle *)value = found->context; break;
    case MEMORY_TYPE: *(unsigned *)value = types[found->kind]; break;
    case DEVICE_POINTER: *(Address *)value = found->size ? address : 0; break;
    case HOST_POINTER: *(Address *)value = found->size && found->kind != DEVICE ? address : 0; break;
    case IS_MANAGED: *(char *)value = found->kind == MANAGED; break;
    case DEVICE_ORDINAL: *(int *)value = found->device; break;
    case RANGE_START: *(Address *)value = found->address; break;
    case RANGE_SIZE: *(size_t *)value = found->size; break;
    default: return NOT_SUPPORTED;
    }
    return SUCCESS;
}

EXPORT int cuPointerGetAttribute(void *value, int attribute, Address address) {
    ENTER_WITH(0, 0, 0);
    return find(address) ? read_attribute(value, attribute, address) : INVALID_VALUE;
}

EXPORT int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, Address address) {
    ENTER_WITH(0, 0, 0);
    for (unsigned i = 0; i < count; i++) TRY(read_attribute(values[i], attributes[i], address));
    return SUCCESS;
}

EXPORT size_t sim_bytes_held(MemoryKind kind) { return bytes_held(kind, -1); }

EXPORT size_t sim_swap_capacity(size_t bytes) {
    size_t previous = capacity;
    capacity = bytes;
    return previous;
}
