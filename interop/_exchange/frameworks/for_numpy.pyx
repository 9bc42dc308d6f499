"""Reads and makes NumPy arrays through NumPy's C API, since its DLPack refuses ml_dtypes' types and odd strides."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport PyObject, Py_INCREF
from libc.stdint cimport int64_t

from ..._array.dtype cimport OPAQUE, DType, from_numpy_dtype
from ..._array.reach cimport check_description
from ..._array.tensor cimport Allocation, Tensor, new_tensor
from ..interface cimport Reader, Reading, Target, has_form_of
from ..reading cimport is_constant, with_gpu_in_mind

import numpy


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject* cls, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data,
        int flags, PyObject* prototype,
    )

cdef extern from "numpy/arrayscalars.h":
    """
    #define SCALAR_CASE(number, name) case number: return (char *)&PyArrayScalar_VAL(scalar, name)
    static inline char *value_in_scalar(PyObject *scalar, int number) {
        switch (number) {
            SCALAR_CASE(NPY_BOOL, Bool);
            SCALAR_CASE(NPY_BYTE, Byte);
            SCALAR_CASE(NPY_UBYTE, UByte);
            SCALAR_CASE(NPY_SHORT, Short);
            SCALAR_CASE(NPY_USHORT, UShort);
            SCALAR_CASE(NPY_INT, Int);
            SCALAR_CASE(NPY_UINT, UInt);
            SCALAR_CASE(NPY_LONG, Long);
            SCALAR_CASE(NPY_ULONG, ULong);
            SCALAR_CASE(NPY_LONGLONG, LongLong);
            SCALAR_CASE(NPY_ULONGLONG, ULongLong);
            SCALAR_CASE(NPY_HALF, Half);
            SCALAR_CASE(NPY_FLOAT, Float);
            SCALAR_CASE(NPY_DOUBLE, Double);
            SCALAR_CASE(NPY_CFLOAT, CFloat);
            SCALAR_CASE(NPY_CDOUBLE, CDouble);
        }
        return NULL;
    }
    """
    char* value_in_scalar(object scalar, int number)  # the address of the value in a scalar with this type number

cnp.import_array()

cdef enum:
    BUILT_IN_TYPES = 24  # NumPy's own types have lower numbers than this

cdef PyObject* by_type_number[BUILT_IN_TYPES]  # the DType for each of those that has been seen, or NULL
# The type number and the DType for each class of scalar that `value_in_scalar` knows.
cdef dict SCALAR_TYPES = {
    each.type: (each.num, from_numpy_dtype(each, "a scalar")) for each in map(numpy.dtype, "?bBhHiIlLqQefdFD")
}


cdef inline DType dtype_of(cnp.ndarray array, str name):
    """Return the DType of a NumPy array, or raise TypeError."""
    cdef int number = cnp.PyArray_TYPE(array)
    if number < BUILT_IN_TYPES and by_type_number[number]:
        return <DType>by_type_number[number]
    dtype = from_numpy_dtype(<object>cnp.PyArray_DESCR(array), name)
    if number < BUILT_IN_TYPES:
        by_type_number[number] = <PyObject*>dtype
    return dtype


cdef bint is_masked(object x) except -1:
    """Say whether `x` is a masked array, of NumPy's or of astropy's."""
    return hasattr(type(x), "mask") and hasattr(type(x), "filled")


cdef cnp.ndarray plain_array(object x, str name):
    """Return a NumPy scalar as a read-only array, or an instance of an array subclass as it is.

    A masked array that hides any element is a TypeError.
    """
    if is_masked(x):
        hidden = numpy.count_nonzero(x.mask)
        if hidden:
            from_numpy_dtype(x.dtype, name)  # This raises first for strings and dates, which pass through a nest.
            raise TypeError(f"{name} is a masked array that hides {hidden} elements; call .filled(value) first")
    if cnp.PyArray_Check(x):
        return <cnp.ndarray>x
    array = numpy.asarray(x)
    array.flags.writeable = False
    return array


cdef inline object owner_of(cnp.ndarray array):
    """Return the object that a view of `array` must keep alive.

    If the array was made from a Tensor, that is the Tensor's owner, so that repeated round trips build no chain.
    """
    cdef PyObject* base = cnp.PyArray_BASE(array)
    while base and cnp.PyArray_CheckExact(<object>base):
        base = cnp.PyArray_BASE(<cnp.ndarray>base)
    if base and type(<object>base) is Tensor and not (<Tensor>base).released:
        return (<Tensor>base).owner
    return array


cdef inline Tensor read_scalar(object x):
    """Return a view of the value inside one of NumPy's own scalars, or None for any other object."""
    cdef tuple known = SCALAR_TYPES.get(type(x))
    if known is None:
        return None
    cdef Tensor tensor = new_tensor(Tensor, 0, <DType>known[1], x)
    tensor.data = value_in_scalar(x, known[0])
    tensor.readonly = tensor.constant = True
    return tensor


