"""Prints how many of the 65,536 inputs each library rounds wrongly. docs/half.md quotes a few rows.

python tests/benchmarks/count_misrounded.py
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import torch

import interop

sys.path.insert(0, str(Path(__file__).parents[1]))
from oracles.half import FUNCTIONS, correct_codes, every_value, wide
from support import HALVES

LIBRARIES = {
    "interop": (interop.to_numpy, [interop.half]),
    "NumPy": (interop.to_numpy, [np]),
    "torch": (interop.to_torch, [torch, torch.nn.functional]),
    "JAX": (interop.to_jax, [jnp, jax.nn, jax.lax]),
}
SPELLINGS = {
    ("JAX", "gelu"): lambda x: jax.nn.gelu(x, approximate=False),
    ("JAX", "tgamma"): jax.scipy.special.gamma,
}


def count(library, name, dtype, correct):
    """NaNs of any sign count as equal, and so do the two zeros."""
    to_library, modules = LIBRARIES[library]
    function = SPELLINGS.get((library, name)) or next((getattr(m, name) for m in modules if hasattr(m, name)), None)
    if function is None:
        return None
    x = every_value(dtype)
    with np.errstate(all="ignore"):
        result = wide(interop.to_numpy(function(to_library(x))).astype(x.dtype))
    expected = wide(correct.view(x.dtype))
    return int(((result != expected) & ~(np.isnan(result) & np.isnan(expected))).sum())


print("| Function |", " | ".join(LIBRARIES), "|")
print("|---|" + "--:|" * len(LIBRARIES))
for name in sorted(FUNCTIONS):
    correct = {dtype: correct_codes(name, dtype) for dtype in HALVES}
    counts = [[count(library, name, dtype, correct[dtype]) for dtype in HALVES] for library in LIBRARIES]
    print(f"| `{name}` |", " | ".join("" if None in pair else "{:,} / {:,}".format(*pair) for pair in counts), "|")
