"""`fuse`, and the function that it makes: its arguments, and its cache of traced formulas."""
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
    MAX_FORMULAS = 128  # that one function keeps
    # Beside the codes of arrays, in a formula's key:
    NUMBER = -1
    FLAG = -2

cdef tuple FLAGS = (bool, numpy.bool_)
cdef tuple NUMBERS = (float, int, numpy.float32, numpy.integer, numpy.bool_)


@cython.final
cdef class FusedFunction:
    """A function that `half.fuse` has made."""

    cdef object function
    cdef object dtype  # None, a DType, or a tuple of them
    cdef str rounding
    cdef bint is_stochastic
    cdef list parameters  # the function's, by name
    cdef list names  # of those that can be given by position
    cdef dict formulas  # each with the default dtypes of its results
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, function, dtype, rounding):
        if not callable(function):
            raise TypeError(f"fn must be a function, got {type(function).__name__}; give dtype and rounding by keyword")
        self.function, self.is_stochastic, self.rounding = function, is_stochastic(rounding), str(rounding)
        if isinstance(dtype, (tuple, list)):
            self.dtype = tuple([as_dtype(each) for each in dtype])
        elif dtype is not None:
            self.dtype = as_dtype(dtype)
        self.formulas, self.parameters, self.names = {}, [], []
        with suppress(ValueError):  # some built-in functions have no signature
            for name, parameter in inspect.signature(function).parameters.items():
                self.parameters.append(name)
                if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                    self.names.append(name)
        update_wrapper(self, function)

    def __call__(self, *arguments, out=None, seed=None, **keywords):
        cdef tuple by_keyword = (), given = arguments
        if keywords:
            by_keyword = self.in_order(keywords)
            given += tuple([keywords[name] for name in by_keyword])
        cdef list codes = [], tensors = [], arrays = [], names = [], numbers = []
        cdef Tensor tensor
        for index, value in enumerate(given):
            if isinstance(value, NUMBERS):
                codes.append(FLAG if isinstance(value, FLAGS) else NUMBER)
                numbers.append(float32_bytes(value if isinstance(value, (float, int)) else value.item()))
            elif type(value) is Symbol:
                return self.call_in_trace(arguments, keywords, out)
            else:
                names.append(self.name_of(index, len(arguments), by_keyword))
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
        cdef tuple results = run_formula(
            formula, inputs, b"".join(numbers), arrays[leading_operand(inputs, names)],
            read_outs(out, len(dtypes), formula.returns_tuple), dtypes,
            self.is_stochastic, None if seed is None else read_seed(seed, self.is_stochastic),
        )
        return results if formula.returns_tuple else results[0]

    cdef tuple in_order(self, dict keywords):
        """Return the keywords in the order of the function's parameters, which says which array is the first."""
        return (
            *[name for name in self.parameters if name in keywords],
            *[name for name in keywords if name not in self.parameters],
        )

    cdef str name_of(self, Py_ssize_t index, Py_ssize_t positional, tuple by_keyword):
        """Return an argument's name for errors."""
        if index >= positional:
            return by_keyword[index - positional]
        return self.names[index] if index < len(self.names) else f"argument {index + 1}"

    cdef object call_in_trace(self, tuple arguments, dict keywords, out):
        """Make this function's steps a part of the formula that is being traced."""
        if out is not None:
            raise TypeError("half.fuse cannot trace out=; return the value, and give out= to the outer function")
        return self.function(*arguments, **keywords)

    cdef tuple trace(self, tuple key, list codes, list tensors, tuple by_keyword):
        """Call the function on symbols, and keep the Formula."""
        cdef Py_ssize_t positional = len(codes) - len(by_keyword)
        unread, described = iter(tensors), []
        for index, code in enumerate(codes):
            name = self.name_of(index, positional, by_keyword)
            tensor = None if code < 0 else next(unread)
            dtype, ndim = (None, 0) if tensor is None else (tensor.dtype, tensor.ndim)
            described.append(Argument(name, name if index >= positional else None, dtype, ndim, code == FLAG))
        formula = Formula(self.function, described)
        if len(self.formulas) >= MAX_FORMULAS:
            self.formulas.clear()
        return self.formulas.setdefault(key, (formula, formula.default_dtypes(self.dtype)))

    def __reduce__(self):
        """Pickle by name where this has replaced the plain function, as a decorator does."""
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

    `fn` is a plain Python function of up to 8 arrays and any numbers, that returns one value or a tuple of up to 4. It
    is called with symbols in place of its arguments, once for each combination of their dtypes and ranks. It may use
    the arithmetic operators, the comparisons, and the functions of `half` that docs/half.md lists.

    The new function takes `fn`'s arguments, as any framework's arrays on the CPU or a GPU, and also `out=` and `seed=`.
    A result has the dtype of its `out`, or else `dtype` (one, or one for each result), or else that of the first float
    array; a comparison gives bool. `rounding="stochastic"` rounds at random, as in `interop.convert`.

    It is also a decorator, with or without arguments:

        @half.fuse
        def average(old, new, decay):
            return decay * old + (1 - decay) * new

        average(old, new, 0.999, out=old)
    """
    if fn is None:
        return partial(fuse, dtype=dtype, rounding=rounding)
    return FusedFunction(fn, dtype, rounding)
