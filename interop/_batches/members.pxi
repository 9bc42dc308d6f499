# The part of stack.pyx that reads the members.
#
# Members that differ only in address and length are *uniform*. They are kept as two C arrays beside one Tensor, the
# *model*, so that thousands of them cost no object, plan or job each.


@cython.no_gc
cdef class Members:
    """The arrays to be stacked. `read_members` makes one."""

    def __dealloc__(self):
        PyMem_Free(self.addresses)

    cpdef str name_of(self, Py_ssize_t index):
        """Return what errors call a member."""
        return f"{self.prefix}[{index}]{self.suffix}"

    cpdef str describe(self, Py_ssize_t index):
        """Say what a member is, for an error: its shape and its dtype or mode, and none of its values."""
        member = None if self.given is None else self.given[index]
        return collecting.describe_member(member, self.source(index), self.name_of(index))

    cdef Tensor source(self, Py_ssize_t index):
        """Return a Tensor for one member."""
        self.tabulate()
        cdef Tensor source = self.tensors.get(index)
        if source is not None and length_of(source) == self.lengths[index]:
            return source
        source = same_view(self.model if source is None else source)
        source.data = self.addresses[index]
        if source.axes.ndim:
            source.axes.shape[0] = self.lengths[index]
        return source

    cdef set dtypes(self):
        """Return the dtypes that the members have."""
        return {self.model.dtype} if self.is_uniform else {(<Tensor>each).dtype for each in self.tensors.values()}

    cdef int allocate_tables(self) except -1:
        self.addresses = <char**>PyMem_Malloc(self.count * (sizeof(char*) + sizeof(int64_t)))
        if not self.addresses:
            raise MemoryError
        self.lengths = <int64_t*>(self.addresses + self.count)
        return 0

    cdef int tabulate(self) except -1:
        """Give the rows of `whole` their addresses and lengths, which one job for all of them does not need."""
        cdef Py_ssize_t index
        if not self.addresses:
            self.allocate_tables()
            for index in range(self.count):
                self.addresses[index] = self.whole.data + index * self.whole.axes.strides[0]
                self.lengths[index] = length_of(self.model)
        return 0

    cdef bint read_numbers(self, int64_t most) except -1:
        """Survey the members, and return True, if all are Python's numbers or lists that differ only in length."""
        cdef Survey* survey = &self.survey
        cdef Py_ssize_t index
        for member in self.given:
            if not is_empty_list(member):
                break
        if not start_survey(survey, member):
            return False
        for index, member in enumerate(self.given):
            self.addresses[index] = NULL
            self.lengths[index] = survey.shape[0] = min(count_items(member), most) if is_listed(member) else 1
            if not survey_numbers(survey, member, 0):
                return False
            if survey.overflows:
                raise OverflowError(
                    f"{self.name_of(index)} holds an integer that does not fit in int64; "
                    "make each member a NumPy array of uint64 or float64"
                )
        self.model = new_tensor(Tensor, survey.ndim, DTYPE_OF_KIND[<int>survey.kind], None)
        memcpy(self.model.axes.shape, survey.shape, survey.ndim * sizeof(int64_t))
        set_row_major(&self.model.axes, self.model.dtype.itemsize)
        self.are_python = self.are_unpacked = True
        return True

    cdef char* write_list(self, Py_ssize_t index, char* out) except NULL:
        """Write the values of a member that is still unpacked, and return where they end."""
        self.survey.shape[0] = self.lengths[index]
        return write_numbers(out, &self.survey, self.given[index], 0)

    cdef int pack(self) except -1:
        """Copy any unpacked values into memory that jobs can read."""
        if not self.are_unpacked:
            return 0
        cdef Tensor packed = same_view(self.model)
        cdef Py_ssize_t index
        if not packed.axes.ndim:
            packed = new_view(packed, 1)
        packed.axes.shape[0] = 0
        for index in range(self.count):
            packed.axes.shape[0] += self.lengths[index]
        packed = allocate_like(&packed.axes, packed.dtype)
        cdef char* out = packed.data
        for index in range(self.count):
            self.addresses[index] = out
            out = self.write_list(index, out)
        self.model.data, self.model.owner, self.are_unpacked = packed.data, packed.owner, False
        return 0

    cdef int read_each(self, Reading how, int depth) except -1:
        """Read one member with all its checks, have its Reader locate the uniform ones that follow, and so on."""
        cdef Py_ssize_t index = 0, first_empty = -1
        cdef Reader reader
        cdef Tensor source
        cdef list images = []
        cdef dict empty_vectors = {}
        self.are_python = True
        while index < self.count:
            member, reader = self.given[index], None
            if is_empty_list(member) or is_empty_of_objects(member):
                source = None
            elif is_listed(member) or is_python_number(member):
                source = self.read_list(index, depth)
            else:
                reader, self.are_python = reader_of(member), False
                is_image = (<object>reader).image_mode(member) is not None
                if is_image:
                    images.append(index)
                if is_image and self.are_resized:  # A large image is then read strip by strip.
                    source = (<object>reader).describe(member, self.name_of(index))
                else:
                    source = read_array(member, self.name_of(index), how)
            # The dtype and the rank of an empty vector are only its maker's defaults, so it takes the model's.
            if source is None or (source.axes.ndim == 1 and not source.axes.shape[0]):
                self.addresses[index], self.lengths[index] = NULL, 0
                first_empty = index if first_empty < 0 else first_empty
                if source is not None:
                    empty_vectors[index] = source
                index += 1
                continue
            self.add(index, source)
            index += 1
            if reader is not None and self.is_uniform and index < self.count:
                index = reader.locate_alike(self.given, index, self.model, self.addresses, self.lengths, self.owners)
        cdef bint are_all_empty = self.model is None
        if are_all_empty and not empty_vectors:
            empty_vectors[0] = empty(0, INT64)
        for index, source in empty_vectors.items():
            if are_all_empty or not share_device(source, self.model):
                self.add(index, source)
        if first_empty >= 0 and not self.model.axes.ndim:
            raise ValueError(f"{self.name_of(first_empty)} is empty, but others are single numbers")
        if images:
            self.has_images = True
            collecting.check_images(self, self.given, images)
        return 0

    cdef Tensor read_list(self, Py_ssize_t index, int depth):
        """Return a new array for a member that is a number or a list, by stacking its own entries."""
        member, name = self.given[index], self.name_of(index)
        if depth == MAX_RANK:
            raise ValueError(f"{self.prefix.partition('[')[0]} holds lists that are over {depth} deep")
        cdef Members entries = Members.__new__(Members)
        entries.prefix, entries.suffix = name, ""
        entries.read(list(member) if is_listed(member) else [member], INT64_MAX, WORKING, depth + 1)
        self.are_python &= entries.are_python
        cdef Batch batch = Batch.__new__(Batch)
        try:
            batch.plan(entries, promotion.promoted(entries.dtypes()), NO_OPTIONS, None, RIGHT, None, None)
        except ValueError:
            raise ValueError(f"{name} holds entries of different shapes, so it is not an array; pad them") from None
        stacked = batch.write(open_result(TENSORS, None, None, WORKING))
        return stacked if is_listed(member) else stacked[0]

    cdef int add(self, Py_ssize_t index, Tensor source) except -1:
        """Enter a member that has been read alone."""
        self.tensors[index] = source
        self.addresses[index], self.lengths[index] = source.data, length_of(source)
        if self.model is None:
            self.model = same_view(source)
            if is_row_major_tensor(source):  # An axis of extent 1 may have had any stride.
                set_row_major(&self.model.axes, source.dtype.itemsize)
        elif not share_device(source, self.model):
            raise TypeError(
                f"{self.name_of(index)} is on {source.device}, but {self.name_of(0)} is on {self.model.device}; "
                f"move them to one device with to_cuda_buffer or to_host() ({self.describe(index)})"
            )
        elif self.is_uniform:
            self.is_uniform = fits_model(source, self.model)
        return 0

    cdef int read_list_column(self, list chunks) except -1:
        """Locate the rows of a list column, given pairs of a chunk's values and its offsets into them."""
        cdef Py_ssize_t index = 0, row
        cdef Tensor values, offsets
        cdef int64_t start, end
        self.count = sum([len(chunk[1]) - 1 for chunk in chunks])
        self.allocate_tables()
        self.owners = chunks
        for values, offsets in chunks:
            end = offset_at(offsets, 0)
            for row in range(1, offsets.axes.shape[0]):
                start, end = end, offset_at(offsets, row)
                if not 0 <= start <= end <= values.axes.shape[0]:
                    raise ValueError(f"{self.name_of(index)} has offsets that lie outside its column's values")
                self.addresses[index] = values.data + start * values.axes.strides[0]
                self.lengths[index] = end - start
                index += 1
        self.model = same_view(values)
        if is_row_major_tensor(values):
            set_row_major(&self.model.axes, values.dtype.itemsize)
        return 0

    cdef int read(self, object arrays, int64_t most, Reading how, int depth) except -1:
        """Read the argument that holds the members, and keep at most the length `most` of each."""
        self.is_uniform, self.tensors, self.owners = True, {}, []
        chunks = None
        if type(arrays) is list or type(arrays) is tuple:
            self.given = list(arrays)
            self.first = self.given[0] if self.given else None
        else:
            self.first, self.given, self.whole, chunks = collecting.collect(arrays, self, self.prefix, how)
        if chunks is not None:
            self.read_list_column(chunks)
        else:
            self.count = len(self.whole if self.given is None else self.given)
        if not self.count:
            raise ValueError(f"{self.prefix} is empty, so the result has no shape; give at least one array")

        if self.whole is not None:
            self.model = same_view(self.whole[0])
        elif self.given is not None:
            self.allocate_tables()
            if not self.read_numbers(most):
                self.read_each(how, depth)
        if self.model.axes.ndim:
            self.cut(most)
        return 0

    cdef void cut(self, int64_t most) noexcept:
        """Shorten the members to `most`, and give the model the greatest length."""
        cdef int64_t shortest = length_of(self.model), longest = shortest
        cdef Py_ssize_t index
        if self.addresses:
            shortest, longest = most, 0
            for index in range(self.count):
                self.lengths[index] = min(self.lengths[index], most)
                shortest, longest = min(shortest, self.lengths[index]), max(longest, self.lengths[index])
        self.model.axes.shape[0], self.is_ragged = min(longest, most), shortest != longest

    cdef int raise_rank_if_empty(self, Py_ssize_t rank) except -1:
        """Give the members further empty axes if all are empty vectors, as when no sample of a batch has a box."""
        if self.model.axes.ndim == 1 < rank <= MAX_RANK and not length_of(self.model) and self.is_uniform:
            self.tabulate()
            self.model, self.tensors, self.whole = self.model.reshape((0,) * rank), {}, None
        return 0

    cdef tuple inputs(self, Tensor out):
        """Return the model, and a member that overlaps `out` if there is one."""
        cdef Tensor probe = None
        cdef Py_ssize_t index
        if self.whole is not None:
            return (self.whole,)
        if out is not None and not self.are_unpacked:
            for index in range(self.count):
                if probe is None or not self.is_uniform:
                    probe = same_view(self.source(index))
                probe.data = self.addresses[index]
                if probe.axes.ndim:
                    probe.axes.shape[0] = self.lengths[index]
                if ranges_overlap(out, probe):
                    return (probe,)
        return (self.source(0),) if out is not None and not self.are_unpacked else (self.model,)

    cdef DType checked_dtype(self, Target target, dict casts):
        """Return the dtype that `to` would give the stacked members, after checking that their integers fit it.

        The result is None if they have no dtype in common.
        """
        cdef DType common = self.model.dtype if self.is_uniform else promotion.promoted(self.dtypes())
        if common is None:
            return None
        cdef DType dtype = common if casts is None else casts.get(common, common)
        try:
            dtype = target.substitute_dtype(dtype, self.name_of(0))
        except TypeError:
            if not self.are_python or dtype is not common or dtype.kind not in (FLOAT, COMPLEX):
                raise
            dtype = FLOAT32 if dtype.kind == FLOAT else as_dtype("complex64")  # Nobody chose a Python float's width.
        if dtype is not common:
            self.check_fits(dtype)
        return dtype

    cdef int check_integers_fit(self, DType dtype) except -1:
        """Raise OverflowError if the members are integers, and the integer type `dtype` cannot hold one of them."""
        if is_integer(dtype) and all([is_integer(each) for each in self.dtypes()]):
            self.check_fits(dtype)
        return 0

    cdef int check_fits(self, DType dtype) except -1:
        """Raise OverflowError, which names the member, if a cast from or to integers would overflow."""
        if not any([may_overflow(each, dtype) for each in self.dtypes()]):
            return 0
        cdef int64_t lowest = self.survey.lowest, highest = self.survey.highest
        cdef Py_ssize_t index
        cdef bint is_quick = self.is_uniform and self.model.dtype is INT64 and is_integer(dtype)
        if is_quick and not self.are_unpacked:
            is_quick = self.whole is None and is_dense_on_host(self.model)
            lowest = highest = 0
            for index in range(self.count if is_quick else 0):
                widen_range(self.addresses[index], self.lengths[index] * step_bytes(self.model), &lowest, &highest)
        if is_quick and highest <= dtype.largest and lowest >= (0 if dtype.kind == UINT else -dtype.largest - 1):
            return 0
        self.pack()
        cdef Py_ssize_t start = 0, end = self.count
        if self.whole is not None:  # Halving finds the first row that does not fit, with no check for each row.
            rows = self.whole[:, :length_of(self.model)] if self.model.axes.ndim else self.whole
            if promotion.fits(rows, dtype):
                return 0
            while end - start > 1:
                index = (start + end) // 2
                start, end = (index, end) if promotion.fits(rows[start:index], dtype) else (start, index)
        for index in range(start, end):
            if not promotion.fits(self.source(index), dtype):
                raise OverflowError(
                    f"{self.name_of(index)} holds a value that {dtype} cannot hold; choose a wider dtype for it, "
                    "which for 64 bits in JAX needs jax_enable_x64"
                )
        return 0


