/* The part of list.h that has the reductions. */

/* sums.h: here and below, the accumulate_ kernels update one accumulator per element */
FOR_HALVES(FOLD, sum, 8, 2, 0, 0)
FOR_HALVES(FOLD, dot, 8, 2, 2, 0)
KERNEL(FOLD, sum_float32, 8, 4, 0, 0)
KERNEL(FOLD, sum_float64, 8, 8, 0, 0)
FOR_HALVES(ROWS, accumulate_sum, 8, 2, 0, 0)
KERNEL(ROWS, accumulate_sum_float32, 8, 4, 0, 0)
KERNEL(ROWS, accumulate_sum_float64, 8, 8, 0, 0)
KERNEL(LOOP, accumulate_dot, 8, 4, 4, 0)
KERNEL(LOOP, squared_deviation_float32, 8, 4, 8, 0)
KERNEL(LOOP, squared_deviation_float64, 8, 8, 8, 0)

/* extremes.h */
RANGE_OF_FLOATS(FOLD, range)
RANGE_OF_FLOATS(ROWS, accumulate_range)
FOR_HALVES(FOLD, find, 8, 2, 2, 0)
FOR_HALVES(LOOP, accumulate_find, 8, 2, 2, 0)
KERNEL(FOLD, find_float32, 8, 4, 4, 0)
KERNEL(LOOP, accumulate_find_float32, 8, 4, 4, 0)
KERNEL(FOLD, statistics_float32, sizeof(CastStatistics), 4, 0, 0)
KERNEL(FOLD, statistics_float64, sizeof(CastStatistics), 8, 0, 0)
KERNEL(FOLD, statistics_int64, sizeof(CastStatistics), 8, 0, 0)
KERNEL(FOLD, statistics_uint64, sizeof(CastStatistics), 8, 0, 0)
