# Run a Formula on its array arguments, and return its results.
cdef tuple run_formula(formula, tuple arrays, bytes numbers, like, tuple outs, tuple dtypes, bint is_stochastic, seed)