cdef int64_t as_length(object value, str name, int least) except -1:
    """Return the integer argument `name`. No array is as long as the largest result, which keeps sums in range."""
    return min(value if type(value) is int and value >= least else as_integer(value, name, least=least), 1 << 62)


cdef inline bint is_empty_list(object x) noexcept:
    return is_listed(x) and not count_items(x)


cdef inline int64_t length_of(Tensor tensor) noexcept:
    return tensor.axes.shape[0] if tensor.axes.ndim else 1


cdef inline int64_t step_bytes(Tensor tensor) noexcept:
    """Return the size of the elements at one index of the first axis."""
    cdef int64_t nbytes = tensor.dtype.itemsize
    cdef int axis
    for axis in range(1, tensor.axes.ndim):
        nbytes *= tensor.axes.shape[axis]
    return nbytes


cdef inline void widen_range(const char* run, int64_t nbytes, int64_t* lowest, int64_t* highest) noexcept:
    """Extend a range to hold the values of a run of int64, which need not be aligned."""
    cdef int64_t value, place, low = lowest[0], high = highest[0]
    for place in range(nbytes // <int64_t>sizeof(value)):
        memcpy(&value, run + place * sizeof(value), sizeof(value))
        low, high = min(low, value), max(high, value)
    lowest[0], highest[0] = low, high


cdef inline int64_t offset_at(Tensor offsets, Py_ssize_t row) noexcept:
    """Return one of a list column's offsets, which are int32 or int64."""
    cdef int32_t narrow
    cdef int64_t wide
    if offsets.dtype is INT32:
        memcpy(&narrow, offsets.data + row * sizeof(narrow), sizeof(narrow))
        return narrow
    memcpy(&wide, offsets.data + row * sizeof(wide), sizeof(wide))
    return wide


cdef inline bint is_dense_on_host(Tensor tensor) except -1:
    """Say whether the elements are one run of bytes, in native order, that the host can read."""
    return is_row_major_tensor(tensor) and not tensor.swapped and backend_of(tensor, None).is_synchronous


cdef inline bint same_elements(Tensor a, Tensor b) except -1:
    """Say whether two Tensors have one dtype, byte order and set of labels."""
    return a.dtype is b.dtype and a.swapped == b.swapped and (a.layout is b.layout or a.layout == b.layout)


cdef bint fits_model(Tensor source, Tensor model) except -1:
    """Say whether `source` differs from `model` only in address, in length, and in strides that reach no element."""
    return (
        source.axes.ndim == model.axes.ndim and same_elements(source, model)
        and has_form_of(model, source.axes.shape, source.axes.strides, 1)
    )
