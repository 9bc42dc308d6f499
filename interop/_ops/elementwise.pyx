"""Element-wise operations on inputs that broadcast: one Program, or the CallPlan of a plain or fused `half` function.

A plan's *operands* are the call's arrays, followed by the results of its reductions.
"""
cimport cython
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_New
from libc.stdint cimport int64_t, uint64_t

from .._array.axes cimport MAX_RANK, Axes, Layout, count_elements, same_shape
from .._array.dtype cimport ALL_DTYPES, FLOAT32, DType
from .._array.reach cimport ranges_overlap
from .._array.tensor cimport Tensor, allocate_elements, check_on_host, new_tensor
from .._cpu.folds cimport Statistic, write_recipe
from .._cpu.slabs cimport SlabArray, SlabPass, Slabs, add_to_pass, make_elementwise, run_slabs, start_pass
from .._exchange.devices cimport backend_for_work, leading_operand
from .._exchange.reading cimport target_named
from .._kernels.axis_kernels cimport FOLD_NARROW_SQUARES
from .._plan.work cimport (Backend, Job, Program, add_input, add_output, run_into, run_job, set_positions, start_job,
                           with_swaps)
from .operands cimport Result, number_tensor, result_for

from functools import lru_cache, partial

import numpy

cdef extern from * nogil:
    int __builtin_ctz(unsigned int)

__all__ = ["CallPlan", "Pass", "Reducer", "compute"]

cdef enum:
    OVERLAP_EFFORT = 10_000  # the candidates that NumPy tries before it assumes an overlap
    MAX_VARIANTS = 64  # the most combinations of shapes and dtypes for which one formula caches its passes
    ALL = -1  # as a mask of operands

# A Job needs an input, so a Program that reads no operand is given this one.
cdef Tensor PLACEHOLDER_INPUT = number_tensor(0.0, FLOAT32)


cdef int mask_of(tuple indices) except -1:
    """Return the mask in which bit k is set if k is among the indices, which must be sorted."""
    assert list(indices) == sorted(indices)
    return sum([1 << index for index in indices])


@cython.final
cdef class Reducer:
    """One of the reductions of a formula. Without a statistic, it only computes a value from the results of others."""

    cdef Statistic statistic
    cdef double option  # the statistic's, such as `ddof`
    cdef bint squares  # The terms of its sum are the squares of what `value` computes.
    cdef tuple axes  # negative, so that they hold under broadcasting
    cdef Program value  # computes the terms
    cdef readonly tuple inputs  # the indices of the operands that `value` reads
    cdef int input_mask
    cdef readonly int operand  # the index of the operand that holds the result
    cdef int mean_operand  # that of the mean, if this is a variance that finds it too; otherwise -1

    def __init__(
        self, Statistic statistic, double option, tuple axes, Program value, tuple inputs, int operand,
        bint squares=False,
    ):
        self.statistic, self.option, self.axes, self.squares = statistic, option, axes, squares
        self.value, self.inputs, self.input_mask, self.operand = value, inputs, mask_of(tuple(sorted(inputs))), operand
        self.mean_operand = -1

    def with_mean(self, int operand):
        """Return a copy of this variance that also leaves the mean of its terms in an operand."""
        cdef Reducer both = Reducer(self.statistic, self.option, self.axes, self.value, self.inputs, self.operand)
        both.mean_operand = operand
        return both


@cython.final
cdef class Pass:
    """One pass over the operands, which makes one result, or several of the same shape."""

    cdef Program program
    cdef int results  # a mask of those that it makes
    cdef int inputs  # a mask of the operands that it reads
    cdef Tensor table  # the table of its LookUp step, or None
    cdef tuple reducers  # those that must run first, each after those that it depends on

    def __init__(self, Program program, tuple results, tuple inputs, Tensor table=None, tuple reducers=()):
        self.program, self.table, self.reducers = program, table, reducers
        self.results, self.inputs = mask_of(results), mask_of(inputs)


