"""Maps a file into memory. Python's own mmap would keep a descriptor open, and reserve memory for every page."""
cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.errno cimport ENOMEM, errno

import os


cdef extern from "mapping.h" nogil:
    void* map_privately(int descriptor, size_t nbytes, bint writable)
    void* map_shared(int descriptor, size_t nbytes)
    void unmap(void* address, size_t nbytes)


@cython.final
cdef class MappedFile:
    """The first `nbytes` of an open file, as a buffer that may be written without changing the file.

    Where the system insists on reserving memory for such writes, and has too little, the buffer is read-only instead.
    With `shared`, writes do change the file.
    """

    cdef void* address  # NULL if the mapping has failed
    cdef size_t nbytes
    cdef bint readonly

    def __cinit__(self, file, size_t nbytes, *, bint shared=False):
        cdef int descriptor = file.fileno(), failure
        self.nbytes = nbytes
        if shared:
            self.address = map_shared(descriptor, nbytes)
        else:
            self.address = map_privately(descriptor, nbytes, writable=True)
            if not self.address and errno == ENOMEM:
                self.address = map_privately(descriptor, nbytes, writable=False)
                self.readonly = True
        if not self.address:
            failure = errno
            raise OSError(failure, f"cannot map the file: {os.strerror(failure)}", file.name)

    def __dealloc__(self):
        if self.address:
            unmap(self.address, self.nbytes)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.address, self.nbytes, self.readonly, flags)
