"""The compiled callables that `half`'s functions are. Each reads its arguments, finds a cached plan, and runs it.

Only a call that has no plan yet runs Python of ours, which checks the dtypes and builds that plan.
"""
cimport cython
from cpython.number cimport PyNumber_Index
from libc.stdint cimport INT32_MAX, int16_t, int32_t, int64_t, uint64_t

from .._array.axes cimport MAX_RANK, Axes, Layout, count_elements, find_axis, same_shape
from .._array.dtype cimport (BFLOAT16, COMPLEX, DTYPE_COUNT, FLOAT, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, OPAQUE,
                             DType, as_dtype)
from .._array.tensor cimport Tensor, check_on_host
from .._cpu.folds cimport Statistic, dot_product, reduce_into, select_into, softmax_into, statistic_of_number
from .._exchange.devices cimport leading_operand
from .._exchange.reading cimport read_array
from .._kernels.axis_kernels cimport GIVES_ELEMENT, GIVES_POSITION, GIVES_SECOND_TOO
from .._ops.elementwise cimport MAX_RESULTS, CallPlan, run_call
from .._ops.operands cimport Result, cast_tensor, number_tensor, result_for
from ._symbols cimport (MAX_OPERANDS, Symbol, Tape, TapeOperand, apply_in_formula, call_formula, copy_symbol, is_bool,
                        is_formula_running, is_in_formula, is_number, read_key, read_operand, record_reduction,
                        rounded_to, symbol_for_array, unsupported)

import inspect
import numbers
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
cdef tuple FLOAT32_NUMBERS = (float, int, numpy.float32)
cdef tuple REAL_NUMBERS = (float, int, numbers.Real)  # The first two spare a call of the last one's Python code.
cdef tuple HALVES = (FLOAT16, BFLOAT16), UP_TO_FLOAT32 = (*HALVES, FLOAT32), ORDERED = (*UP_TO_FLOAT32, FLOAT64)
cdef object REQUIRED = inspect.Parameter.empty


cdef class HalfFunction:
    """A function of `half`. A `def` with no body declares its name, its signature and its docstring.

    It calls `implementation` with a value for each parameter, unless a subclass does the work itself.
    """

    cdef object declaration
    cdef object implementation
    cdef str name  # what errors call it
    cdef tuple parameter_names
    cdef list defaults_after  # for each number of arguments, the other parameters' defaults, or REQUIRED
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
        defaults = tuple([each.default for each in parameters])
        self.defaults_after = [defaults[count:] for count in range(self.positional + 1)]

    def __call__(self, *arguments, **keywords):
        cdef tuple values = arguments + <tuple>self.defaults_after[min(len(arguments), self.positional)]
        cdef bint is_valid = len(arguments) <= self.positional
        cdef Py_ssize_t index, found = 0
        if keywords:
            listed = list(values)
            for index in range(len(arguments), len(self.parameter_names)):
                if self.parameter_names[index] in keywords:
                    listed[index] = keywords[self.parameter_names[index]]
                    found += 1
            values, is_valid = tuple(listed), is_valid and found == len(keywords)
        for value in values:
            is_valid &= value is not REQUIRED
        if not is_valid:
            self.declaration(*arguments, **keywords)  # This raises Python's own TypeError.
        return self.run(values)

    cdef object run(self, tuple values):
        """Return the result of a call. `values` has one for each parameter."""
        return self.implementation(*values)

    def __get__(self, instance, owner):
        """Act as a built-in function does in a class. Having this method also makes `help` list it as a function."""
        return self

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<function half.{self.__name__}>"


