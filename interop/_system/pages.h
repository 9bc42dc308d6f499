/* Aligned memory and huge pages. */
#ifndef INTEROP_PAGES_H
#define INTEROP_PAGES_H

#include <stdlib.h>

#if defined(_WIN32)
#include <malloc.h>

static inline void *allocate_aligned(size_t alignment, size_t nbytes) { return _aligned_malloc(nbytes, alignment); }
static inline void free_aligned(void *memory) { _aligned_free(memory); }
#else
#include <sys/mman.h>

static inline void *allocate_aligned(size_t alignment, size_t nbytes) {
    void *memory;
    return posix_memalign(&memory, alignment, nbytes) ? NULL : memory;
}

static inline void free_aligned(void *memory) { free(memory); }
#endif

/* Only Linux gives them to any process that asks. */
#ifdef MADV_HUGEPAGE
#define ask_for_huge_pages(address, nbytes) madvise(address, nbytes, MADV_HUGEPAGE)
#else
#define ask_for_huge_pages(address, nbytes) ((void)(address), (void)(nbytes))
#endif

#endif
