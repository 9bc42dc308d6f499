from .launches cimport Launch


cdef void choose_shape(Launch* launch) noexcept
