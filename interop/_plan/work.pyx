"""The description of work that all devices share.

A Program says how one element of each result is made from one element of each input, and a Job lists the memory to run
it over. A device implements Backend to run them. A backend knows no operation, and an operation that runs on several
devices never asks which one it is on. Work that only the host can do is not part of this interface.

Equal expressions of steps give the same Program object. `FUNCTIONS` has the class of step for each row of
`_kernels/functions.h`, by its name, and `BLOCK_FORMATS` shows the kernels' table of block formats to Python.
"""
cimport cython
from cpython.ref cimport PyObject
from libc.string cimport memcpy, memmove

from .._array.dtype cimport ALL_DTYPES, COMPLEX, DTYPE_COUNT, DType, component_of
from .._array.tensor cimport Tensor
from .._kernels.block_format_table cimport BLOCK_FORMAT_COUNT, block_formats

import os
from collections import deque
from weakref import WeakValueDictionary

from .steps import Clamp, Function, Input, Number, RandomBits, Step, SwapBytes, in_order, rewritten
from .steps import cast as cast_step


cdef extern from *:
    """
    static const struct { const char *name, *properties; int arity; } function_rows[] = {
    #define DECLARE(name, arity, properties) {#name, #properties, arity},
    #define FUNCTION(name, arity, properties, expression) {#name, "FUSABLE | " #properties, arity},
    #define HALF_FUNCTION(name, arity, properties, expression) {#name, #properties, arity},
    #define ON_BITS(name, expression) {#name, "ON_BITS", 0},
    #include "functions.h"
    };
    #define FUNCTION_ROW_COUNT (int)(sizeof function_rows / sizeof *function_rows)
    """
    ctypedef struct FunctionRow:
        const char* name
        const char* properties
        int arity

    const FunctionRow function_rows[]
    const int FUNCTION_ROW_COUNT


cdef dict read_functions():
    """Return a new class of step for each function. An ON_BITS row only adds a property to an earlier row's class."""
    cdef dict classes = {}
    cdef int row
    for row in range(FUNCTION_ROW_COUNT):
        name = function_rows[row].name.decode()
        if name not in classes:
            classes[name] = type(name, (Function,), {"arity": function_rows[row].arity, "properties": frozenset()})
        classes[name].properties |= set(function_rows[row].properties.decode().replace("|", " ").split()) - {"0"}
    return classes


FUNCTIONS = read_functions()

cdef dict DTYPE_OF_SIZE = {dtype.itemsize: dtype for dtype in reversed(ALL_DTYPES)}

# Every live Program, by the key of its expressions. The references are weak, since users can make formulas without end.
cdef object programs = WeakValueDictionary()
# This keeps the newest Programs alive, since their callers may be about to make the same again.
cdef object recent = deque(maxlen=64)

cdef list casts = [None] * (2 * DTYPE_COUNT * DTYPE_COUNT)  # the results of `casting`
cdef list copies = [None] * DTYPE_COUNT  # the results of `copying`


cdef class Program:
    """An immutable expression of steps for each result. Building one takes tens of microseconds, so callers keep it."""

    @staticmethod
    def of(inputs, formula, *, bint is_transient=False):
        """Return the Program whose result, or tuple of results, `formula` builds from one Input for each dtype.

        `is_transient` tells the backends that programs such as this one may come and go without end.
        """
        built = formula(*[Input(index, dtype) for index, dtype in enumerate(inputs)])
        cdef Program program = program_of(tuple(inputs), built if isinstance(built, tuple) else (built,))
        program.is_transient |= is_transient
        return program

    def then(self, formula, *more_inputs):
        """Return the Program whose result `formula` builds from this one's, and from a new Input for each dtype.

        The answer is kept for as long as this Program lives, so `formula` must be the same object on every call.
        """
        found = self.variants.get((formula, more_inputs))
        if found is None:
            added = [Input(index, dtype) for index, dtype in enumerate(more_inputs, len(self.inputs))]
            built = program_of(self.inputs + more_inputs, (formula(*self.outputs, *added),))
            found = self.variants.setdefault((formula, more_inputs), built)
        return found

    def __repr__(self):
        steps = [f"{type(step).__name__} -> {step.dtype}" for step in self.steps]
        return f"<Program of {', '.join(map(str, self.inputs))}: {'; '.join(steps) or 'copy'}>"


