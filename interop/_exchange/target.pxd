# The interface for making a library's arrays. target.pyx documents each method and function.
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


# The properties of memory that may stop a library from sharing it. Each is one bit of a mask.
cdef enum Obstacle:
    FOREIGN_ORDER = 1 << 0  # its bytes are not in native order
    NEGATIVE_STRIDES = 1 << 1
    NOT_DENSE = 1 << 2  # it has gaps or repeats, in whatever order its axes are taken
    NOT_ROW_MAJOR = 1 << 3
    READ_ONLY = 1 << 4
    WRITABLE = 1 << 5  # through this array or another, for a library that takes its arrays to be constant
    MISALIGNED = 1 << 6  # its address or a stride is not a multiple of the item size
    NOT_ALIGNED_TO_64 = 1 << 7
    NOT_ALIGNED_FOR_XLA = 1 << 8  # to 64 bytes on the host, and to 16 on a GPU
    NONCANONICAL_BOOLS = 1 << 9  # it holds bools whose bytes are neither 0 nor 1
    ON_DEVICE = 1 << 10
    ON_HOST = 1 << 11


cdef int find_obstacles(Tensor tensor, int refused) except -1
cdef list obstacle_reasons(int obstacles)


cdef class Target:
    cdef readonly str name  # what messages call the library
    cdef int refuses  # a mask of the Obstacles that stop it from taking memory as it lies
    cdef bint may_copy  # it overrides `copy_reason`. Testing this spares the shortest calls a call of that method.
    cdef bint downloads  # it takes arrays from devices that are not CUDA's, without being asked to download them
    cdef bint has_streams  # it has a current stream and an allocator, which work on its device arrays uses
    cdef bint has_graph_pools  # its allocator does not hand out memory that a CUDA graph has used
    cdef bint copies_results  # it overrides `copy_in`, to copy results on a device into memory of its own

    cpdef int check_dtype(self, DType dtype, str name) except -1
    cpdef DType substitute_dtype(self, DType dtype, str name)
    cpdef str copy_reason(self, Tensor tensor, str name)
    cpdef bint needs_row_major(self, Tensor tensor) except -1
    cpdef bint places_arrays(self, object like) except -1
    cpdef bint is_placed_like(self, object x, object like) except -1
    cpdef bint relocates(self, Tensor tensor, object like) except -1
    cpdef object wrap(self, Tensor tensor)
    cpdef object wrap_like(self, Tensor tensor, object like)
    cpdef object copy_in(self, Tensor tensor, object like)
    cpdef object default_device(self)
    cpdef object empty_on_device(self, tuple shape, DType dtype, int device)
    cpdef tuple current_stream(self, int device)


cdef Target TENSORS  # the Target whose arrays are our own Tensors
