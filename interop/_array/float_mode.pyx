"""The floating-point mode, for arithmetic outside the kernels."""
from .._kernels.declarations cimport FloatMode, enter_default_float_mode, restore_float_mode


cdef class DefaultFloatMode:
    """A context in which this thread rounds to nearest and keeps subnormals."""

    cdef FloatMode saved

    def __enter__(self):
        self.saved = enter_default_float_mode()

    def __exit__(self, *_):
        restore_float_mode(self.saved)
