"""Prints the coefficients of the polynomials in elementary.h and half_math.h, highest power first.

Each is a weighted minimax fit, found by Lawson's iteration of least squares. The coefficients are rounded to float32
one at a time from the lowest power up, and the rest are fitted again to make up for each rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special


class Problem(NamedTuple):
    """One polynomial to fit."""

    function: Callable  # what the polynomial stands for
    tolerance: Callable  # at each x, the error in it that moves the kernel's result by about one ulp
    low: float  # the range of x
    high: float
    terms: int  # how many coefficients it has


def minimax(columns, target):
    """Return the combination of `columns` whose largest difference from `target` is smallest."""
    weights = np.ones(len(target))
    norms = np.linalg.norm(columns, axis=0)
    for _ in range(300):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(columns / norms * root[:, None], target * root)[0] / norms
        weights *= abs(columns @ solution - target) + 1e-30
        weights /= weights.max()
    return solution


def fit(problem):
    """Return the coefficients, and the largest error as a multiple of the tolerance."""
    function, tolerance, low, high, terms = problem
    x = (low + high) / 2 + (high - low) / 2 * np.cos((np.arange(2000) + 0.5) * np.pi / 2000)  # Chebyshev nodes
    columns = x[:, None] ** np.arange(terms) / tolerance(x)[:, None]
    left = function(x) / tolerance(x)  # what the coefficients that are not yet rounded must account for
    coefficients = []
    for power in range(terms):
        coefficients.append(np.float32(minimax(columns[:, power:], left)[0]))
        left = left - columns[:, power] * float(coefficients[-1])
    return coefficients[::-1], abs(left).max()


ULP = 2.0**-24
ERF_SPLIT = 0.9375  # where erf_of() changes from one polynomial to the other

POLYNOMIALS = {
    "EXPM1_SERIES": Problem(
        function=lambda r: (np.expm1(r) - r) / r**2,
        tolerance=lambda r: ULP * abs(np.expm1(r)) / r**2,
        low=-0.347,
        high=0.347,
        terms=5,
    ),
    "LOG_SERIES": Problem(
        function=lambda f: (np.log1p(f) - f) / f**2,
        tolerance=lambda f: ULP * abs(np.log1p(f)) / f**2,
        low=-0.2929,
        high=0.4143,
        terms=8,
    ),
    "ERF_SERIES": Problem(
        function=lambda s: special.erf(s**0.5) / s**0.5 - 1,
        tolerance=lambda s: np.full_like(s, ULP),
        low=0,
        high=ERF_SPLIT**2,
        terms=6,
    ),
    "LOG_ERFC_SERIES": Problem(
        function=lambda t: np.log(special.erfc(t)) / t,
        tolerance=lambda t: ULP / special.erfc(t) / t,
        low=ERF_SPLIT,
        high=4,
        terms=6,
    ),
    "LOG_TAIL_SERIES": Problem(
        function=lambda t: special.log_ndtr(-t),
        tolerance=lambda t: np.minimum(1e-3, ULP / 4 / (special.ndtr(-t) * np.maximum(t, 0.5))),
        low=0,
        high=14.5,
        terms=13,
    ),
    # The last two give results of 16 bits.
    "LOG2_SERIES": Problem(
        function=lambda f: np.log2(1 + f) / f,
        tolerance=lambda f: 32 * ULP * np.log2(1 + f) / f,
        low=-0.2929,
        high=0.4143,
        terms=7,
    ),
    "EXP2_SERIES": Problem(
        function=lambda t: (2**t - 1) / t,
        tolerance=lambda t: 64 * ULP * 2**t / abs(t),
        low=-0.5,
        high=0.5,
        terms=4,
    ),
}

if __name__ == "__main__":
    for name, problem in POLYNOMIALS.items():
        coefficients, error = fit(problem)
        print(f"{name}, within {error:.2f} of its tolerance: {', '.join(f'{each!s}f' for each in coefficients)}")
