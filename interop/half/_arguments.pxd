# Reads the arguments of `half`'s compiled functions, other than their arrays.
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyTypeObject
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from .._array.axes cimport Layout, find_axis
from ._symbols cimport Symbol, is_in_formula


cdef extern from "Python.h":
    """
    static inline void allow_vectorcall(PyTypeObject *type, void *instance, void *field) {
        type->tp_vectorcall_offset = (char *)field - (char *)instance;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
    """
    # Python's quick way to call. `arguments` has the positional ones, and then those that the tuple `keywords` names.
    ctypedef object (*vectorcallfunc)(object function, PyObject* const* arguments, size_t flags, PyObject* keywords)
    Py_ssize_t PyVectorcall_NARGS(size_t flags)
    object PyVectorcall_Call(object function, tuple arguments, dict keywords)
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t flags, PyObject* keywords)

    # Has Python call a class's instances through this field of theirs, which Cython cannot declare.
    void allow_vectorcall(PyTypeObject* cls, void* instance, vectorcallfunc* field)


cdef inline double read_real(value, str name) except? -1:
    """Return the argument called `name` as a float, or raise TypeError if it is not a real number."""
    if not isinstance(value, (float, int)):  # These spare a call of the Python code in `numbers`.
        import numbers

        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    return float(value)


cdef inline object read_integer(value, str name):
    """Return the argument called `name` as an int, or raise TypeError if it is not an integer."""
    if not isinstance(value, bool):
        try:
            return PyNumber_Index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, got {type(value).__name__}")


cdef inline uint64_t read_axes(axis, Layout layout, int ndim) except? 0:
    """Return the `axis` argument as a mask, in which bit k stands for axis k. None stands for every axis."""
    cdef uint64_t mask = 0, bit
    if axis is None:
        return <uint64_t>-1
    for each in (axis,) if type(axis) is int or not isinstance(axis, (tuple, list, range)) else axis:
        if type(each) is Symbol:
            raise TypeError(
                f"axis must be a constant integer or a label in a formula, or a tuple of them, got {axis!r}"
            )
        bit = <uint64_t>1 << find_axis(each, layout, ndim, "axis")
        if mask & bit:
            raise ValueError(f"axis {axis} names an axis twice")
        mask |= bit
    return mask


cdef inline bint is_value_of_formula(x) noexcept:
    cdef PyObject* operand = <PyObject*>x
    return is_in_formula(&operand, 1)
