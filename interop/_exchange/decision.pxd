# The decision whether an array is shared or copied. decision.pyx documents each function.
cimport cython

from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._plan.work cimport Backend
from .interface cimport Reading, Target

# Two more values for a device, beside HOST and the CUDA ordinals.
cdef enum:
    SAME_DEVICE = -3  # wherever the array is, if the target has arrays there
    CURRENT_DEVICE = -4  # whichever GPU is current when the array is uploaded


cdef enum Action:
    KEEP  # return the array as it is, since it is the target's kind already
    SHARE  # give the target the array's memory
    COPY  # copy or cast it within its device
    DOWNLOAD  # copy it from a GPU to the host
    UPLOAD  # copy it to a GPU, from the host or from a GPU
    LOAD  # read a LazyArray from its file


@cython.final
cdef class Request:
    cdef Target target  # makes the results
    cdef int refused  # a mask of the Obstacles that call for a copy
    cdef object copy  # the user's argument: None, True or False
    cdef int device  # where the results go: SAME_DEVICE, HOST or a CUDA ordinal
    cdef bint names_gpu  # the user has given that ordinal
    cdef Backend uploader  # brings arrays to that GPU; or None
    cdef bint always_uploads  # copy even what is on that GPU already, so that all of it is on the uploader's stream
    cdef bint has_staged_sources  # the arrays are a loader's temporaries, whose stream is busy with later uploads
    cdef dict casts  # the result's dtype for each source dtype that changes, or None
    cdef dict scalar_casts  # the same for arrays of rank 0
    cdef bint allows_substitutes  # a dtype that the target lacks may be replaced, by `Target.substitute_dtype`
    cdef object like  # an array of the target's, whose devices and sharding the result takes; or None
    cdef bint is_dry_run  # the decision will only be explained, and not carried out


@cython.final
cdef class Decision:
    cdef Request request
    cdef object x  # the user's array
    cdef str name  # what errors call x
    cdef Action action
    # The view of x, or of the copy that reading it has made. It is None for KEEP, and in a dry run where reading would
    # copy. For LOAD, it has only the shape and the dtype of x.
    cdef Tensor source
    cdef DType dtype  # of the result; None for a KEEP that did not need to look
    cdef int device  # of the result: HOST, CURRENT_DEVICE or a CUDA ordinal
    cdef bint keeps_placement  # x is the target's kind of array, and the result takes its devices and sharding
    cdef str read_copy_reason  # why reading x has copied it, or None
    cdef int obstacles  # a mask of the refused Obstacles that the source has
    cdef str copy_reason  # why the target will copy what it is given, or None

    cdef object placed_like(self)
    cdef list reasons(self)


cdef Request new_request(Target target, object copy)
cdef int set_device(Request request, object device, object stream) except -1
cdef int follow_device_of(Request request, object other) except -1
cpdef object identity_of(Tensor tensor)
cdef Decision decide(object x, str name, Request request)
