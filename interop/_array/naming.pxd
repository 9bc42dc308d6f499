# Gives a compiled class its public name.
from cpython.object cimport PyTypeObject


cdef inline void name_publicly(type cls, const char* name) noexcept:
    """Make pickles and messages call `cls` by `name`, such as "interop.Tensor", which must be a literal.

    A compiled class has no writable `__module__`: Python takes that from the name in its C struct.
    """
    (<PyTypeObject*>cls).tp_name = name
