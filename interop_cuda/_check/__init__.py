"""The checks behind `python -m interop --check`.

They compare the GPU's results with the CPU's, measure its bandwidth, and exchange arrays with each installed framework.
"""

from collections.abc import Callable

from .frameworks import framework_checks
from .kernels import kernel_checks


def run_checks() -> bool:
    """Check the current GPU, print a line for each check, and return whether all were right."""
    outcomes = [_report(name, check) for name, check in (*kernel_checks(), *framework_checks())]
    print(f"{sum(outcomes)} of {len(outcomes)} checks gave the CPU's bits")
    return all(outcomes)


def _report(name: str, check: Callable[[], str]) -> bool:
    """Run one check, print its outcome, and return whether it passed."""
    try:
        verdict, right = f"ok  {check()}", True
    except Exception as error:  # the other checks may still tell something
        verdict, right = f"FAILED  {type(error).__name__}: {error}", False
    print(f"{name:32} {verdict}".rstrip(), flush=True)
    return right
