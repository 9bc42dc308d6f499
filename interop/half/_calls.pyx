"""The compiled callables that `half`'s functions are. Each reads its arguments, finds a cached plan, and runs it.

Only a call that has no plan yet runs Python of ours, which checks the dtypes and builds that plan.
"""
cimport cython
from cpython.object cimport Py_TYPE, PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New
from libc.stdint cimport INT32_MAX, int16_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from .._array.axes cimport MAX_RANK, Axes, Layout, count_elements, find_axis, same_shape
from .._array.dtype cimport (BFLOAT16, COMPLEX, DTYPE_COUNT, FLOAT, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, OPAQUE,
                             DType, as_dtype)
from .._array.tensor cimport Tensor, check_on_host
from .._cpu.folds cimport Statistic, dot_product, reduce_into, select_into, softmax_into, statistic_of_number
from .._exchange.devices cimport leading_operand, share_device
from .._exchange.reading cimport read_array
from .._kernels.axis_kernels cimport GIVES_ELEMENT, GIVES_POSITION, GIVES_SECOND_TOO
from .._ops.elementwise cimport MAX_RESULTS, CallPlan, open_outs, put_item, run_call
from .._ops.operands cimport Result, cast_tensor, number_tensor, result_for
from .._system.gil cimport HAS_GIL
from ._arguments cimport (PyObject_Vectorcall, PyVectorcall_Call, PyVectorcall_NARGS, allow_vectorcall, read_axes,
                          read_integer, read_real, vectorcallfunc)
from ._symbols cimport (MAX_ARRAYS, MAX_NUMBERS, MAX_OPERANDS, Symbol, Tape, TapeOperand, apply_in_formula,
                        call_formula, copy_symbol, is_bool, is_formula_running, is_in_formula, is_number, operation_for,
                        read_key, read_operand, record_reduction, rounded_to, symbol_for_array, unsupported)

import inspect
import sys
from contextlib import suppress
from functools import lru_cache, partial, update_wrapper

import numpy

from .._array.errors import is_no_numbers
from .._cpu.folds import STATISTICS
from .._ops.operands import float32_operand
from .._ops.rounding import is_narrow_float, is_stochastic, read_seed
from ._formula import as_method, plan_formula, result_dtypes
from ._operands import check_same_dtype, conversion_advice, wrong_dtype_error
from ._operations import check_result_dtype

__all__ = [
    "ElementwiseFunction",
    "FusedFunction",
    "HalfFunction",
    "ReducingFunction",
    "read_on_host",
    "run_dot",
    "run_round_to",
    "run_softmax",
    "run_top_k",
]

cdef enum:
    MAX_FORMULAS = 128  # the most that one fused function caches
    MAX_PARAMETERS = MAX_OPERANDS + 1
    MAX_CONSTANTS = 256  # of a formula. Only rounding to each dtype needs any, and all of them together need fewer.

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
                put_item(inputs, index, read_number(self.roles[index], <object>operands[index], half))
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


cdef inline bint is_value_of_formula(x) noexcept:
    cdef PyObject* operand = <PyObject*>x
    return is_in_formula(&operand, 1)


cdef bint is_number_for(Role role, value) except -1:
    """Say whether an operand of this role takes `value` as a number, and not as an array."""
    if role == AS_FLOAT32:
        return isinstance(value, (float, int)) or PyObject_TypeCheck(value, <PyTypeObject*>NUMPY_FLOAT32)
    if role == CONDITION:
        return isinstance(value, bool)
    return role == TOLERANCE or (role != ARRAY and isinstance(value, (float, int)))


cdef Tensor read_number(Role role, value, DType half):
    """Return a number as a Tensor of rank 0, for a call whose arrays have the 16-bit dtype `half`."""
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


def run_round_to(x, dtype):
    """Check the arguments of `half.round_to`, and record it."""
    cdef DType narrow = as_dtype(dtype)
    if narrow.kind != FLOAT:
        raise TypeError(f"dtype must be a float type, got {narrow}; half.rint rounds to whole numbers")
    if not is_value_of_formula(x):
        raise TypeError(
            f"x must be a value inside a function that half.fuse runs, got {type(x).__name__}; "
            f"to round an array, use interop.convert(x, '{narrow}')"
        )
    return rounded_to(x, narrow)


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


