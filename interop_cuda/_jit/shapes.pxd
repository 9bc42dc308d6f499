from .launch_config cimport Launch


cdef void choose_shape(Launch* launch) noexcept
