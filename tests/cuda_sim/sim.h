// A stand-in for libcuda.so.1. Every entry point runs under one lock, so the state here needs no other.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "kernel_abi.h"

#define EXPORT __attribute__((visibility("default")))

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
};
enum { DEVICE_COUNT = 2 };

// The build for real frameworks adds the files in frameworks/, and is as lenient as they need a driver to be.
#ifndef RUNS_FRAMEWORKS
#define RUNS_FRAMEWORKS 0
#endif

typedef uint64_t Handle;
typedef uint64_t Address;

// driver.c
extern int eager;
extern _Atomic int runs_python;  // the holder of the lock needs the GIL
int setting(const char *name, int otherwise);
void take_lock(void);
int begin_call(const char *name, int needs_context, size_t bytes, Handle stream);
void end_call(const int *unused);
void report_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
int fault_status(void);
Handle current_context(void);
int current_device(void);
int context_device(Handle context);
Handle device_context(int device);
int compute_capability(int device);
int check_device(int device);

// Locks until the function returns, logs the call, and returns early on a missing context or an injected failure.
#define ENTER_WITH(needs_context, bytes, stream) \
    const int entry_status __attribute__((cleanup(end_call))) = begin_call(__func__, needs_context, bytes, stream); \
    if (entry_status) return entry_status
#define ENTER() ENTER_WITH(1, 0, 0)
#define TRY(call) \
    do { \
        int status = (call); \
        if (status) return status; \
    } while (0)

// handles.c: a handle is issued twice only on request, so a stale one is always noticed.
typedef enum { STREAM, EVENT, MODULE, FUNCTION, GRAPH } HandleKind;
Handle open_handle(HandleKind kind, void *object);
void *find_handle(HandleKind kind, Handle handle);
void close_handle(Handle handle);

// streams.c
typedef void (*Action)(void *argument);
typedef struct Capture Capture;
// Where the stream keeps the capture that it is in; NULL for a bad handle.
Capture **capture_of(Handle stream);
// The capture that any use of this stream would spoil: for the legacy stream, that of a blocking stream.
Capture *implicit_capture(Handle stream);
int check_stream(Handle stream);
// Queues action(argument) on a checked stream; the argument is freed once it has run.
void enqueue(Handle stream, Action action, void *argument);
void do_nothing(void *unused);
int finish_stream(Handle stream);
void finish_device(int device);
// Returns the end of the work that a stream has now, which `await_mark` runs the stream up to. The caller frees it.
void *new_mark(Handle stream);
void await_mark(void *mark);

// memory.c
typedef enum { PAGEABLE, DEVICE, PINNED, REGISTERED, MANAGED, VARIABLE } MemoryKind;
MemoryKind memory_kind(Address address);
// Where the bytes really lie, or NULL unless they are all inside one live allocation that the device may touch.
void *reach(Address address, size_t bytes, int device);
Window window_on(Address address);
void expose_variable(char *bytes, size_t size);
int has_room(int device, size_t size);
// For virtual memory: these two put a device's memory behind reserved addresses, and take it away.
int map_memory(Address address, size_t size, int device);
int unmap_memory(Address address);

// grids.c
void run_grid(Machine *machine, const Kernel *kernel, void *const *parameters, Geometry geometry, int device);

// graphs.c
void add_node(Capture *capture, Action action, void *argument);
int is_active(const Capture *capture);
int is_any_capture_active(void);
int capture_status(const Capture *capture);
int spoil(Capture *capture, int status);
// For calls that spoil captures unless the thread's mode is relaxed, and for those that do even then.
int check_unsafe_call(void);
int check_context_wide_call(int device);

// frameworks/queries.c
int get_other_attribute(int *value, int attribute);
