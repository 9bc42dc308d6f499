# Reads Python's numbers, and lists and tuples of them, as arrays.
#
# A first pass, the *survey*, finds the shape, the type and the range. The second writes the values where they belong,
# so no array is made in between. Another thread could change a list meanwhile, and so the second pass checks it again.
cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from .._array.axes cimport MAX_RANK


cdef extern from *:
    """
    /* Stores an int's value, and says whether it fits. One of a single digit, as every token id is, needs no call. */
    static inline int read_int64(PyObject *number, int64_t *value) {
        int overflow;
    #if PY_VERSION_HEX >= 0x030C0000
        if (PyUnstable_Long_IsCompact((PyLongObject *)number)) {
            *value = PyUnstable_Long_CompactValue((PyLongObject *)number);
    #else
        if ((size_t)(Py_SIZE(number) + 1) <= 2) {
            *value = Py_SIZE(number) * (int64_t)((PyLongObject *)number)->ob_digit[0];
    #endif
            return 1;
        }
        *value = PyLong_AsLongLongAndOverflow(number, &overflow);
        return !overflow;
    }
    #define is_plain_int(x) PyLong_CheckExact(x)
    #define is_int(x) PyLong_Check(x)
    #define is_bool(x) PyBool_Check(x)
    #define is_float(x) PyFloat_Check(x)
    #define is_complex(x) PyComplex_Check(x)
    #define float_value(x) PyFloat_AS_DOUBLE(x)
    #define real_part(x) (((PyComplexObject *)(x))->cval.real)
    #define imaginary_part(x) (((PyComplexObject *)(x))->cval.imag)
    #define is_listed(x) (PyList_Check(x) || PyTuple_Check(x))
    #define items_of(x) PySequence_Fast_ITEMS(x)
    #define count_items(x) Py_SIZE(x)
    """
    PyObject* Py_True
    bint read_int64(PyObject* number, int64_t* value)
    bint is_plain_int(PyObject* x)
    bint is_int(PyObject* x)
    bint is_bool(PyObject* x)
    bint is_float(PyObject* x)
    bint is_complex(PyObject* x)
    double float_value(PyObject* x)
    double real_part(PyObject* x)
    double imaginary_part(PyObject* x)
    bint is_listed(object x)  # whether it is a list or a tuple
    PyObject** items_of(object x)
    Py_ssize_t count_items(object x)

# Each kind can hold the values of those before it.
cdef enum NumberKind:
    NO_NUMBERS
    BOOLS
    INTEGERS
    FLOATS
    COMPLEXES

cdef struct Survey:
    int ndim
    int64_t shape[MAX_RANK]  # The caller sets the first extent for each list.
    NumberKind kind  # the widest that has been seen
    int64_t lowest  # of the integers that have been seen, and 0
    int64_t highest
    bint overflows  # some integer does not fit in int64


cdef inline bint is_python_number(object x) noexcept:
    """Say whether `x` is a number of Python's own. NumPy's float64 derives from float, but is an array."""
    return isinstance(x, int) or type(x) is float or type(x) is complex


cdef inline bint is_empty_of_objects(object x) noexcept:
    """Say whether `x` is an empty NumPy vector of objects, which is what some libraries make of an empty list."""
    return (
        cnp.PyArray_CheckExact(x) and cnp.PyArray_ISOBJECT(<cnp.ndarray>x) and cnp.PyArray_NDIM(<cnp.ndarray>x) == 1
        and not cnp.PyArray_DIM(<cnp.ndarray>x, 0)
    )


cdef inline bint start_survey(Survey* survey, object x) except -1:
    """Take the shape from the first entries of `x`. Return False if they do not lead to a number or an empty list."""
    survey.ndim, survey.kind, survey.lowest, survey.highest, survey.overflows = 0, NO_NUMBERS, 0, 0, False
    while is_listed(x) and survey.ndim < MAX_RANK:
        survey.shape[survey.ndim] = count_items(x)
        survey.ndim += 1
        if not count_items(x):
            return True
        x = x[0]
    return is_python_number(x)


