"""Symbols, which stand in for a fused function's arrays while it runs, and record their use on a tape."""
cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT, Py_NE, PyObject_TypeCheck, PyTypeObject
from libc.string cimport memcmp, memcpy

from .._array.dtype cimport ALL_DTYPES, BOOL, FLOAT32, FLOAT64
from .._exchange.reading cimport read_array
from .._ops.operands cimport cast_tensor, number_tensor
from .._system.float_mode cimport FloatMode, enter_default_float_mode, restore_float_mode
from .._system.gil cimport HAS_GIL

import numbers

import numpy

from .._cpu.folds import STATISTICS
from ._float64 import ON_NUMBERS, apply_to_numbers
from ._operations import FUSABLE_FUNCTIONS, FUSABLE_STATISTICS, OPERATIONS, Recording, functions_with

cdef extern from "Python.h":
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t flags, PyObject* keywords)
    PyObject** PySequence_Fast_ITEMS(object sequence)

cdef extern from *:
    """
    static _Thread_local int running_formulas;
    """
    int running_formulas  # how many fused functions this thread is inside

cdef enum:  # the entries that are not steps
    ARRAY = -1
    RESULT = -2

cdef enum:
    MAX_EXPONENT = 16  # of `**`, in either sign

cdef long long LARGEST_EXACT_INTEGER = 2**53  # in a float64

cdef str WHAT_TAKES_SYMBOLS = (
    "it can use + - * / **, abs, the comparisons, & | ~, and these functions of half: "
    + " ".join([*FUSABLE_FUNCTIONS, *FUSABLE_STATISTICS])
)
cdef str UPDATE_ADVICE = "return the new value, and pass the array as out= to the fused function"

cdef object NUMPY_BOOL = numpy.bool_
cdef tuple NUMPY_NUMBERS = (numpy.float32, numpy.integer, numpy.bool_)

cdef tuple OPERATION_AT = tuple(OPERATIONS.values())
cdef dict OPERATION_CODES = {name: code for code, name in enumerate(OPERATIONS)}
cdef int ADD = OPERATION_CODES["add"], SUBTRACT = OPERATION_CODES["subtract"]
cdef int MULTIPLY = OPERATION_CODES["multiply"], DIVIDE = OPERATION_CODES["divide"]
cdef int POWER = OPERATION_CODES["power"], ROUND_TO = OPERATION_CODES["round_to"], REDUCE = OPERATION_CODES["reduce"]
cdef int WHERE = OPERATION_CODES["where"]
cdef dict COMPARISONS = {
    Py_LT: "less",
    Py_LE: "less_equal",
    Py_GT: "greater",
    Py_GE: "greater_equal",
    Py_EQ: "equal",
    Py_NE: "not_equal",
}
# These have a byte for each operation, which says whether it has the property.
cdef bytes GIVES_BOOL = bytes([name in functions_with("GIVES_BOOL") for name in OPERATIONS])
cdef bytes TAKES_BOOLS = bytes([name in functions_with("TAKES_BOOLS") for name in OPERATIONS])
cdef Detail NO_DETAIL = Detail(0, 0, 0)
cdef void* spare_room = NULL  # that of a Tape which has gone, for the next

# NumPy calls these ufuncs for an operator between one of its scalars and a symbol.
cdef dict NUMPY_OPERATORS = {
    **{getattr(numpy, name): name for name in ("add", "subtract", "multiply", "divide", *COMPARISONS.values())},
    numpy.bitwise_and: "logical_and",
    numpy.bitwise_or: "logical_or",
}


class NoSuchAttributeError(TypeError, AttributeError):
    """The error for any attribute of a symbol. It is an AttributeError too, so that `hasattr` answers False."""


cdef object unsupported(str action, str advice=WHAT_TAKES_SYMBOLS):
    """Return the TypeError which says that a formula cannot do something, and what to write instead."""
    return TypeError(f"a formula cannot use {action}; {advice}")


include "_tape.pxi"


