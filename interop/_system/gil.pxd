# What stands in for the GIL in a free-threaded Python. With the GIL, none of it costs anything.


cdef extern from *:
    """
    #ifndef INTEROP_HAS_GIL
    #ifdef Py_GIL_DISABLED
    #define INTEROP_HAS_GIL 0
    #define PER_THREAD _Thread_local
    typedef PyCriticalSection Turn;
    #define begin_turn PyCriticalSection_Begin
    #define end_turn PyCriticalSection_End
    #else
    #define INTEROP_HAS_GIL 1
    #define PER_THREAD
    typedef char Turn;
    #define begin_turn(turn, guard) ((void)(turn), (void)(guard))
    #define end_turn(turn) ((void)(turn))
    #endif
    #endif
    """
    const bint HAS_GIL "INTEROP_HAS_GIL"

    # A critical section that spans two calls. As the GIL is, it is let go while its thread waits.
    ctypedef struct Turn:
        pass

    void begin_turn(Turn* turn, object guard)
    void end_turn(Turn* turn)
