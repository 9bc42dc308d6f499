"""Runs a Formula on arrays: finds each result's shape, and makes the results of one shape in one pass.

As in `_formula.py`, a formula's *operands* are its array arguments, followed by the results of its reductions. A *slab*
is a tuple of slices that selects a part of a result and leaves the reduced axes whole. The empty tuple selects it all.
"""
from libc.stdint cimport int64_t

from .._array.dtype cimport FLOAT32
from .._array.strides cimport MAX_RANK, Axes, count_elements, same_shape, to_tuple
from .._array.tensor cimport Tensor, new_tensor
from .._ops.elementwise cimport broadcast_shapes, check_disjoint_outs, open_elementwise, prepare_elementwise
from .._ops.operands cimport number_tensor
from .._ops.result cimport Result
from .._plan.backend cimport Backend, run_job
from .._plan.job cimport Job, add_input, add_output, set_positions, start_job
from .._plan.program cimport Program
from ._tape cimport MAX_RESULTS

from .._ops.reductions import slabs

# A Job needs an input, so a Program that reads no operand is given this one. See `Formula.build_program`.
cdef tuple PLACEHOLDER_INPUTS = (number_tensor(0.0, FLOAT32),)


cdef tuple run_formula(formula, tuple arrays, bytes numbers, like, tuple outs, tuple dtypes, bint is_stochastic, seed):
    """Run a Formula on the Tensors in `arrays`, and return its results. Everything is checked before any is written.

    `numbers` holds the call's numbers and then the constants, as float32. Each result goes into its entry of `outs`.
    If that is None, the result is a new array of the same framework as `like`, and has its entry of `dtypes`.
    """
    cdef list results = [open_elementwise(arrays, like, out) for out in outs]
    cdef Result result = results[0]
    cdef Backend backend = result.backend
    cdef list operands = list(arrays)
    for reducer in <tuple>formula.reducers:
        backend.check_reduces("a reduction")
        operands.append(describe_reduction(reducer, operands))

    # Each result has the shape to which the operands that it depends on broadcast.
    cdef int64_t extents[MAX_RESULTS][MAX_RANK]
    cdef Axes shapes[MAX_RESULTS]
    cdef list sources = [select_operands(operands, indices) for indices in <tuple>formula.operands_by_result]
    cdef int index
    for index in range(len(results)):
        shapes[index] = Axes(0, &extents[index][0], NULL)
        broadcast_shapes(sources[index], &shapes[index])
    for index, result in enumerate(results):
        if result.given is not None and result.given.dtype is not dtypes[index]:
            dtypes = (*dtypes[:index], result.given.dtype, *dtypes[index + 1:])
    cdef list groups = group_by_shape(shapes, len(results))
    cdef list passes = [
        (<dict>formula.passes).get((group, dtypes)) or formula.build_pass(group, dtypes, is_stochastic)
        for group in groups
    ]

    # Only the last pass may write over an input, since the others must still read it.
    cdef tuple written_last = passes[-1].results
    for index, result in enumerate(results):
        prepare_elementwise(result, &shapes[index], dtypes[index], sources[index], arrays, index in written_last)
    check_disjoint_outs(results)
    if is_stochastic and seed is None:
        seed = backend.draw_seed()
    for formula_pass in passes:
        run_pass(formula_pass, results, operands, numbers, seed)
    return tuple([result.finish() for result in results])


cdef inline tuple select_operands(list operands, tuple indices):
    """Return the operands at these indices, or the placeholder if there are none."""
    if not indices:
        return PLACEHOLDER_INPUTS
    return tuple([operands[index] for index in indices])


cdef list group_by_shape(const Axes* shapes, int count):
    """Return the indices of the results of each shape. The largest shape comes last."""
    cdef list groups = []
    cdef tuple group
    cdef int first, index
    if count == 1:
        return [(0,)]
    for first in range(count):
        group = tuple([index for index in range(count) if same_shape(&shapes[index], &shapes[first])])
        if group[0] == first:  # otherwise an earlier result has listed this group
            groups.append((count_elements(&shapes[first]), group))
    groups.sort()
    return [entry[1] for entry in groups]


