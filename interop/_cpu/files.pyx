"""Brings a file's bytes into memory, by reading them on the thread pool or by mapping them.

Unlike a mapping, a read cannot crash if the file shrinks. Python's own mmap would keep a descriptor open, and reserve
memory for every page.
"""
cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.errno cimport ENOMEM, errno
from libc.stdint cimport int64_t
from libc.string cimport memset

from .._array.tensor cimport Tensor, check_on_host
from .._kernels.declarations cimport Tile
from .._plan.work cimport divide_up
from .engine cimport KEEP_GIL_BELOW, run_in_pool
from .runtime cimport active_isa, thread_count

import os


cdef extern from "reading.h" nogil:
    enum:
        END_OF_FILE

    int read_at(int descriptor, char* to, size_t nbytes, int64_t offset)

cdef extern from * nogil:
    void store_relaxed "__atomic_store_n"(int* place, int value, int order)
    int RELAXED "__ATOMIC_RELAXED"

cdef enum:
    MIN_TASK_BYTES = 128 << 10
    MAX_TASK_BYTES = 2 << 20
    TASKS_PER_THREAD = 4
    BYTES_FOR_A_CALL = 8192  # copying this many bytes takes as long as a system call
    PAGE_BYTES = 4096  # The system reads whole pages, so skipping a smaller gap would spare the disk nothing.
    STRETCH_BYTES = 256 << 10  # of several rows with their gaps, which the second-level cache holds

cdef struct Rectangle:  # what all the tasks share
    int descriptor
    int64_t offset  # of the first row in the file
    int64_t pitch  # bytes between the rows in the file
    char* out
    int64_t out_pitch  # bytes between the output's rows
    int64_t rows
    int64_t row_bytes
    int64_t read_bytes  # of one read; a longer row takes several
    int64_t reads_in_row
    int64_t reads_in_task
    int64_t rows_in_read  # where they are read with the gaps between them
    int* failure  # where a task leaves an errno, or END_OF_FILE


def read_rows(Tensor out not None, int descriptor, int64_t offset, int64_t pitch):
    """Fill the matrix `out` from an open file, in which its rows start at `offset` and lie `pitch` bytes apart.

    `out` has dense rows and is not empty. A file that is too short is an EOFError.
    """
    check_on_host(out, "reading a file")
    cdef int failure = 0
    cdef Rectangle work
    work.descriptor = descriptor
    work.offset = offset
    work.pitch = pitch
    work.failure = &failure
    work.out, work.out_pitch = out.data, out.axes.strides[0]
    work.rows = out.axes.shape[0]
    work.row_bytes = out.axes.shape[1] * out.dtype.itemsize
    if pitch == work.row_bytes == work.out_pitch:  # The rows have no gaps, so they are one long row.
        work.rows, work.row_bytes = 1, work.rows * work.row_bytes
    cdef int64_t share = work.rows * work.row_bytes // (TASKS_PER_THREAD * thread_count())
    cdef int64_t task_bytes = min(max(share, <int64_t>MIN_TASK_BYTES), <int64_t>MAX_TASK_BYTES)
    work.read_bytes = min(work.row_bytes, task_bytes)
    work.reads_in_row = divide_up(work.row_bytes, work.read_bytes)
    work.reads_in_task = divide_up(task_bytes, work.read_bytes + BYTES_FOR_A_CALL)
    work.rows_in_read = STRETCH_BYTES // max(pitch, work.row_bytes)
    # However few the bytes, the disk may take long, so the GIL is let go.
    if work.rows > 1 and work.row_bytes <= BYTES_FOR_A_CALL and 0 <= pitch <= work.row_bytes + PAGE_BYTES:
        run_in_pool(read_stretch, &work, divide_up(work.rows, work.rows_in_read), KEEP_GIL_BELOW)
    else:
        run_in_pool(read_part, &work, divide_up(work.rows * work.reads_in_row, work.reads_in_task), KEEP_GIL_BELOW)
    if failure == END_OF_FILE:
        raise EOFError
    if failure:
        raise OSError(failure, os.strerror(failure))


cdef void read_stretch(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run one task, which reads some close rows in one call, gaps and all, and copies them out of its scratch."""
    cdef const Rectangle* work = <const Rectangle*>context
    cdef int64_t first = task * work.rows_in_read
    cdef Tile tile
    memset(&tile, 0, sizeof(tile))
    tile.dst, tile.dst_row = work.out + first * work.out_pitch, work.out_pitch
    tile.src, tile.src_row = scratch, work.pitch
    tile.rows, tile.cols = min(work.rows_in_read, work.rows - first), work.row_bytes
    tile.itemsize = tile.dst_col = tile.src_col = 1
    cdef int failure = read_at(
        work.descriptor, scratch, (tile.rows - 1) * work.pitch + work.row_bytes, work.offset + first * work.pitch
    )
    if failure:
        store_relaxed(work.failure, failure, RELAXED)
    else:
        active_isa.copy_elements(&tile)


cdef void read_part(const void* context, int64_t task, char* _scratch) noexcept nogil:
    """Run one task, which makes consecutive reads and stops at the first that fails."""
    cdef const Rectangle* work = <const Rectangle*>context
    cdef int64_t end = min((task + 1) * work.reads_in_task, work.rows * work.reads_in_row)
    cdef int64_t index, row, start
    cdef int failure
    for index in range(task * work.reads_in_task, end):
        row = index // work.reads_in_row
        start = index % work.reads_in_row * work.read_bytes
        failure = read_at(
            work.descriptor, work.out + row * work.out_pitch + start, min(work.read_bytes, work.row_bytes - start),
            work.offset + row * work.pitch + start,
        )
        if failure:
            store_relaxed(work.failure, failure, RELAXED)
            return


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