@cython.final
cdef class ElementwiseFunction(HalfFunction):
    """An element-wise function, whose parameters are its operands and then `out`.

    `plan_for(arrays, dtypes)` checks a new combination of dtypes, and returns its CallPlan. It gets the Tensors of the
    array arguments by their names, and the dtype of every operand. `takes_float32` says that numbers count as float32.
    """

    cdef object plan_for
    cdef Role roles[MAX_OPERANDS]
    cdef dict plans  # by the dtype of each operand, and by whether its rank is 0

    def __init__(self, declaration, str name not None, plan_for, bint takes_float32):
        HalfFunction.__init__(self, declaration)
        names = self.parameter_names[:-1]
        is_alone = len([each for each in names if ROLE_OF.get(each, BOUND) == BOUND]) == 1
        usual = ARRAY if is_alone else AS_FLOAT32 if takes_float32 else ROUNDED
        if len(names) > MAX_OPERANDS:
            raise TypeError(f"half.{name} has {len(names)} operands, but a function has at most {<int>MAX_OPERANDS}")
        for index, each in enumerate(names):
            self.roles[index] = ROLE_OF.get(each, usual)
        self.name, self.plan_for, self.plans = name, plan_for, {}

    cdef object run(self, tuple values):
        cdef tuple operands = values[:-1]
        cdef Py_ssize_t index, first_array = -1
        out = values[-1]
        for index in range(len(operands)):
            if operands[index] is None and self.roles[index] == BOUND:
                raise TypeError(
                    "low and high must be numbers or arrays, got None; for no bound, give -math.inf or math.inf"
                )
        if is_in_formula(operands):
            return apply_in_formula(self.name, operands, out)

        # Read the arrays first, since what a number becomes depends on their dtype.
        cdef list tensors = [None] * len(operands)
        cdef Tensor tensor
        cdef DType half = None
        for index in range(len(operands)):
            if not is_number_for(self.roles[index], operands[index]):
                if first_array < 0:
                    first_array = index
                tensors[index] = tensor = read_array(operands[index], self.parameter_names[index])
                if half is None and (tensor.dtype is FLOAT16 or tensor.dtype is BFLOAT16):
                    half = tensor.dtype
        if half is None:
            self.plan_for(self.arrays_among(operands, tensors), ())  # This says which argument is wrong.
        cdef int key = 0
        for index in range(len(operands)):
            if tensors[index] is None:
                tensors[index] = read_number(self.roles[index], operands[index], half)
            tensor = <Tensor>tensors[index]
            key = 2 * (key * DTYPE_COUNT + tensor.dtype.index) + (tensor.axes.ndim == 0)

        cdef CallPlan plan = self.plans.get(key)
        if plan is None:
            dtypes = tuple([tensor.dtype for tensor in tensors])
            self.plans[key] = plan = self.plan_for(self.arrays_among(operands, tensors), dtypes)
        cdef tuple inputs = tuple(tensors)
        like = operands[max(first_array, leading_operand(inputs, self.parameter_names))]
        if len(plan.dtypes) == 1:
            return run_call(plan, inputs, like, (out,))[0]
        if out is None:
            return run_call(plan, inputs, like, (None, None))
        if not (isinstance(out, tuple) and len(out) == 2 and out[0] is not None and out[1] is not None):
            raise TypeError(f"out must be a tuple of two arrays, one for each result, got {type(out).__name__}")
        run_call(plan, inputs, like, tuple(out))
        return out

    cdef dict arrays_among(self, tuple operands, list tensors):
        """Return the Tensor of each operand that is an array, and None for each number, by the operand's name."""
        return {
            self.parameter_names[index]: None if is_number_for(self.roles[index], operands[index]) else tensors[index]
            for index in range(len(operands))
        }


cdef bint is_number_for(Role role, value) except -1:
    """Say whether an operand of this role takes `value` as a number, and not as an array."""
    if role == AS_FLOAT32:
        return isinstance(value, FLOAT32_NUMBERS)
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


cdef object read_real(value, str name):
    """Return the argument called `name` as a float, or raise TypeError if it is not a real number."""
    if not isinstance(value, REAL_NUMBERS):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    return float(value)


cdef object read_integer(value, str name):
    """Return the argument called `name` as an int, or raise TypeError if it is not an integer."""
    if not isinstance(value, bool):
        try:
            return PyNumber_Index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, got {type(value).__name__}")


