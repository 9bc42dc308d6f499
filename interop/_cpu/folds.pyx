"""The host's reductions: the folds that run on the strided engine, and the statistics that are made of them.

A fold is a Job whose output is an array of accumulators. It reduces its first input over `axes`, a sorted tuple. Any
other input broadcasts to the first, and `numbers` holds the float32 values of any Number steps. A result leaves out the
reduced axes and every axis of extent 1, and an empty result keeps just one empty axis.
"""
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .._array.axes cimport MAX_RANK, count_elements, multiply_overflows, order_by_stride
from .._array.dtype cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT64, UINT8, DType, from_numpy_dtype
from .._array.tensor cimport Tensor, allocate_elements, new_tensor
from .._plan.work cimport OUT, Job, Program, add_input, copying, start_job, with_swaps
from .engine cimport run_plan
from .tiles cimport Plan, choose_axes, choose_tiles, stages_for_plan

from collections import namedtuple
from functools import cache
from math import nan

import numpy

from .._array.float_math import DefaultFloatMode
from .._array.tensor import empty
from .._plan.steps import Dot, Find, Product, Range, SquaredDeviation, Sum, cast

__all__ = ["STATISTICS", "Statistic", "find_statistics", "reciprocal_of_total"]

cnp.import_array()

# What `find_statistics` finds. `lowest` and `highest` are NumPy scalars, which mean nothing if no element is finite.
# The other fields count elements.
StatisticsResult = namedtuple("StatisticsResult", "lowest highest nan inf overflow underflow")

cdef bytes ZERO = bytes(8)  # a float64
cdef bytes NOT_FOUND = numpy.int64(numpy.iinfo(numpy.int64).max).tobytes()

cdef enum:
    # The kernels' CastStatistics is an Interval, followed by four int64 counts.
    INTERVAL_BYTES = 16
    COUNTS_BYTES = 4 * 8


cdef Tensor fold_in_parts(Program program, tuple inputs, tuple axes, bytes start, DType field, bytes numbers=None):
    """Run a fold, and return its accumulators. Each begins as the bytes `start`, which are fields of one dtype.

    The result's axes are the parts into which the work was cut, then the axes that were kept, then the fields.
    """
    cdef Tensor source = inputs[0], tensor
    cdef int64_t size = len(start)  # of one accumulator
    cdef int64_t total = size  # of one part's accumulators
    cdef int64_t position = 1
    cdef int64_t filled
    cdef int order[MAX_RANK]
    cdef int axis, place
    cdef Job job
    cdef Plan plan
    kept = [axis for axis in range(source.axes.ndim) if axis not in axes and source.axes.shape[axis] != 1]
    empty_axes = [axis for axis in kept if source.axes.shape[axis] == 0]
    if empty_axes:  # one is enough to make the result empty
        kept = empty_axes[:1]

    start_job(&job, source)
    job.reduces, job.itemsize[OUT] = True, size
    if numbers is not None:
        job.numbers = <const float*><const char*>numbers
    for axis in range(job.ndim - 1, -1, -1):
        job.axes[axis].strides[OUT] = 0
        if axis in axes:
            job.axes[axis].position_step = position
            position *= job.axes[axis].extent
    # The accumulators lie in the order of the source's memory, so that those of a run are dense.
    for place in range(order_by_stride(&source.axes, order)):
        if order[place] in kept:
            job.axes[order[place]].strides[OUT] = total
            if multiply_overflows(total, job.axes[order[place]].extent, &total):
                raise OverflowError(f"the result of reducing shape {source.shape} is too large")
    cdef Tensor result = new_tensor(Tensor, len(kept) + 2, field, None)
    for place, axis in enumerate(kept, 1):
        result.axes.shape[place] = job.axes[axis].extent
        result.axes.strides[place] = job.axes[axis].strides[OUT]

    cdef bint is_empty = count_elements(&source.axes) == 0
    plan.parts = 1
    if not is_empty:
        for tensor in inputs:
            add_input(&job, tensor)
        choose_axes(&plan, &job)
        if job.swapped:
            program = with_swaps(program, job.swapped)
        accumulates = len(kept) > 0 and job.axes[plan.col_axis].strides[OUT] != 0
        plan.stages = stages_for_plan(program, plan.constant_operands, accumulates)
        choose_tiles(&plan)

    cdef Tensor memory = new_tensor(Tensor, 2, field, None)
    memory.axes.shape[0], memory.axes.shape[1] = plan.parts, total // field.itemsize
    allocate_elements(memory)
    # Write the first accumulator, and then double the filled part until it is all of them.
    memcpy(memory.data, <const char*>start, min(size, total))
    filled = size
    while filled < total * plan.parts:
        memcpy(memory.data + filled, memory.data, min(filled, total * plan.parts - filled))
        filled *= 2
    if not is_empty:
        job.data[OUT], plan.part_stride = memory.data, total
        run_plan(&plan)

    result.data, result.owner = memory.data, memory.owner
    result.axes.shape[0], result.axes.strides[0] = plan.parts, total
    result.axes.shape[len(kept) + 1] = size // field.itemsize
    result.axes.strides[len(kept) + 1] = field.itemsize
    return result


