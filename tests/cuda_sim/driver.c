// Start-up, devices, contexts, the call log and injected failures.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "sim.h"

enum { FIRST_CONTEXT = 0xC0, CONTEXT_STACK = 32 };

typedef struct {
    const char *name;
    size_t bytes;
    Handle stream;
    uint64_t thread;
} Call;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int initialized;  // 1, or -1 in a child forked after that
static int retained[DEVICE_COUNT];
static __thread Handle contexts[CONTEXT_STACK];
static __thread int context_depth;
static char fault[256];
static Call *calls;
static size_t call_count, call_capacity;
static int logging;
static long calls_before_failure = -1;
static int failure_code;
static const char *awaited_name;
static void (*on_awaited_call)(void);
int eager;
_Atomic int runs_python;

__attribute__((weak)) int PyGILState_Check(void);
__attribute__((weak)) void *PyEval_SaveThread(void), PyEval_RestoreThread(void *state);

int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int driver_version(void) { return setting("CUDA_SIM_DRIVER_VERSION", 13000); }
static void release(void) { pthread_mutex_unlock(&lock); }

// A caller may hold the GIL. It gives that up only if the holder of the lock cannot go on without it.
void take_lock(void) {
    while (RUNS_FRAMEWORKS && pthread_mutex_trylock(&lock)) {
        void *state = runs_python && PyGILState_Check() ? PyEval_SaveThread() : NULL;
        usleep(50);
        if (state) PyEval_RestoreThread(state);
    }
    if (!RUNS_FRAMEWORKS) pthread_mutex_lock(&lock);
}

static void release_in_child(void) {
    initialized = -abs(initialized);
    release();
}

__attribute__((constructor)) static void start(void) {
    eager = setting("CUDA_SIM_EAGER", 0);
    pthread_atfork(take_lock, release, release_in_child);
}

int begin_call(const char *name, int needs_context, size_t bytes, Handle stream) {
    if (awaited_name && !strcmp(name, awaited_name)) {
        awaited_name = NULL;
        on_awaited_call();
    }
    take_lock();
    if (logging) {
        if (call_count == call_capacity)
            calls = realloc(calls, (call_capacity = 2 * call_capacity + 64) * sizeof *calls);
        calls[call_count++] = (Call){name, bytes, stream, pthread_self()};
    }
    if (calls_before_failure >= 0 && calls_before_failure-- == 0) {
        if (failure_code) return failure_code;
        kill(getpid(), SIGINT);
    }
    if (initialized != 1) return NOT_INITIALIZED;
    return needs_context && current_device() < 0 ? INVALID_CONTEXT : SUCCESS;
}

void end_call(const int *unused) {
    (void)unused;
    release();
}

void report_fault(const char *format, ...) {
    if (fault[0]) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
}

int fault_status(void) { return fault[0] ? ILLEGAL_ADDRESS : SUCCESS; }
int compute_capability(int device) { return device == 0 ? setting("CUDA_SIM_ARCHITECTURE", 80) : 90; }
Handle device_context(int device) { return FIRST_CONTEXT + device; }
Handle current_context(void) { return context_depth ? contexts[context_depth - 1] : 0; }
int current_device(void) { return context_device(current_context()); }

// After the primary contexts come those of cuCtxCreate, one for each device.
int context_device(Handle context) {
    Handle device = context - FIRST_CONTEXT;
    if (device - DEVICE_COUNT < DEVICE_COUNT) return (int)(device - DEVICE_COUNT);
    return device < DEVICE_COUNT && retained[device] ? (int)device : -1;
}

int check_device(int device) { return device >= 0 && device < DEVICE_COUNT ? SUCCESS : INVALID_DEVICE; }

EXPORT int cuInit(unsigned flags) {
    if (setting("CUDA_SIM_NO_DEVICE", 0)) return NO_DEVICE;
    __sync_bool_compare_and_swap(&initialized, 0, 1);
    ENTER_WITH(0, 0, 0);
    return flags ? INVALID_VALUE : SUCCESS;
}

EXPORT int cuDriverGetVersion(int *version) {
    *version = driver_version();
    return SUCCESS;
}

EXPORT int cuDeviceGetCount(int *count) {
    ENTER_WITH(0, 0, 0);
    *count = DEVICE_COUNT;
    return SUCCESS;
}

EXPORT int cuDeviceGet(int *device, int ordinal) {
    ENTER_WITH(0, 0, 0);
    *device = ordinal;
    return check_device(ordinal);
}

EXPORT int cuDeviceGetName(char *name, int length, int device) {
    ENTER_WITH(0, 0, 0);
    snprintf(name, length, "Simulated sm_%d", compute_capability(device));
    return check_device(device);
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
    ENTER_WITH(0, 0, 0);
    TRY(check_device(device));
#if RUNS_FRAMEWORKS
    if (attribute != CAPABILITY_MAJOR && attribute != CAPABILITY_MINOR) return get_other_attribute(value, attribute);
#endif
    if (attribute != CAPABILITY_MAJOR && attribute != CAPABILITY_MINOR) return NOT_SUPPORTED;
    *value = attribute == CAPABILITY_MAJOR ? compute_capability(device) / 10 : compute_capability(device) % 10;
    return SUCCESS;
}