cdef class CallPlan:
    """All that a call needs to know beyond its arrays and its numbers. It is built once, and never changes."""

    @staticmethod
    def of_passes(tuple passes not None):
        """Return the plan that makes each result in a Pass of its own. An `out` must have its result's dtype."""
        cdef CallPlan plan = CallPlan.__new__(CallPlan)
        cdef Pass each
        plan.passes, plan.reducers = passes, ()
        plan.dtypes = tuple([each.program.result for each in passes])
        for index, each in enumerate(passes):
            plan.operands_by_result[index] = each.inputs
        return plan

    @staticmethod
    def of_formula(tuple dtypes, tuple operands_by_result, build_passes, tuple reducers, bytes constants):
        """Return a plan whose passes depend on which results have the same shape, and on the dtypes of `out`.

        `dtypes` are for the results that have no `out`, and `operands_by_result` has the sorted indices of the
        operands that each result reads. `build_passes(groups, dtypes)` returns a Pass for each tuple of results in
        `groups`. `constants` are the float32 numbers that follow a call's own.
        """
        cdef CallPlan plan = CallPlan.__new__(CallPlan)
        plan.dtypes, plan.reducers, plan.constants = dtypes, reducers, constants
        plan.find_passes = lru_cache(MAX_VARIANTS)(partial(passes_for_key, build_passes, len(dtypes)))
        for index, operands in enumerate(operands_by_result):
            plan.operands_by_result[index] = mask_of(operands)
        return plan


cdef int64_t key_of_passes(const Axes* shapes, PyObject** dtypes, int count) noexcept:
    """Return a number that has, for each result, its dtype and how many results have a shape that comes before its own.

    The shapes are in the order of their sizes, and of the first result that has each.
    """
    cdef int64_t sizes[MAX_RESULTS]
    cdef int firsts[MAX_RESULTS]
    cdef int64_t key = 0
    cdef int index, other
    for index in range(count):
        sizes[index], firsts[index] = count_elements(&shapes[index]), 0
        while firsts[index] < index and not same_shape(&shapes[firsts[index]], &shapes[index]):
            firsts[index] += 1
    for index in range(count - 1, -1, -1):
        key = (key * len(ALL_DTYPES) + (<DType>dtypes[index]).index) * MAX_RESULTS
        for other in range(count):
            key += sizes[other] < sizes[index] or (sizes[other] == sizes[index] and firsts[other] < firsts[index])
    return key


def passes_for_key(build_passes, int count, key):
    """Take a number from `key_of_passes` apart, and return the passes for it. The largest shape comes last."""
    groups, dtypes = {}, []
    for index in range(count):
        key, place = divmod(key, <int>MAX_RESULTS)
        key, dtype = divmod(key, len(ALL_DTYPES))
        groups[place] = (*groups.get(place, ()), index)
        dtypes.append(ALL_DTYPES[dtype])
    return build_passes(tuple([groups[place] for place in sorted(groups)]), tuple(dtypes))


