"""The checks behind `python -m interop --check`.

They compare the GPU's results with the CPU's, measure its bandwidth, and exchange arrays with each installed framework.
"""

from collections import Counter
from collections.abc import Callable

from .frameworks import framework_checks
from .kernels import kernel_checks
from .samples import Skipped


def run_checks() -> bool:
    """Check the current GPU, print a line for each check, and return whether none failed."""
    outcomes = Counter(_report(name, check) for name, check in (*kernel_checks(), *framework_checks()))
    tried = outcomes["ok"] + outcomes["FAILED"]
    print(f"{outcomes['ok']} of {tried} checks gave the CPU's bits, and {outcomes['skipped']} more were skipped")
    return not outcomes["FAILED"]


def _report(name: str, check: Callable[[], str]) -> str:
    """Run one check, and print and return its outcome: "ok", "skipped" or "FAILED"."""
    try:
        outcome, remark = "ok", check()
    except Skipped as reason:
        outcome, remark = "skipped", str(reason)
    except Exception as error:  # The other checks may still tell something.
        outcome, remark = "FAILED", f"{type(error).__name__}: {error}"
    print(f"{name:32} {outcome}  {remark}".rstrip(), flush=True)
    return outcome