def run_round_to(x, dtype):
    """Check the arguments of `half.round_to`, and record it."""
    cdef DType narrow = as_dtype(dtype)
    if narrow.kind != FLOAT:
        raise TypeError(f"dtype must be a float type, got {narrow}; half.rint rounds to whole numbers")
    if not is_in_formula((x,)):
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

    cdef object run(self, tuple values):
        x, axis = values[0], values[1]
        cdef Statistic statistic = self.statistic
        cdef bint keepdims = values[2]
        cdef double option = read_real(values[3], self.parameter_names[3]) if len(values) > 3 else 0
        if statistic.is_fusable and is_in_formula((x,)):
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
            reduce_into(statistic, option, tensor, reduced, FLOAT64, <char*>found, <char*>&found[1] if gives_two else NULL)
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
            return record_reduction(x, self.name, read_axes(axis, (<Symbol>x).layout, (<Symbol>x).ndim), option)
        read_axes(axis, None, 0)
        return statistic_of_number(self.statistic, option, float(x))


def run_dot(a, b):
    """Check the arguments of `half.dot`, and return their product."""
    if is_in_formula((a, b)):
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
            f"k is {k}, but must be from 0 to {tensor.axes.shape[along]}, the extent of axis {along} in shape {tensor.shape}"
        )
    cdef Result values = open_reduced(x, tensor, <uint64_t>1 << along, k, tensor.dtype)
    cdef Result indices = open_reduced(x, tensor, <uint64_t>1 << along, k, INT64)
    if count_elements(&values.tensor.axes):
        select_into(values.tensor, indices.tensor, tensor, along)
    return values.finish(), indices.finish()


cpdef Tensor read_on_host(x, str name, str function, tuple dtypes=HALVES):
    """Return the argument called `name` of a function that neither a formula nor a GPU has. It needs one of `dtypes`."""
    if is_in_formula((x,)):
        raise unsupported(f"half.{function}")
    cdef Tensor tensor = read_array(x, name)
    for dtype in dtypes:
        if tensor.dtype is dtype:
            check_on_host(tensor, function)
            return tensor
    raise wrong_dtype_error(tensor, name, function, dtypes)


