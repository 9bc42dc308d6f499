from .._plan.backend cimport Backend


cdef Backend CPU  # the one backend for host memory
