cimport cython

from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._plan.backend cimport Backend
from .reader cimport Reading
from .target cimport Target


cdef enum:  # beside HOST and the CUDA ordinals
    STAYS = -3  # where it is, if the target has arrays there
    CURRENT_DEVICE = -4


cdef enum Action:
    KEEP  # the array is the target's already, and is returned as it is
    SHARE  # the target is given its memory
    COPY  # within its device, which is also how it is cast
    DOWNLOAD
    UPLOAD  # to a GPU, from the host or from a GPU
    LOAD  # a LazyArray, from its file


@cython.final
cdef class Request:
    cdef Target target
    cdef int refused  # the Obstacles that call for a copy
    cdef object copy  # None, True or False
    cdef int device  # STAYS, HOST or a CUDA ordinal
    cdef Backend uploader  # to that ordinal
    cdef bint always_uploads  # even what is on that device, so that all of it is on the uploader's stream
    cdef bint has_staged_sources  # they are a loader's temporaries, whose stream is busy with later uploads
    cdef dict casts  # from dtype to dtype, or None
    cdef dict scalar_casts  # the same for arrays of rank 0
    cdef bint takes_stand_ins  # for dtypes that the target lacks
    cdef object like  # an array of the target's, whose placement the result takes; or None
    cdef bint is_dry_run  # the decision will only be explained


@cython.final
cdef class Decision:
    cdef Request request
    cdef object x
    cdef str name  # of x, in errors
    cdef Action action
    cdef Tensor source  # None for KEEP, and in a dry run where reading would copy. For LOAD, it only describes x.
    cdef DType dtype  # of the result; None for a KEEP that did not need to look
    cdef int device  # of the result
    cdef bint keeps_placement  # of x, which is the target's kind of array
    cdef str reading_copy  # why reading x has copied it, or None
    cdef int obstacles
    cdef str own_copy  # why the target will copy what it is given, or None

    cdef object placed_like(self)
    cdef list reasons(self)


cdef Reading LOCATING  # finds an array's dtype and device, wherever it is

cdef Request new_request(Target target, object copy)
cdef int set_device(Request request, object device, object stream) except -1
cdef object identity_of(Tensor tensor)
cdef Decision decide(object x, str name, Request request)
