// Takes a real cubin, and launches the CPU build of the kernel with the same name.
#include <elf.h>

#include "sim.h"

typedef struct {
    int device;
    char *image;
} Module;

typedef struct {
    const Module *module;
    const Kernel *kernel;
} Function;

typedef struct {
    const Kernel *kernel;
    unsigned blocks, threads;
    int device;
    _Alignas(16) char parameters[];
} Launch;

static const Elf64_Shdr *sections_of(const char *image) {
    return (Elf64_Shdr *)(image + ((Elf64_Ehdr *)image)->e_shoff);
}

static size_t image_size(const char *image) {
    const Elf64_Ehdr *header = (Elf64_Ehdr *)image;
    return header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
}

// The flags hold it in their first byte up to ELF ABI 7, and in the second from 8 on.
static int image_architecture(const Elf64_Ehdr *header) {
    return header->e_flags >> (header->e_ident[EI_ABIVERSION] < 8 ? 0 : 8) & 0xFF;
}

static const Elf64_Sym *find_symbol(const char *image, const char *name) {
    const Elf64_Shdr *sections = sections_of(image);
    for (const Elf64_Shdr *table = sections; table < sections + ((Elf64_Ehdr *)image)->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (Elf64_Sym *)(image + table->sh_offset);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
            if (!strcmp(image + sections[table->sh_link].sh_offset + symbols[i].st_name, name)) return &symbols[i];
    }
    return NULL;
}

EXPORT int cuModuleLoadData(Handle *handle, const char *image) {
    ENTER();
    if (memcmp(image, ELFMAG, SELFMAG) || ((Elf64_Ehdr *)image)->e_machine != EM_CUDA) return INVALID_IMAGE;
    if (image_architecture((Elf64_Ehdr *)image) != compute_capability(current_device())) return NO_BINARY_FOR_GPU;
    Module *module = malloc(sizeof *module);
    *module = (Module){current_device(), memcpy(malloc(image_size(image)), image, image_size(image))};
    *handle = open_handle(MODULE, module);
    return SUCCESS;
}

EXPORT int cuModuleGetFunction(Handle *handle, Handle module_handle, const char *name) {
    ENTER();
    const Module *module = find_handle(MODULE, module_handle);
    if (!module) return INVALID_HANDLE;
    if (!find_symbol(module->image, name) || !find_kernel(name)) return NOT_FOUND;
    Function *function = malloc(sizeof *function);
    *function = (Function){module, find_kernel(name)};
    *handle = open_handle(FUNCTION, function);
    return SUCCESS;
}

static void run_launch(void *argument) {
    Launch *launch = argument;
    run_grid(launch->kernel, launch->parameters, launch->blocks, launch->threads, launch->device);
}

EXPORT int cuLaunchKernel(Handle handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void **parameters,
                          void **extra) {
    ENTER_WITH(1, 0, stream);
    TRY(check_stream(stream));
    const Function *function = find_handle(FUNCTION, handle);
    if (!function || function->module->device != current_device()) return INVALID_HANDLE;
    if (!grid_x || grid_x > INT32_MAX || !block_x || block_x > 1024) return INVALID_VALUE;
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes || extra) return NOT_SUPPORTED;
    Launch *launch = malloc(sizeof *launch + function->kernel->parameter_size);
    *launch = (Launch){function->kernel, grid_x, block_x, current_device()};
    memcpy(launch->parameters, parameters[0], function->kernel->parameter_size);
    // A build for one cast ignores the cast that starts the parameters and uses the constant in its cubin.
    const char *image = function->module->image;
    const Elf64_Sym *fixed = find_symbol(image, "fixed_cast");
    if (fixed) {
        const char *section = image + sections_of(image)[fixed->st_shndx].sh_offset;
        memcpy(launch->parameters, section + fixed->st_value, fixed->st_size);
    }
    enqueue(stream, run_launch, launch);
    return SUCCESS;
}
