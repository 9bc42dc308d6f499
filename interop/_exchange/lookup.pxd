# lookup.pyx documents each function.
from .reader cimport Reader
from .target cimport Target


cpdef Reader reader_of(object x)
cpdef Target target_named(object name, str argument)
cpdef bint has_own_reader(object x) except -1