cdef Tensor describe_reduction(reducer, list operands):
    """Return a Tensor that has the shape of a reduction's result, and no memory. `run_pass` computes the values."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes whole = Axes(0, &extents[0], NULL)
    cdef int axis
    broadcast_shapes(select_operands(operands, reducer.inputs), &whole)
    cdef Tensor reduced = new_tensor(Tensor, whole.ndim, FLOAT32, None)
    for axis in range(whole.ndim):
        reduced.axes.shape[axis], reduced.axes.strides[axis] = extents[axis], 0
    for axis in reducer.axes:
        if extents[whole.ndim + axis] == 0 and reducer.statistic in ("min", "max"):
            raise ValueError(f"a value of shape {reduced.shape} is empty, so it has no smallest or largest element")
        reduced.axes.shape[whole.ndim + axis] = 1
    return reduced


cdef int run_pass(formula_pass, list results, list operands, bytes numbers, seed) except -1:
    """Run one Pass into its Results. With reductions it goes slab by slab, so that their results stay small."""
    cdef list written = [results[index] for index in <tuple>formula_pass.results]
    cdef Tensor whole = (<Result>written[0]).tensor
    if not formula_pass.reducers:
        return run_slab(formula_pass, written, (), operands, numbers, seed)
    if count_elements(&whole.axes) == 0:
        return 0
    axes = tuple(sorted([whole.axes.ndim + axis for axis in formula_pass.reduced_axes]))
    for slab in slabs(whole, axes):
        parts = [slice_for_slab(operand, slab) for operand in operands] if slab else list(operands)
        for reducer in formula_pass.reducers:
            inputs = with_first_broadcast(select_operands(parts, reducer.inputs))
            parts[reducer.operand] = reducer.compute(inputs, numbers)
        run_slab(formula_pass, written, slab, parts, numbers, seed)
    return 0


cdef Tensor slice_for_slab(Tensor operand, tuple slab):
    """Return the part of an operand that broadcasts to a slab of the result."""
    cdef int axis
    cdef int added = len(slab) - operand.axes.ndim  # the axes that broadcasting puts in front of the operand's
    if added < 0:
        return operand  # it has more axes than the result, so only another pass reads it
    return operand[tuple([
        slice(None) if operand.axes.shape[axis] == 1 else slab[added + axis] for axis in range(operand.axes.ndim)
    ])]


cdef tuple with_first_broadcast(tuple inputs):
    """Broadcast the first of a reduction's inputs to the shape of them all, since a reduction takes that one's."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes whole = Axes(0, &extents[0], NULL)
    broadcast_shapes(inputs, &whole)
    if same_shape(&whole, &(<Tensor>inputs[0]).axes):
        return inputs
    return (inputs[0].broadcast_to(to_tuple(extents, whole.ndim)), *inputs[1:])


cdef int run_slab(formula_pass, list written, tuple slab, list operands, bytes numbers, seed) except -1:
    """Run a Pass's Program into one slab of its Results, or into all of them if `slab` is empty."""
    cdef Result first = written[0], result
    cdef Program program = formula_pass.program
    cdef Job job
    cdef int axis, index
    # A Job holds no references, so this list keeps the slices alive.
    cdef list targets = [result.tensor[slab] if slab else result.tensor for result in written]
    start_job(&job, targets[0])
    for operand in <tuple>formula_pass.inputs:
        add_input(&job, <Tensor>operands[operand])
    if job.operands == 1:
        add_input(&job, <Tensor>PLACEHOLDER_INPUTS[0])
    for index in range(1, len(targets)):
        add_output(&job, <Tensor>targets[index])
    job.numbers = <const float*><const char*>numbers
    job.may_stream = first.tensor is first.given
    if program.is_random:
        # An element's random bits depend on its position in the whole result, so start counting at the slab's corner.
        job.seed = seed
        set_positions(&job, &first.tensor.axes, 0)
        for axis in range(len(slab)):
            job.position += <int64_t>(slab[axis].start or 0) * job.axes[axis].position_step
    return run_job(first.backend, program, &job)