@cython.final
cdef class FusedFunction:
    """The callable that `half.fuse` returns. It takes the arguments of the plain function, and `out=` and `seed=`."""

    cdef vectorcallfunc call
    cdef object fuse  # `half.fuse`, which pickles call
    cdef object function  # the plain function
    cdef object dtype  # the argument of `fuse`: None, a DType, or a tuple of them
    cdef str rounding  # the argument of `fuse`, kept for pickling
    cdef bint is_stochastic
    cdef list parameter_names  # of the plain function, in order
    cdef list positional_names  # of the parameters that can be given by position
    cdef object plan_for  # builds the CallPlan for a tape's key, and caches those that were used last
    cdef tuple latest  # the last key that `plan_for` was given, and its plan. Comparing is quicker than hashing.
    cdef dict __dict__  # holds the plain function's name and docstring
    cdef object __weakref__

    def __cinit__(self, fuse, function, dtype, rounding):
        if not callable(function):
            raise TypeError(f"fn must be a function, got {type(function).__name__}; give dtype and rounding by keyword")
        self.fuse, self.function = fuse, function
        self.is_stochastic = is_stochastic(rounding)
        self.rounding = str(rounding)
        if isinstance(dtype, (tuple, list)):
            self.dtype = tuple([as_dtype(each) for each in dtype])
        elif dtype is not None:
            self.dtype = as_dtype(dtype)
        self.plan_for = lru_cache(MAX_FORMULAS)(partial(plan_for_tape, self.dtype, self.is_stochastic))
        self.parameter_names = []
        self.positional_names = []
        with suppress(ValueError):  # Some built-in functions have no signature.
            for name, parameter in inspect.signature(function).parameters.items():
                self.parameter_names.append(name)
                if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                    self.positional_names.append(name)
        update_wrapper(self, function)
        self.call = call_fused_function
        allow_vectorcall(Py_TYPE(self), <void*>self, &self.call)

    def __set_name__(self, owner, name):
        """Become a method, if this is defined in a class and takes `self`. Otherwise it acts as a static method."""
        if self.positional_names[:1] == ["self"]:
            setattr(owner, name, as_method(self))

    def __call__(self, *arguments, out=None, seed=None, **keywords):
        """Run the function on symbols, and then run what they have recorded on the arrays."""
        return PyVectorcall_Call(self, arguments, {**keywords, "out": out, "seed": seed})

    cdef object run(self, tuple given, tuple by_keyword, out, seed):
        """Return the results of a call. The last of the arguments are given by the names in `by_keyword`."""
        for value in given:
            if type(value) is Symbol:
                return self.call_nested(given, by_keyword, out, seed)

        cdef Tape tape = Tape.__new__(Tape)
        cdef Py_ssize_t index, positional = len(given) - len(by_keyword)
        cdef tuple values = PyTuple_New(len(given)), tensors = PyTuple_New(len(given))
        cdef Py_ssize_t places[MAX_ARRAYS]  # of the arrays among the arguments
        cdef Tensor tensor
        cdef tuple outs = open_outs(tuple(out) if isinstance(out, (tuple, list)) else () if out is None else (out,))
        for index, value in enumerate(given):
            if not is_number(value):
                name = self.argument_name(index, positional, by_keyword)
                tensor = read_argument(value, name, outs)
                if tensor is None:
                    tape.other_arguments = [*(tape.other_arguments or ()), (name, value)]
                else:
                    value = symbol_for_array(tape, tensor, name)
                    places[tape.array_count - 1] = index
                    put_item(tensors, tape.array_count - 1, tensor)
            put_item(values, index, value)
        if not tape.array_count:
            if is_formula_running():
                return self.call_nested(given, by_keyword, out, seed)
            for name, value in tape.other_arguments or ():
                if name != "self":
                    read_array(value, name)  # Its error says how to make an array of it.
            raise TypeError("a fused function needs at least one array among its arguments")
        if tape.array_count < len(tensors):
            tensors = tensors[:tape.array_count]
        if seed is not None:
            seed = read_seed(seed, self.is_stochastic)
        names = None
        for index in range(tape.array_count):  # The names serve only the error for arrays on several devices.
            if not share_device(<Tensor>tensors[index], <Tensor>tensors[0]):
                names = [self.argument_name(places[k], positional, by_keyword) for k in range(tape.array_count)]
        like = given[places[leading_operand(tensors, names)]]

        cdef bint returns_tuple = self.record(tape, values, by_keyword)
        cdef CallPlan plan = self.plan_of(tape)
        cdef float numbers[MAX_NUMBERS + MAX_CONSTANTS]
        check_outs(out, outs, len(plan.dtypes), returns_tuple)
        tape.write_numbers(numbers)
        memcpy(numbers + tape.number_count, <const char*>plan.constants, len(plan.constants))
        results = run_call(plan, tensors, like, outs, numbers, seed)
        return (results,) if returns_tuple and len(plan.dtypes) == 1 else results

    cdef CallPlan plan_of(self, Tape tape):
        """Return the plan for what a tape has recorded."""
        if HAS_GIL and self.latest is not None and tape.has_key(<bytes>self.latest[0]):
            return <CallPlan>self.latest[1]
        key = tape.key()
        plan = self.plan_for(key)
        if HAS_GIL:
            self.latest = key, plan
        return plan

    cdef tuple sort_keywords(self, dict keywords):
        """Return the names of the keyword arguments in the order of the function's parameters.

        The first array decides the results' framework and dtype, and that must not depend on how a call is written.
        """
        if "rounding" not in self.parameter_names and isinstance(keywords.get("rounding"), str):
            raise TypeError("rounding is an option of half.fuse, and not of each call; only seed is given here")
        return (
            *[name for name in self.parameter_names if name in keywords],
            *[name for name in keywords if name not in self.parameter_names],
        )

    cdef str argument_name(self, Py_ssize_t index, Py_ssize_t positional, tuple by_keyword):
        """Return the name by which errors call the argument at `index`, in a call with `positional` unnamed ones."""
        if index >= positional:
            return by_keyword[index - positional]
        return self.positional_names[index] if index < len(self.positional_names) else f"argument {index + 1}"

    cdef bint record(self, Tape tape, tuple values, tuple by_keyword) except -1:
        """Call the plain function on symbols, and finish their tape. Say whether it returned a tuple or a list."""
        cdef TapeOperand operands[MAX_RESULTS]
        cdef int index
        try:
            returned = call_formula(self.function, values, by_keyword)
            results = read_results(returned)
            for index, result in enumerate(results):
                read_operand(tape, result, &operands[index])
            tape.finish(operands, len(results))
        except TypeError as error:
            if tape.was_given_to_jax:  # JAX gives a symbol no chance to raise an error of its own.
                error.add_note(str(unsupported("JAX's functions")))
            raise
        finally:
            tape.is_open = False
            tape.other_arguments = None  # One of them may have kept a symbol, which would make a cycle.
        return isinstance(returned, (tuple, list))

    cdef object call_nested(self, tuple given, tuple by_keyword, out, seed):
        """Make this function's steps a part of the running formula. Its results are rounded only if it has a dtype."""
        if out is not None or seed is not None:
            option = "out=" if out is not None else "seed="
            raise TypeError(f"a fused function inside another takes no {option}; give {option} to the outer one")
        cdef list values = list(given)
        cdef Py_ssize_t index, positional = len(values) - len(by_keyword)
        for index, value in enumerate(values):
            if type(value) is Symbol:
                values[index] = copy_symbol(value, self.argument_name(index, positional, by_keyword))
        returned = call_formula(self.function, tuple(values), by_keyword)
        if self.dtype is None:
            return as_new_values(returned)
        cdef tuple results = read_results(returned)
        rounded = tuple([
            self.round_nested(result, dtype)
            for result, dtype in zip(results, result_dtypes(self.dtype, [is_bool(result) for result in results]))
        ])
        return rounded if isinstance(returned, (tuple, list)) else rounded[0]

    cdef object round_nested(self, value, DType dtype):
        """Round one result of a call inside another formula."""
        check_result_dtype(dtype)
        if self.is_stochastic and is_narrow_float(dtype):
            raise TypeError(
                "a fused function inside another cannot round stochastically; leave out its dtype, "
                "and give dtype and rounding='stochastic' to the outer one"
            )
        return rounded_to(value, dtype)

    def __reduce__(self):
        """Pickle by name if this has replaced the plain function, as a decorator does, or else as a call of `fuse`."""
        name = getattr(self, "__qualname__", "")
        holder = sys.modules.get(self.__module__)
        for part in name.split("."):
            holder = getattr(holder, part, None)
        if holder is self:
            return name
        return partial(self.fuse, dtype=self.dtype, rounding=self.rounding), (self.function,)

    def __repr__(self):
        return f"half.fuse({self.function!r})"