EXPORT int cuDevicePrimaryCtxRetain(Handle *context, int device) {
    ENTER_WITH(0, 0, 0);
    TRY(check_device(device));
    retained[device]++;
    *context = device_context(device);
    return SUCCESS;
}

EXPORT int cuDevicePrimaryCtxRelease(int device) {
    ENTER_WITH(0, 0, 0);
    TRY(check_device(device));
    if (!retained[device]) return INVALID_CONTEXT;
    retained[device]--;
    return SUCCESS;
}

EXPORT int cuCtxCreate(Handle *context, const void *parameters, unsigned flags, int device) {
    ENTER_WITH(0, 0, 0);
    TRY(check_device(device));
    if (parameters || flags || context_depth == CONTEXT_STACK) return NOT_SUPPORTED;
    contexts[context_depth++] = *context = device_context(device) + DEVICE_COUNT;
    return SUCCESS;
}

EXPORT int cuDeviceCanAccessPeer(int *can, int device, int peer) {
    ENTER_WITH(0, 0, 0);
    TRY(check_device(device));
    *can = device != peer;
    return check_device(peer);
}

EXPORT int cuCtxEnablePeerAccess(Handle peer, unsigned flags) {
    static int enabled[DEVICE_COUNT][DEVICE_COUNT];
    ENTER();
    if (flags || context_device(peer) < 0 || context_device(peer) == current_device()) return INVALID_VALUE;
    return enabled[current_device()][context_device(peer)]++ ? PEER_ACCESS_ALREADY_ENABLED : SUCCESS;
}

EXPORT int cuCtxPushCurrent(Handle context) {
    ENTER_WITH(0, 0, 0);
    if (context_device(context) < 0 || context_depth == CONTEXT_STACK) return INVALID_CONTEXT;
    contexts[context_depth++] = context;
    return SUCCESS;
}

EXPORT int cuCtxPopCurrent(Handle *context) {
    ENTER_WITH(0, 0, 0);
    if (!context_depth) return INVALID_CONTEXT;
    context_depth--;
    if (context) *context = contexts[context_depth];
    return SUCCESS;
}

EXPORT int cuCtxSetCurrent(Handle context) {
    ENTER_WITH(0, 0, 0);
    if (context && context_device(context) < 0) return INVALID_CONTEXT;
    if (context_depth) context_depth--;
    if (context) contexts[context_depth++] = context;
    return SUCCESS;
}

EXPORT int cuCtxGetCurrent(Handle *context) {
    ENTER_WITH(0, 0, 0);
    *context = current_context();
    return SUCCESS;
}

EXPORT int cuCtxGetDevice(int *device) {
    ENTER();
    *device = current_device();
    return SUCCESS;
}

static int not_supported(void) { return NOT_SUPPORTED; }

EXPORT int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
    (void)flags;
    // These names stand for a second signature from a later version on.
    const int is_second = (version >= 13000 && !strcmp(name, "cuCtxGetDevice")) ||
                          (version >= 13000 && !strcmp(name, "cuCtxSynchronize")) ||
                          (version >= 12050 && !strcmp(name, "cuStreamGetCtx"));
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s", name, is_second ? "_v2" : "");
    Dl_info self;
    dladdr((void *)start, &self);
    void *library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(library, symbol) ?: (void *)not_supported;
    dlclose(library);
    if (version > driver_version()) *function = NULL;
    if (found) *found = *function ? 0 : 2;
    return SUCCESS;
}

EXPORT int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags, int *found) {
    return version > driver_version() ? INVALID_VALUE : cuGetProcAddress_v2(name, function, version, flags, found);
}

// NVRTC asks a loaded driver for its private tables, to reach the compilation cache.
EXPORT int cuGetExportTable(const void **table, const void *identifier) {
    (void)identifier;
    *table = NULL;
    return NOT_SUPPORTED;
}

EXPORT int cuGetErrorString(int code, const char **text) {
    *text = code == ILLEGAL_ADDRESS && fault[0] ? fault : code == OUT_OF_MEMORY ? "out of memory" : "simulated error";
    return SUCCESS;
}

EXPORT void sim_set_eager(int value) { eager = value; }

EXPORT void sim_start_log(void) {
    call_count = 0;
    logging = 1;
}

EXPORT size_t sim_stop_log(Call **log) {
    logging = 0;
    *log = calls;
    return call_count;
}

EXPORT void sim_before_call(const char *name, void (*action)(void)) {
    on_awaited_call = action;
    awaited_name = name;
}

// A negative count cancels the failure. Code 0 is Ctrl-C, with the call made as usual.
EXPORT void sim_fail_after(long count, int code) {
    calls_before_failure = count;
    failure_code = code;
}

EXPORT const char *sim_take_fault(void) {
    static char taken[sizeof fault];
    memcpy(taken, fault, sizeof fault);
    fault[0] = 0;
    return taken;
}