cdef Program program_of(tuple inputs, tuple outputs):
    """Return the Program for these input dtypes and result steps, which is made only if no equal one is alive."""
    cdef dict places = {step: place for place, step in enumerate(in_order(outputs))}
    # Steps compare by identity, so the key describes each by its class and its fields, with places for its operands.
    described_steps = tuple([
        (type(step), *[places[value] if isinstance(value, Step) else value for value in step.values.values()])
        for step in places
    ])
    key = inputs, tuple([places[step] for step in outputs]), described_steps
    found = programs.get(key)
    if found is not None:
        return found
    cdef Program program = Program.__new__(Program)
    program.inputs = inputs
    program.outputs = outputs
    program.result = outputs[0].dtype
    program.variants = {}
    program.steps = tuple([step for step in places if type(step) is not Input])
    program.number_count = max([step.index + 1 for step in places if type(step) is Number], default=0)
    program.is_random = any([type(step) is RandomBits for step in places])
    recent.append(program)
    return programs.setdefault(key, program)


cdef int keep_first(list table, int index, Program program) except -1:
    """Enter a Program in a table for good, unless another thread has got there first and may be running its own."""
    with cython.critical_section(table):
        if table[index] is None:
            table[index] = program
    return 0


cpdef Program copying(DType dtype):
    """Return the Program that copies elements of `dtype` bit for bit."""
    if copies[dtype.index] is None:
        keep_first(copies, dtype.index, program_of((dtype,), (Input(0, dtype),)))
    return <Program>copies[dtype.index]


cdef Program copying_items(int itemsize):
    """Return a Program that copies elements of this size, whatever their dtype."""
    return copying(<DType>DTYPE_OF_SIZE[itemsize])


cpdef Program casting(DType source, DType result, bint saturate):
    """Return the Program that casts `source` to `result`. Between complex types, it casts one part.

    With `saturate`, a value that overflows a float type becomes its largest finite value.
    """
    cdef int index = 2 * (source.index * DTYPE_COUNT + result.index) + saturate  # as in casts[source][result][saturate]
    if casts[index] is None:
        keep_first(casts, index, build_cast(source, result, saturate))
    return <Program>casts[index]


cdef Program build_cast(DType source, DType result, bint saturate):
    """Build the Program that `casting` caches."""
    if source is result and source.kind == COMPLEX and not saturate:
        return copying(source)
    x = Input(0, component_of(source))
    output = cast_step(x, component_of(result), saturate=saturate)
    if result.kind == COMPLEX and source.kind != COMPLEX:
        if output is x:  # It is still a cast, so it quiets NaNs.
            output = Clamp(x, float("inf"))
        output = cast_step(output, result)
    return program_of((x.dtype,), (output,))


cdef Program with_swaps(Program program, int swapped):
    """Return a variant of `program` that first swaps the bytes of input k, if bit k of `swapped` is set."""
    found = program.variants.get(swapped)
    if found is None:
        found = program.variants.setdefault(swapped, build_swapping(program, swapped))
    return <Program>found


cdef Program build_swapping(Program program, int swapped):
    """Build the Program that `with_swaps` caches.

    The two parts of a complex number are swapped separately, so the new Program is for one part.
    """
    inputs = tuple([component_of(dtype) for dtype in program.inputs])

    def read_input(step):
        if type(step) is not Input:
            return step
        stored = Input(step.index, inputs[step.index])
        return SwapBytes(stored) if (swapped >> step.index) & 1 else stored

    cdef Program swapping = program_of(inputs, rewritten(program.outputs, read_input))
    swapping.is_transient |= program.is_transient
    return swapping


cdef inline void start_without_operands(Job* job, int ndim, bint may_stream) noexcept nogil:
    """Initialise every field of a job but its axes and its operands' arrays."""
    job.ndim = ndim
    job.operands = 0
    job.more_outputs = 0
    job.members = NULL
    job.table = NULL
    job.picks = NULL
    job.numbers = NULL
    job.seed = 0
    job.position = 0
    job.swapped = 0
    job.reduces = False
    job.may_stream = may_stream


cdef void start_job(Job* job, Tensor out) noexcept:
    """Make a job of the output's shape, with no inputs yet."""
    cdef int axis
    start_without_operands(job, out.axes.ndim, True)
    for axis in range(job.ndim):
        start_axis(&job.axes[axis], out.axes.shape[axis])
        job.axes[axis].strides[OUT] = out.axes.strides[axis]
    job.data[OUT] = out.data
    job.itemsize[OUT] = out.dtype.itemsize
    job.tensors[OUT] = <PyObject*>out
    job.operands = 1


