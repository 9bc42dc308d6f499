/* Aligned memory, huge pages, and pages that the system may take back.
 *
 *   allocate_aligned  returns `nbytes` at a multiple of `alignment`, which is a power of two; or NULL if it fails
 *   free_aligned      frees such memory
 *   map_pages         returns `nbytes` of fresh pages, which are no part of malloc's heap; or NULL if it fails
 *   unmap_pages       frees those
 */
#ifndef INTEROP_PAGES_H
#define INTEROP_PAGES_H

#include <stdlib.h>

#if defined(_WIN32)
#include <malloc.h>

static inline void *allocate_aligned(size_t alignment, size_t nbytes) { return _aligned_malloc(nbytes, alignment); }
static inline void free_aligned(void *memory) { _aligned_free(memory); }

/* Windows' malloc takes large blocks straight from the system. */
#define map_pages(nbytes) malloc(nbytes)
#define unmap_pages(memory, nbytes) free(memory)
#else
#include <sys/mman.h>

static inline void *allocate_aligned(size_t alignment, size_t nbytes) {
    void *memory;
    return posix_memalign(&memory, alignment, nbytes) ? NULL : memory;
}

static inline void free_aligned(void *memory) { free(memory); }

static inline void *map_pages(size_t nbytes) {
    void *memory = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

#define unmap_pages(memory, nbytes) munmap(memory, nbytes)
#endif

/* Asks for huge pages under a range of memory. Only Linux gives them to any process, so elsewhere it does nothing. */
#ifdef MADV_HUGEPAGE
#define ask_for_huge_pages(address, nbytes) madvise(address, nbytes, MADV_HUGEPAGE)
#else
#define ask_for_huge_pages(address, nbytes) ((void)(address), (void)(nbytes))
#endif

/* Lets the system take back whole pages when it is short of memory. Until a page is next written, it may turn to zeros.
 * Windows has no such advice for memory from malloc, and can only page it out. */
#ifdef MADV_FREE
#define offer_pages_back(address, nbytes) madvise(address, nbytes, MADV_FREE)
#else
#define offer_pages_back(address, nbytes) ((void)(address), (void)(nbytes))
#endif

#endif