def compute(Program program not None, tuple inputs not None, like, out):
    """Run `program` over the Tensors in `inputs`, and return `out`, or a new array of the same framework as `like`."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes axes = Axes(0, &extents[0], NULL)
    broadcast_shapes(inputs, ALL, &axes)
    cdef Result result = with_backend(result_for(like, None, out), inputs)
    result.backend.check_runs(program)
    result.prepare_for(&axes, program.result, broadcast_layout(inputs, ALL, axes.ndim), inputs, True)
    run_into(result.backend, program, result.tensor, inputs, None, result.tensor is not result.given)
    return result.finish()


cdef tuple open_outs(tuple outs):
    """Return a Result for each array that is given as an `out`, and None for each None."""
    cdef tuple opened = PyTuple_New(len(outs))
    cdef Py_ssize_t index
    for index, out in enumerate(outs):
        put_item(opened, index, None if out is None else result_for(out, None, out))
    return opened


cdef object run_call(CallPlan plan, tuple arrays, like, tuple outs, const float* numbers, seed):
    """Run a plan on the Tensors in `arrays`, and return its result, or a tuple if it has several.

    `outs` comes from `open_outs`, or is empty. A result that has none is a new array of the same framework as `like`.
    `numbers` holds the float32 values of the Number steps. Without a `seed`, one is drawn if a pass needs it.
    Everything is checked before anything is written.
    """
    cdef int count = len(plan.dtypes), index
    cdef tuple results = PyTuple_New(count)
    for index in range(count):
        given = outs[index] if outs else None
        put_item(results, index, with_backend(result_for(like, None, None) if given is None else <Result>given, arrays))
    cdef Backend backend = (<Result>results[0]).backend
    cdef tuple operands = with_reductions(arrays, plan.reducers) if plan.reducers else arrays
    cdef Result result

    # Each result has the shape to which the operands that it depends on broadcast.
    cdef int64_t extents[MAX_RESULTS][MAX_RANK]
    cdef Axes shapes[MAX_RESULTS]
    cdef PyObject* dtypes[MAX_RESULTS]
    for index in range(count):
        result = <Result>results[index]
        shapes[index] = Axes(0, &extents[index][0], NULL)
        broadcast_shapes(operands, plan.operands_by_result[index], &shapes[index])
        dtypes[index] = <PyObject*>plan.dtypes[index]
        if result.given is not None and plan.passes is None:
            dtypes[index] = <PyObject*>result.given.dtype

    cdef tuple passes = plan.passes
    if passes is None:
        passes = plan.find_passes(key_of_passes(shapes, dtypes, count))
    else:  # Every device has every step of a formula, so only these passes need the check.
        for each in passes:
            backend.check_runs((<Pass>each).program)

    # Only the last pass may write over an input, since the others must still read it.
    cdef int written_last = (<Pass>passes[len(passes) - 1]).results
    for index in range(count):
        layout = broadcast_layout(operands, plan.operands_by_result[index], shapes[index].ndim)
        (<Result>results[index]).prepare_for(
            &shapes[index], <DType>dtypes[index], layout, arrays, written_last >> index & 1
        )
    check_disjoint_outs(results)
    for each in passes:
        if (<Pass>each).program.is_random and seed is None:
            seed = backend.draw_seed()
    for each in passes:
        if (<Pass>each).reducers:
            run_with_reductions(<Pass>each, results, operands, numbers, seed)
        else:
            run_pass(<Pass>each, results, operands, numbers, seed)
    if count == 1:
        return (<Result>results[0]).finish()
    cdef tuple finished = PyTuple_New(count)
    for index in range(count):
        put_item(finished, index, (<Result>results[index]).finish())
    return finished


cdef int broadcast_shapes(tuple operands, int mask, Axes* result) except -1:
    """Write the shape to which the Tensors that a mask picks broadcast into `result`, which has room for any rank."""
    cdef const Axes* axes
    cdef int64_t* shape
    cdef int index, axis
    result.ndim = 0
    for index in range(len(operands)):
        if mask >> index & 1:
            result.ndim = max(result.ndim, (<Tensor>operands[index]).axes.ndim)
    for axis in range(result.ndim):
        result.shape[axis] = 1
    for index in range(len(operands)):
        if not mask >> index & 1:
            continue
        axes = &(<Tensor>operands[index]).axes
        shape = result.shape + result.ndim - axes.ndim  # The last axes line up.
        for axis in range(axes.ndim):
            if shape[axis] == 1:
                shape[axis] = axes.shape[axis]
            elif axes.shape[axis] not in (1, shape[axis]):
                shapes = [str(operands[index].shape) for index in range(len(operands)) if mask >> index & 1]
                raise ValueError(
                    f"shapes {' and '.join(shapes)} do not broadcast; counting from the last axis, extents must be "
                    "equal or 1, so reshape an operand or add axes with None"
                )
    return 0


cdef Result with_backend(Result result, tuple inputs):
    """Choose the backend of a Result that is not yet prepared, and return it.

    The work runs where the first input is, except that a number on the host never decides that.
    """
    if (<Tensor>inputs[0]).axes.ndim == 0:
        inputs = (inputs[leading_operand(inputs, None)], *inputs)
    result.backend = backend_for_work(inputs, result.given, result.target)
    return result


cdef Layout broadcast_layout(tuple operands, int mask, int ndim):
    """Return the labels of a result of rank `ndim`: those of the mask's first labelled Tensor of that rank."""
    cdef int index
    for index in range(len(operands)):
        if mask >> index & 1 and (<Tensor>operands[index]).layout is not None:
            if (<Tensor>operands[index]).axes.ndim == ndim:
                return (<Tensor>operands[index]).layout
    return None


