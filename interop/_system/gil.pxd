# Tools that keep shared state safe in a free-threaded Python. In a Python with the GIL, they compile to nothing.
#
# HAS_GIL is a compile-time constant. The C macro PER_THREAD makes a variable thread-local only where there is no GIL.


cdef extern from *:
    """
    #ifndef INTEROP_HAS_GIL
    #ifdef Py_GIL_DISABLED
    #define INTEROP_HAS_GIL 0
    #define PER_THREAD _Thread_local
    typedef PyCriticalSection CriticalSection;
    #define begin_critical_section PyCriticalSection_Begin
    #define end_critical_section PyCriticalSection_End
    #else
    #define INTEROP_HAS_GIL 1
    #define PER_THREAD
    typedef char CriticalSection;
    #define begin_critical_section(section, guard) ((void)(section), (void)(guard))
    #define end_critical_section(section) ((void)(section))
    #endif
    #endif
    """
    const bint HAS_GIL "INTEROP_HAS_GIL"

    # A critical section on the object `guard`, which one function can begin and another end. Like the GIL, it is
    # released while its thread waits.
    ctypedef struct CriticalSection:
        pass

    void begin_critical_section(CriticalSection* section, object guard)
    void end_critical_section(CriticalSection* section)
