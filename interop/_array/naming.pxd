from cpython.object cimport PyTypeObject


cdef inline void name_publicly(type cls, const char* name) noexcept:
    """A compiled class has no writable `__module__`: pickles and messages take that from its C name."""
    (<PyTypeObject*>cls).tp_name = name
