"""Finds the Reader for an array, and the Target for a name."""
from cpython.weakref cimport PyWeakref_NewRef

from .._system.gil cimport HAS_GIL

import weakref
from importlib import import_module

from . import frameworks, lazy

cdef dict targets = {}  # each Target that has been loaded, by its name
cdef dict readers = {}  # the Reader for each live type seen so far, by a weak reference to that type
cdef Reader protocol_reader = None  # reads whatever no library's Reader claims

# A one-entry cache for `reader_of`, since most calls are for the same type as the call before.
cdef object last_type = None
cdef Reader last_reader = None


cdef object module_for(str library):
    """Import and return the module in `frameworks` for a library of the registry."""
    return import_module(f"interop._exchange.frameworks.for_{library}")


cdef Reader reader_named(str library):
    """Return the Reader of a library of the registry, after telling it its name there."""
    cdef Reader reader = module_for(library).READER
    reader.library = library
    return reader


cpdef Target target_named(object name, str argument):
    """Return the Target that the user has named in the parameter called `argument`."""
    if not isinstance(name, str) or (name not in targets and name not in frameworks.TARGETS):
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, frameworks.TARGETS))}, got {name!r}")
    if name not in targets:
        targets[name] = module_for(str(name)).TARGET
    return <Target>targets[name]


cpdef Reader reader_of(object x):
    """Return the Reader for `x`."""
    global last_type, last_reader
    if type(x) is not last_type:
        found = readers.get(PyWeakref_NewRef(type(x), None))
        if found is None:
            return classify(type(x))
        if HAS_GIL:  # Without the GIL, another thread could see one of the two set and not the other.
            evicted = last_type  # Freeing it may run Python code, so that waits until both are set.
            last_type, last_reader = type(x), <Reader>found
            del evicted
        return <Reader>found
    return last_reader


cpdef bint has_own_reader(object x) except -1:
    """Say whether `x` is an array of one of the libraries in the registry."""
    cdef Reader reader = reader_of(x)  # This also loads `protocol_reader`.
    return reader is not protocol_reader


cdef Reader classify(object cls):
    """Find, cache and return the Reader for a type.

    It goes by the modules of the type's base classes, so that no library is imported before the user has imported it.
    """
    global protocol_reader
    if protocol_reader is None:
        protocol_reader = reader_named("tensor")
    cdef Reader found = lazy.READER if issubclass(cls, lazy.LazyArray) else protocol_reader
    for base in cls.__mro__:
        library = frameworks.BY_PACKAGE.get(str(base.__module__).partition(".")[0])
        if library is not None and reader_named(library).claims(cls):
            found = reader_named(library)
            break
    key = weakref.ref(cls)
    weakref.finalize(cls, readers.pop, key, None).atexit = False  # Some programs make classes without end.
    return readers.setdefault(key, found)
