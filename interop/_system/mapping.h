/* Maps the first `nbytes` of an open file into memory.
 *
 *   map_privately  maps it copy-on-write, or read-only, so that no write reaches the file
 *   map_shared     maps it so that writes do reach the file
 *   unmap          ends either kind of mapping
 *
 * The first two return NULL, with errno set, if they fail. */
#ifndef INTEROP_MAPPING_H
#define INTEROP_MAPPING_H

#include <errno.h>
#include <stddef.h>

#if defined(_WIN32)
#include <io.h>
#include <windows.h>

static inline void *map_privately(int descriptor, size_t nbytes, int writable) {
    const HANDLE file = (HANDLE)_get_osfhandle(descriptor);
    const HANDLE section = CreateFileMappingW(file, NULL, writable ? PAGE_WRITECOPY : PAGE_READONLY, 0, 0, NULL);
    void *address = section ? MapViewOfFile(section, writable ? FILE_MAP_COPY : FILE_MAP_READ, 0, 0, nbytes) : NULL;
    const DWORD failure = GetLastError();
    if (section) CloseHandle(section);
    if (!address) errno = failure == ERROR_COMMITMENT_LIMIT || failure == ERROR_NOT_ENOUGH_MEMORY ? ENOMEM : EIO;
    return address;
}

/* Always fails. Only shared memory segments need this, and those exist only on Linux. */
static inline void *map_shared(int descriptor, size_t nbytes) {
    (void)descriptor;
    (void)nbytes;
    errno = ENOSYS;
    return NULL;
}

static inline void unmap(void *address, size_t nbytes) {
    (void)nbytes;
    UnmapViewOfFile(address);
}
#else
#include <sys/mman.h>

#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif

/* Without MAP_NORESERVE, Linux would refuse a file larger than the machine's memory, as every page might be written. */
static inline void *map_privately(int descriptor, size_t nbytes, int writable) {
    const int access = writable ? PROT_READ | PROT_WRITE : PROT_READ;
    void *address = mmap(NULL, nbytes, access, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    return address == MAP_FAILED ? NULL : address;
}

static inline void *map_shared(int descriptor, size_t nbytes) {
    void *address = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return address == MAP_FAILED ? NULL : address;
}

static inline void unmap(void *address, size_t nbytes) { munmap(address, nbytes); }
#endif

#endif
