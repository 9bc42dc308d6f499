# Copies dense runs of bytes that differ in length into rows of one length, and fills the rest of each row.
#
# The strided engine would need two jobs for each row, and planning one takes longer than copying a row of tokens.
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcmp, memcpy, memmove, memset

from .._kernels.declarations cimport CACHE_LINE
from .engine cimport run_in_pool


cdef enum:
    PATTERN_BYTES = 64  # a multiple of every item size
    ROW_TASK_BYTES = 256 * 1024
    PIECE_BYTES = 2048  # Above this, glibc copies with `rep movsb`.
    PAGE_BYTES = 4096

# The value that margins are filled with, repeated.
cdef struct Pattern:
    char bytes[PATTERN_BYTES]
    bint is_one_byte  # all the bytes are the same

cdef struct Rows:
    char* out  # the first row, which the others follow without gaps
    int64_t count  # of the rows
    int64_t row_bytes
    char** addresses  # where each run starts
    const int64_t* lengths  # how many steps each run has
    int64_t step_bytes
    bint at_end  # each run ends its row. Otherwise it starts it.
    Pattern filler
    int64_t rows_per_task  # set by `copy_rows`


cdef inline void set_pattern(Pattern* pattern, const char* value, int64_t itemsize) noexcept nogil:
    """Make `pattern` repeat one element, whose size is a power of two."""
    cdef int index
    for index in range(<int>PATTERN_BYTES):
        pattern.bytes[index] = value[index & (itemsize - 1)]
    pattern.is_one_byte = memcmp(value, value + 1, itemsize - 1) == 0


cdef inline char* fill_margin(const Rows* rows, int64_t row) noexcept nogil:
    """Fill the part of a row that its run leaves, and return where the run belongs."""
    cdef char* start = rows.out + row * rows.row_bytes
    cdef int64_t used = rows.lengths[row] * rows.step_bytes, left = rows.row_bytes - used
    cdef char* margin = start if rows.at_end else start + used
    cdef char* run = start + left if rows.at_end else start
    if not left:
        return run
    if rows.filler.is_one_byte:
        memset(margin, rows.filler.bytes[0], left)
        return run
    while left > PATTERN_BYTES:
        memcpy(margin, rows.filler.bytes, PATTERN_BYTES)
        margin += PATTERN_BYTES
        left -= PATTERN_BYTES
    memcpy(margin, rows.filler.bytes, left)
    return run


cdef inline void copy_run(char* dst, const char* src, int64_t nbytes) noexcept nogil:
    """Copy bytes as `memcpy` does.

    On Zen 3, `rep movsb` is nine times slower if the source lies just below the destination within its page.
    """
    cdef int64_t done = 0
    if nbytes == 8:  # A row of one label or one score is common, and a copy of a known size needs no call.
        memcpy(dst, src, 8)
    elif 0 < (<uintptr_t>dst - <uintptr_t>src) % PAGE_BYTES < CACHE_LINE:
        while done < nbytes:  # GCC would turn a `memcpy` of a bounded size into `rep movs` too.
            memmove(dst + done, src + done, min(nbytes - done, <int64_t>PIECE_BYTES))
            done += PIECE_BYTES
    elif nbytes:
        memcpy(dst, src, nbytes)


cdef inline void copy_some_rows(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Write the rows of one task. The context is the Rows."""
    cdef const Rows* rows = <const Rows*>context
    cdef int64_t row
    for row in range(task * rows.rows_per_task, min((task + 1) * rows.rows_per_task, rows.count)):
        copy_run(fill_margin(rows, row), rows.addresses[row], rows.lengths[row] * rows.step_bytes)


cdef inline int copy_rows(Rows* rows) except -1:
    """Write all the rows, which are not empty, on the thread pool."""
    rows.rows_per_task = ROW_TASK_BYTES // rows.row_bytes + 1
    cdef int64_t tasks = (rows.count - 1) // rows.rows_per_task + 1
    return run_in_pool(copy_some_rows, rows, tasks, rows.count * rows.row_bytes // sizeof(int64_t))
