from .._plan.work cimport Backend

cdef Backend CPU  # the one backend for host memory
