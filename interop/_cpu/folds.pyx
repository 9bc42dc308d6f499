"""The host's work along axes: reductions and softmax, as tasks that hand bundles of lines to the kernels.

`lines.pxd` cuts a job into groups of lines, and each group into pieces. A task takes some whole groups. If there are
few groups, each is shared out in *parts*, whose totals a second round of tasks merges. The parts depend on the shape
alone, so that sums do not depend on the thread count. A mask called `reduced` has bit k set if axis k is reduced.
"""
from libc.math cimport NAN
from libc.stdint cimport INT32_MIN, int32_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from .._array.axes cimport count_elements
from .._array.dtype cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32
from .._array.tensor cimport allocate_elements, new_tensor
from .._kernels.axis_kernels cimport (AXIS_WORK_BYTES, FOLD_EXPONENTIALS, FOLD_HIGHEST_AT, FOLD_LOWEST_AT, FOLD_MOMENTS,
                                      FOLD_RANGE, FOLD_SUM, FOLD_WHOLE_MOMENTS, GIVES_ELEMENT, GIVES_HIGHEST,
                                      GIVES_POSITION, IN_BFLOAT16, IN_FLOAT16, IN_FLOAT32, IN_FLOAT64, IN_FORMULAS,
                                      IN_INT32, IN_INT64, INTERLEAVED_LENGTH, MAX_BUNDLE_ELEMENTS, MAX_LINES,
                                      MAX_RANKED_LENGTH, SELECTION_SLACK, AxisKernels, Bundle, LineTotals, Selection)
from .._kernels.declarations cimport Run
from .._plan.work cimport OUT, SOURCE, add_input, casting, copying, start_job, with_swaps
from .._system.float_mode cimport FloatMode, enter_default_float_mode, restore_float_mode
from .engine cimport KEEP_GIL_BELOW, run_in_pool
from .lines cimport (FOLDING, FOLDING_IN_ORDER, INNER, OUTER, REDUCED, REWRITING, SELECTING, SURVEYING, Purpose, Spot,
                     Walk, bundle_of, locate_tile, plan_walk, read_tile, write_tile)
from .runtime cimport SCRATCH_BYTES, active_isa, run_tasks, thread_count
from .tiles cimport Stage, stages_for

from collections import namedtuple

import numpy

from .._array.float_math import DefaultFloatMode

__all__ = ["STATISTICS", "Statistic", "find_range", "find_statistics"]


cdef extern from "axis_kernels.h" nogil:
    """
    static const struct { const char *name; Fold fold; int properties; } statistic_rows[] = {
    #define STATISTIC(name, fold, properties, expression) {#name, fold, properties},
    #include "statistics.h"
    };
    #define STATISTIC_COUNT (int)(sizeof statistic_rows / sizeof *statistic_rows)
    """
    ctypedef struct StatisticRow:
        const char* name
        Fold fold
        int properties

    const StatisticRow statistic_rows[]
    const int STATISTIC_COUNT


cdef class Statistic:
    """One row of `_kernels/statistics.h`, which says how a function of `half` is computed."""

    def __cinit__(self, int row):
        self.row, self.name = row, statistic_rows[row].name.decode()
        self.fold, self.properties = statistic_rows[row].fold, statistic_rows[row].properties
        self.is_fusable = self.properties & IN_FORMULAS != 0
        self.adds_terms = self.fold == FOLD_SUM
        self.needs_elements = self.properties & (GIVES_ELEMENT | GIVES_POSITION) != 0


STATISTICS = {statistic.name: statistic for statistic in map(Statistic, range(STATISTIC_COUNT))}
cdef Statistic DOT = STATISTICS["dot"], MINMAX = STATISTICS["minmax"]

cdef enum:
    MIN_TASK_ELEMENTS = 64 * 1024
    MIN_PART_ELEMENTS = 128 * 1024
    MAX_PARTS = 64  # of all the groups together
    TASKS_PER_THREAD = 8

# The kernels and the engine take turns in the first part of a task's scratch. This lies beyond it.
cdef struct Memory:
    char staged[4 * MAX_BUNDLE_ELEMENTS + 1088]  # The odd size staggers the two.
    char results[4 * MAX_BUNDLE_ELEMENTS]  # or the second input of a dot product
    LineTotals totals
    LineTotals next

assert AXIS_WORK_BYTES + sizeof(Memory) <= SCRATCH_BYTES

