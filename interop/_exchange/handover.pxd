from .._array.tensor cimport Tensor
from .decision cimport Decision
from .target cimport Target


# Return the target's array for one decision.
cdef object carry_out(Decision decision)
# Return the target's arrays for several decisions on one request.
cdef list carry_out_all(list decisions)
# Return the target's array for an operation's result.
cpdef object wrap_new(Tensor tensor, Target target, object like)