cdef void start_scratch_job(Job* job, int ndim) noexcept nogil:
    """Make a job over memory that has no Tensor. The caller adds its operands, and sets its extents and strides."""
    cdef int axis
    start_without_operands(job, ndim, False)
    for axis in range(ndim):
        start_axis(&job.axes[axis], 1)


cdef void add_bare_operand(Job* job, char* data, int64_t itemsize) noexcept nogil:
    """Add the output, or the next input, to a scratch job."""
    job.data[job.operands] = data
    job.itemsize[job.operands] = itemsize
    job.tensors[job.operands] = NULL
    job.operands += 1


cdef void add_input(Job* job, Tensor tensor) noexcept:
    """Add `tensor` as the next input. The caller has checked that it broadcasts to the job's shape."""
    cdef int operand = job.operands, added = job.ndim - tensor.axes.ndim, axis
    for axis in range(tensor.axes.ndim):
        if tensor.axes.shape[axis] > 1:
            job.axes[added + axis].strides[operand] = tensor.axes.strides[axis]
    job.data[operand] = tensor.data
    job.itemsize[operand] = tensor.dtype.itemsize
    job.tensors[operand] = <PyObject*>tensor
    job.swapped |= tensor.swapped << (operand - SOURCE)
    job.operands += 1


cdef void add_output(Job* job, Tensor tensor) noexcept:
    """Add one more output, of the first one's shape, after all the inputs."""
    add_input(job, tensor)
    job.more_outputs += 1


cdef void set_positions(Job* job, const Axes* whole, int64_t first) noexcept:
    """Make each element's position its row-major index in an array of shape `whole`, of which the job covers a part.

    The job's axes are the last ones of that shape, and its first element has the index `first`.
    """
    cdef int64_t step = 1
    cdef int back
    job.position = first
    for back in range(1, job.ndim + 1):
        job.axes[job.ndim - back].position_step = step
        step *= whole.shape[whole.ndim - back]


cdef void split_into_parts(Job* job, Program program) noexcept:
    """Add a last axis for the real and imaginary parts, so that a Program for real numbers can run on each.

    An operand is complex if its elements are wider than the Program expects. A real one is broadcast along that axis.
    """
    cdef Axis* parts = &job.axes[job.ndim]
    cdef int operand
    start_axis(parts, 2)
    job.ndim += 1
    for operand in range(job.operands):
        dtype = <DType>(program.result if operand == OUT else program.inputs[operand - SOURCE])
        if job.itemsize[operand] != dtype.itemsize:
            parts.strides[operand] = job.itemsize[operand] = dtype.itemsize


cdef void copy_job(Job* copy, const Job* job) noexcept nogil:
    """Copy a job, but for the axes that it does not use, which are most of its size."""
    memcpy(copy, job, <const char*>&job.axes[job.ndim] - <const char*>job)


cdef int64_t count_job_elements(const Job* job) noexcept nogil:
    """Return the number of elements in the job's shape."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(job.ndim):
        count *= job.axes[axis].extent
    return count


cdef void simplify_axes(Job* job, int leader) noexcept nogil:
    """Reorder and merge the axes, to leave the fewest that visit the same elements.

    The last axis is then the one on which the operand `leader` has its smallest stride.
    """
    sort_axes(job, leader)
    merge_axes(job)


cdef inline void sort_axes(Job* job, int leader) noexcept nogil:
    """Drop the axes of extent 1, and sort the others from the leader's largest stride to its smallest."""
    cdef int kept = 0, axis, place
    cdef Axis moving
    for axis in range(job.ndim):
        if job.axes[axis].extent == 1:
            if job.axes[axis].picked:
                job.data[SOURCE] += job.picks[0]
                job.picks = NULL
            continue
        place = kept
        while place > 0 and is_faster(&job.axes[place - 1], &job.axes[axis], leader):
            place -= 1
        if place != axis:  # Most axes are in their places already, and one is slow to copy.
            moving = job.axes[axis]
            memmove(&job.axes[place + 1], &job.axes[place], (kept - place) * sizeof(Axis))
            job.axes[place] = moving
        kept += 1
    job.ndim = kept