cdef struct Reduction:  # the context of a reduction's tasks
    const Recipe* recipe
    const AxisKernels* kernels
    Walk walk
    int64_t tasks
    int64_t parts  # of each group
    double* part_totals  # for each part: its length, its first totals and its second totals
    int64_t part_step  # between two parts there


cdef inline Memory* memory_in(char* scratch) noexcept nogil:
    return <Memory*>(scratch + <int>AXIS_WORK_BYTES)


cdef inline int64_t share(int64_t total, int64_t index, int64_t count) noexcept nogil:
    """Return where share number `index` starts, when `total` items are cut evenly into `count` shares."""
    return total * index if count == 1 else total // count * index + min(index, total % count)


cdef int64_t count_tasks(int64_t items, int64_t elements) noexcept nogil:
    """Return how many tasks should share some items of work, which have so many elements in all."""
    return max(1, min(items, elements // MIN_TASK_ELEMENTS, thread_count() * TASKS_PER_THREAD))


cdef inline int64_t elements_of(const Walk* walk) noexcept nogil:
    return walk.extents[OUTER] * walk.extents[REDUCED] * walk.extents[INNER]


cdef double fold_pieces(
    const Reduction* reduction, int64_t group, int64_t first, int64_t end, Spot* spot, char* scratch
) noexcept nogil:
    """Leave the totals of some pieces of a group in the task's memory, and return their length."""
    cdef const Walk* walk = &reduction.walk
    cdef const Recipe* recipe = reduction.recipe
    cdef Memory* memory = memory_in(scratch)
    cdef int inputs_end = SOURCE + 1 if recipe.other else walk.job.operands
    cdef Fold fold = FOLD_WHOLE_MOMENTS if recipe.fold == FOLD_MOMENTS and walk.pieces == 1 else recipe.fold
    cdef double length = 0
    cdef int64_t piece
    cdef Bundle x
    for piece in range(first, end):
        locate_tile(walk, group, piece, spot)
        x = read_tile(walk, spot, recipe.source.stages, SOURCE, inputs_end, memory.staged, scratch)
        if recipe.other:
            x.other = read_tile(walk, spot, recipe.other, inputs_end, inputs_end + 1, memory.results, scratch).data
        reduction.kernels.fold(fold, &x, &memory.next if length else &memory.totals, scratch)
        if length:
            reduction.kernels.merge(fold, &memory.totals, &memory.next, x.outer * x.inner, length, x.length)
        length += x.length
    return length


cdef void write_statistic(const Reduction* reduction, const Spot* spot, char* scratch) noexcept nogil:
    """Write the results of the group that `spot` belongs to, from the totals in the task's memory."""
    cdef const Recipe* recipe = reduction.recipe
    cdef Memory* memory = memory_in(scratch)
    cdef size_t lines = spot.bundle.outer * spot.bundle.inner
    cdef const Walk* walk = &reduction.walk
    cdef const double* second = memory.totals.first if recipe.fold == FOLD_MOMENTS else memory.totals.second
    cdef char* to = spot.data[OUT]
    if recipe.second_result:
        reduction.kernels.round_results(memory.results, recipe.result_type, second, lines)
        write_tile(walk, spot, recipe.copy_results, to + recipe.second_result, memory.results, False, scratch)
    reduction.kernels.finish(recipe.statistic, &memory.totals, lines, walk.extents[REDUCED], recipe.option)
    reduction.kernels.round_results(memory.results, recipe.result_type, memory.totals.first, lines)
    write_tile(walk, spot, recipe.copy_results, to, memory.results, False, scratch)


cdef inline bint has_short_ranges(const Reduction* reduction) noexcept nogil:
    """Say whether the results are ends of short lines' ranges, which need no totals."""
    cdef const Recipe* recipe = reduction.recipe
    return (
        recipe.fold == FOLD_RANGE and recipe.result_type == recipe.source.type != IN_FLOAT64
        and reduction.walk.pieces == 1 and reduction.walk.extents[REDUCED] < INTERLEAVED_LENGTH
    )


cdef void write_short_ranges(const Reduction* reduction, int64_t group, char* scratch) noexcept nogil:
    """Write the results of one group, for which `has_short_ranges` holds."""
    cdef const Walk* walk = &reduction.walk
    cdef const Recipe* recipe = reduction.recipe
    cdef Memory* memory = memory_in(scratch)
    cdef char* first = memory.results
    cdef char* second = <char*>&memory.totals if recipe.second_result else NULL
    cdef Spot spot
    locate_tile(walk, group, 0, &spot)
    cdef Bundle x = read_tile(walk, &spot, walk.source.stages, SOURCE, walk.job.operands, memory.staged, scratch)
    if statistic_rows[recipe.statistic].properties & GIVES_HIGHEST:
        reduction.kernels.write_range(&x, NULL, first, scratch)
    else:
        reduction.kernels.write_range(&x, first, second, scratch)
    write_tile(walk, &spot, recipe.copy_results, spot.data[OUT], first, False, scratch)
    if second:
        write_tile(walk, &spot, recipe.copy_results, spot.data[OUT] + recipe.second_result, second, False, scratch)


cdef void write_softmax(
    const Reduction* reduction, int64_t group, int64_t first, int64_t end, char* scratch
) noexcept nogil:
    """Write the softmax of some pieces of a group. Unless a piece is all of it, the task's memory has its totals."""
    cdef const Walk* walk = &reduction.walk
    cdef Memory* memory = memory_in(scratch)
    cdef int64_t piece
    cdef Spot spot
    cdef Bundle x, out
    for piece in range(first, end):
        locate_tile(walk, group, piece, &spot)
        x = read_tile(walk, &spot, walk.source.stages, SOURCE, SOURCE + 1, memory.staged, scratch)
        out = bundle_of(walk, &spot, OUT, memory.staged)
        reduction.kernels.softmax(&x, &out, &memory.totals if walk.pieces > 1 else NULL, scratch)
        if walk.is_staged:
            write_tile(walk, &spot, reduction.recipe.copy_results, spot.data[OUT], memory.staged, True, scratch)


cdef void reduce_groups(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run a task that takes whole groups."""
    cdef const Reduction* reduction = <const Reduction*>context
    cdef const Walk* walk = &reduction.walk
    cdef bint is_softmax = reduction.recipe.fold == FOLD_EXPONENTIALS
    cdef LineTotals* totals = &memory_in(scratch).totals
    cdef int64_t group
    cdef size_t line
    cdef Spot spot
    for group in range(share(walk.groups, task, reduction.tasks), share(walk.groups, task + 1, reduction.tasks)):
        if walk.extents[REDUCED] == 0:
            locate_tile(walk, group, 0, &spot)
            for line in range(spot.bundle.outer * spot.bundle.inner):
                totals.first[line], totals.second[line] = NAN if reduction.recipe.fold == FOLD_MOMENTS else 0, 0
        elif has_short_ranges(reduction):
            write_short_ranges(reduction, group, scratch)
            continue
        elif walk.pieces > 1 or not is_softmax:
            fold_pieces(reduction, group, 0, walk.pieces, &spot, scratch)
        if is_softmax:
            write_softmax(reduction, group, 0, walk.pieces, scratch)
        else:
            write_statistic(reduction, &spot, scratch)


cdef void fold_part(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run a task of the first round, which finds the totals of one part."""
    cdef const Reduction* reduction = <const Reduction*>context
    cdef int64_t parts = reduction.parts, pieces = reduction.walk.pieces, part = task % parts
    cdef double* kept = reduction.part_totals + task * reduction.part_step
    cdef Spot spot
    cdef int64_t first = share(pieces, part, parts), end = share(pieces, part + 1, parts)
    kept[0] = fold_pieces(reduction, task // parts, first, end, &spot, scratch)
    cdef size_t lines = spot.bundle.outer * spot.bundle.inner
    memcpy(kept + 1, memory_in(scratch).totals.first, lines * sizeof(double))
    memcpy(kept + 1 + lines, memory_in(scratch).totals.second, lines * sizeof(double))


cdef void finish_parts(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run a task of the second round, which merges a group's parts. For softmax it then writes only one of them."""
    cdef const Reduction* reduction = <const Reduction*>context
    cdef bint is_softmax = reduction.recipe.fold == FOLD_EXPONENTIALS
    cdef int64_t parts = reduction.parts, pieces = reduction.walk.pieces, part
    cdef int64_t group = task // parts if is_softmax else task
    cdef Memory* memory = memory_in(scratch)
    cdef const double* kept
    cdef LineTotals* totals
    cdef double length = 0
    cdef Spot spot
    locate_tile(&reduction.walk, group, 0, &spot)
    cdef size_t lines = spot.bundle.outer * spot.bundle.inner
    for part in range(parts):
        kept = reduction.part_totals + (group * parts + part) * reduction.part_step
        totals = &memory.next if part else &memory.totals
        memcpy(totals.first, kept + 1, lines * sizeof(double))
        memcpy(totals.second, kept + 1 + lines, lines * sizeof(double))
        if part:
            reduction.kernels.merge(reduction.recipe.fold, &memory.totals, totals, lines, length, kept[0])
        length += kept[0]
    if is_softmax:
        part = task % parts
        write_softmax(reduction, group, share(pieces, part, parts), share(pieces, part + 1, parts), scratch)
    else:
        write_statistic(reduction, &spot, scratch)


cdef bint run_recipe(const Recipe* recipe, Job* job, uint64_t reduced, char* scratch) noexcept nogil:
    """Run a reduction that has some results, and say whether there was memory for it. The job is changed.

    It runs in `scratch` if that is given, as a part of another task, and otherwise on the pool.
    """
    cdef Reduction reduction
    cdef Walk* walk = &reduction.walk
    cdef Purpose purpose = FOLDING
    if recipe.fold == FOLD_EXPONENTIALS:
        purpose = REWRITING
    elif recipe.fold == FOLD_LOWEST_AT or recipe.fold == FOLD_HIGHEST_AT:
        purpose = FOLDING_IN_ORDER
    plan_walk(walk, job, reduced, &recipe.source, purpose, recipe.other and not recipe.other.copies)
    reduction.recipe, reduction.kernels = recipe, <const AxisKernels*>active_isa.along_axes
    if scratch:
        reduction.tasks = 1
        reduce_groups(&reduction, 0, scratch)
        return True
    reduction.parts = min(walk.pieces, min(elements_of(walk) // MIN_PART_ELEMENTS, <int64_t>MAX_PARTS) // walk.groups)
    if reduction.parts <= 1:
        reduction.tasks = count_tasks(walk.groups, elements_of(walk))
        return run_tasks(reduce_groups, &reduction, reduction.tasks)
    reduction.tasks = walk.groups * reduction.parts
    reduction.part_step = 1 + 2 * walk.tile_extents[OUTER] * walk.tile_extents[INNER]
    reduction.part_totals = <double*>malloc(reduction.tasks * reduction.part_step * sizeof(double))
    cdef bint ran = (
        reduction.part_totals and run_tasks(fold_part, &reduction, reduction.tasks)
        and run_tasks(finish_parts, &reduction, reduction.tasks if purpose == REWRITING else walk.groups)
    )
    free(reduction.part_totals)
    return ran


cdef int run_on_pool(const Recipe* recipe, Job* job, uint64_t reduced, int64_t elements) except -1:
    """Run a reduction, and release the GIL unless it has few elements."""
    cdef bint ran
    if elements < KEEP_GIL_BELOW:
        ran = run_recipe(recipe, job, reduced, NULL)
    else:
        with nogil:
            ran = run_recipe(recipe, job, reduced, NULL)
    if not ran:
        raise MemoryError("cannot allocate the working memory of a reduction")
    return 0


cdef inline ItemType item_type(DType dtype) noexcept:
    if dtype is FLOAT16 or dtype is BFLOAT16:
        return IN_FLOAT16 if dtype is FLOAT16 else IN_BFLOAT16
    if dtype is FLOAT32 or dtype is FLOAT64:
        return IN_FLOAT32 if dtype is FLOAT32 else IN_FLOAT64
    return IN_INT32 if dtype is INT32 else IN_INT64


cdef inline int describe_source(Source* source, Program value) except -1:
    source.stages, source.type, source.itemsize = stages_for(value), item_type(value.result), value.result.itemsize
    return 0


cdef Program reading_as(Tensor x, DType dtype):
    """Return the Program that gives the elements of `x` as `dtype`, which holds them all, in native byte order."""
    cdef Program program = copying(dtype) if x.dtype is dtype else casting(x.dtype, dtype, False)
    return with_swaps(program, 1) if x.swapped else program


cdef int write_recipe(Recipe* recipe, Statistic statistic, double option, Program value, DType result) except -1:
    """Fill in the Recipe for a statistic of the values that a Program computes. None stands for softmax."""
    describe_source(&recipe.source, value)
    recipe.fold = FOLD_EXPONENTIALS if statistic is None else statistic.fold
    recipe.statistic = -1 if statistic is None else statistic.row
    recipe.option, recipe.other, recipe.second_result = option, NULL, 0
    recipe.result_type, recipe.copy_results = item_type(result), stages_for(copying(result))
    return 0


cdef void aim_at_results(Job* job, uint64_t reduced, char* results, int64_t itemsize, int64_t step) noexcept nogil:
    """Make a job's output the results of its lines, which lie `step` bytes apart in row-major order."""
    cdef int axis
    job.data[OUT], job.itemsize[OUT] = results, itemsize
    for axis in range(job.ndim - 1, -1, -1):
        job.axes[axis].strides[OUT] = 0
        if not reduced >> axis & 1:
            job.axes[axis].strides[OUT] = step
            step *= job.axes[axis].extent


cdef int reduce_into(
    Statistic statistic, double option, Tensor x, uint64_t reduced, DType dtype, char* first, char* second
) except -1:
    """Write a statistic of `x` to row-major memory of `dtype`, which is not empty. `second` may be NULL."""
    cdef Recipe recipe
    cdef Job job
    write_recipe(&recipe, statistic, option, reading_as(x, x.dtype), dtype)
    recipe.second_result = second - first if second else 0
    start_job(&job, x)
    add_input(&job, x)
    aim_at_results(&job, reduced, first, dtype.itemsize, dtype.itemsize)
    return run_on_pool(&recipe, &job, reduced, count_elements(&x.axes))


cdef double dot_product(Tensor a, Tensor b) except? -1:
    """Return the dot product of two vectors of one length."""
    cdef DType dtype = a.dtype if a.dtype is b.dtype else FLOAT32
    cdef Recipe recipe
    cdef Job job
    cdef double result
    write_recipe(&recipe, DOT, 0, reading_as(a, dtype), FLOAT64)
    recipe.other = stages_for(reading_as(b, dtype))
    start_job(&job, a)
    add_input(&job, a)
    add_input(&job, b)
    aim_at_results(&job, 1, <char*>&result, sizeof(result), sizeof(result))
    run_on_pool(&recipe, &job, 1, a.axes.shape[0])
    return result


cdef double statistic_of_number(Statistic statistic, double option, double number) noexcept:
    """Return a fusable statistic of one number, in float64."""
    cdef LineTotals totals
    cdef FloatMode callers_mode = enter_default_float_mode()
    totals.first[0], totals.second[0] = number, number - number if statistic.fold == FOLD_MOMENTS else number
    (<const AxisKernels*>active_isa.along_axes).finish(statistic.row, &totals, 1, 1, option)
    restore_float_mode(callers_mode)
    return totals.first[0]


cdef int softmax_into(Tensor out, Tensor x, int axis) except -1:
    """Write the softmax of `x`, which is not empty, to `out`, which may be the same memory."""
    cdef Recipe recipe
    cdef Job job
    write_recipe(&recipe, None, 0, reading_as(x, x.dtype), x.dtype)
    start_job(&job, out)
    add_input(&job, x)
    return run_on_pool(&recipe, &job, <uint64_t>1 << axis, count_elements(&x.axes))


def find_range(Program program not None, Tensor x not None, tuple axes not None):
    """Run a Program that ends in Range, as `Backend.find_range` describes. `x` may be empty only on its kept axes."""
    cdef uint64_t reduced = sum([1 << axis for axis in axes])
    kept = [extent for axis, extent in enumerate(x.shape) if axis not in axes and extent != 1]
    cdef DType dtype = program.result
    cdef Tensor ranges = new_tensor(Tensor, 2 if 0 in kept else len(kept) + 1, dtype, None)
    for axis, extent in enumerate([0, 2] if 0 in kept else [*kept, 2]):
        ranges.axes.shape[<int>axis] = extent
    allocate_elements(ranges)
    if 0 in kept:
        return ranges
    cdef Recipe recipe
    cdef Job job
    write_recipe(&recipe, MINMAX, 0, reading_as(x, dtype), dtype)
    recipe.second_result = dtype.itemsize
    start_job(&job, x)
    add_input(&job, x)
    aim_at_results(&job, reduced, ranges.data, dtype.itemsize, 2 * dtype.itemsize)
    run_on_pool(&recipe, &job, reduced, count_elements(&x.axes))
    return ranges


include "top_k.pxi"
include "survey.pxi"
