# handover.pyx documents each function.
from .._array.axes cimport Layout
from .._array.tensor cimport Tensor
from .decision cimport Decision
from .interface cimport Target

# Return the target's array for one decision.
cdef object carry_out(Decision decision)
# Return the target's arrays for several decisions on one request.
cdef list carry_out_all(list decisions)
# Return the Tensor through which to write a new result.
cdef Tensor view_of_new(object array, Layout layout)
# Return the target's array for an operation's result.
cpdef object wrap_new(Tensor tensor, Target target, object like)
