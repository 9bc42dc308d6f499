cdef int resize_on_host(list jobs) except -1