cdef uint64_t read_axes(axis, Layout layout, int ndim) except? 0:
    """Return the `axis` argument as a mask, in which bit k stands for axis k. None stands for every axis."""
    cdef uint64_t mask = 0, bit
    if axis is None:
        return <uint64_t>-1
    for each in axis if isinstance(axis, (tuple, list, range)) else (axis,):
        if type(each) is Symbol:
            raise TypeError(f"axis must be a constant integer or a label in a formula, or a tuple of them, got {axis!r}")
        bit = <uint64_t>1 << find_axis(each, layout, ndim, "axis")
        if mask & bit:
            raise ValueError(f"axis {axis} names an axis twice")
        mask |= bit
    return mask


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

    cdef object fuse  # `half.fuse`, which pickles call
    cdef object function  # the plain function
    cdef object dtype  # the argument of `fuse`: None, a DType, or a tuple of them
    cdef str rounding  # the argument of `fuse`, kept for pickling
    cdef bint is_stochastic
    cdef list parameter_names  # of the plain function, in order
    cdef list positional_names  # of the parameters that can be given by position
    cdef object plan_for  # builds the CallPlan for a tape's key, and caches those that were used last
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

    def __set_name__(self, owner, name):
        """Become a method, if this is defined in a class and takes `self`. Otherwise it acts as a static method."""
        if self.positional_names[:1] == ["self"]:
            setattr(owner, name, as_method(self))

    def __call__(self, *arguments, out=None, seed=None, **keywords):
        """Run the function on symbols, and then run what they have recorded on the arrays."""
        cdef tuple by_keyword = self.sort_keywords(keywords) if keywords else ()
        cdef list values = list(arguments)  # of all the arguments; each array is replaced by its symbol
        for name in by_keyword:
            values.append(keywords[name])
        for value in values:
            if type(value) is Symbol:
                return self.call_nested(values, by_keyword, out, seed)

        cdef Tape tape = Tape.__new__(Tape)
        cdef list arrays = [], tensors = [], names = []  # each array argument as it came, as a Tensor, and its name
        cdef Tensor tensor
        cdef Py_ssize_t index
        for index, value in enumerate(values):
            if is_number(value):
                continue
            name = self.argument_name(index, len(arguments), by_keyword)
            tensor = read_argument(value, name)
            if tensor is None:
                tape.other_arguments = [*(tape.other_arguments or ()), (name, value)]
                continue
            values[index] = symbol_for_array(tape, tensor, name)
            arrays.append(value)
            tensors.append(tensor)
            names.append(name)
        if not tensors:
            if is_formula_running():
                return self.call_nested(values, by_keyword, out, seed)
            for name, value in tape.other_arguments or ():
                if name != "self":
                    read_array(value, name)  # Its error says how to make an array of it.
            raise TypeError("a fused function needs at least one array among its arguments")
        cdef tuple inputs = tuple(tensors)
        like = arrays[leading_operand(inputs, names)]
        if seed is not None:
            seed = read_seed(seed, self.is_stochastic)

        cdef bint returns_tuple = self.record(tape, values, by_keyword)
        cdef CallPlan plan = self.plan_for(tape.key())
        cdef tuple outs = read_outs(out, len(plan.dtypes), returns_tuple)
        cdef tuple results = run_call(plan, inputs, like, outs, tape.rounded_numbers() + plan.constants, seed)
        return results if returns_tuple else results[0]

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

    cdef object call_plain(self, list values, tuple by_keyword):
        """Call the plain function. The last of `values` are given by the keywords in `by_keyword`."""
        if not by_keyword:
            return call_formula(self.function, values, None)
        cdef Py_ssize_t positional = len(values) - len(by_keyword)
        return call_formula(self.function, values[:positional], dict(zip(by_keyword, values[positional:])))

    cdef bint record(self, Tape tape, list values, tuple by_keyword) except -1:
        """Call the plain function on symbols, and finish their tape. Say whether it returned a tuple or a list."""
        cdef TapeOperand operands[MAX_RESULTS]
        cdef int index
        try:
            returned = self.call_plain(values, by_keyword)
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

    cdef object call_nested(self, list values, tuple by_keyword, out, seed):
        """Make this function's steps a part of the running formula. Its results are rounded only if it has a dtype."""
        if out is not None or seed is not None:
            option = "out=" if out is not None else "seed="
            raise TypeError(f"a fused function inside another takes no {option}; give {option} to the outer one")
        cdef Py_ssize_t index, positional = len(values) - len(by_keyword)
        for index, value in enumerate(values):
            if type(value) is Symbol:
                values[index] = copy_symbol(value, self.argument_name(index, positional, by_keyword))
        returned = self.call_plain(values, by_keyword)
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


def plan_for_tape(dtype, bint rounds_stochastically, tuple key):
    """Return the CallPlan for a tape's key. `dtype` is the argument of `fuse`."""
    return plan_formula(read_key(key), dtype, rounds_stochastically)


cdef Tensor read_argument(value, str name):
    """Return an array argument as a Tensor whose values all fit in float32, or None if it is not an array."""
    cdef Tensor tensor
    if value is None:  # This is common, and an exception is slow.
        return None
    try:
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


cdef tuple read_outs(out, Py_ssize_t count, bint returns_tuple):
    """Check the `out` argument, and return an array or None for each result."""
    if out is None:
        return (None,) * count
    if not isinstance(out, (tuple, list)):
        if returns_tuple:
            kind = type(out).__name__
            raise TypeError(f"out must be a tuple with an array for each of the {count} results, got {kind}")
        return (out,)
    if len(out) != count:
        raise ValueError(f"out has {len(out)} entries, but needs {count}: one for each of the formula's results")
    return tuple(out)
