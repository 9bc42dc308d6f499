"""Finds how many cores this process may use, and registers functions to call after a fork."""

import math
import os
from collections.abc import Callable


def call_in_forked_children(function: Callable[[], object]) -> None:
    """Have `function` called in the child after each fork."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=function)


def usable_cores() -> int:
    """Return how many cores this process may use, given its CPU affinity and any container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else (os.cpu_count() or 1)
    return math.ceil(min(cores, _cgroup_cpu_limit()))


def _cgroup_cpu_limit() -> float:
    """Return the tightest CPU quota, in cores, on this process's control groups and their ancestors.

    It is infinite if there is none. An entry for version 1 of control groups names its controllers, and one for version
    2 does not.
    """
    limit = math.inf
    for entry in _read("/proc/self/cgroup").splitlines():
        _, controllers, group = entry.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        while True:
            folder = f"/sys/fs/cgroup/{controllers}{group}"
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            match " ".join(_read(f"{folder}/{name}") for name in names).split():
                case [quota, period] if quota.isdigit():
                    limit = min(limit, int(quota) / int(period))
            if group == os.path.dirname(group):
                break
            group = os.path.dirname(group)
    return limit


def _read(path: str) -> str:
    """Return the text of a file, or "" if it cannot be read."""
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
