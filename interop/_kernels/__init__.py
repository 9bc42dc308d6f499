"""The C kernels and the thread pool, which know nothing of Python."""
