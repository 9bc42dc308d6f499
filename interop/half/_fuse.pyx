"""`fuse` and the callable that it returns, which reads a call's arguments and finds or traces the formula for them."""
cimport cython

from .._array.dtype cimport as_dtype
from .._array.strides cimport MAX_RANK
from .._array.tensor cimport Tensor
from .._exchange.devices cimport leading_operand
from .._exchange.reading cimport read_array
from .._ops.operands cimport float32_bytes
from ._passes cimport run_formula

import inspect
import sys
from contextlib import suppress
from functools import partial, update_wrapper

import numpy

from .._ops.rounding import is_stochastic, read_seed
from ._formula import Argument, Formula
from ._symbols import Symbol

cdef enum:
    MAX_FORMULAS = 128  # the most that one fused function caches

# A formula is cached under a key with one code for each argument, followed by the names of the keyword arguments.
# An array's code combines its dtype and its rank, and is never negative. These are the codes of the other arguments.
cdef enum:
    NUMBER_CODE = -1
    BOOL_CODE = -2

cdef tuple BOOL_TYPES = (bool, numpy.bool_)
cdef tuple NUMBER_TYPES = (float, int, numpy.float32, numpy.integer, numpy.bool_)


@cython.final
cdef class FusedFunction:
    """The callable that `half.fuse` returns. It takes the arguments of the plain function, and `out=` and `seed=`."""

    cdef object function  # the plain function
    cdef object dtype  # the argument of `fuse`: None, a DType, or a tuple of them
    cdef str rounding  # the argument of `fuse`, kept for pickling
    cdef bint is_stochastic
    cdef list parameter_names  # of the plain function, in order
    cdef list positional_names  # of the parameters that can be given by position
    cdef dict formulas  # from a key to a Formula and the default dtypes of its results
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
        self.formulas = {}
        self.parameter_names = []
        self.positional_names = []
        with suppress(ValueError):  # some built-in functions have no signature
            for name, parameter in inspect.signature(function).parameters.items():
                self.parameter_names.append(name)
                if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                    self.positional_names.append(name)
        update_wrapper(self, function)

    def __call__(self, *arguments, out=None, seed=None, **keywords):
        """Run the formula for these arguments' dtypes and ranks, after tracing it if they are new."""
        cdef tuple by_keyword = ()  # the names of the keyword arguments
        cdef tuple given = arguments  # the values of all the arguments
        if keywords:
            if isinstance(keywords.get("rounding"), str):
                raise TypeError("rounding is an option of half.fuse, and not of each call; only seed is given here")
            by_keyword = self.sort_keywords(keywords)
            given += tuple([keywords[name] for name in by_keyword])

        cdef list codes = []  # one for each argument
        cdef list numbers = []  # the float32 bytes of each number argument
        cdef list arrays = [], tensors = [], names = []  # each array argument as it came, as a Tensor, and its name
        cdef Tensor tensor
        for index, value in enumerate(given):
            if isinstance(value, NUMBER_TYPES):
                codes.append(BOOL_CODE if isinstance(value, BOOL_TYPES) else NUMBER_CODE)
                numbers.append(float32_bytes(value if isinstance(value, (float, int)) else value.item()))
            elif type(value) is Symbol:
                return self.call_in_trace(arguments, keywords, out)
            else:
                names.append(self.argument_name(index, len(arguments), by_keyword))
                tensor = read_array(value, names[-1])
                codes.append(tensor.dtype.index * (MAX_RANK + 1) + tensor.axes.ndim)
                tensors.append(tensor)
                arrays.append(value)
        if not tensors:
            raise TypeError("a fused function needs at least one array among its arguments")

        key = (*codes, *by_keyword)
        found = self.formulas.get(key)
        if found is None:
            found = self.trace(key, codes, tensors, by_keyword)
        formula, dtypes = <tuple>found
        numbers.append(formula.constants)
        cdef tuple inputs = tuple(tensors)
        like = arrays[leading_operand(inputs, names)]
        cdef tuple outs = read_outs(out, len(dtypes), formula.returns_tuple)
        if seed is not None:
            seed = read_seed(seed, self.is_stochastic)
        cdef tuple results = run_formula(
            formula, inputs, b"".join(numbers), like, outs, dtypes, self.is_stochastic, seed
        )
        return results if formula.returns_tuple else results[0]

    cdef tuple sort_keywords(self, dict keywords):
        """Return the names of the keyword arguments in the order of the function's parameters.

        The first array decides the results' framework and dtype, and that must not depend on how a call is written.
        """
        return (
            *[name for name in self.parameter_names if name in keywords],
            *[name for name in keywords if name not in self.parameter_names],
        )

    cdef str argument_name(self, Py_ssize_t index, Py_ssize_t positional, tuple by_keyword):
        """Return the name by which errors call the argument at `index`, in a call with `positional` unnamed ones."""
        if index >= positional:
            return by_keyword[index - positional]
        return self.positional_names[index] if index < len(self.positional_names) else f"argument {index + 1}"

    cdef object call_in_trace(self, tuple arguments, dict keywords, out):
        """Make this function's steps a part of the formula that is being traced."""
        if out is not None:
            raise TypeError("half.fuse cannot trace out=; return the value, and give out= to the outer function")
        return self.function(*arguments, **keywords)

    cdef tuple trace(self, tuple key, list codes, list tensors, tuple by_keyword):
        """Call the function on symbols, and cache and return the Formula with the default dtypes of its results."""
        cdef Py_ssize_t positional = len(codes) - len(by_keyword)
        remaining_tensors = iter(tensors)
        described = []
        for index, code in enumerate(codes):
            name = self.argument_name(index, positional, by_keyword)
            keyword = name if index >= positional else None
            if code in (NUMBER_CODE, BOOL_CODE):
                described.append(Argument(name, keyword, dtype=None, ndim=0, is_bool=code == BOOL_CODE))
            else:
                tensor = next(remaining_tensors)
                described.append(Argument(name, keyword, tensor.dtype, tensor.ndim, is_bool=False))
        formula = Formula(self.function, described)
        if len(self.formulas) >= MAX_FORMULAS:
            self.formulas.clear()
        return self.formulas.setdefault(key, (formula, formula.default_dtypes(self.dtype)))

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

    `fn` is traced: it is called once for each combination of its arguments' dtypes and ranks, with placeholders that
    only record what is done with them. So it cannot branch on a value, and must get every array as an argument. It
    may use `+ - * /`, `**` with a constant whole exponent, the comparisons, `& | ~` on the results of comparisons,
    other fused functions, and these functions of `half`:

        add subtract multiply divide fma abs negative reciprocal sqrt rsqrt fmin fmax floor ceil rint
        exp log tanh sigmoid erf gelu silu isnan isfinite where clip
        sum mean var min max (with keepdims=True, and on the CPU only)

    Args:
        fn: A plain Python function of up to 8 arrays and any numbers, which returns one value or a tuple of up to 4.
            If it is left out, `fuse` returns a decorator, as in `@half.fuse(dtype="float32")`.
        dtype: The dtype of the results, or a tuple with one for each. The default is the dtype of the first float
            array, or float32 if there is none. A comparison gives bool, unless such a tuple says otherwise.
        rounding: "nearest", or "stochastic" to round up or down at random, so that small updates survive on average.

    Returns:
        A function with the parameters of `fn`. Each argument is a number, or any framework's array, on the CPU or a
        GPU, of bool, 8- or 16-bit integers, or floats of 8 to 32 bits. Arrays broadcast, and the results are of the
        framework of the first. The function also takes `out=`, an array or a tuple with an array or None for each
        result, whose dtypes override `dtype`; and `seed=`, an integer that makes stochastic rounding repeatable.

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
