# The part of _symbols.pyx that keeps what the symbols record.
#
# A tape keeps the steps apart from the values of their numbers. The steps are the key by which the call finds its
# Formula, and the numbers go to the kernel at run time, so a new learning rate builds nothing. A step may also have a
# *detail*: an exponent, a dtype or the axes of a reduction. That changes what is computed, so it is a part of the key.


@cython.freelist(2)
cdef class Tape:
    """The array arguments of a call, then its steps in the order in which it took them, and then its results."""

    def __cinit__(self):
        global spare_room
        self.is_open = True
        # The room lies outside the object, which Python would clear whole on every call.
        if HAS_GIL and spare_room:
            self.numbers, spare_room = <double*>spare_room, NULL
        else:
            self.numbers = <double*>PyMem_Malloc(MAX_NUMBERS * sizeof(double) + MAX_ENTRIES * sizeof(Entry))
        if self.numbers == NULL:
            raise MemoryError
        self.entries = <Entry*>(self.numbers + <int>MAX_NUMBERS)

    def __dealloc__(self):
        global spare_room
        if HAS_GIL and not spare_room:
            spare_room = self.numbers
        else:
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

    cdef int add_step(self, int operation, const TapeOperand* operands, int count, Detail detail) except -1:
        """Append a step, and return the index of its entry."""
        cdef int index = -1
        with cython.critical_section(self):  # The function may have given its symbols to other threads.
            if self.is_open and self.entry_count - self.array_count < MAX_STEPS:
                index = self.write(operation, operands, count)
                self.entries[index].detail = detail
        if index < 0:
            if not self.is_open:
                raise escaped_symbol_error()
            raise ValueError(f"the formula has more than {<int>MAX_STEPS} steps; split it into several")
        return index

    cdef int write(self, int operation, const TapeOperand* operands, int count) noexcept:
        """Append an entry for which there is room, and return its index."""
        cdef Entry* entry = &self.entries[self.entry_count]
        cdef int k
        entry.operation, entry.detail = operation, NO_DETAIL
        for k in range(MAX_OPERANDS):
            entry.operands[k] = operands[k].place if k < count else NO_OPERAND
            if entry.operands[k] < NO_OPERAND:
                self.numbers[self.number_count] = operands[k].number
                self.number_count += 1
        self.entry_count += 1
        return self.entry_count - 1

    cdef int finish(self, const TapeOperand* results, int count) except -1:
        """Append the results, and close the tape."""
        cdef int k
        with cython.critical_section(self):
            self.is_open = False
            for k in range(count):
                self.write(RESULT, &results[k], 1)
        return 0

    cdef bytes key(self):
        """Return all that a finished tape holds but its numbers, in a form that `read_key` takes apart."""
        return PyBytes_FromStringAndSize(<char*>self.entries, self.entry_count * sizeof(Entry))

    cdef bint has_key(self, bytes key) noexcept:
        """Say whether `key` would return these bytes."""
        cdef size_t size = self.entry_count * sizeof(Entry)
        return <size_t>len(key) == size and memcmp(PyBytes_AS_STRING(key), self.entries, size) == 0

    cdef void write_numbers(self, float* rounded) noexcept:
        """Write the numbers, each rounded to the nearest float32."""
        cdef FloatMode saved = enter_default_float_mode()
        cdef int k
        for k in range(self.number_count):
            rounded[k] = <float>self.numbers[k]
        restore_float_mode(saved)


cdef object escaped_symbol_error():
    return TypeError(
        "a symbol was used outside the call of the fused function that it was given to; "
        "to keep a value, return it, and to share one with another fused function, pass it as an argument"
    )


cdef tuple read_detail(const Entry* entry):
    """Return the arguments that a step's operation takes after its operands."""
    if entry.operation == REDUCE:
        axes = tuple([-1 - k for k in range(63, -1, -1) if entry.detail.axes >> <int>k & 1])
        return ((list(STATISTICS)[entry.detail.number], axes, entry.detail.option),)
    if entry.operation == ROUND_TO:
        return (ALL_DTYPES[entry.detail.number],)
    return (entry.detail.number,) if entry.operation == POWER else ()


cdef object read_key(bytes entries):
    """Return the Recording that a tape's key describes."""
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
            operations.append((OPERATION_AT[entry.operation], operands, read_detail(&entry)))
    return Recording(arrays, operations, results, number_count)