@cython.freelist(16)
cdef class Symbol:
    """Stands in for an array inside a fused function, and records what is done with it."""

    def __repr__(self):
        return f"<half.fuse's symbol for a {'bool' if self.is_bool else 'float32'} array of rank {self.ndim}>"

    def __hash__(self):
        return id(self)

    def __add__(self, other):
        return record_pair(ADD, self, other)

    def __radd__(self, other):
        return record_pair(ADD, other, self)

    def __iadd__(self, other):
        return update(self, "+", self + other)

    def __sub__(self, other):
        return record_pair(SUBTRACT, self, other)

    def __rsub__(self, other):
        return record_pair(SUBTRACT, other, self)

    def __isub__(self, other):
        return update(self, "-", self - other)

    def __mul__(self, other):
        return record_pair(MULTIPLY, self, other)

    def __rmul__(self, other):
        return record_pair(MULTIPLY, other, self)

    def __imul__(self, other):
        return update(self, "*", self * other)

    def __truediv__(self, other):
        return record_pair(DIVIDE, self, other)

    def __rtruediv__(self, other):
        return record_pair(DIVIDE, other, self)

    def __itruediv__(self, other):
        return update(self, "/", self / other)

    def __pow__(self, exponent, modulus):
        if modulus is not None:
            raise unsupported("pow with a modulus")
        return record_one(POWER, self, Detail(read_exponent(exponent), 0, 0))

    def __ipow__(self, exponent):
        return update(self, "**", self**exponent)

    def __neg__(self):
        return record_named("negative", (self,))

    def __pos__(self):
        return record_named("positive", (self,))

    def __abs__(self):
        return record_named("abs", (self,))

    def __richcmp__(self, other, int comparison):
        return record_named(COMPARISONS[comparison], (self, other))

    def __and__(self, other):
        return record_named("logical_and", (self, other))

    def __rand__(self, other):
        return record_named("logical_and", (other, self))

    def __iand__(self, other):
        return update(self, "&", self & other)

    def __or__(self, other):
        return record_named("logical_or", (self, other))

    def __ror__(self, other):
        return record_named("logical_or", (other, self))

    def __ior__(self, other):
        return update(self, "|", self | other)

    def __invert__(self):
        return record_named("logical_not", (self,))

    def __array_ufunc__(self, ufunc, method, *operands, **keywords):
        """Record an operator whose left operand is a NumPy scalar, which NumPy sends here. Refuse other ufuncs."""
        if ufunc not in NUMPY_OPERATORS or method != "__call__" or keywords:
            raise unsupported(f"numpy.{ufunc.__name__}")
        # NumPy may have turned its scalar into an array of rank 0.
        left, right = [each.item() if isinstance(each, numpy.ndarray) and not each.ndim else each for each in operands]
        return record_named(NUMPY_OPERATORS[ufunc], (left, right))

    # Everything below fails with an error that says what to write instead.

    def __bool__(self):
        raise unsupported(
            "an array's value to branch, as if, and, or, not, max and min do",
            "write half.where(condition, a, b), half.fmax or half.fmin, and join comparisons with & | and ~",
        )

    def __rpow__(self, base, modulus):
        raise unsupported("** with an array as the exponent", "write half.exp(x * math.log(base))")

    def __index__(self):  # `float`, `int` and `complex` fall back on this.
        raise unsupported("an array where an actual number is needed, as in math's functions")

    def __round__(self, digits=None):
        raise unsupported("Python's rounding on an array", "write half.rint, half.floor or half.ceil")

    def __trunc__(self):
        return round(self)

    def __getitem__(self, index):
        raise unsupported("indexing or iteration", "it works on all elements alike, so slice the arguments first")

    def __iter__(self):
        return self[0]

    def __len__(self):
        return self[0]

    def __setitem__(self, index, value):
        raise unsupported("assignment to an array's elements", UPDATE_ADVICE)

    def __floordiv__(self, other):
        raise unsupported("// or %", "write them with half.floor(a / b)")

    def __rfloordiv__(self, other):
        return self // other

    def __mod__(self, other):
        return self // other

    def __rmod__(self, other):
        return self // other

    def __matmul__(self, other):
        raise unsupported("@", "call half.matmul outside the formula")

    def __rmatmul__(self, other):
        return self @ other

    def __xor__(self, other):
        raise unsupported("^", "write a != b")

    def __rxor__(self, other):
        return self ^ other

    def __array__(self, *arguments, **keywords):
        raise unsupported("a function that reads an array's values")

    def __array_function__(self, function, *arguments):
        raise unsupported(f"numpy.{function.__name__}")

    @classmethod
    def __torch_function__(cls, function, *arguments, **keywords):
        raise unsupported(f"torch's {function.__name__}")

    def __getattr__(self, name):
        if name == "__jax_array__" and self.tape is not None:
            self.tape.was_given_to_jax = True
        raise NoSuchAttributeError(f"a formula cannot use .{name}; {WHAT_TAKES_SYMBOLS}")


cdef Symbol new_symbol(Tape tape, int index, int ndim, Layout layout, bint is_bool, str argument):
    cdef Symbol symbol = Symbol.__new__(Symbol)
    symbol.tape, symbol.index, symbol.ndim, symbol.layout = tape, index, ndim, layout
    symbol.is_bool, symbol.argument = is_bool, argument
    return symbol


