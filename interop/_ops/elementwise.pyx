"""Element-wise operations on inputs that broadcast: one Program, or the CallPlan of a plain or fused `half` function.

A plan's *operands* are the call's arrays, followed by the results of its reductions.
"""
cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from .._array.axes cimport MAX_RANK, Axes, Layout, count_elements, same_shape
from .._array.dtype cimport FLOAT32
from .._array.reach cimport ranges_overlap
from .._array.tensor cimport Tensor, allocate_like, check_on_host, new_tensor
from .._cpu.folds cimport Statistic, write_recipe
from .._cpu.slabs cimport SlabArray, SlabPass, Slabs, make_elementwise, run_slabs
from .._exchange.devices cimport backend_for_work, leading_operand
from .._exchange.reading cimport target_named
from .._plan.work cimport (Backend, Job, Program, add_input, add_output, run_into, run_job, set_positions, start_job,
                           with_swaps)
from .operands cimport Result, number_tensor, result_for

import numpy

__all__ = ["CallPlan", "Pass", "Reducer", "compute"]

cdef enum:
    OVERLAP_EFFORT = 10_000  # the candidates that NumPy tries before it assumes an overlap

# A Job needs an input, so a Program that reads no operand is given this one.
cdef tuple PLACEHOLDER_INPUTS = (number_tensor(0.0, FLOAT32),)


@cython.final
cdef class Reducer:
    """One of the reductions of a formula. Without a statistic, it only computes a value from the results of others."""

    cdef Statistic statistic
    cdef double option  # the statistic's, such as `ddof`
    cdef tuple axes  # negative, so that they hold under broadcasting
    cdef Program value  # computes the terms
    cdef readonly tuple inputs  # the indices of the operands that `value` reads
    cdef readonly int operand  # the index of the operand that holds the result

    def __init__(self, Statistic statistic, double option, tuple axes, Program value, tuple inputs, int operand):
        self.statistic, self.option, self.axes = statistic, option, axes
        self.value, self.inputs, self.operand = value, inputs, operand


@cython.final
cdef class Pass:
    """One pass over the operands, which makes one result, or several of the same shape."""

    cdef Program program
    cdef tuple results  # the indices of the results that it makes
    cdef tuple inputs  # the indices of the operands that it reads
    cdef Tensor table  # the table of its LookUp step, or None
    cdef tuple reducers  # those that must run first, each after those that it depends on

    def __init__(self, Program program, tuple results, tuple inputs, Tensor table=None, tuple reducers=()):
        self.program, self.results, self.inputs, self.table, self.reducers = program, results, inputs, table, reducers


cdef class CallPlan:
    """All that a call needs to know beyond its arrays and its numbers. It is built once, and never changes."""

    @staticmethod
    def of_passes(tuple passes not None):
        """Return the plan that makes each result in a Pass of its own. An `out` must have its result's dtype."""
        cdef CallPlan plan = CallPlan.__new__(CallPlan)
        cdef Pass each
        plan.passes, plan.reducers = passes, ()
        plan.dtypes = tuple([each.program.result for each in passes])
        plan.operands_by_result = tuple([each.inputs for each in passes])
        return plan

    @staticmethod
    def of_formula(tuple dtypes, tuple operands_by_result, find_passes, tuple reducers, bytes constants):
        """Return a plan whose passes depend on which results have the same shape, and on the dtypes of `out`.

        `dtypes` are for the results that have no `out`, and `operands_by_result` has the sorted indices of the
        operands that each result reads. `find_passes(groups, dtypes)` returns a Pass for each tuple of results in
        `groups`. `constants` are the float32 numbers that follow a call's own.
        """
        cdef CallPlan plan = CallPlan.__new__(CallPlan)
        plan.dtypes, plan.operands_by_result, plan.find_passes = dtypes, operands_by_result, find_passes
        plan.reducers, plan.constants = reducers, constants
        return plan


