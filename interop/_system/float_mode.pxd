cdef extern from "float_mode.h" nogil:
    ctypedef struct FloatMode:
        pass

    FloatMode enter_default_float_mode()
    void restore_float_mode(FloatMode saved)
