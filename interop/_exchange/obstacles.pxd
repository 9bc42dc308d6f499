from .._array.tensor cimport Tensor


cdef enum Obstacle:  # to sharing memory as it lies
    FOREIGN_ORDER = 1
    NEGATIVE_STRIDES = 2
    NOT_DENSE = 4
    READ_ONLY = 8
    MISALIGNED = 16
    ON_DEVICE = 32
    ON_HOST = 64
    NOT_ALIGNED_TO_64 = 128  # on the host
    NOT_ALIGNED_TO_16 = 256  # on a device
    NOT_ROW_MAJOR = 512
    NARROWLY_ALIGNED = NOT_ALIGNED_TO_64 | NOT_ALIGNED_TO_16


cdef int find_obstacles(Tensor tensor, int refused) noexcept
cdef tuple obstacle_reasons(int obstacles)