def compute(Program program not None, tuple inputs not None, like, out):
    """Run `program` over the Tensors in `inputs`, and return `out`, or a new array of the same framework as `like`."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes axes = Axes(0, &extents[0], NULL)
    broadcast_shapes(inputs, &axes)
    cdef Result result = open_elementwise(inputs, like, out)
    result.backend.check_runs(program)
    result.prepare_for(&axes, program.result, broadcast_layout(inputs, axes.ndim), inputs, True)
    run_into(result.backend, program, result.tensor, inputs, None, result.tensor is not result.given)
    return result.finish()


cdef tuple run_call(CallPlan plan, tuple arrays, like, tuple outs, bytes numbers=None, seed=None):
    """Run a plan on the Tensors in `arrays`, and return its results. Everything is checked before any is written.

    Each result goes into its entry of `outs`, or if that is None, into a new array of the same framework as `like`.
    `numbers` holds the float32 values of the Number steps. Without a `seed`, one is drawn if a pass needs it.
    """
    cdef list results = [open_elementwise(arrays, like, out) for out in outs]
    cdef Result result = results[0]
    cdef Backend backend = result.backend
    cdef tuple operands = arrays
    cdef Pass each
    for reducer in plan.reducers:
        operands += (describe_reduction(reducer, operands),)

    # Each result has the shape to which the operands that it depends on broadcast.
    cdef int64_t extents[MAX_RESULTS][MAX_RANK]
    cdef Axes shapes[MAX_RESULTS]
    cdef list sources = [
        operands if len(<tuple>indices) == len(operands) else select_operands(operands, indices)
        for indices in plan.operands_by_result
    ]
    cdef int index
    for index in range(len(results)):
        shapes[index] = Axes(0, &extents[index][0], NULL)
        broadcast_shapes(sources[index], &shapes[index])

    cdef tuple dtypes = plan.dtypes, passes = plan.passes
    if passes is None:
        for index, result in enumerate(results):
            if result.given is not None and result.given.dtype is not dtypes[index]:
                dtypes = (*dtypes[:index], result.given.dtype, *dtypes[index + 1:])
        passes = plan.find_passes(group_by_shape(shapes, len(results)), dtypes)
    else:  # Every device has every step of a formula, so only these passes need the check.
        for each in passes:
            backend.check_runs(each.program)

    # Only the last pass may write over an input, since the others must still read it.
    cdef tuple written_last = (<Pass>passes[-1]).results
    for index, result in enumerate(results):
        layout = broadcast_layout(sources[index], shapes[index].ndim)
        result.prepare_for(&shapes[index], dtypes[index], layout, arrays, index in written_last)
    check_disjoint_outs(results)
    for each in passes:
        if each.program.is_random and seed is None:
            seed = backend.draw_seed()
    for each in passes:
        if each.reducers:
            run_with_reductions(each, results, operands, numbers, seed)
        else:
            run_pass(each, results, operands, numbers, seed)
    if len(results) == 1:  # This is the usual case, and needs no list.
        return ((<Result>results[0]).finish(),)
    return tuple([result.finish() for result in results])


cdef int broadcast_shapes(tuple inputs, Axes* result) except -1:
    """Write the shape to which some Tensors broadcast into `result`, which has room for any rank."""
    cdef Tensor tensor
    cdef int axis, result_axis
    result.ndim = 0
    for tensor in inputs:
        result.ndim = max(result.ndim, tensor.axes.ndim)
    for axis in range(result.ndim):
        result.shape[axis] = 1
    for tensor in inputs:
        for axis in range(tensor.axes.ndim):
            result_axis = axis + result.ndim - tensor.axes.ndim  # the last axes line up
            if result.shape[result_axis] == 1:
                result.shape[result_axis] = tensor.axes.shape[axis]
            elif tensor.axes.shape[axis] not in (1, result.shape[result_axis]):
                raise ValueError(
                    f"shapes {' and '.join([str(each.shape) for each in inputs])} do not broadcast; counting from the "
                    "last axis, extents must be equal or 1, so reshape an operand or add axes with None"
                )
    return 0


cdef Result open_elementwise(tuple inputs, object like, object out):
    """Return a Result whose backend has been chosen, but which is not yet prepared.

    The work runs where the first input is, except that a number on the host never decides that.
    """
    cdef Result result = result_for(like, None, out)
    if (<Tensor>inputs[0]).axes.ndim == 0:
        inputs = (inputs[leading_operand(inputs, None)], *inputs)
    result.backend = backend_for_work(inputs, result.given, result.target)
    return result


cdef Layout broadcast_layout(tuple inputs, int ndim):
    """Return the labels of a result of rank `ndim`: those of the first input that is labelled and has that rank."""
    cdef Tensor tensor
    for tensor in inputs:
        if tensor.layout is not None and tensor.axes.ndim == ndim:
            return tensor.layout
    return None


cdef int check_disjoint_outs(list results) except -1:
    """Raise ValueError if the `out` arrays of two Results share an element."""
    cdef Result first, second
    for index in range(1, len(results)):
        second = results[index]
        for first in results[:index]:
            if first.given is None or second.given is None or not ranges_overlap(first.given, second.given):
                continue
            # NumPy answers from the addresses and strides alone, so this works for memory on any device.
            described = [target_named("numpy", "target").wrap(given) for given in (first.given, second.given)]
            if numpy.may_share_memory(*described, max_work=OVERLAP_EFFORT):
                raise ValueError("two arrays of out overlap; give each result memory of its own")
    return 0


cdef inline tuple select_operands(tuple operands, tuple indices):
    """Return the operands at these indices, or the placeholder if there are none."""
    if not indices:
        return PLACEHOLDER_INPUTS
    return tuple([operands[index] for index in indices])


cdef tuple group_by_shape(const Axes* shapes, int count):
    """Return the indices of the results of each shape. The largest shape comes last."""
    cdef list groups = []
    cdef tuple group
    cdef int first, index
    if count == 1:
        return ((0,),)
    for first in range(count):
        group = tuple([index for index in range(count) if same_shape(&shapes[index], &shapes[first])])
        if group[0] == first:  # Otherwise an earlier result has listed this group.
            groups.append((count_elements(&shapes[first]), group))
    groups.sort()
    return tuple([entry[1] for entry in groups])


cdef Tensor describe_reduction(Reducer reducer, tuple operands):
    """Check a reduction, and return a Tensor with the shape and the labels of its result, but with no memory."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes whole = Axes(0, &extents[0], NULL)
    cdef int axis
    for operand in operands:
        check_on_host(operand, "a reduction")
    cdef tuple inputs = select_operands(operands, reducer.inputs)
    broadcast_shapes(inputs, &whole)
    cdef Tensor reduced = new_tensor(Tensor, whole.ndim, FLOAT32, None)
    reduced.layout = broadcast_layout(inputs, whole.ndim)
    for axis in range(whole.ndim):
        reduced.axes.shape[axis], reduced.axes.strides[axis] = extents[axis], 0
    for axis in reducer.axes:
        if extents[whole.ndim + axis] == 0 and reducer.statistic.needs_elements:
            raise ValueError(f"a value of shape {reduced.shape} is empty, so it has no smallest or largest element")
        reduced.axes.shape[whole.ndim + axis] = 1
    return reduced


