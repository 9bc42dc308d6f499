# The memory of large host arrays, and the few freed blocks that are kept for reuse.
#
# Faulting in fresh pages costs more than the cast that fills them, and `malloc` returns large blocks to the system when
# they are freed. Only tensor.pyx has a Spares, which it guards with a critical section.
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memmove


cdef extern from "pages.h" nogil:
    void* map_pages(size_t nbytes)
    void unmap_pages(void* memory, size_t nbytes)
    void ask_for_huge_pages(void* address, size_t nbytes)
    void offer_pages_back(void* address, size_t nbytes)

cdef enum:
    MIN_BLOCK_BYTES = 128 * 1024  # `malloc` reuses anything smaller by itself
    HUGE_PAGE = 2 * 1024 * 1024
    MIN_BYTES_FOR_HUGE_PAGES = 2 * HUGE_PAGE
    MAX_SPARES = 8
    MAX_SPARE_BYTES = 256 * 1024 * 1024  # of all the spare blocks together
    MAX_WITHHELD_BYTES = 16 * 1024 * 1024  # Offering a smaller block back takes up to a quarter of the time to fill it.

cdef struct Block:  # the start of the allocated memory
    char* data  # the aligned room for elements, which follows
    int64_t capacity  # the size of that room
    bint is_reused  # It has held an earlier array, so writing to it faults in no pages.
    bint is_offered  # It is a spare one whose pages the system may take back.

cdef struct Spares:
    int count
    int64_t nbytes  # the sum of their capacities
    Block* blocks[MAX_SPARES]  # the oldest first


cdef inline Block* new_block(int64_t nbytes, size_t alignment) noexcept nogil:
    """Allocate a block, or return NULL.

    A large one is on huge pages, which are quicker to fault in. It is mapped anew, since memory that `malloc` has used
    before would stay on small ones.
    """
    cdef bint is_huge = nbytes >= MIN_BYTES_FOR_HUGE_PAGES
    if is_huge:
        alignment = HUGE_PAGE
    cdef size_t size = sizeof(Block) + alignment + <size_t>nbytes
    cdef Block* block = <Block*>(map_pages(size) if is_huge else malloc(size))
    if not block:
        return NULL
    block.data = <char*>(block + 1) + (-<uintptr_t>(block + 1) & (alignment - 1))
    block.capacity = nbytes
    block.is_reused = False
    if is_huge:
        ask_for_huge_pages(block.data, nbytes)
    return block


cdef inline void free_block(Block* block) noexcept nogil:
    if block.capacity >= MIN_BYTES_FOR_HUGE_PAGES:
        unmap_pages(block, sizeof(Block) + HUGE_PAGE + block.capacity)
    else:
        free(block)


cdef inline Block* remove_spare(Spares* spares, int index) noexcept nogil:
    cdef Block* block = spares.blocks[index]
    spares.count -= 1
    spares.nbytes -= block.capacity
    memmove(&spares.blocks[index], &spares.blocks[index + 1], (spares.count - index) * sizeof(Block*))
    return block


cdef inline Block* take_spare(Spares* spares, int64_t nbytes) noexcept nogil:
    """Return the newest spare block that holds `nbytes` and is at most a quarter larger, or NULL."""
    cdef int index
    for index in range(spares.count - 1, -1, -1):
        if 0 <= spares.blocks[index].capacity - nbytes <= nbytes // 4:
            return remove_spare(spares, index)
    return NULL


cdef inline void offer_back(Block* block) noexcept nogil:
    """Let the system take a spare block's huge pages. Marking small pages, and then writing to them again, is slow."""
    if block.capacity >= MIN_BYTES_FOR_HUGE_PAGES and not block.is_offered:
        offer_pages_back(block.data, block.capacity // HUGE_PAGE * HUGE_PAGE)
        block.is_offered = True


cdef inline void keep_spare(Spares* spares, Block* block) noexcept nogil:
    """Keep a block that is no longer used, and free the oldest ones to make room. One that is too large is freed.

    A loop takes the newest block again at once. So unless that is large, it is offered back only when another follows.
    """
    if block.capacity > MAX_SPARE_BYTES:
        free_block(block)
        return
    while spares.count == MAX_SPARES or spares.nbytes + block.capacity > MAX_SPARE_BYTES:
        free_block(remove_spare(spares, 0))
    block.is_reused, block.is_offered = True, False
    if spares.count:
        offer_back(spares.blocks[spares.count - 1])
    if block.capacity > MAX_WITHHELD_BYTES:
        offer_back(block)
    spares.blocks[spares.count] = block
    spares.count += 1
    spares.nbytes += block.capacity
