"""The compiled callables that `half`'s functions are. Each reads its arguments, finds a cached plan, and runs it.

Only a call that has no plan yet runs Python of ours, which checks the dtypes and builds that plan.
"""
cimport cython
from cpython.object cimport Py_TYPE, PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New
from libc.stdint cimport INT32_MAX, int16_t, int32_t, int64_t, uint64_t

from .._array.axes cimport MAX_RANK, Axes, Layout, count_elements, find_axis, same_shape
from .._array.dtype cimport ALL_DTYPES, BFLOAT16, DTYPE_COUNT, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType, as_dtype
from .._array.tensor cimport Tensor, check_on_host
from .._cpu.folds cimport Statistic, dot_product, reduce_into, select_into, softmax_into, statistic_of_number
from .._exchange.devices cimport leading_operand
from .._exchange.reading cimport read_array
from .._kernels.axis_kernels cimport GIVES_ELEMENT, GIVES_POSITION, GIVES_SECOND_TOO
from .._ops.elementwise cimport CallPlan, open_outs, put_item, run_call
from .._ops.operands cimport Result, cast_tensor, number_tensor, result_for
from ._arguments cimport (PyObject_Vectorcall, PyVectorcall_Call, PyVectorcall_NARGS, allow_vectorcall,
                          is_value_of_formula, read_axes, read_integer, read_real, vectorcallfunc)
from ._symbols cimport (MAX_OPERANDS, Symbol, apply_in_formula, is_in_formula, operation_for, record_reduction,
                        unsupported)

import inspect
from functools import lru_cache, update_wrapper

import numpy

from .._cpu.folds import STATISTICS
from .._ops.operands import float32_operand
from ._operands import check_same_dtype, wrong_dtype_error

__all__ = [
    "ElementwiseFunction",
    "HalfFunction",
    "ReducingFunction",
    "read_on_host",
    "run_dot",
    "run_softmax",
    "run_top_k",
]

cdef enum:
    MAX_PARAMETERS = MAX_OPERANDS + 1

# An operand's role says which numbers it may be, and what they become. Anything else is read as an array.
cdef enum Role:
    ARRAY  # It may be no number.
    ROUNDED  # A number is rounded to the arrays' dtype.
    BOUND  # The same holds, and None gets advice.
    AS_FLOAT32  # A number is rounded to float32.
    CONDITION  # It may be a Python bool.
    EXPONENT  # It may be a Python int.
    TOLERANCE  # It must be a number, which is rounded down to the arrays' dtype.

cdef dict ROLE_OF = {"low": BOUND, "high": BOUND, "condition": CONDITION, "exponent": EXPONENT, "eps": TOLERANCE}
cdef object NUMPY_FLOAT32 = numpy.float32
cdef tuple HALVES = (FLOAT16, BFLOAT16), UP_TO_FLOAT32 = (*HALVES, FLOAT32), ORDERED = (*UP_TO_FLOAT32, FLOAT64)
cdef object REQUIRED = inspect.Parameter.empty


cdef class HalfFunction:
    """A function of `half`. A `def` with no body declares its name, its signature and its docstring.

    It calls `implementation` with a value for each parameter, unless a subclass does the work itself.
    """

    cdef vectorcallfunc call
    cdef object declaration
    cdef object implementation
    cdef str name  # what errors call it
    cdef tuple parameter_names
    cdef tuple defaults  # of each parameter, or REQUIRED
    cdef Py_ssize_t positional  # how many of the parameters can be given by position
    cdef dict __dict__
    cdef object __weakref__

    def __init__(self, declaration, implementation=None):
        update_wrapper(self, declaration)
        del self.__wrapped__  # Whoever unwrapped this function would get one that does nothing.
        self.__signature__ = inspect.signature(declaration)
        parameters = self.__signature__.parameters.values()
        self.declaration, self.implementation, self.name = declaration, implementation, declaration.__name__
        self.parameter_names = tuple([each.name for each in parameters])
        self.positional = declaration.__code__.co_argcount
        self.defaults = tuple([each.default for each in parameters])
        if len(parameters) > MAX_PARAMETERS:
            raise TypeError(f"half.{self.name} has {len(parameters)} parameters, but at most {<int>MAX_PARAMETERS} fit")
        self.call = call_half_function
        allow_vectorcall(Py_TYPE(self), <void*>self, &self.call)

    def __call__(self, *arguments, **keywords):
        return PyVectorcall_Call(self, arguments, keywords)

    cdef object run(self, PyObject** values):
        """Return the result of a call. `values` has one for each parameter."""
        return PyObject_Vectorcall(self.implementation, values, len(self.defaults), NULL)

    def __get__(self, instance, owner):
        """Act as a built-in function does in a class. Having this method also makes `help` list it as a function."""
        return self

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<function half.{self.__name__}>"