def add_up(Program program not None, tuple inputs not None, tuple axes not None, bytes numbers):
    """Run a Program that ends in Sum or Dot. Return a float64 NumPy array, or a float if no axis is left.

    The parts are added in a fixed order, so any number of threads gives the same sum.
    """
    cdef Tensor parts = fold_in_parts(program, inputs, axes, ZERO, FLOAT64, numbers)
    if parts.axes.ndim == 2:  # No axis is left but those of the parts and the fields.
        return sum(parts.__array__()[:, 0].tolist())
    while len(parts) > 1:
        parts = fold_in_parts(copying(FLOAT64).then(Sum), (parts,), (0, parts.axes.ndim - 1), ZERO, FLOAT64)
    return parts.__array__()[0, ..., 0]


def find_range(Backend host not None, Program program not None, tuple inputs not None, tuple axes, bytes numbers):
    """Run a Program that ends in Range. Return a Tensor with the lowest and the highest value on a new last axis."""
    cdef DType dtype = program.result
    cdef bytes start = empty_range(host, dtype)
    cdef Tensor parts = fold_in_parts(program, inputs, axes, start, dtype, numbers)
    while len(parts) > 1:
        parts = fold_in_parts(copying(dtype).then(Range), (parts,), (0, parts.axes.ndim - 1), start, dtype)
    return parts[0]


@cache
def empty_range(host, dtype):
    """Return the bytes of the range of no elements."""
    ends = empty(2, FLOAT64)
    ends.__array__()[:] = numpy.inf, -numpy.inf
    return bytes(host.cast(ends, dtype).as_bytes())


def find_first(Program program not None, tuple inputs not None, tuple axes not None, bytes numbers=None):
    """Run a Program that ends in Find. Return the positions, counted in row-major order, as NumPy's int64."""
    return numpy.minimum.reduce(fold_in_parts(program, inputs, axes, NOT_FOUND, INT64, numbers).__array__()[..., 0])


def find_statistics(Program program not None, Tensor x not None):
    """Run a Program that ends in CastStatistics over all of `x`, and return its StatisticsResult."""
    dtype = program.result.numpy
    parts = fold_in_parts(program, (x,), tuple(range(x.axes.ndim)), empty_statistics(dtype), UINT8).__array__()
    lows, highs = parts[:, : 2 * dtype.itemsize].view(dtype).T
    counts = parts[:, <int>INTERVAL_BYTES:].view(numpy.int64).sum(axis=0).tolist()
    with DefaultFloatMode():  # In another mode, subnormals might compare as zero.
        return StatisticsResult(lows.min(), highs.max(), *counts)


@cache
def empty_statistics(dtype):
    """Return the bytes of the statistics of no elements: an empty range, and counts of zero."""
    limits = numpy.finfo(dtype) if dtype.kind == "f" else numpy.iinfo(dtype)
    return numpy.array([limits.max, limits.min], dtype).tobytes().ljust(INTERVAL_BYTES + COUNTS_BYTES, b"\0")


cdef Tensor restore_axes(values, Tensor whole, tuple axes):
    """Return the results of reducing `whole` over `axes` with those axes put back, so that they broadcast to it.

    `values` is a Tensor, a NumPy array or a number.
    """
    cdef cnp.ndarray array
    cdef Tensor tensor
    cdef int axis
    if isinstance(values, Tensor):
        tensor = values
    else:
        array = numpy.asarray(values)
        tensor = new_tensor(Tensor, cnp.PyArray_NDIM(array), from_numpy_dtype(array.dtype, "the result"), None)
        tensor.data, tensor.owner = cnp.PyArray_BYTES(array), array
        for axis in range(tensor.axes.ndim):
            tensor.axes.shape[axis] = cnp.PyArray_DIM(array, axis)
            tensor.axes.strides[axis] = cnp.PyArray_STRIDE(array, axis)
    return tensor.reshape([1 if axis in axes else whole.axes.shape[axis] for axis in range(whole.axes.ndim)])


