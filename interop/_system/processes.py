"""What a process may use, and what becomes of it after a fork."""

import math
import os
from collections.abc import Callable


def call_in_forked_children(function: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=function)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, _cgroup_cpu_limit()))


def _cgroup_cpu_limit() -> float:
    """The tightest CPU quota, in cores, on this process's control groups of either version."""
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
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
