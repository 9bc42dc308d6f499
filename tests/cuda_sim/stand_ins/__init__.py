"""Stand-ins for the CUDA builds of torch, CuPy, JAX, TensorFlow and Numba, which cannot run on the simulated driver.

Each has just the names that interop uses, over one core with a current stream and a caching allocator. A stand-in must
be no kinder than the real thing, so each starts with the rules that it enforces and where its framework states them.
"""

import importlib
import sys


def install(*names):
    """Make these frameworks' names import their stand-ins, for the rest of the process."""
    for name in names:
        sys.modules[name] = module = importlib.import_module(f"{__name__}.{name}")
        if name == "numba":
            sys.modules["numba.cuda"] = module.cuda
