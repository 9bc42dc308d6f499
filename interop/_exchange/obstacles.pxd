from .._array.tensor cimport Tensor


cdef enum Obstacle:  # to sharing memory as it lies
    FOREIGN_ORDER = 1 << 0
    NEGATIVE_STRIDES = 1 << 1
    NOT_DENSE = 1 << 2
    NOT_ROW_MAJOR = 1 << 3
    READ_ONLY = 1 << 4
    WRITABLE = 1 << 5
    MISALIGNED = 1 << 6
    NOT_ALIGNED_TO_64 = 1 << 7
    NOT_ALIGNED_FOR_XLA = 1 << 8  # to 64 bytes on the host, and to 16 on a GPU
    LOOSE_BOOLS = 1 << 9
    ON_DEVICE = 1 << 10
    ON_HOST = 1 << 11


cdef int obstacles_named(object names) except -1
cdef int find_obstacles(Tensor tensor, int refused) except -1
cdef list obstacle_reasons(int obstacles)
