from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


cdef class Target:
    cdef readonly str name
    cdef int refuses  # the Obstacles that stop it from taking memory as it lies
    cdef bint may_copy  # whether it overrides `own_copy`; the shortest calls notice the asking
    cdef bint downloads  # from other makers' devices too, without being asked to
    cdef bint has_streams  # and an allocator, which work on its device arrays uses
    cdef bint has_graph_pools  # its allocator keeps what a CUDA graph has used out of other hands
    cdef bint copies_results  # on a device, by `copy_in`

    cpdef int check_dtype(self, DType dtype, str name) except -1
    cpdef DType stand_in_for(self, DType dtype, str name)
    cpdef str own_copy(self, Tensor tensor, str name)
    cpdef bint relocates(self, Tensor tensor, object like) except -1
    cpdef object wrap(self, Tensor tensor)
    cpdef object wrap_like(self, Tensor tensor, object like)
    cpdef object copy_in(self, Tensor tensor, object like)
    cpdef object empty_on_device(self, tuple shape, DType dtype, int device)
    cpdef tuple current_stream(self, int device)


cdef Target TENSORS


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
