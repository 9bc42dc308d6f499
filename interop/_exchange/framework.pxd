from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


cdef enum Obstacle:  # to sharing memory as it lies
    FOREIGN_ORDER = 1
    NEGATIVE_STRIDES = 2
    NOT_DENSE = 4
    READ_ONLY = 8
    MISALIGNED = 16
    NOT_ALIGNED_TO_64 = 32
    ON_DEVICE = 64
    ON_HOST = 128


cdef class Framework:
    cdef readonly str name
    cdef int refuses
    cdef bint has_views

    cpdef bint claims(self, object cls) except -1
    cpdef bint holds(self, object x, str name) except -1
    cpdef Tensor read(self, object x, str name, bint describe_only)
    cpdef int check_dtype(self, DType dtype) except -1
    cpdef object wrap(self, Tensor tensor)
    cpdef int mark_written(self, object x) except -1


cpdef Framework framework_named(str name)
cpdef Framework framework_of(object x)
cdef Tensor describe_array(object x, str name)
cdef Tensor view_array(object x, str name)
cpdef Tensor read_array(object x, str name)
cdef Tensor read_as(Framework framework, object x, str name)
cdef int find_obstacles(Tensor tensor, int refused) noexcept
cdef tuple obstacle_reasons(int obstacles)
cpdef Tensor read_dlpack(object x, str name, bint readonly=*, object keep=*)
cdef Tensor adopt(Tensor raw, object producer_stream)
cpdef object cuda_backend()
