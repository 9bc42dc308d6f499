"""Generates GELU_GATES in interop/_kernels/computed.h. Run this file, and paste what it prints over that table.

The AVX-512 kernel computes bfloat16 gelu as `x * gate(x)` in float32, where the gate stands for the normal
distribution function. It is a piecewise cubic: x is split into the nearest multiple of 1/4 and a rest, the multiple
chooses a cubic, and that is evaluated at the rest.

The cubics need not follow the true gate closely. They only have to put each bfloat16 input's product between the two
ties on either side of its correctly rounded result. A linear program finds the cubic that leaves the widest margin.
"""

import textwrap

import numpy as np
from scipy import optimize, special

LOWEST, HIGHEST = -4.5, 3.25  # the centres of the first and the last piece
PIECES = 32
TERMS = 4
SMALLEST_FITTED = 2.0**-12  # smaller inputs have a wide margin, and would only repeat one constraint


def bfloat16_values(codes):
    """Return the values of bfloat16 codes, as float64."""
    return (codes.astype(np.uint32) << 16).view(np.float32).astype(np.float64)


def split(x):
    """Return the column of the table that each x uses, and its distance from the centre of that piece."""
    bounded = np.minimum(x, HIGHEST)
    quarters = np.rint(4 * bounded)
    return quarters.astype(int) % PIECES, bounded - quarters / 4


def allowed_gates(x):
    """Return the lowest and the highest gate with which `x * gate` rounds to the right bfloat16."""
    size = abs(x * special.ndtr(x))
    values = bfloat16_values(np.arange(0x7F80))  # all that are finite and not negative, in order
    ties = (values[:-1] + values[1:]) / 2
    above = np.searchsorted(ties, size)
    return ties[above - 1] / abs(x), ties[above] / abs(x)


def fit_piece(rests, low, high):
    """Return the cubic, highest power first, that stays furthest inside the bounds `low` and `high` at `rests`."""
    # The solver's tolerances are absolute, so the rests are scaled to [-1, 1], and each gate by its own leeway.
    powers = np.arange(TERMS)[::-1]
    middle, leeway = (low + high) / 2, (high - low) / 2
    unit = leeway.min()
    columns = (8 * rests[:, None]) ** powers * (unit / leeway[:, None])
    ones = np.ones((len(rests), 1))
    # The unknowns are the coefficients, and then the error to minimise: |cubic - middle| <= error * leeway.
    result = optimize.linprog(
        c=[0] * TERMS + [1],
        A_ub=np.block([[columns, -ones], [-columns, -ones]]),
        b_ub=np.concatenate([middle / leeway, -middle / leeway]),
        bounds=(None, None),
    )
    *coefficients, error = result.x
    assert error < 1, "no cubic rounds all of this piece's inputs correctly"
    # Rounding drops the solver's noise, so that every machine prints the same table. Adding 0 makes -0 positive.
    return np.round(coefficients, 4) * unit * 8.0**powers + 0


def fit_gates():
    """Return the table as float32, with a row for each power from the highest down, and a column for each piece."""
    sizes = bfloat16_values(np.arange(0x7F80))
    x = np.concatenate([-sizes, sizes])
    x = x[(x >= LOWEST) & (x <= HIGHEST) & (abs(x) >= SMALLEST_FITTED)]
    pieces, rests = split(x)
    low, high = allowed_gates(x)

    gates = np.zeros((TERMS, PIECES), np.float32)
    last_piece, _ = split(np.float64(HIGHEST))
    for piece in range(PIECES):
        if piece == last_piece:  # it also serves every larger x, and for all of them gelu(x) rounds to x
            gates[-1, piece] = 1
        else:
            inside = pieces == piece
            gates[:, piece] = fit_piece(rests[inside], low[inside], high[inside])
    return gates


def c_source(gates):
    """Return the table's definition in C."""
    lines = [f"static const float GELU_GATES[{TERMS}][{PIECES}] = {{"]
    for row in gates:
        numbers = ", ".join(f"{np.format_float_scientific(number, trim='0')}f" for number in row)
        lines += textwrap.wrap(f"{{{numbers}}},", 120, initial_indent=" " * 4, subsequent_indent=" " * 5)
    return "\n".join([*lines, "};"])


if __name__ == "__main__":
    print(c_source(fit_gates()))