cdef object call_fused_function(function, PyObject* const* arguments, size_t flags, PyObject* keywords):
    """Take `out` and `seed` from the arguments of a FusedFunction, and run it on the others."""
    cdef FusedFunction self = <FusedFunction>function
    cdef Py_ssize_t positional = PyVectorcall_NARGS(flags), index
    cdef tuple given = PyTuple_New(positional), by_keyword = ()
    cdef dict named = None
    out = seed = None
    for index in range(positional):
        put_item(given, index, <object>arguments[index])
    for index in range(len(<tuple>keywords) if keywords else 0):
        name, value = <str>(<tuple>keywords)[index], <object>arguments[positional + index]
        if name == "out":
            out = value
        elif name == "seed":
            seed = value
        else:
            named = named or {}
            named[name] = value
    if named is not None:
        by_keyword = self.sort_keywords(named)
        given += tuple([named[name] for name in by_keyword])
    return self.run(given, by_keyword, out, seed)


def plan_for_tape(dtype, bint rounds_stochastically, bytes key):
    """Return the CallPlan for a tape's key. `dtype` is the argument of `fuse`."""
    cdef CallPlan plan = plan_formula(read_key(key), dtype, rounds_stochastically)
    if <size_t>len(plan.constants) > MAX_CONSTANTS * sizeof(float):
        raise ValueError(f"the formula needs more than {<int>MAX_CONSTANTS} constants; split it into several")
    return plan