cdef int run_pass(Pass one_pass, list results, tuple operands, bytes numbers, seed) except -1:
    """Run a Pass that has no reductions into its Results."""
    cdef Result first = results[one_pass.results[0]]
    cdef Job job
    cdef int index
    start_job(&job, first.tensor)
    for index in one_pass.inputs:
        add_input(&job, <Tensor>operands[index])
    if job.operands == 1:
        add_input(&job, <Tensor>PLACEHOLDER_INPUTS[0])
    for index in range(1, len(one_pass.results)):
        add_output(&job, (<Result>results[one_pass.results[index]]).tensor)
    if numbers is not None:
        job.numbers = <const float*><const char*>numbers
    if one_pass.table is not None:
        job.table = <PyObject*>one_pass.table
    job.may_stream = first.tensor is first.given
    if one_pass.program.is_random:
        job.seed = seed
        set_positions(&job, &first.tensor.axes, 0)
    return run_job(first.backend, one_pass.program, &job)


cdef int run_with_reductions(Pass one_pass, list results, tuple operands, bytes numbers, seed) except -1:
    """Run a Pass and its reductions into its Results, slab by slab.

    A reduction whose result several slabs would share runs ahead of them, into memory of its own.
    """
    cdef list outputs = [(<Result>results[index]).tensor for index in one_pass.results]
    cdef const Axes* whole = &(<Tensor>outputs[0]).axes
    cdef uint64_t reduced = 0
    cdef Reducer reducer
    cdef Tensor tensor
    cdef Slabs slabs
    if count_elements(whole) == 0:
        return 0
    slabs.numbers = <const float*><const char*>numbers
    slabs.is_random, slabs.seed = one_pass.program.is_random, seed or 0
    slabs.array_count = slabs.pass_count = 0
    for tensor in operands:
        add_array(&slabs, tensor)
    for reducer in one_pass.reducers:
        reduced |= reduced_by(reducer, whole.ndim)
    cdef list kept = []  # the memory of the reductions that run ahead
    for reducer in one_pass.reducers:
        tensor = operands[reducer.operand]
        if is_shared(&tensor.axes, whole, reduced):
            tensor = allocate_like(&tensor.axes, FLOAT32)
            kept.append(tensor)
            slabs.arrays[reducer.operand] = SlabArray(tensor.data, &tensor.axes, sizeof(float))
            run_ahead(slabs, reducer, operands, tensor.axes.ndim)
        else:
            add_reducer(&slabs, reducer, operands, whole.ndim)
    cdef SlabPass* last = &slabs.passes[slabs.pass_count]
    slabs.pass_count += 1
    cdef int output = add_array(&slabs, outputs[0])
    make_elementwise(last, start_slab_pass(last, output, one_pass.program, one_pass.inputs, operands))
    for tensor in outputs[1:]:
        last.operands[last.count] = add_array(&slabs, tensor)
        last.count += 1
        last.more_outputs += 1
    return run_slabs(&slabs)


