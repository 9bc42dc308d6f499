"""The fitted constants in the kernels are those that the generators beside this file print."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from oracles.half import correct_codes
from support import ROOT

HERE = Path(__file__).parent
KERNELS = ROOT / "interop" / "_kernels"
GELU = runpy.run_path(str(HERE / "fit_gelu.py"))
ELEMENTARY = runpy.run_path(str(HERE / "fit_polynomials.py"))

pytestmark = pytest.mark.unsanitized


def table_in(header, name):
    """Return the numbers of a float array that a header defines, flattened."""
    initialiser = re.search(rf"float {name}\[[^=]*= (.*?);", (KERNELS / header).read_text(), re.DOTALL)[1]
    return np.float32([float(number.removesuffix("f")) for number in re.findall(r"[^{},\s]+", initialiser)])


def test_the_header_holds_the_generated_gelu_gates():
    assert GELU["c_source"](GELU["fit_gates"]()) in (KERNELS / "computed.h").read_text()


def test_the_gelu_gates_round_every_input_correctly():
    """Follows `bfloat16_gelu_of` in NumPy, so that the table is checked on processors without AVX-512 too."""
    gates = table_in("computed.h", "GELU_GATES").reshape(4, 32)
    codes = np.arange(2**16)
    codes = codes[codes & 0x7FFF <= 0x7F80]  # no NaNs
    codes = codes[GELU["bfloat16_values"](codes) >= GELU["LOWEST"]]
    x = GELU["bfloat16_values"](codes)
    pieces, rests = GELU["split"](x)

    gate = gates[0, pieces]
    for row in gates[1:]:
        gate = (gate * rests + row[pieces]).astype(np.float32)  # the product is exact in float64, as if fused
    results = (x * gate).astype(np.float32)
    bits = results.view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16

    is_subnormal = (results != 0) & (abs(results) < 2.0**-126)  # the kernel looks these up
    assert codes[(rounded != correct_codes("gelu", "bfloat16")[codes]) & ~is_subnormal].tolist() == []


@pytest.mark.parametrize("name", ELEMENTARY["POLYNOMIALS"])
def test_the_header_holds_the_generated_polynomial(name):
    """Another LAPACK may round a coefficient the other way, after which the later ones make up for it."""
    problem = ELEMENTARY["POLYNOMIALS"][name]
    generated, _ = ELEMENTARY["fit"](problem)
    held = table_in("half_math.h" if name in ("LOG2_SERIES", "EXP2_SERIES") else "elementary.h", name)
    x = np.linspace(problem.low, problem.high, 101)[1:-1:2] + 1e-6  # clear of 0, where the tolerances divide by x
    assert len(held) == problem.terms
    assert (abs(np.polyval(held, x) - np.polyval(generated, x)) <= problem.tolerance(x)).all()
