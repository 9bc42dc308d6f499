"""Applies the settings in environment variables, and reports the configuration in use."""

import os
import sys

from ._cpu import runtime
from ._exchange.devices import cuda
from ._exchange.frameworks import REGISTRY
from ._system.processes import cores_before_openmp_binding, usable_cores

__version__ = "0.3.0"


def _default_threads() -> int:
    """Return the thread count from INTEROP_NUM_THREADS, or else OMP_NUM_THREADS, or else the usable cores."""
    ours = os.environ.get("INTEROP_NUM_THREADS", "").strip()
    if ours:
        if not ours.isdecimal() or int(ours) < 1:
            raise ValueError(f"INTEROP_NUM_THREADS must be a positive integer, got {ours!r}")
        return int(ours)
    # OpenMP's variable may be a list, with an entry for each level of nesting. It is not ours, so a malformed one is
    # ignored.
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if openmp.isdecimal() and int(openmp) > 0:
        return int(openmp)
    return usable_cores()


def apply_environment() -> None:
    """Set the threads and the instruction set from the environment. `import interop` calls this."""
    runtime.set_worker_cores(cores_before_openmp_binding())
    try:
        runtime.set_num_threads(min(_default_threads(), runtime.THREAD_LIMIT))
        if name := os.environ.get("INTEROP_ISA", "").strip():
            runtime.set_instruction_set(name.lower())
    except ValueError as error:
        # Python imports the package before it runs `__main__`, which so cannot catch this. Meanwhile argv[0] is "-m".
        if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in ("interop", "-minterop"):
            sys.exit(f"error: {error}")
        raise


def show_config() -> None:
    """Print how interop is set up on this machine, as `python -m interop` does.

    The report gives the version, the instruction set in use, the thread count, the installed frameworks and the state
    of CUDA.

    Example:
        >>> interop.show_config()
        interop ...
        instruction set: ...
        threads: ...
        frameworks: numpy ...
        CUDA: ...
    """
    from importlib import metadata

    providers = metadata.packages_distributions()
    known = [entry.packages[0] for entry in REGISTRY.values() if entry.packages]
    packages = [name for name in (*known, "ml_dtypes") if name in providers]
    print(f"interop {__version__}")
    print(f"instruction set: {runtime.get_instruction_set()} (available: {', '.join(runtime.instruction_sets())})")
    print(f"threads: {runtime.get_num_threads()}")
    print(f"frameworks: {', '.join(f'{name} {metadata.version(providers[name][0])}' for name in packages)}")
    print(f"CUDA: {cuda().status()}")