cdef class Terms:
    """The values that a statistic reduces over `axes`: those that the Program `value` computes from `inputs`.

    In a plain call that Program copies the array, and in a formula it is any expression. Each method makes one pass.
    """

    def __cinit__(self, Backend host, Program value, tuple inputs, tuple axes, bytes numbers):
        self.host, self.value, self.inputs, self.axes, self.numbers = host, value, inputs, axes, numbers
        self.count = 1
        for axis in axes:
            self.count *= (<Tensor>inputs[0]).axes.shape[<int>axis]

    cdef object add_up(self, fold, Tensor other=None):
        """Return the sums that `fold` asks for. It builds a Sum or a Dot from the steps of a term and of `other`."""
        if other is None:
            return add_up(self.value.then(fold), self.inputs, self.axes, self.numbers)
        return add_up(self.value.then(fold, other.dtype), (*self.inputs, other), self.axes, self.numbers)

    cdef Tensor ends(self):
        """Return the lowest and the highest term, in the terms' dtype, on a new last axis."""
        return find_range(self.host, self.value.then(Range), self.inputs, self.axes, self.numbers)

    cdef object first_position(self, Tensor target):
        """Return the first row-major position of a term that has the bits of `target`, or is a NaN as it is."""
        return find_first(self.value.then(Find, target.dtype), (*self.inputs, target), self.axes, self.numbers)

    cdef Tensor with_axes(self, values):
        """Return the results of one pass as a Tensor that broadcasts to the terms, for use in the next."""
        return restore_axes(values, self.inputs[0], self.axes)


# The statistics. Each takes Terms, and then a float for each of its options.


def sum_of_products(x, y):
    """Return the step that sums `x * y`. Only 16-bit floats have a kernel for that, so others are widened."""
    return Sum(Product(cast(x, FLOAT64), cast(y, FLOAT64))) if FLOAT32 in (x.dtype, y.dtype) else Dot(x, y)


def sum_of_squared_deviations(x, center):
    return Sum(SquaredDeviation(x if x.dtype is FLOAT64 else cast(x, FLOAT32), center))


cdef object divide(sums, count):
    """Return `sums / count`, or NaNs if `count` is not positive."""
    return sums / count if count > 0 else sums * nan


def total(Terms terms):
    return terms.add_up(Sum)


def reciprocal_of_total(Terms terms):
    return numpy.reciprocal(total(terms))


def mean(Terms terms):
    return divide(terms.add_up(Sum), terms.count)


def variance(Terms terms, ddof):
    return divide(terms.add_up(sum_of_squared_deviations, terms.with_axes(mean(terms))), terms.count - ddof)


def standard_deviation(Terms terms, ddof):
    return numpy.sqrt(variance(terms, ddof))


def norm(Terms terms):
    """Return the Euclidean norm. The terms are multiplied by the first input, so they must be a plain array."""
    return numpy.sqrt(terms.add_up(sum_of_products, terms.inputs[0]))


def lowest(Terms terms):
    return terms.ends()[..., 0]


def highest(Terms terms):
    return terms.ends()[..., 1]


def lowest_and_highest(Terms terms):
    ends = terms.ends()
    return ends[..., 0], ends[..., 1]


def position_of_lowest(Terms terms):
    return terms.first_position(terms.with_axes(lowest(terms)))


def position_of_highest(Terms terms):
    return terms.first_position(terms.with_axes(highest(terms)))


# compute         It returns a Tensor, a NumPy array or a number, or a tuple of them if there are several results.
# results         This has the dtype of each result in a plain call: "float32", "same" as the input's, or "index".
# is_fusable      Formulas may use it. It must have one float result, and `compute` must also take float64 terms.
# needs_elements  It refuses an empty input.
# dtypes          These are the dtypes that a plain call takes.
Statistic = namedtuple(
    "Statistic",
    "compute results is_fusable needs_elements dtypes",
    defaults=(("float32",), False, False, (FLOAT16, BFLOAT16, FLOAT32)),
)
cdef tuple ORDERED = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)

# The keys are the names of the functions of `half`.
STATISTICS = {
    "sum": Statistic(total, is_fusable=True),
    "mean": Statistic(mean, is_fusable=True),
    "var": Statistic(variance, is_fusable=True),
    "std": Statistic(standard_deviation),
    "norm": Statistic(norm),
    "min": Statistic(lowest, ("same",), is_fusable=True, needs_elements=True, dtypes=ORDERED),
    "max": Statistic(highest, ("same",), is_fusable=True, needs_elements=True, dtypes=ORDERED),
    "minmax": Statistic(lowest_and_highest, ("same", "same"), needs_elements=True, dtypes=ORDERED),
    "argmin": Statistic(position_of_lowest, ("index",), needs_elements=True),
    "argmax": Statistic(position_of_highest, ("index",), needs_elements=True),
}
