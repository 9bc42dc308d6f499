from .._plan.backend cimport Backend


cdef Backend CPU