cdef Py_ssize_t index_of_name(tuple names, name) except -2:
    """Return the index of a name, or -1. Python interns the names in source code, so that identity mostly suffices."""
    cdef Py_ssize_t index
    for index in range(len(names)):
        if names[index] is name:
            return index
    return names.index(name) if name in names else -1


cdef object call_half_function(function, PyObject* const* arguments, size_t flags, PyObject* keywords):
    """Give each parameter of a HalfFunction its value, and run it."""
    cdef HalfFunction self = <HalfFunction>function
    cdef PyObject* values[MAX_PARAMETERS]
    cdef Py_ssize_t given = PyVectorcall_NARGS(flags), index, place
    cdef bint is_valid = given <= self.positional
    for index in range(len(self.defaults)):
        values[index] = arguments[index] if index < given else PyTuple_GET_ITEM(self.defaults, index)
    for index in range(len(<tuple>keywords) if keywords else 0):
        place = index_of_name(self.parameter_names, (<tuple>keywords)[index])
        is_valid &= place >= given
        values[max(place, 0)] = arguments[given + index]
    for index in range(len(self.defaults)):
        is_valid &= values[index] != <PyObject*>REQUIRED
    if not is_valid:  # This raises Python's own TypeError.
        return PyObject_Vectorcall(self.declaration, <PyObject**>arguments, given, keywords)
    return self.run(values)


@cython.final
cdef class ElementwiseFunction(HalfFunction):
    """An element-wise function, whose parameters are its operands and then `out`.

    `plan_for(arrays, dtypes)` checks a new combination of dtypes, and returns its CallPlan. It gets the Tensors of the
    array arguments by their names, and the dtype of every operand. `takes_float32` says that numbers count as float32.
    """

    cdef object plan_for
    cdef Role roles[MAX_OPERANDS]
    cdef int operation  # what it records in a formula
    cdef dict plans  # by the dtype of each operand, and by whether its rank is 0

    def __init__(self, declaration, str name not None, plan_for, bint takes_float32):
        HalfFunction.__init__(self, declaration)
        names = self.parameter_names[:-1]
        is_alone = len([each for each in names if ROLE_OF.get(each, BOUND) == BOUND]) == 1
        usual = ARRAY if is_alone else AS_FLOAT32 if takes_float32 else ROUNDED
        for index, each in enumerate(names):
            self.roles[index] = ROLE_OF.get(each, usual)
        self.name, self.operation, self.plan_for, self.plans = name, operation_for(name), plan_for, {}

    cdef object run(self, PyObject** operands):
        cdef int count = len(self.defaults) - 1, index, first_array = -1, key = 0
        out = <object>operands[count]
        for index in range(count):
            if <object>operands[index] is None and self.roles[index] == BOUND:
                raise TypeError(
                    "low and high must be numbers or arrays, got None; for no bound, give -math.inf or math.inf"
                )
        if is_in_formula(operands, count):
            return apply_in_formula(self.name, self.operation, operands, count, out)

        # Read the arrays first, since what a number becomes depends on their dtype.
        cdef tuple inputs = PyTuple_New(count)
        cdef Tensor tensor
        cdef DType half = None
        for index in range(count):
            if not is_number_for(self.roles[index], <object>operands[index]):
                if first_array < 0:
                    first_array = index
                tensor = read_array(<object>operands[index], <str>self.parameter_names[index])
                put_item(inputs, index, tensor)
                if half is None and (tensor.dtype is FLOAT16 or tensor.dtype is BFLOAT16):
                    half = tensor.dtype
        if half is None:
            self.plan_for(self.arrays_among(operands, inputs), ())  # This says which argument is wrong.
        for index in range(count):
            if PyTuple_GET_ITEM(inputs, index) == NULL:
                put_item(inputs, index, tensor_for_number(self.roles[index], <object>operands[index], half))
            tensor = <Tensor>inputs[index]
            key = 2 * (key * DTYPE_COUNT + tensor.dtype.index) + (tensor.axes.ndim == 0)

        cdef CallPlan plan = self.plans.get(key)
        if plan is None:
            dtypes = tuple([tensor.dtype for tensor in inputs])
            self.plans[key] = plan = self.plan_for(self.arrays_among(operands, inputs), dtypes)
        like = <object>operands[max(first_array, leading_operand(inputs, self.parameter_names))]
        if out is None or len(plan.dtypes) == 1:
            return run_call(plan, inputs, like, () if out is None else open_outs((out,)), NULL, None)
        if not (isinstance(out, tuple) and len(out) == 2 and out[0] is not None and out[1] is not None):
            raise TypeError(f"out must be a tuple of two arrays, one for each result, got {type(out).__name__}")
        run_call(plan, inputs, like, open_outs(tuple(out)), NULL, None)
        return out

    cdef dict arrays_among(self, PyObject** operands, tuple inputs):
        """Return the Tensor of each operand that is an array, and None for each number, by the operand's name."""
        return {
            name: None if is_number_for(self.roles[index], <object>operands[index]) else inputs[index]
            for index, name in enumerate(self.parameter_names[:-1])
        }


