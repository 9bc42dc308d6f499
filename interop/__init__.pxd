# Any framework's array as a typed memoryview:
#
#     cimport interop
#     cdef const float[:, :] image = interop.readable(x, "float32")
#
# No struct of the library appears here, so an extension keeps working when the library is upgraded.


cdef inline object readable(object x, object dtype):
    """The elements of `x` as `dtype`, for a const memoryview. Shared if they have that dtype and are aligned."""
    from interop._cython import readable as implementation
    return implementation(x, dtype)


cdef inline object writable(object out, object dtype):
    """The memory of `out`, which must have `dtype`, for a writable memoryview. It is never a copy."""
    from interop._cython import writable as implementation
    return implementation(out, dtype)
