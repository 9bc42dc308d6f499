"""NumPy arrays and scalars, through NumPy's C API: its DLPack refuses ml_dtypes' types and odd strides."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport PyObject, Py_INCREF

from ..._array.allocation cimport Allocation
from ..._array.dtype cimport OPAQUE, DType, from_numpy_dtype
from ..._array.reach cimport check_description
from ..._array.tensor cimport Tensor, new_tensor
from ..reader cimport Reader, Reading
from ..target cimport Target

import numpy


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject* cls, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data,
        int flags, PyObject* prototype,
    )

cnp.import_array()

cdef enum:
    BUILT_IN_TYPES = 24

cdef PyObject* by_type_number[BUILT_IN_TYPES]


cdef inline DType dtype_of(cnp.ndarray array, str name):
    cdef int number = cnp.PyArray_TYPE(array)
    if number < BUILT_IN_TYPES and by_type_number[number]:
        return <DType>by_type_number[number]
    dtype = from_numpy_dtype(<object>cnp.PyArray_DESCR(array), name)
    if number < BUILT_IN_TYPES:
        by_type_number[number] = <PyObject*>dtype
    return dtype


cdef bint is_masked(object x) except -1:
    """NumPy's masked arrays, and astropy's."""
    return hasattr(type(x), "mask") and hasattr(type(x), "filled")


cdef cnp.ndarray plain_array(object x, str name):
    """`x` is a scalar, or of a subclass."""
    if is_masked(x) and (hidden := numpy.count_nonzero(x.mask)):
        from_numpy_dtype(x.dtype, name)  # strings and dates pass through a nest, masked or not
        raise TypeError(f"{name} is a masked array that hides {hidden} elements; call .filled(value) first")
    if cnp.PyArray_Check(x):
        return <cnp.ndarray>x
    array = numpy.asarray(x)
    array.flags.writeable = False
    return array


cdef inline object owner_of(cnp.ndarray array):
    """Skips a Tensor that the array was made from, so that repeated round trips build no chain of owners."""
    cdef PyObject* base = cnp.PyArray_BASE(array)
    while base and cnp.PyArray_CheckExact(<object>base):
        base = cnp.PyArray_BASE(<cnp.ndarray>base)
    if base and type(<object>base) is Tensor and not (<Tensor>base).released:
        return (<Tensor>base).owner
    return array


@cython.final
@cython.internal
cdef class NumPyReader(Reader):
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
        tensor.swapped = tensor.dtype.itemsize > 1 and cnp.PyArray_ISBYTESWAPPED(array)
        if not cnp.PyArray_IS_C_CONTIGUOUS(array):  # as_strided checks nothing
            check_description(tensor, name)
        return tensor


@cython.final
@cython.internal
cdef class NumPyTarget(Target):
    cpdef int check_dtype(self, DType dtype, str name) except -1:
        if dtype.kind == OPAQUE:
            raise self.lacks(dtype, name, "uint8")
        return 0

    cpdef object wrap(self, Tensor tensor):
        dtype = <cnp.dtype>tensor.dtype.numpy_dtype()
        Py_INCREF(dtype)  # the next call steals this reference
        array = PyArray_NewFromDescr(
            &PyArray_Type, dtype, tensor.axes.ndim, <cnp.npy_intp*>tensor.axes.shape,
            <cnp.npy_intp*>tensor.axes.strides, <void*>tensor.data if tensor.data else <void*>tensor,
            0 if tensor.readonly else cnp.NPY_ARRAY_WRITEABLE, NULL,
        )
        # NumPy lets an array be made writable again if its base is a writable buffer.
        is_ours = type(tensor.owner) is Allocation and not tensor.readonly
        cnp.set_array_base(<cnp.ndarray>array, tensor.owner if is_ours else tensor)
        return array


TARGET = NumPyTarget("NumPy", refuses=["on a GPU"], downloads=True)
READER = NumPyReader(TARGET, keeps_kind=True, has_views=True)
