cdef extern from "filter_weights.h" nogil:
    enum:
        ENTRY_FIRST
        ENTRY_COUNT
        ENTRY_WEIGHTS
        WEIGHT_BITS
        LOW_WEIGHT_BITS
        OPENCV_WEIGHT_BITS
