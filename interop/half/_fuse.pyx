"""`fuse` and the callable that it returns, which runs a function on symbols and finds the Formula for their tape."""
cimport cython

from .._array.dtype cimport BOOL, COMPLEX, FLOAT, FLOAT32, OPAQUE, DType, as_dtype
from .._array.tensor cimport Tensor
from .._exchange.devices cimport leading_operand
from .._exchange.reading cimport read_array
from ._passes cimport run_formula
from ._symbols cimport (Symbol, call_formula, copy_symbol, is_bool, is_formula_running, is_number, new_symbol,
                        read_operand, rounded_to, unsupported)
from ._tape cimport MAX_RESULTS, Operand, Tape, read_key

import inspect
import sys
from contextlib import suppress
from functools import lru_cache, partial, update_wrapper

from .._array.errors import is_no_numbers
from .._ops.rounding import is_narrow_float, is_stochastic, read_seed
from ._formula import Formula, result_dtypes
from ._methods import as_method
from ._operands import conversion_advice
from ._operations import check_result_dtype

cdef enum:
    MAX_FORMULAS = 128  # the most that one fused function caches


@cython.final
cdef class FusedFunction:
    """The callable that `half.fuse` returns. It takes the arguments of the plain function, and `out=` and `seed=`."""

    cdef object function  # the plain function
    cdef object dtype  # the argument of `fuse`: None, a DType, or a tuple of them
    cdef str rounding  # the argument of `fuse`, kept for pickling
    cdef bint is_stochastic
    cdef list parameter_names  # of the plain function, in order
    cdef list positional_names  # of the parameters that can be given by position
    cdef object formula_for  # builds the Formula for a tape's key, and caches those that were used last
    cdef dict __dict__  # holds the plain function's name and docstring
    cdef object __weakref__

    def __cinit__(self, function, dtype, rounding):
        if not callable(function):
            raise TypeError(f"fn must be a function, got {type(function).__name__}; give dtype and rounding by keyword")
        self.function = function
        self.is_stochastic = is_stochastic(rounding)
        self.rounding = str(rounding)
        if isinstance(dtype, (tuple, list)):
            self.dtype = tuple([as_dtype(each) for each in dtype])
        elif dtype is not None:
            self.dtype = as_dtype(dtype)
        self.formula_for = lru_cache(MAX_FORMULAS)(partial(build_formula, self.dtype))
        self.parameter_names = []
        self.positional_names = []
        with suppress(ValueError):  # some built-in functions have no signature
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
        """Run the function on symbols, and then run the Formula that it has recorded on the arrays."""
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
            values[index] = new_symbol(tape, tape.add_array(tensor), tensor.axes.ndim, tensor.dtype.kind == BOOL, name)
            arrays.append(value)
            tensors.append(tensor)
            names.append(name)
        if not tensors:
            if is_formula_running():
                return self.call_nested(values, by_keyword, out, seed)
            for name, value in tape.other_arguments or ():
                if name != "self":
                    read_array(value, name)  # its error says how to make an array of it
            raise TypeError("a fused function needs at least one array among its arguments")
        cdef tuple inputs = tuple(tensors)
        like = arrays[leading_operand(inputs, names)]
        if seed is not None:
            seed = read_seed(seed, self.is_stochastic)

        cdef bint returns_tuple = self.record(tape, values, by_keyword)
        formula = self.formula_for(tape.key())
        cdef tuple dtypes = formula.dtypes
        cdef tuple outs = read_outs(out, len(dtypes), returns_tuple)
        cdef bytes numbers = tape.rounded_numbers() + <bytes>formula.constants
        cdef tuple results = run_formula(formula, inputs, numbers, like, outs, dtypes, self.is_stochastic, seed)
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
        cdef Operand operands[MAX_RESULTS]
        cdef int index
        try:
            returned = self.call_plain(values, by_keyword)
            results = read_results(returned)
            for index, result in enumerate(results):
                read_operand(tape, result, &operands[index])
            tape.finish(operands, len(results))
        except TypeError as error:
            if tape.was_given_to_jax:  # it gives a symbol no chance to raise an error of its own
                error.add_note(str(unsupported("JAX's functions")))
            raise
        finally:
            tape.is_open = False
            tape.other_arguments = None  # one of them may have kept a symbol, which would make a cycle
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
        return partial(fuse, dtype=self.dtype, rounding=self.rounding), (self.function,)

    def __repr__(self):
        return f"half.fuse({self.function!r})"


def build_formula(dtype, tuple key):
    """Return the Formula for a tape's key. `dtype` is the argument of `fuse`."""
    return Formula(read_key(key), dtype)


cdef Tensor read_argument(value, str name):
    """Return an array argument as a Tensor whose values all fit in float32, or None for one that is no array."""
    cdef Tensor tensor
    if value is None:  # it is common, and an exception is slow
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


def fuse(fn=None, *, dtype=None, rounding="nearest"):
    """Make a function that computes the formula `fn` in one pass, in float32, and rounds each result once.

    `fn` runs on every call, with symbols in place of its arrays, which only record what is done with them. So it
    cannot branch on an array's value, and must get every array as an argument. Its numbers are ordinary Python numbers.
    On symbols it may use `+ - * /`, `**` with a small whole exponent, the comparisons, `& | ~` on the results of
    comparisons, other fused functions, and these functions of `half`:

        add subtract multiply divide fma abs negative reciprocal sqrt rsqrt fmin fmax floor ceil rint
        exp log tanh sigmoid erf gelu silu isnan isfinite where clip round_to
        sum mean var min max (with keepdims=True, and on the CPU only)

    Args:
        fn: A plain Python function of up to 8 arrays and any other arguments, which returns one value or a tuple of up
            to 4. If it is left out, `fuse` returns a decorator, as in `@half.fuse(dtype="float32")`.
        dtype: The dtype of the results, or a tuple with one for each. The default is the dtype of the first float
            array, or float32 if there is none. A comparison gives bool, unless such a tuple says otherwise.
        rounding: "nearest", or "stochastic" to round up or down at random, so that small updates survive on average.

    Returns:
        A function with the parameters of `fn`. It takes any framework's arrays, on the CPU or a GPU, of bool, 8- or
        16-bit integers, or floats of 8 to 32 bits. They broadcast, and the results are of the framework of the first.
        The function also takes `out=`, an array or a tuple with an array or None for each result, whose dtypes
        override `dtype`; and `seed=`, an integer that makes stochastic rounding repeatable.

    Example:
        >>> @half.fuse
        ... def average(old, new, decay):
        ...     return decay * old + (1 - decay) * new
        >>> old, new = np.float16([4, 8]), np.float16([0, 16])
        >>> average(old, new, 0.75).tolist()
        [3.0, 10.0]
        >>> average(old, new, 0.75, out=old) is old
        True
    """
    if fn is None:
        return partial(fuse, dtype=dtype, rounding=rounding)
    return FusedFunction(fn, dtype, rounding)
