"""The tape on which one call of a fused function records what it does with its arrays.

A tape keeps the steps apart from the values of their numbers. The steps are the key by which the call finds its
Formula, and the numbers go to the kernel at run time, so a new learning rate builds nothing. A step may also have a
*detail*: an exponent, a dtype or the axes of a reduction. That changes what is computed, so it is a part of the key.
"""
cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

from .._array.dtype cimport ALL_DTYPES
from .._kernels.declarations cimport FloatMode, enter_default_float_mode, restore_float_mode

from ._operations import OPERATIONS, Recording

cdef enum:  # the entries that are not steps
    ARRAY = -1
    RESULT = -2

cdef tuple OPERATION_AT = tuple(OPERATIONS.values())


cdef class Tape:
    """The array arguments of a call, then its steps in the order in which it took them, and then its results."""

    def __cinit__(self):
        self.is_open = True
        self.details = []
        # The room lies outside the object, which Python would clear whole on every call.
        self.numbers = <double*>PyMem_Malloc(MAX_NUMBERS * sizeof(double) + MAX_ENTRIES * sizeof(Entry))
        if self.numbers == NULL:
            raise MemoryError
        self.entries = <Entry*>(self.numbers + <int>MAX_NUMBERS)

    def __dealloc__(self):
        PyMem_Free(self.numbers)

    cdef int add_array(self, Tensor tensor) except -1:
        """Append an array argument, and return the index of its entry."""
        if self.array_count == MAX_ARRAYS:
            raise ValueError(
                f"a formula takes up to {<int>MAX_ARRAYS} arrays, but this call has more; split it into several"
            )
        cdef int index = self.write(ARRAY, NULL, 0)
        self.entries[index].operands[0] = tensor.dtype.index
        self.entries[index].operands[1] = tensor.axes.ndim
        self.array_count += 1
        return index

    cdef int add_step(self, int operation, const Operand* operands, int count, detail) except -1:
        """Append a step, and return the index of its entry. `detail` is None if it has none."""
        cdef int index = -1
        with cython.critical_section(self):  # the function may have given its symbols to other threads
            if self.is_open and self.entry_count - self.array_count < MAX_STEPS:
                index = self.write(operation, operands, count)
        if index < 0:
            if not self.is_open:
                raise escaped_symbol_error()
            raise ValueError(f"the formula has more than {<int>MAX_STEPS} steps; split it into several")
        if detail is not None:
            self.details.append((index, detail))
        return index

    cdef int write(self, int operation, const Operand* operands, int count) noexcept:
        """Append an entry for which there is room, and return its index."""
        cdef Entry* entry = &self.entries[self.entry_count]
        cdef int k
        entry.operation = operation
        for k in range(MAX_OPERANDS):
            entry.operands[k] = operands[k].place if k < count else NO_OPERAND
            if entry.operands[k] < NO_OPERAND:
                self.numbers[self.number_count] = operands[k].number
                self.number_count += 1
        self.entry_count += 1
        return self.entry_count - 1

    cdef int finish(self, const Operand* results, int count) except -1:
        """Append the results, and close the tape."""
        cdef int k
        with cython.critical_section(self):
            self.is_open = False
            for k in range(count):
                self.write(RESULT, &results[k], 1)
        return 0

    cdef tuple key(self):
        """Return all that a finished tape holds but its numbers, in a hashable form that `read_key` takes apart."""
        return PyBytes_FromStringAndSize(<char*>self.entries, self.entry_count * sizeof(Entry)), tuple(self.details)

    cdef bytes rounded_numbers(self):
        """Return the numbers, each rounded to the nearest float32."""
        cdef bytes rounded = PyBytes_FromStringAndSize(NULL, self.number_count * sizeof(float))
        cdef float* values = <float*>PyBytes_AS_STRING(rounded)
        cdef FloatMode saved = enter_default_float_mode()
        cdef int k
        for k in range(self.number_count):
            values[k] = <float>self.numbers[k]
        restore_float_mode(saved)
        return rounded


cdef object escaped_symbol_error():
    return TypeError(
        "a symbol was used outside the call of the fused function that it was given to; "
        "to keep a value, return it, and to share one with another fused function, pass it as an argument"
    )


cdef object read_key(tuple key):
    """Return the Recording that a tape's key describes."""
    cdef bytes entries = key[0]
    cdef dict details = dict(key[1])
    cdef list arrays = [], operations = [], results = []
    cdef int index, place, number_count = 0
    cdef Entry entry
    for index in range(<int>(len(entries) // sizeof(Entry))):
        memcpy(&entry, <const char*>entries + index * sizeof(Entry), sizeof(Entry))
        if entry.operation == ARRAY:
            arrays.append((ALL_DTYPES[entry.operands[0]], entry.operands[1]))
            continue
        operands = []
        for place in entry.operands:
            if place != NO_OPERAND:
                operands.append(float if place == NEXT_NUMBER else bool if place == NEXT_BOOL else place)
                number_count += place < 0
        if entry.operation == RESULT:
            results += operands
        else:
            operations.append((OPERATION_AT[entry.operation], operands, (details[index],) if index in details else ()))
    return Recording(arrays, operations, results, number_count)