cdef inline bint survey_run(Survey* survey, PyObject** numbers, Py_ssize_t count) noexcept:
    """Add some objects to the survey. Return False if one is not a number."""
    cdef int64_t value, lowest = survey.lowest, highest = survey.highest
    cdef NumberKind kind = survey.kind
    cdef Py_ssize_t index
    for index in range(count):
        if is_plain_int(numbers[index]) or (is_int(numbers[index]) and not is_bool(numbers[index])):
            if not read_int64(numbers[index], &value):
                survey.overflows = True
            kind, lowest, highest = max(kind, INTEGERS), min(lowest, value), max(highest, value)
        elif is_bool(numbers[index]):
            kind = max(kind, BOOLS)
        elif is_float(numbers[index]):
            kind = max(kind, FLOATS)
        elif is_complex(numbers[index]):
            kind = COMPLEXES
        else:
            return False
    survey.kind, survey.lowest, survey.highest = kind, lowest, highest
    return True


cdef inline bint has_extent(object x, const Survey* survey, int axis) noexcept:
    """Say whether `x` is a list of the surveyed extent. On the first axis it may be longer, and is then cut."""
    return is_listed(x) and (count_items(x) == survey.shape[axis] or (axis == 0 and count_items(x) > survey.shape[0]))


cdef inline bint survey_numbers(Survey* survey, object x, int axis) except -1:
    """Add `x`, which lies at the depth `axis`, to the survey. Return False unless it is numbers of that shape."""
    cdef PyObject* number = <PyObject*>x
    cdef Py_ssize_t index
    if axis == survey.ndim:
        return survey_run(survey, &number, 1)
    if axis == survey.ndim - 1:
        with cython.critical_section(x):
            return has_extent(x, survey, axis) and survey_run(survey, items_of(x), survey.shape[axis])
    if not has_extent(x, survey, axis):
        return False
    for index in range(survey.shape[axis]):
        if not survey_numbers(survey, x[index], axis + 1):
            return False
    return True


cdef inline char* write_run(char* out, NumberKind kind, PyObject** numbers, Py_ssize_t count) noexcept:
    """Write numbers as the type of `kind`, and return where they end, or NULL if one is not of that kind."""
    cdef Py_ssize_t index
    cdef PyObject* number
    cdef int64_t whole
    cdef double* parts = <double*>out
    if kind == INTEGERS:
        for index in range(count):
            if not ((is_plain_int(numbers[index]) or is_int(numbers[index])) and read_int64(numbers[index], &whole)):
                return NULL
            (<int64_t*>out)[index] = whole
        return out + count * sizeof(int64_t)
    if kind == BOOLS:
        for index in range(count):
            out[index] = numbers[index] == Py_True
        return out + count
    for index in range(count):
        number = numbers[index]
        if is_int(number) and read_int64(number, &whole):
            parts[0] = <double>whole
        elif is_float(number):
            parts[0] = float_value(number)
        elif is_complex(number):
            parts[0] = real_part(number)
        else:
            return NULL
        if kind == COMPLEXES:
            parts[1] = imaginary_part(number) if is_complex(number) else 0
        parts += 1 + (kind == COMPLEXES)
    return <char*>parts


cdef inline char* write_numbers(char* out, const Survey* survey, object x, int axis) except NULL:
    """Write `x`, which has been surveyed, in row-major order to aligned memory. Return where it ends."""
    cdef PyObject* number = <PyObject*>x
    cdef Py_ssize_t index
    if axis == survey.ndim:
        out = write_run(out, survey.kind, &number, 1)
    elif axis == survey.ndim - 1:
        with cython.critical_section(x):
            out = write_run(out, survey.kind, items_of(x), survey.shape[axis]) if has_extent(x, survey, axis) else NULL
    elif has_extent(x, survey, axis):
        for index in range(survey.shape[axis]):
            out = write_numbers(out, survey, x[index], axis + 1)
    else:
        out = NULL
    if not out:
        raise RuntimeError("a list of numbers was changed while it was being stacked")
    return out
