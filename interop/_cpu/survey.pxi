# The part of folds.pyx that counts what a cast would do to a whole array, for `cast_report`.


# What `find_statistics` finds. `lowest` and `highest` are NumPy scalars, which mean nothing if no element is finite.
# The other fields count elements.
StatisticsResult = namedtuple("StatisticsResult", "lowest highest nan inf overflow underflow")

cdef struct Survey:  # the context of the tasks of `find_statistics`
    Walk walk
    const Stage* count  # the call of the kernel that counts
    char* counts  # a CastStatistics of the kernels for each task
    int64_t counts_size
    int64_t tasks


cdef void survey_pieces(const void* context, int64_t task, char* scratch) noexcept nogil:
    cdef const Survey* survey = <const Survey*>context
    cdef const Walk* walk = &survey.walk
    cdef int64_t piece
    cdef Spot spot
    cdef Bundle x
    cdef Run run
    run.out, run.params = survey.counts + task * survey.counts_size, &survey.count.params
    for piece in range(share(walk.pieces, task, survey.tasks), share(walk.pieces, task + 1, survey.tasks)):
        locate_tile(walk, 0, piece, &spot)
        x = read_tile(walk, &spot, walk.source.stages, SOURCE, SOURCE + 1, memory_in(scratch).staged, scratch)
        run.inputs[0], run.count = x.data, x.length
        active_isa.kernels[survey.count.kernel](&run)


def find_statistics(Program program not None, Tensor x not None):
    """Run a Program that casts its input and ends in CastStatistics over all of `x`, and return a StatisticsResult."""
    cdef Survey survey
    cdef Source source
    cdef Job job
    cdef int64_t elements = count_elements(&x.axes)
    dtype = program.result.numpy
    limits = numpy.finfo(dtype) if dtype.kind == "f" else numpy.iinfo(dtype)
    survey.tasks = count_tasks(elements, elements)
    counts = numpy.zeros((survey.tasks, 6), numpy.int64)  # The kernels' CastStatistics is an Interval and four counts.
    ranges = counts.view(dtype)[:, :2]
    ranges[:] = limits.max, limits.min
    if elements:
        describe_source(&source, reading_as(x, program.result))
        start_job(&job, x)
        add_input(&job, x)
        plan_walk(&survey.walk, &job, <uint64_t>-1, &source, SURVEYING, False)
        survey.count = &stages_for(program).items[stages_for(program).count - 1]
        survey.counts, survey.counts_size = <char*><size_t>counts.ctypes.data, counts.strides[0]
        run_in_pool(survey_pieces, &survey, survey.tasks, elements)
    with DefaultFloatMode():  # In another mode, subnormals might compare as zero.
        return StatisticsResult(ranges[:, 0].min(), ranges[:, 1].max(), *counts[:, 2:].sum(axis=0).tolist())