cdef inline bint can_merge(const Axis* outer, const Axis* inner, int operands) noexcept nogil:
    """Say whether two axes can be one: for every operand, a step along `outer` spans just the whole of `inner`."""
    cdef int operand
    for operand in range(operands):
        if outer.strides[operand] != inner.strides[operand] * inner.extent:
            return False
    return outer.position_step == inner.position_step * inner.extent and not (outer.picked or inner.picked)


cdef inline void merge_axes(Job* job) noexcept nogil:
    """Merge each pair of neighbouring axes that can be one. A job with no axes gets one dense axis of extent 1."""
    cdef int kept = 0, axis, operand
    cdef int64_t extent
    for axis in range(job.ndim):
        extent = job.axes[axis].extent
        if kept and can_merge(&job.axes[kept - 1], &job.axes[axis], job.operands):
            kept -= 1
            extent *= job.axes[kept].extent
        if kept != axis:
            job.axes[kept] = job.axes[axis]
        job.axes[kept].extent = extent
        kept += 1
    job.ndim = max(kept, 1)
    if kept == 0:
        start_axis(&job.axes[0], 1)
        for operand in range(job.operands):
            job.axes[0].strides[operand] = job.itemsize[operand]


cdef void flip_backward_axes(Job* job, int leader) noexcept nogil:
    """Reverse each axis on which the operand `leader` has a negative stride, for all the operands alike."""
    cdef int axis, operand
    cdef Axis* along
    for axis in range(job.ndim):
        along = &job.axes[axis]
        if along.strides[leader] < 0 and not along.picked:
            for operand in range(job.operands):
                job.data[operand] += (along.extent - 1) * along.strides[operand]
                along.strides[operand] = -along.strides[operand]
            job.position += (along.extent - 1) * along.position_step
            along.position_step = -along.position_step


cdef bint is_dense_operand(const Job* job, int operand) noexcept nogil:
    """Say whether an operand is dense and row-major, with the job's axes in their present order."""
    cdef int64_t expected = job.itemsize[operand]
    cdef int axis
    for axis in range(job.ndim - 1, -1, -1):
        if job.axes[axis].strides[operand] != expected or (operand == SOURCE and job.axes[axis].picked):
            return False
        expected *= job.axes[axis].extent
    return True


cdef void narrow_axis(Job* job, int axis, int64_t start, int64_t extent) noexcept nogil:
    """Restrict the job to `extent` indices of one axis, from `start` on."""
    cdef Axis* along = &job.axes[axis]
    cdef int operand
    along.extent = extent
    job.position += start * along.position_step
    for operand in range(job.operands):
        if operand == SOURCE and along.picked:
            job.picks += start
        else:
            job.data[operand] += start * along.strides[operand]


def _describe_block_format(int index):
    """Return one row of the table in block_formats.h as a dict of its fields, with its "index" added."""
    cdef dict row = block_formats[index]
    return row | {"name": row["name"].decode(), "index": index}


BLOCK_FORMATS = {row["name"]: row for row in map(_describe_block_format, range(<int>BLOCK_FORMAT_COUNT))}


