"""The callable that `half.fuse` returns. Each call records the plain function's steps, finds their plan, and runs it.

Only a call that records new steps runs Python of ours, which builds their plan.
"""
cimport cython
from cpython.object cimport Py_TYPE
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_New
from libc.string cimport memcpy

from .._array.dtype cimport COMPLEX, FLOAT, FLOAT32, OPAQUE, DType, as_dtype
from .._array.tensor cimport Tensor
from .._exchange.devices cimport leading_operand, share_device
from .._exchange.reading cimport read_array
from .._ops.elementwise cimport MAX_RESULTS, CallPlan, open_outs, put_item, run_call
from .._ops.operands cimport Result
from .._system.gil cimport HAS_GIL
from ._arguments cimport PyVectorcall_Call, PyVectorcall_NARGS, allow_vectorcall, is_value_of_formula, vectorcallfunc
from ._symbols cimport (MAX_ARRAYS, MAX_NUMBERS, Symbol, Tape, TapeOperand, call_formula, copy_symbol, is_bool,
                        is_formula_running, is_number, read_key, read_operand, rounded_to, symbol_for_array,
                        unsupported)

import inspect
import sys
from contextlib import suppress
from functools import lru_cache, partial, update_wrapper

from .._array.errors import is_no_numbers
from .._ops.rounding import is_narrow_float, is_stochastic, read_seed
from ._formula import as_method, plan_formula, result_dtypes
from ._operands import conversion_advice
from ._operations import check_result_dtype

__all__ = ["FusedFunction", "run_round_to"]

cdef enum:
    MAX_FORMULAS = 128  # the most that one fused function caches
    MAX_CONSTANTS = 256  # of a formula. Only rounding to each dtype needs any, and all of them together need fewer.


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