cdef Symbol symbol_for_array(Tape tape, Tensor tensor, str argument):
    """Append the array argument of this name to a tape, and return its symbol."""
    cdef bint is_bool = tensor.dtype.kind == BOOL
    return new_symbol(tape, tape.add_array(tensor), tensor.axes.ndim, tensor.layout, is_bool, argument)


cdef Symbol copy_symbol(Symbol symbol, str argument):
    """Return another symbol for the same value, which stands for the argument of this name, or for none."""
    return new_symbol(open_tape(symbol), symbol.index, symbol.ndim, symbol.layout, symbol.is_bool, argument)


cdef Symbol update(Symbol symbol, str operator, Symbol result):
    """Make `symbol` stand for `result`, so that all its names see the change, as those of a NumPy array would."""
    if symbol.argument is not None:
        raise TypeError(
            f"{operator}= would change the argument {symbol.argument}, which a formula can only read; "
            f"write x = x {operator} y, {UPDATE_ADVICE}"
        )
    symbol.index, symbol.ndim, symbol.layout, symbol.is_bool = result.index, result.ndim, result.layout, result.is_bool
    return symbol


cdef bint is_number(value) noexcept:
    """Say whether a formula takes `value` as a number. A 16-bit NumPy scalar is an array, whose dtype counts."""
    if isinstance(value, (float, int)):
        return True
    for cls in NUMPY_NUMBERS:
        if PyObject_TypeCheck(value, <PyTypeObject*>cls):
            return True
    return False


cdef bint is_bool(value) noexcept:
    """Say whether a symbol or a number is a bool."""
    if type(value) is Symbol:
        return (<Symbol>value).is_bool
    return value is True or value is False or type(value) is NUMPY_BOOL


cdef inline Tape open_tape(Symbol symbol):
    """Return a symbol's tape, after checking that its function is still running."""
    if symbol.tape is None or not symbol.tape.is_open:
        raise escaped_symbol_error()
    return symbol.tape


cdef inline Tape tape_of(PyObject** operands, int count):
    """Return the open tape of the first symbol among the operands, or None if none is a symbol."""
    cdef int k
    for k in range(count):
        if type(<object>operands[k]) is Symbol:
            return open_tape(<Symbol>operands[k])
    return None


cdef int read_operand(Tape tape, value, TapeOperand* operand) except -1:
    """Describe a symbol of this tape, or a number, as a TapeOperand."""
    cdef long long whole
    cdef int overflow
    if type(value) is Symbol:
        if (<Symbol>value).tape is not tape:
            raise escaped_symbol_error()
        operand.place = (<Symbol>value).index
    elif isinstance(value, float):
        operand.place, operand.number = NEXT_NUMBER, value
    elif isinstance(value, int):
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        operand.place, operand.number = NEXT_BOOL if is_bool(value) else NEXT_NUMBER, <double>whole
        if overflow or not -LARGEST_EXACT_INTEGER <= whole <= LARGEST_EXACT_INTEGER:  # A float64 would round it first.
            operand.number = rounded_to(value, FLOAT32)
    elif isinstance(value, numpy.generic) and isinstance(value.item(), (float, int)):
        return read_operand(tape, value.item(), operand)
    else:
        for name, argument in tape.other_arguments or ():
            if argument is value:
                read_array(value, name)  # Its error names the argument, and has advice for its type.
        raise TypeError(
            f"a formula works on its arguments and on real numbers, but it used a {type(value).__name__}; "
            "pass every array to the fused function as an argument of its own"
        )
    return 0


cdef Symbol record(int operation, PyObject** operands, int count, Detail detail):
    """Append a step to the tape of the symbols among its operands, and return a symbol for its result.

    As in a plain call, the result has the labels of the first operand that is labelled and has its rank.
    """
    cdef Tape tape = tape_of(operands, count)
    cdef TapeOperand described[MAX_OPERANDS]
    cdef Layout layout = None
    cdef int k, ndim = 0
    for k in range(count):
        if PyBytes_AS_STRING(TAKES_BOOLS)[operation] and not is_bool(<object>operands[k]):
            raise TypeError(
                "& | and ~ take comparisons in a formula; put each in brackets, as in (x > 0) & (x < 1), "
                "and negate a Python bool with not"
            )
        read_operand(tape, <object>operands[k], &described[k])
        if described[k].place < 0 or (<Symbol>operands[k]).ndim < ndim:
            continue
        if (<Symbol>operands[k]).ndim > ndim or layout is None:
            ndim, layout = (<Symbol>operands[k]).ndim, (<Symbol>operands[k]).layout
    cdef bint gives_bool = PyBytes_AS_STRING(GIVES_BOOL)[operation]
    if operation == WHERE:
        gives_bool = is_bool(<object>operands[1]) and is_bool(<object>operands[2])
    return new_symbol(tape, tape.add_step(operation, described, count, detail), ndim, layout, gives_bool, None)


