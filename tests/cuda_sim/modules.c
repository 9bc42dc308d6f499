// Loads the images that compiler.py makes, each a line about the real one and then the source, and launches them.
#include <dlfcn.h>
#include <stdio.h>

#include "sim.h"

typedef struct {
    int device;
    Kernel *kernel;
    Handle function;
} Module;

typedef struct {
    Kernel *kernel;
    unsigned blocks, threads;
    int device;
    void *parameters[PARAMETER_COUNT];
    _Alignas(16) char values[];
} Launch;

enum { PATH_BYTES = 4096, MAX_PARAMETER_BYTES = 4096 };

// Writes the path of the source's CPU build, and returns whether there is one.
static int (*build)(const char *source, char *path);
static int drops_launches;

EXPORT void sim_set_builder(int (*builder)(const char *, char *)) { build = builder; }
EXPORT void sim_drop_launches(int value) { drops_launches = value; }

EXPORT int cuModuleLoadData(Handle *handle, const char *image) {
    char form[8], path[PATH_BYTES];
    int architecture, length = 0;
    // Before the lock is taken, since the builder is Python.
    const int built =
        sscanf(image, "simulated %7[a-z]_%d%n", form, &architecture, &length) == 2 && build(image + length + 1, path);
    ENTER();
    void *library = built ? dlopen(path, RTLD_NOW) : NULL;
    if (!library) return INVALID_IMAGE;
    const int wanted = compute_capability(current_device());
    TRY(setting("CUDA_SIM_REFUSE_IMAGES", SUCCESS));
    if (strcmp(form, "sm") ? architecture > wanted : architecture != wanted) return NO_BINARY_FOR_GPU;
    Module *module = malloc(sizeof *module);
    *module = (Module){current_device(), dlsym(library, "sim_kernel"), 0};
    *handle = open_handle(MODULE, module);
    return SUCCESS;
}

EXPORT int cuModuleGetFunction(Handle *handle, Handle module_handle, const char *name) {
    ENTER();
    Module *module = find_handle(MODULE, module_handle);
    if (!module) return INVALID_HANDLE;
    if (strcmp(name, "run")) return NOT_FOUND;
    *handle = module->function = open_handle(FUNCTION, module);
    return SUCCESS;
}

EXPORT int cuModuleUnload(Handle handle) {
    ENTER();
    Module *module = find_handle(MODULE, handle);
    if (!module || module->device != current_device()) return INVALID_HANDLE;
    if (module->function) close_handle(module->function);
    close_handle(handle);
    free(module);
    return SUCCESS;
}

static void run_launch(void *argument) {
    Launch *launch = argument;
    run_grid(launch->kernel, launch->parameters, launch->blocks, launch->threads, launch->device);
}

static size_t padded(size_t bytes) { return (bytes + 15) / 16 * 16; }

EXPORT int cuLaunchKernel(Handle handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void **parameters,
                          void **extra) {
    ENTER_WITH(1, 0, stream);
    TRY(check_stream(stream));
    const Module *module = find_handle(FUNCTION, handle);
    if (!module || module->device != current_device()) return INVALID_HANDLE;
    if (!grid_x || grid_x > INT32_MAX || !block_x || block_x > 1024) return INVALID_VALUE;
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes || extra) return NOT_SUPPORTED;
    const size_t *sizes = module->kernel->parameter_sizes;
    size_t total = 0;
    for (int index = 0; index < PARAMETER_COUNT; index++) total += padded(sizes[index]);
    if (total > MAX_PARAMETER_BYTES) return INVALID_VALUE;
    if (drops_launches) return SUCCESS;
    Launch *launch = malloc(sizeof *launch + total);
    *launch = (Launch){module->kernel, grid_x, block_x, current_device(), {0}};
    for (size_t index = 0, offset = 0; index < PARAMETER_COUNT; offset += padded(sizes[index++]))
        launch->parameters[index] = memcpy(launch->values + offset, parameters[index], sizes[index]);
    enqueue(stream, run_launch, launch);
    return SUCCESS;
}