cdef inline int add_array(Slabs* slabs, Tensor tensor) noexcept:
    """Add an array to the slabs, and return its index."""
    slabs.arrays[slabs.array_count] = SlabArray(tensor.data, &tensor.axes, tensor.dtype.itemsize)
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


cdef Program start_slab_pass(SlabPass* added, int output, Program program, tuple inputs, tuple operands):
    """List the arrays of a pass, and return the variant of its Program for their byte orders."""
    cdef int index, swapped = 0
    added.operands[0], added.count, added.more_outputs, added.reduced = output, 1, 0, 0
    for index in inputs:
        swapped |= (<Tensor>operands[index]).swapped << (added.count - 1)
        added.operands[added.count] = index
        added.count += 1
    return with_swaps(program, swapped) if swapped else program


cdef int add_reducer(Slabs* slabs, Reducer reducer, tuple operands, int ndim) except -1:
    """Add the pass of one Reducer to slabs of this rank."""
    cdef SlabPass* added = &slabs.passes[slabs.pass_count]
    cdef Program value = start_slab_pass(added, reducer.operand, reducer.value, reducer.inputs, operands)
    slabs.pass_count += 1
    if reducer.statistic is None:
        return make_elementwise(added, value)
    added.stages, added.reduced = NULL, reduced_by(reducer, ndim)
    return write_recipe(&added.recipe, reducer.statistic, reducer.option, value, FLOAT32)


cdef int run_ahead(Slabs slabs, Reducer reducer, tuple operands, int ndim) except -1:
    """Run one Reducer by itself, on a copy of the slabs."""
    slabs.pass_count = 0
    add_reducer(&slabs, reducer, operands, ndim)
    return run_slabs(&slabs)
