/* Every statistic, once, for plain calls and for formulas. Python reads this list as `_cpu.folds.STATISTICS`.
 *
 * STATISTIC(name, fold, properties, expression)
 *     The expression gives a line's result, in float64. It reads `first` and `second`, which are the totals that the
 *     fold leaves, the `count` of the line's elements, and the function's `option`, such as ddof.
 *
 * axis_kernels.h explains the folds and the properties. */

STATISTIC(sum, FOLD_SUM, IN_FORMULAS, first)
STATISTIC(mean, FOLD_SUM, IN_FORMULAS, first / count)
STATISTIC(var, FOLD_MOMENTS, IN_FORMULAS, count > option ? second / (count - option) : NAN)
STATISTIC(std, FOLD_MOMENTS, 0, count > option ? sqrt(second / (count - option)) : NAN)
STATISTIC(norm, FOLD_SQUARES, 0, sqrt(first))
STATISTIC(dot, FOLD_PRODUCTS, 0, first)
STATISTIC(min, FOLD_RANGE, IN_FORMULAS | GIVES_ELEMENT, first)
STATISTIC(max, FOLD_RANGE, IN_FORMULAS | GIVES_ELEMENT | GIVES_HIGHEST, second)
STATISTIC(minmax, FOLD_RANGE, GIVES_ELEMENT | GIVES_SECOND_TOO, first)
STATISTIC(argmin, FOLD_LOWEST_AT, GIVES_POSITION, second)
STATISTIC(argmax, FOLD_HIGHEST_AT, GIVES_POSITION, second)

#undef STATISTIC