cdef bint is_number_for(Role role, value) except -1:
    """Say whether an operand of this role takes `value` as a number, and not as an array."""
    if role == AS_FLOAT32:
        return isinstance(value, (float, int)) or PyObject_TypeCheck(value, <PyTypeObject*>NUMPY_FLOAT32)
    if role == CONDITION:
        return isinstance(value, bool)
    return role == TOLERANCE or (role != ARRAY and isinstance(value, (float, int)))


cdef inline Tensor tensor_for_number(Role role, value, DType half):
    """Return a number as a Tensor of rank 0, for a call whose arrays have the 16-bit dtype `half`."""
    if type(value) is int or (type(value) is float and value):  # A cache would take -0.0 for 0.0.
        return read_recent_number(role, value, half.index)
    return read_number(role, value, half.index)


def read_number(Role role, value, int dtype_index):
    """Round a number as its role asks, which takes longer than the rest of a small call."""
    cdef DType half = ALL_DTYPES[dtype_index]
    if role == AS_FLOAT32:
        return float32_operand(value, half)
    if role == CONDITION:
        return number_tensor(value, as_dtype("bool"))
    if role == EXPONENT:
        if not isinstance(value, int):
            raise TypeError(f"exponent must be an integer, got {value!r}; pow takes other exponents")
        return number_tensor(value, INT32)
    if role != TOLERANCE:
        return number_tensor(value, half)
    eps = read_real(value, "eps")
    if not eps >= 0:
        raise ValueError(f"eps must be zero or positive, got {value}")
    # Magnitudes order as their bits do, so this compares integers, which no floating-point mode can affect.
    cdef Tensor limit = number_tensor(abs(eps), FLOAT32), bound = cast_tensor(limit, half)
    cdef Tensor rounded = cast_tensor(bound, FLOAT32)
    if (<int32_t*>rounded.data)[0] > (<int32_t*>limit.data)[0]:
        (<int16_t*>bound.data)[0] -= 1
    return bound


cdef object read_recent_number = lru_cache(256, typed=True)(read_number)


@cython.final
cdef class ReducingFunction(HalfFunction):
    """The function for the Statistic of its name. Its parameters are `x`, `axis`, `keepdims`, and perhaps a number."""

    cdef Statistic statistic

    def __init__(self, declaration):
        HalfFunction.__init__(self, declaration)
        self.statistic = STATISTICS[self.name]

    cdef object run(self, PyObject** values):
        x, axis = <object>values[0], <object>values[1]
        cdef Statistic statistic = self.statistic
        cdef bint keepdims = <object>values[2]
        cdef double option = read_real(<object>values[3], self.parameter_names[3]) if len(self.defaults) > 3 else 0
        if statistic.is_fusable and is_value_of_formula(x):
            return self.run_in_formula(x, axis, keepdims, option)
        cdef bint gives_element = statistic.properties & GIVES_ELEMENT
        cdef bint gives_position = statistic.properties & GIVES_POSITION
        cdef bint gives_two = statistic.properties & GIVES_SECOND_TOO
        cdef Tensor tensor = read_on_host(x, "x", self.name, ORDERED if gives_element else UP_TO_FLOAT32)
        if statistic.needs_elements and count_elements(&tensor.axes) == 0:
            raise ValueError(f"x is empty, with shape {tensor.shape}, so it has no smallest or largest element")
        cdef uint64_t reduced = read_axes(axis, tensor.layout, tensor.axes.ndim)

        cdef double found[2]
        if axis is None and not keepdims:
            reduce_into(
                statistic, option, tensor, reduced, FLOAT64, <char*>found, <char*>&found[1] if gives_two else NULL
            )
            return (found[0], found[1]) if gives_two else <int64_t>found[0] if gives_position else <object>found[0]

        cdef DType dtype = tensor.dtype if gives_element else INT64 if gives_position else FLOAT32
        cdef Result first = open_reduced(x, tensor, reduced, 1 if keepdims else -1, dtype)
        cdef Result second = open_reduced(x, tensor, reduced, 1 if keepdims else -1, dtype) if gives_two else None
        if count_elements(&first.tensor.axes):
            reduce_into(
                statistic, option, tensor, reduced, first.tensor.dtype, first.tensor.data,
                second.tensor.data if gives_two else NULL,
            )
        return (first.finish(), second.finish()) if gives_two else first.finish()

    cdef object run_in_formula(self, x, axis, bint keepdims, double option):
        """Record the reduction of a symbol, or return that of a number."""
        if not keepdims:
            raise TypeError(f"half.{self.name} in a formula needs keepdims=True, so that its result broadcasts")
        if type(x) is Symbol:
            reduced = read_axes(axis, (<Symbol>x).layout, (<Symbol>x).ndim)
            return record_reduction(<Symbol>x, self.statistic.row, reduced, option)
        read_axes(axis, None, 0)
        return statistic_of_number(self.statistic, option, float(x))


