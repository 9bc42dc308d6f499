"""Reads and makes NumPy arrays through NumPy's C API, since its DLPack refuses ml_dtypes' types and odd strides."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport PyObject, Py_INCREF

from ..._array.dtype cimport OPAQUE, DType, from_numpy_dtype
from ..._array.reach cimport check_description
from ..._array.tensor cimport Allocation, Tensor, new_tensor
from ..interface cimport Reader, Reading, Target
from ..reading cimport is_constant, with_gpu_in_mind

import numpy


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject* cls, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data,
        int flags, PyObject* prototype,
    )

cnp.import_array()

cdef enum:
    BUILT_IN_TYPES = 24  # NumPy's own types have lower numbers than this

cdef PyObject* by_type_number[BUILT_IN_TYPES]  # the DType for each of those that has been seen, or NULL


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
        cdef cnp.ndarray array = <cnp.ndarray>x if cnp.PyArray_CheckExact(x) else plain_array(x, name)
        cdef Tensor tensor = new_tensor(Tensor, cnp.PyArray_NDIM(array), dtype_of(array, name), owner_of(array))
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
