#include "sim.h"

enum { FIRST_HANDLE = 0x10000, SPACING = 16 };

static struct {
    HandleKind kind;
    void *object;
} *table;
static size_t issued, capacity;
static Handle to_reissue;

Handle open_handle(HandleKind kind, void *object) {
    if (kind == STREAM && to_reissue) {
        Handle handle = to_reissue;
        to_reissue = 0;
        table[(handle - FIRST_HANDLE) / SPACING].object = object;
        return handle;
    }
    if (issued == capacity) table = realloc(table, (capacity = 2 * capacity + 64) * sizeof *table);
    table[issued].kind = kind;
    table[issued].object = object;
    return FIRST_HANDLE + SPACING * issued++;
}

void *find_handle(HandleKind kind, Handle handle) {
    size_t index = (handle - FIRST_HANDLE) / SPACING;
    if (handle % SPACING == 0 && index < issued && table[index].kind == kind && table[index].object)
        return table[index].object;
    report_fault("stale or unknown handle %#lx", handle);
    return NULL;
}

void close_handle(Handle handle) { table[(handle - FIRST_HANDLE) / SPACING].object = NULL; }

EXPORT void sim_reissue(Handle destroyed_stream) { to_reissue = destroyed_stream; }

EXPORT size_t sim_open_handles(HandleKind kind) {
    size_t count = 0;
    for (size_t index = 0; index < issued; index++) count += table[index].kind == kind && table[index].object;
    return count;
}
