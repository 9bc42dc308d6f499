// Loads modules and launches their kernels.
//
// An image is PTX, or what compiler.py makes: a line about the real image, and then its PTX or its source. Machine code
// cannot be run, so a framework's precompiled kernels take their place in the stream and compute nothing.
#include <dlfcn.h>
#include <stdio.h>

#include "sim.h"

typedef struct Function {
    struct Function *older;
    Handle handle;
    int device;
    Machine *machine;
    const Kernel *kernel;  // NULL for machine code
} Function;

typedef struct {
    int device;
    void *library;  // NULL for machine code
    Function *newest;
} Module;

typedef struct {
    Function function;
    Geometry geometry;
    _Alignas(PARAMETER_ALIGNMENT) char values[];
} Launch;

enum { PATH_BYTES = 4096, MAX_PARAMETER_BYTES = 4096 };

// Writes the path of the text's CPU build, and returns whether there is one.
static int (*build)(const char *text, char *path);
static int drops_launches;

EXPORT void sim_set_builder(int (*builder)(const char *, char *)) { build = builder; }
EXPORT void sim_drop_launches(int value) { drops_launches = value; }

static int is_ptx(const char *image) { return !strncmp(image, "//", 2); }

EXPORT int cuModuleLoadData(Handle *handle, const char *image) {
    char form[8] = "", path[PATH_BYTES];
    int architecture = 0, length = -1;
    const int is_wrapped = sscanf(image, "simulated %7[a-z]_%d%n", form, &architecture, &length) == 2;
    const int is_text = is_wrapped || is_ptx(image);
    const int built = is_text && build(image + length + 1, path);  // before the lock is taken, since that runs Python
    ENTER();
    void *library = built ? dlopen(path, RTLD_NOW) : NULL;
    if (is_text ? !library : !RUNS_FRAMEWORKS) return INVALID_IMAGE;
    const int wanted = compute_capability(current_device());
    TRY(setting("CUDA_SIM_REFUSE_IMAGES", SUCCESS));
    if (strcmp(form, "sm") ? architecture > wanted : architecture != wanted) return NO_BINARY_FOR_GPU;
    Module *module = malloc(sizeof *module);
    *module = (Module){current_device(), library, NULL};
    *handle = open_handle(MODULE, module);
    return SUCCESS;
}

EXPORT int cuModuleGetFunction(Handle *handle, Handle module_handle, const char *name) {
    ENTER();
    Module *module = find_handle(MODULE, module_handle);
    if (!module) return INVALID_HANDLE;
    const Kernel *kernel = module->library ? dlsym(module->library, "sim_kernels") : NULL;
    while (kernel && kernel->name && strcmp(kernel->name, name)) kernel++;
    if (kernel && !kernel->name) return NOT_FOUND;
    Function *function = malloc(sizeof *function);
    *handle = open_handle(FUNCTION, function);
    *function = (Function){module->newest, *handle, module->device, NULL, kernel};
    if (kernel) function->machine = dlsym(module->library, "sim_machine");
    module->newest = function;
    return SUCCESS;
}

EXPORT int cuModuleGetGlobal(Address *address, size_t *size, Handle module_handle, const char *name) {
    ENTER();
    const Module *module = find_handle(MODULE, module_handle);
    if (!module) return INVALID_HANDLE;
    const Variable *variable = module->library ? dlsym(module->library, "sim_variables") : NULL;
    while (variable && variable->name && strcmp(variable->name, name)) variable++;
    if (!variable || !variable->name) return NOT_FOUND;
    expose_variable(variable->bytes, variable->size);
    if (address) *address = (Address)variable->bytes;
    if (size) *size = variable->size;
    return SUCCESS;
}

EXPORT int cuModuleUnload(Handle handle) {
    ENTER();
    Module *module = find_handle(MODULE, handle);
    if (!module || module->device != current_device()) return INVALID_HANDLE;
    for (Function *function = module->newest, *older; function; function = older) {
        older = function->older;
        close_handle(function->handle);
        free(function);
    }
    close_handle(handle);
    free(module);
    return SUCCESS;
}

static size_t padded(size_t bytes) { return (bytes + PARAMETER_ALIGNMENT - 1) & -PARAMETER_ALIGNMENT; }

static void run_launch(void *argument) {
    Launch *launch = argument;
    const Kernel *kernel = launch->function.kernel;
    void *parameters[MAX_PARAMETERS] = {launch->values};
    for (int index = 1; kernel->parameter_sizes[index]; index++)
        parameters[index] = (char *)parameters[index - 1] + padded(kernel->parameter_sizes[index - 1]);
    run_grid(launch->function.machine, kernel, parameters, launch->geometry, launch->function.device);
}

EXPORT int cuLaunchKernel(Handle handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void **parameters,
                          void **extra) {
    ENTER_WITH(1, 0, stream);
    TRY(check_stream(stream));
    const Function *function = find_handle(FUNCTION, handle);
    if (!function || function->device != current_device()) return INVALID_HANDLE;
    if (!function->kernel) return enqueue(stream, do_nothing, NULL), SUCCESS;
    const uint64_t blocks = (uint64_t)grid_x * grid_y * grid_z, threads = (uint64_t)block_x * block_y * block_z;
    if (!blocks || blocks > INT32_MAX || !threads || threads > 1024) return INVALID_VALUE;
    if (shared_bytes || extra) return NOT_SUPPORTED;
    const size_t *sizes = function->kernel->parameter_sizes;
    size_t total = 0;
    for (int index = 0; sizes[index]; index++) total += padded(sizes[index]);
    if (total > MAX_PARAMETER_BYTES) return INVALID_VALUE;
    if (drops_launches) return SUCCESS;
    Launch *launch = malloc(sizeof *launch + total);
    *launch = (Launch){*function, {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}}};
    for (size_t index = 0, offset = 0; sizes[index]; offset += padded(sizes[index++]))
        memcpy(launch->values + offset, parameters[index], sizes[index]);
    enqueue(stream, run_launch, launch);
    return SUCCESS;
}
