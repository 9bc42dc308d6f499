"""Prints the coefficients of the polynomials in interop/_kernels/elementary.h, highest power first.

Each is a weighted minimax fit, found by Lawson's iteration of least squares. The coefficients are rounded to float32
one at a time from the lowest power up, and the rest are fitted again to make up for each rounding.
"""

import numpy as np
from scipy import special


def minimax(columns, target):
    weights = np.ones(len(target))
    norms = np.linalg.norm(columns, axis=0)
    for _ in range(300):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(columns / norms * root[:, None], target * root)[0] / norms
        weights *= abs(columns @ solution - target) + 1e-30
        weights /= weights.max()
    return solution


def fit(function, tolerance, low, high, terms):
    """Return the coefficients, and the largest error as a multiple of `tolerance`."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos((np.arange(2000) + 0.5) * np.pi / 2000)
    columns, left = x[:, None] ** np.arange(terms) / tolerance(x)[:, None], function(x) / tolerance(x)
    coefficients = []
    for power in range(terms):
        coefficients.append(np.float32(minimax(columns[:, power:], left)[0]))
        left = left - columns[:, power] * float(coefficients[-1])
    return coefficients[::-1], abs(left).max()


ULP = 2.0**-24
ERF_SPLIT = 0.9375

# The function that each polynomial stands for, the error that matters as much as one ulp, its range, and its length.
POLYNOMIALS = {
    "EXPM1_SERIES": (lambda r: (np.expm1(r) - r) / r**2, lambda r: ULP * abs(np.expm1(r)) / r**2, -0.347, 0.347, 5),
    "LOG_SERIES": (lambda f: (np.log1p(f) - f) / f**2, lambda f: ULP * abs(np.log1p(f)) / f**2, -0.2929, 0.4143, 8),
    "ERF_SERIES": (lambda s: special.erf(s**0.5) / s**0.5 - 1, lambda s: ULP + 0 * s, 0, ERF_SPLIT**2, 6),
    "LOG_ERFC_SERIES": (lambda t: np.log(special.erfc(t)) / t, lambda t: ULP / special.erfc(t) / t, ERF_SPLIT, 4, 6),
    "LOG_TAIL_SERIES": (
        lambda t: special.log_ndtr(-t),
        lambda t: np.minimum(1e-3, ULP / 4 / (special.ndtr(-t) * np.maximum(t, 0.5))),
        0,
        14.5,
        13,
    ),
}

if __name__ == "__main__":
    for name, problem in POLYNOMIALS.items():
        coefficients, error = fit(*problem)
        print(f"{name}, within {error:.2f} of its tolerance: {', '.join(f'{each!s}f' for each in coefficients)}")