def run_dot(a, b):
    """Check the arguments of `half.dot`, and return their product."""
    if is_value_of_formula(a) or is_value_of_formula(b):
        raise unsupported("half.dot")
    cdef Tensor first = read_on_host(a, "a", "dot", UP_TO_FLOAT32), second = read_on_host(b, "b", "dot", UP_TO_FLOAT32)
    if first.dtype is not second.dtype and first.dtype is not FLOAT32 and second.dtype is not FLOAT32:
        check_same_dtype({"a": first, "b": second})
    if first.axes.ndim != 1 or not same_shape(&first.axes, &second.axes):
        raise ValueError(
            f"a and b must be vectors of one length, got shapes {first.shape} and {second.shape}; matmul takes matrices"
        )
    return dot_product(first, second)


def run_softmax(x, axis, out):
    """Check the arguments of `half.softmax`, and return its result."""
    cdef Tensor tensor = read_on_host(x, "x", "softmax", UP_TO_FLOAT32)
    cdef int along = find_axis(axis, tensor.layout, tensor.axes.ndim, "axis")
    cdef Result result = result_for(x, None, out)
    result.prepare_for(&tensor.axes, tensor.dtype, tensor.layout, (tensor,), True)
    if count_elements(&tensor.axes):
        softmax_into(result.tensor, tensor, along)
    return result.finish()


def run_top_k(x, k, axis):
    """Check the arguments of `half.top_k`, and return its results."""
    cdef Tensor tensor = read_on_host(x, "x", "top_k", UP_TO_FLOAT32)
    cdef int along = find_axis(axis, tensor.layout, tensor.axes.ndim, "axis")
    k = read_integer(k, "k")
    if not 0 <= k <= tensor.axes.shape[along]:
        raise ValueError(
            f"k is {k}, but must be from 0 to {tensor.axes.shape[along]}, the extent of axis {along} in "
            f"shape {tensor.shape}"
        )
    cdef Result values = open_reduced(x, tensor, <uint64_t>1 << along, k, tensor.dtype)
    cdef Result indices = open_reduced(x, tensor, <uint64_t>1 << along, k, INT64)
    if count_elements(&values.tensor.axes):
        select_into(values.tensor, indices.tensor, tensor, along)
    return values.finish(), indices.finish()


cpdef Tensor read_on_host(x, str name, str function, tuple dtypes=HALVES):
    """Return an argument of a function that neither a formula nor a GPU has, after checking its dtype."""
    if is_value_of_formula(x):
        raise unsupported(f"half.{function}")
    cdef Tensor tensor = read_array(x, name)
    for dtype in dtypes:
        if tensor.dtype is dtype:
            check_on_host(tensor, function)
            return tensor
    raise wrong_dtype_error(tensor, name, function, dtypes)


cdef Result open_reduced(x, Tensor tensor, uint64_t reduced, int64_t extent, DType dtype):
    """Return a Result, ready to write, in which the reduced axes have this extent, or are left out if that is -1.

    A dtype of int64 is for indices, which become int32 where the framework has no int64 and that holds them.
    """
    cdef int64_t[MAX_RANK] extents
    cdef Axes kept = Axes(ndim=0, shape=&extents[0], strides=NULL)
    cdef Layout layout = tensor.layout
    cdef int64_t length = 1
    cdef int axis
    for axis in range(tensor.axes.ndim):
        length *= tensor.axes.shape[axis] if reduced >> axis & 1 else 1
        extents[kept.ndim] = extent if reduced >> axis & 1 else tensor.axes.shape[axis]
        kept.ndim += extents[kept.ndim] >= 0
    if layout is not None and kept.ndim < tensor.axes.ndim:
        labels = "".join([layout.labels[axis] for axis in range(tensor.axes.ndim) if not reduced >> axis & 1])
        layout = Layout(labels) if labels else None
    cdef Result result = result_for(x, None, None)
    if dtype is INT64 and length <= <int64_t>INT32_MAX + 1:
        try:
            result.target.check_dtype(INT64, "the result")
        except TypeError:  # By default JAX has no int64.
            dtype = INT32
    result.prepare_for(&kept, dtype, layout, (tensor,), False)
    return result
