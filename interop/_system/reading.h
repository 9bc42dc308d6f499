/* Reads at a position of a file, from any number of threads at once. */
#ifndef INTEROP_READING_H
#define INTEROP_READING_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

enum { END_OF_FILE = -1 };

#if defined(_WIN32)
#include <io.h>
#include <windows.h>

/* Stands in for pread: returns the number of bytes read, 0 at the end of the file, or -1 with errno set. */
static inline int64_t read_some(int descriptor, char *to, size_t nbytes, int64_t offset) {
    OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD count = 0;
    if (ReadFile((HANDLE)_get_osfhandle(descriptor), to, (DWORD)nbytes, &count, &place)) return count;
    errno = EIO;
    return GetLastError() == ERROR_HANDLE_EOF ? 0 : -1;
}
#else
#include <unistd.h>
#define read_some pread
#endif

/* Reads all of `nbytes`, which is below 2 GiB. Returns 0, END_OF_FILE or an errno. */
static inline int read_at(int descriptor, char *to, size_t nbytes, int64_t offset) {
    while (nbytes) {
        const int64_t count = read_some(descriptor, to, nbytes, offset);
        if (count == 0) return END_OF_FILE;
        if (count < 0) {
            if (errno == EINTR) continue;
            return errno;
        }
        to += count;
        offset += count;
        nbytes -= (size_t)count;
    }
    return 0;
}

#endif