cdef class Backend:
    """The base class of the objects that allocate memory and run Programs on one device."""

    cdef Tensor allocate(self, const Axes* axes, DType dtype):
        """Return a new, uninitialised, row-major Tensor with the shape of `axes`."""
        raise NotImplementedError

    cdef Tensor allocate_temporary(self, const Axes* axes, DType dtype):
        """Allocate a Tensor that no user will see. A device can reuse its memory without waiting for others' work."""
        return self.allocate(axes, dtype)

    cdef Tensor try_direct_cast(self, Tensor source, DType dtype):
        """Return what `cast` would if this backend can make it without planning a job, and otherwise None."""
        return None

    cpdef Tensor cast(self, Tensor source, DType dtype):
        """Return a new row-major Tensor with the values of `source` in `dtype`, and with its labels."""
        cdef Tensor result = self.try_direct_cast(source, dtype)
        if result is not None:
            return result
        result = self.allocate(&source.axes, dtype)
        result.layout = source.layout
        run_unary(self, casting(source.dtype, dtype, False), result, source, True)
        return result

    cdef int check_runs(self, Program program) except -1:
        """Raise TypeError if this device cannot run `program`."""
        return 0

    cdef uint64_t draw_seed(self) except? 0:
        """Return a new seed. It comes from the system, so that forked workers do not share a sequence of them."""
        return int.from_bytes(os.urandom(8), "little")

    cdef int run(self, Program program, Job* job) except -1:
        """Run an element-wise job that is not empty, which may be changed. Operations call `run_job` instead."""
        raise NotImplementedError

    cdef int run_copies(self, list pairs) except -1:
        """Cast the second Tensor of each pair into the first, which has just been allocated."""
        cdef Tensor out, source
        for out, source in pairs:
            run_unary(self, casting(source.dtype, out.dtype, False), out, source, True)
        return 0

    def read_pinned_later(self):
        """Let uploads read a source in pinned memory after their call has returned."""

    def end_upload(self, Tensor tensor not None):
        """Note that `tensor` has been written, so that its users need not wait for what is queued after this."""

    cdef int run_blocks(self, Program program, Job* job, const BlockWork* work) except -1:
        """Encode or decode the blocks of a simplified job that is not empty. Operations call `code_blocks` instead."""
        raise NotImplementedError

    cdef int run_resized(self, list jobs) except -1:
        """Run a list of one or more ResizedJobs, and fill their margins, in any order."""
        raise NotImplementedError

    def temporary_copy(self, Tensor source not None):
        """Return a row-major copy of a host array in this device's working memory."""
        cdef Tensor copy = self.allocate_temporary(&source.axes, source.dtype)
        run_unary(self, casting(source.dtype, source.dtype, False), copy, source, True)
        return copy

    cpdef Tensor find_range(self, Program program, tuple inputs, tuple axes, bytes numbers):
        """Run a Program that ends in Range, and return the lowest and the highest value on a new last axis.

        The first input is reduced over `axes`, a sorted tuple, and any other broadcasts to it. `numbers` holds the
        float32 values of any Number steps. The result leaves out the reduced axes and every axis of extent 1, and an
        empty result keeps just one empty axis. That leaves room for the axes that a backend adds, at any rank.
        """
        raise NotImplementedError


cdef int run_job(Backend backend, Program program, Job* job) except -1:
    """Run any element-wise job, which may be changed.

    This deals with what backends need not know of: empty jobs, inputs in foreign byte order, and complex operands of a
    Program for real numbers.
    """
    if count_job_elements(job) == 0:
        return 0
    if job.swapped:
        program = with_swaps(program, job.swapped)
    if job.itemsize[OUT] != program.result.itemsize:
        split_into_parts(job, program)
    return backend.run(program, job)


cpdef int run_into(Backend backend, Program program, Tensor out, tuple inputs, Tensor table, bint is_new) except -1:
    """Run a program whose inputs broadcast to `out`. `table` is None, or that of its LookUp step.

    `is_new` says that `out` has just been allocated.
    """
    cdef Job job
    start_job(&job, out)
    job.may_stream = not is_new
    for tensor in inputs:
        add_input(&job, <Tensor?>tensor)
    if table is not None:
        job.table = <PyObject*>table
    return run_job(backend, program, &job)


cdef int run_unary(Backend backend, Program program, Tensor out, Tensor source, bint is_new) except -1:
    """Run a program of one input, which broadcasts to `out`. `is_new` says that `out` has just been allocated."""
    cdef Job job
    start_job(&job, out)
    add_input(&job, source)
    job.may_stream = not is_new
    return run_job(backend, program, &job)


def code_blocks(
    Backend backend not None, Program program not None, tuple operands not None, int format, bint encodes,
    bint rounds_up, bint is_new,
):
    """Encode values into the block format whose index is `format`, or decode them from it.

    `operands` are the Tensors that `BlockWork` lists. They share all axes but the last, which lies within a block.
    `program` casts the elements to the format's values, or from them. `encodes` and `rounds_up` are as in `BlockWork`,
    and `is_new` says that the output has just been allocated.
    """
    cdef Job job
    cdef BlockWork work
    cdef int operand
    start_job(&job, operands[0])
    for tensor in operands[1:]:
        add_input(&job, <Tensor?>tensor)
    job.may_stream = not is_new
    work.format = format
    work.encodes = encodes
    work.rounds_up = rounds_up
    work.elements = block_formats[format].elements
    work.bytes = block_formats[format].bytes

    # Move the last axis from the job to `work`, so that each element of the job is one block.
    job.ndim -= 1
    for operand in range(BLOCK_OPERANDS):
        work.strides[operand] = job.axes[job.ndim].strides[operand]
    simplify_axes(&job, SOURCE if encodes else OUT)
    if job.swapped:
        program = with_swaps(program, job.swapped)
    backend.run_blocks(program, &job, &work)