cdef inline bint is_alike(cnp.ndarray array, cnp.ndarray first, Tensor model) noexcept:
    """Say whether `array` has the dtype and the form of `model`, the view of `first`, and needs no further checks."""
    return (
        cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(first) and cnp.PyArray_NDIM(array) == model.axes.ndim
        and cnp.PyArray_ISBYTESWAPPED(array) == cnp.PyArray_ISBYTESWAPPED(first)
        and has_form_of(model, <int64_t*>cnp.PyArray_DIMS(array), <int64_t*>cnp.PyArray_STRIDES(array), 1)
        # as_strided checks nothing, so such an array may not reach further than the one that was read.
        and (cnp.PyArray_IS_C_CONTIGUOUS(array) or cnp.PyArray_DIM(array, 0) <= model.axes.shape[0])
    )


@cython.final
@cython.internal
cdef class NumPyReader(Reader):
    """Reads NumPy's arrays and scalars."""

    cpdef bint claims(self, object cls) except -1:
        return issubclass(cls, (numpy.ndarray, numpy.generic))

    cpdef bint is_native(self, object x, str name) except -1:
        dtype_of(<cnp.ndarray>x if cnp.PyArray_CheckExact(x) else plain_array(x, name), name)
        return cnp.PyArray_CheckExact(x) or (cnp.PyArray_Check(x) and not is_masked(x))

    cpdef Tensor read(self, object x, str name, Reading how):
        cdef Tensor tensor = None if cnp.PyArray_CheckExact(x) else read_scalar(x)
        if tensor is not None:
            return tensor
        cdef cnp.ndarray array = <cnp.ndarray>x if cnp.PyArray_CheckExact(x) else plain_array(x, name)
        tensor = new_tensor(Tensor, cnp.PyArray_NDIM(array), dtype_of(array, name), owner_of(array))
        cdef int axis
        for axis in range(tensor.axes.ndim):
            tensor.axes.shape[axis] = cnp.PyArray_DIM(array, axis)
            tensor.axes.strides[axis] = cnp.PyArray_STRIDE(array, axis)
        tensor.data = <char*>cnp.PyArray_DATA(array)
        tensor.readonly = not cnp.PyArray_ISWRITEABLE(array)
        tensor.constant = tensor.readonly and is_constant(array)
        tensor.swapped = tensor.dtype.itemsize > 1 and cnp.PyArray_ISBYTESWAPPED(array)
        if not cnp.PyArray_IS_C_CONTIGUOUS(array):  # as_strided checks nothing.
            check_description(tensor, name)
        # Numba's managed arrays derive from NumPy's.
        return tensor if cnp.PyArray_CheckExact(x) else with_gpu_in_mind(x, tensor, name, how)

    cdef Py_ssize_t locate_alike(
        self, list arrays, Py_ssize_t start, Tensor model, char** addresses, int64_t* lengths, list owners
    ) except -1:
        first = arrays[start - 1]
        cdef tuple scalar_type = None if cnp.PyArray_CheckExact(first) else SCALAR_TYPES.get(type(first))
        if scalar_type is None and not cnp.PyArray_CheckExact(first):
            return start
        cdef int number = -1 if scalar_type is None else scalar_type[0]
        cdef Py_ssize_t index
        for index in range(start, len(arrays)):
            x = arrays[index]
            if type(x) is not type(first):
                return index
            if scalar_type is not None:
                addresses[index], lengths[index] = value_in_scalar(x, number), 1
            elif is_alike(<cnp.ndarray>x, <cnp.ndarray>first, model):
                addresses[index] = <char*>cnp.PyArray_DATA(<cnp.ndarray>x)
                lengths[index] = cnp.PyArray_DIM(<cnp.ndarray>x, 0) if model.axes.ndim else 1
            else:
                return index
        return len(arrays)


@cython.final
@cython.internal
cdef class NumPyTarget(Target):
    """Makes NumPy arrays that share a Tensor's memory."""

    cpdef int check_dtype(self, DType dtype, str name) except -1:
        if dtype.kind == OPAQUE:
            raise self.missing_dtype_error(dtype, name, "uint8")
        return 0

    cpdef object wrap(self, Tensor tensor):
        dtype = <cnp.dtype>tensor.dtype.numpy_dtype()
        # Given NULL, NumPy would allocate. Only an empty Tensor has no address, so any other will do for it.
        cdef void* data = <void*>tensor.data if tensor.data else <void*>tensor
        cdef int flags = 0 if tensor.readonly else cnp.NPY_ARRAY_WRITEABLE
        Py_INCREF(dtype)  # The next call steals this reference.
        array = PyArray_NewFromDescr(
            &PyArray_Type, dtype, tensor.axes.ndim, <cnp.npy_intp*>tensor.axes.shape,
            <cnp.npy_intp*>tensor.axes.strides, data, flags, NULL,
        )
        # NumPy lets an array be made writable again if its base is a writable buffer.
        is_ours = type(tensor.owner) is Allocation and not tensor.readonly
        cnp.set_array_base(<cnp.ndarray>array, tensor.owner if is_ours else tensor)
        return array


TARGET = NumPyTarget("NumPy", refuses=["on a GPU"], downloads=True)
READER = NumPyReader(TARGET, makes_results=True, has_views=True)