cdef Tensor read_argument(value, str name, tuple outs):
    """Return an array argument as a Tensor whose values all fit in float32, or None if it is not an array.

    An array that is updated in place has been read already, for its Result in `outs`.
    """
    cdef Tensor tensor = None
    if value is None:  # This is common, and an exception is slow.
        return None
    for result in outs:
        if result is not None and (<Result>result).array is value:
            tensor = (<Result>result).given
    try:
        if tensor is None:
            tensor = read_array(value, name)
    except TypeError as error:
        if is_no_numbers(error):
            return None
        raise
    cdef DType dtype = tensor.dtype
    if dtype.kind in (COMPLEX, OPAQUE) or not 8 <= dtype.bits <= (32 if dtype.kind == FLOAT else 16):
        raise TypeError(
            f"{name} has dtype {dtype}, but a formula takes bool, 8- and 16-bit integers, and floats of 8 to 32 bits; "
            + conversion_advice(name, dtype, FLOAT32)
        )
    return tensor


cdef tuple read_results(returned):
    """Check what a plain function has returned, and return a tuple of its results."""
    cdef tuple results = tuple(returned) if isinstance(returned, (tuple, list)) else (returned,)
    if not 1 <= len(results) <= MAX_RESULTS:
        raise ValueError(f"a formula has 1 to {<int>MAX_RESULTS} results, but this function returned {len(results)}")
    for value in results:
        if value is None or isinstance(value, (dict, list, tuple)):
            raise TypeError(
                f"a fused function must return a value or a flat tuple of them, got {type(value).__name__}; "
                "to update arrays in place, return their new values and pass the arrays as out="
            )
    return results


cdef object as_new_values(returned):
    """Give each result of a nested call a symbol of its own, as each result of any other call is a new array."""
    if type(returned) is Symbol:
        return copy_symbol(returned, None)
    if type(returned) is tuple or type(returned) is list:
        return type(returned)([as_new_values(each) for each in returned])
    return returned


cdef int check_outs(out, tuple outs, Py_ssize_t count, bint returns_tuple) except -1:
    """Check that the `out` argument has an entry for each result."""
    if isinstance(out, (tuple, list)):
        if len(outs) != count:
            raise ValueError(f"out has {len(outs)} entries, but needs {count}: one for each of the formula's results")
    elif returns_tuple and out is not None:
        raise TypeError(f"out must be a tuple with an array for each of the {count} results, got {type(out).__name__}")
    return 0
