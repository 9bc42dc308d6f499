/* The part of list.h that has the reductions. Those along an axis have a table of their own: see axis_kernels.h. */

/* extremes.h */
KERNEL(FOLD, statistics_float32, sizeof(CastStatistics), 4, 0, 0)
KERNEL(FOLD, statistics_float64, sizeof(CastStatistics), 8, 0, 0)
KERNEL(FOLD, statistics_int64, sizeof(CastStatistics), 8, 0, 0)
KERNEL(FOLD, statistics_uint64, sizeof(CastStatistics), 8, 0, 0)