cdef int check_disjoint_outs(tuple results) except -1:
    """Raise ValueError if the `out` arrays of two Results share an element."""
    cdef Py_ssize_t index, earlier
    for index in range(1, len(results)):
        for earlier in range(index):
            first, second = (<Result>results[earlier]).given, (<Result>results[index]).given
            if first is None or second is None or not ranges_overlap(first, second):
                continue
            # NumPy answers from the addresses and strides alone, so this works for memory on any device.
            described = [target_named("numpy", "target").wrap(given) for given in (first, second)]
            if numpy.may_share_memory(*described, max_work=OVERLAP_EFFORT):
                raise ValueError("two arrays of out overlap; give each result memory of its own")
    return 0


cdef tuple with_reductions(tuple arrays, tuple reducers):
    """Check the reductions, and return the arrays followed by a description of each one's result."""
    cdef tuple operands = PyTuple_New(len(arrays) + len(reducers))
    cdef Py_ssize_t index
    for index in range(len(arrays)):
        check_on_host(<Tensor>arrays[index], "a reduction")
        put_item(operands, index, arrays[index])
    for reducer in reducers:
        put_item(operands, (<Reducer>reducer).operand, describe_reduction(<Reducer>reducer, operands))
    return operands


cdef Tensor describe_reduction(Reducer reducer, tuple operands):
    """Return a Tensor with the shape and the labels of a reduction's result, but with no memory."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes whole = Axes(0, &extents[0], NULL)
    cdef int axis
    broadcast_shapes(operands, reducer.input_mask, &whole)
    cdef Tensor reduced = new_tensor(Tensor, whole.ndim, FLOAT32, None)
    reduced.layout = broadcast_layout(operands, reducer.input_mask, whole.ndim)
    for axis in range(whole.ndim):
        reduced.axes.shape[axis], reduced.axes.strides[axis] = extents[axis], 0
    for axis in reducer.axes:
        if extents[whole.ndim + axis] == 0 and reducer.statistic.needs_elements:
            raise ValueError(f"a value of shape {reduced.shape} is empty, so it has no smallest or largest element")
        reduced.axes.shape[whole.ndim + axis] = 1
    return reduced


cdef int run_pass(Pass one_pass, tuple results, tuple operands, const float* numbers, seed) except -1:
    """Run a Pass that has no reductions into its Results."""
    cdef int leader = __builtin_ctz(one_pass.results), index
    cdef Result first = <Result>results[leader]
    cdef Job job
    start_job(&job, first.tensor)
    for index in range(len(operands)):
        if one_pass.inputs >> index & 1:
            add_input(&job, <Tensor>operands[index])
    if not one_pass.inputs:
        add_input(&job, PLACEHOLDER_INPUT)
    for index in range(leader + 1, len(results)):
        if one_pass.results >> index & 1:
            add_output(&job, (<Result>results[index]).tensor)
    job.numbers = numbers
    if one_pass.table is not None:
        job.table = <PyObject*>one_pass.table
    job.may_stream = first.tensor is first.given
    if one_pass.program.is_random:
        job.seed = seed
        set_positions(&job, &first.tensor.axes, 0)
    return run_job(first.backend, one_pass.program, &job)


cdef int run_with_reductions(Pass one_pass, tuple results, tuple operands, const float* numbers, seed) except -1:
    """Run a Pass and its reductions into its Results, slab by slab.

    A reduction whose result several slabs would share runs ahead of them, into memory of its own.
    """
    cdef int leader = __builtin_ctz(one_pass.results), index
    cdef const Axes* whole = &(<Result>results[leader]).tensor.axes
    cdef uint64_t reduced = 0
    cdef Reducer reducer
    cdef Tensor tensor
    cdef Slabs slabs
    if count_elements(whole) == 0:
        return 0
    slabs.numbers, slabs.is_random, slabs.seed = numbers, one_pass.program.is_random, 0 if seed is None else seed
    slabs.array_count = slabs.pass_count = 0
    for each in operands:
        add_array(&slabs, <Tensor>each)
    for reducer in one_pass.reducers:
        reduced |= reduced_by(reducer, whole.ndim)
    for reducer in one_pass.reducers:
        tensor = <Tensor>operands[reducer.operand]
        if is_shared(&tensor.axes, whole, reduced):
            for index in (reducer.operand, reducer.mean_operand):
                if index >= 0:
                    allocate_elements(<Tensor>operands[index])
                    slabs.arrays[index].data = (<Tensor>operands[index]).data
            run_ahead(slabs, reducer, operands, tensor.axes.ndim)
        else:
            add_reducer(&slabs, reducer, operands, whole.ndim)

    cdef SlabPass* last = start_pass(&slabs, add_array(&slabs, (<Result>results[leader]).tensor))
    for index in range(len(operands)):
        if one_pass.inputs >> index & 1:
            add_to_pass(last, index)
    make_elementwise(&slabs, last, for_byte_orders(one_pass.program, last, operands))
    for index in range(leader + 1, len(results)):
        if one_pass.results >> index & 1:
            add_to_pass(last, add_array(&slabs, (<Result>results[index]).tensor))
            last.more_outputs += 1
    return run_slabs(&slabs)


cdef inline int add_array(Slabs* slabs, Tensor tensor) noexcept:
    """Add an array to the slabs, and return its index."""
    slabs.arrays[slabs.array_count] = SlabArray(tensor.data, &tensor.axes, tensor.dtype.itemsize, 0)
    slabs.array_count += 1
    return slabs.array_count - 1


cdef inline uint64_t reduced_by(Reducer reducer, int ndim) except? 0:
    """Return the mask of a reduction's axes, among those of a shape of this rank."""
    cdef uint64_t reduced = 0
    cdef int axis
    for axis in reducer.axes:
        reduced |= <uint64_t>1 << (ndim + axis)
    return reduced


