"""Finds a framework by its name, or by one of its arrays."""
from .._system.gil cimport HAS_GIL

from importlib import import_module

from . import frameworks

cdef enum:
    MAX_CACHED_TYPES = 256  # some programs make classes without end

cdef dict by_name = {}
cdef dict targets = {}
cdef dict by_type = {}
cdef object last_type = None  # most calls are for the same type as the call before
cdef Framework last_framework = None


cpdef Framework framework_named(str name):
    found = by_name.get(name)
    if found is None:
        found = by_name[name] = import_module(f"interop._exchange.frameworks.for_{name}").FRAMEWORK
    return <Framework>found


cpdef Framework target_named(object name, str argument):
    if not isinstance(name, str) or name not in frameworks.TARGETS:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, frameworks.TARGETS))}, got {name!r}")
    if name not in targets:
        module = import_module(f"interop._exchange.frameworks.for_{name}")
        targets[name] = getattr(module, "TARGET", module.FRAMEWORK)
    return <Framework>targets[name]


cpdef Framework framework_of(object x):
    global last_type, last_framework
    if type(x) is not last_type:
        found = by_type.get(type(x))
        if found is None:
            return classify(type(x))
        if HAS_GIL:  # which keeps the two in step
            evicted = last_type  # freed only after both are set, since that may run Python code
            last_type, last_framework = type(x), <Framework>found
            del evicted
        return <Framework>found
    return last_framework


cdef Framework classify(object cls):
    """Goes by the modules of the base classes, so that no framework is imported before the user has done so."""
    cdef Framework found = None
    for base in cls.__mro__:
        name = frameworks.BY_PACKAGE.get(str(base.__module__).partition(".")[0])
        if name is not None and framework_named(name).claims(cls):
            found = framework_named(name)
            break
    if len(by_type) >= MAX_CACHED_TYPES:
        by_type.clear()
    return by_type.setdefault(cls, found or framework_named("tensor"))
