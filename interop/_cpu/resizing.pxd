# Runs a list of ResizedJobs, without their margins.
cdef int resize_on_host(list jobs) except -1