cdef inline Symbol record_one(int operation, x, Detail detail):
    cdef PyObject* operand = <PyObject*>x
    return record(operation, &operand, 1, detail)


cdef inline Symbol record_pair(int operation, x, y):
    cdef PyObject* operands[2]
    operands[0], operands[1] = <PyObject*>x, <PyObject*>y
    return record(operation, operands, 2, NO_DETAIL)


cdef Symbol record_named(str name, tuple operands):
    return record(OPERATION_CODES[name], PySequence_Fast_ITEMS(operands), len(operands), NO_DETAIL)


cdef int read_exponent(exponent) except? -1:
    """Check the exponent of `**`, and return it as an integer."""
    if not isinstance(exponent, (int, numbers.Real)) or exponent not in range(-MAX_EXPONENT, MAX_EXPONENT + 1):
        raise TypeError(
            f"** in a formula needs a constant whole exponent from -{<int>MAX_EXPONENT} to {<int>MAX_EXPONENT}, got "
            f"{exponent!r}; write half.sqrt(x), half.rsqrt(x) or half.exp(y * half.log(x))"
        )
    return int(exponent)


cdef object call_formula(function, tuple arguments, tuple by_keyword):
    """Call a fused function's plain function. The last of the arguments are given by the names in `by_keyword`.

    Meanwhile, the functions of `half` take numbers alone on this thread.
    """
    global running_formulas
    cdef PyObject* names = <PyObject*>by_keyword if by_keyword else NULL
    running_formulas += 1
    try:
        return PyObject_Vectorcall(function, PySequence_Fast_ITEMS(arguments), len(arguments) - len(by_keyword), names)
    finally:
        running_formulas -= 1


cdef bint is_formula_running() noexcept:
    return running_formulas > 0


cdef bint is_in_formula(PyObject** operands, int count) noexcept:
    """Say whether a function of `half` has got a symbol, or has got only numbers while a formula is running."""
    cdef int k
    for k in range(count):
        if type(<object>operands[k]) is Symbol:
            return True
    if not is_formula_running():
        return False
    for k in range(count):
        if not is_number(<object>operands[k]):
            return False
    return True


cdef int operation_for(str function) except -2:
    """Return the operation that an element-wise function of `half` records, or -1 if it takes no symbols."""
    return OPERATION_CODES[function] if function in FUSABLE_FUNCTIONS else -1


cdef object apply_in_formula(str function, int operation, PyObject** operands, int count, out):
    """Record an element-wise function of `half`. If its operands are all numbers, return its value instead."""
    cdef bint has_symbols = tape_of(operands, count) is not None
    first = <object>operands[0]
    if operation < 0 if has_symbols else function not in ON_NUMBERS:
        raise unsupported(f"half.{function}")
    if out is not None:
        raise unsupported("out=", "return the value, and give out= to the fused function")
    if operation == WHERE and not is_bool(first) and (type(first) is Symbol or is_number(first)):
        raise TypeError(
            "the condition of half.where must be a bool; compare it with something, as in x != 0, "
            "and negate a Python bool with not"
        )
    if has_symbols:
        return record(operation, operands, count, NO_DETAIL)
    return apply_to_numbers(function, [<object>operands[k] for k in range(count)])


cdef Symbol record_reduction(Symbol x, int statistic, uint64_t reduced, double option):
    """Record a reduction that keeps the axes in its mask. They are counted from the end, to hold under broadcasting."""
    cdef Detail detail = Detail(statistic, 0, option)
    cdef int axis
    for axis in range(x.ndim):
        detail.axes = detail.axes << 1 | (reduced >> axis & 1)
    return record_one(REDUCE, x, detail)


cdef object rounded_to(value, DType dtype):
    """Return a symbol or a number with the value that it would have in `dtype`, which is real."""
    cdef Symbol result
    if type(value) is Symbol:
        result = record_one(ROUND_TO, value, Detail(dtype.index, 0, 0))
        result.is_bool = dtype.kind == BOOL
        return result
    if not is_number(value):
        raise TypeError(f"a formula's values are symbols and real numbers, but one is a {type(value).__name__}")
    rounded = number_tensor(value if isinstance(value, (float, int)) else value.item(), dtype)
    number = cast_tensor(rounded, FLOAT64).tolist()
    return NUMPY_BOOL(number) if dtype.kind == BOOL else number
