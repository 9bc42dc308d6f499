# The interface for Cython extensions, which gives any framework's array as a typed memoryview:
#
#     cimport interop
#     cdef const float[:, :] image = interop.readable(x, "float32")
#
# No struct of the library appears here, so an extension keeps working when the library is upgraded.


cdef inline object readable(object x, object dtype):
    """Return the elements of the host array `x` as `dtype`, for a const memoryview.

    They are shared if they have that dtype and are aligned, and otherwise converted. Bools, and floats of fewer than 32
    bits, come as unsigned integers that hold their bits.
    """
    from interop._cython import readable as implementation
    return implementation(x, dtype)


cdef inline object writable(object out, object dtype):
    """Return the memory of the host array `out`, which must have `dtype`, for a writable memoryview.

    It is never a copy. Bools, and floats of fewer than 32 bits, come as unsigned integers that hold their bits.
    """
    from interop._cython import writable as implementation
    return implementation(out, dtype)