cdef inline bint is_shared(const Axes* axes, const Axes* whole, uint64_t reduced) noexcept:
    """Say whether an array is broadcast along an axis of `whole` that is not reduced."""
    cdef int axis, added = whole.ndim - axes.ndim
    for axis in range(whole.ndim):
        if whole.shape[axis] > 1 and not reduced >> axis & 1 and (axis < added or axes.shape[axis - added] == 1):
            return True
    return False


cdef Program for_byte_orders(Program program, const SlabPass* added, tuple operands):
    """Return the variant of a Program for the byte orders of a pass's inputs."""
    cdef int place, swapped = 0
    for place in range(1, added.count):
        swapped |= (<Tensor>operands[added.operands[place]]).swapped << (place - 1)
    return with_swaps(program, swapped) if swapped else program


cdef int add_reducer(Slabs* slabs, Reducer reducer, tuple operands, int ndim) except -1:
    """Add the pass of one Reducer to slabs of this rank."""
    cdef SlabPass* added = start_pass(slabs, reducer.operand)
    for index in reducer.inputs:
        add_to_pass(added, index)
    cdef Program value = for_byte_orders(reducer.value, added, operands)
    if reducer.statistic is None:
        return make_elementwise(slabs, added, value)
    if reducer.mean_operand >= 0:
        add_to_pass(added, reducer.mean_operand)
        added.more_outputs = 1
    added.reduced = reduced_by(reducer, ndim)
    write_recipe(&added.recipe, reducer.statistic, reducer.option, value, FLOAT32)
    if reducer.squares:
        added.recipe.fold = FOLD_NARROW_SQUARES
    return 0


cdef int run_ahead(Slabs slabs, Reducer reducer, tuple operands, int ndim) except -1:
    """Run one Reducer by itself, on a copy of the slabs."""
    slabs.pass_count = 0
    add_reducer(&slabs, reducer, operands, ndim)
    return run_slabs(&slabs)
