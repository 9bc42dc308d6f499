"""Finds how many cores this process may use, and registers functions to call around a fork."""

import ctypes
import math
import os
import re
from collections.abc import Callable
from functools import cache


def call_before_forks(function: Callable[[], object]) -> None:
    """Have `function` called just before each fork."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(before=function)


def call_in_forked_children(function: Callable[[], object]) -> None:
    """Have `function` called in the child after each fork."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=function)


def usable_cores() -> int:
    """Return how many cores this process may use, given its CPU affinity and any container's quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(cores_before_openmp_binding() or os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return math.ceil(min(cores, _cgroup_cpu_limit()))


@cache  # the import asks twice: for the number of threads, and for their cores
def cores_before_openmp_binding() -> set[int]:
    """Return the cores that this process started with if OpenMP is told to bind threads, and otherwise an empty set.

    OpenMP then binds the main thread to one *place*, which is usually one core, as soon as a library such as torch
    loads it. Every thread that is started later inherits that core. The runtime still knows all the places.
    """
    told_to_bind = os.environ.get("OMP_PROC_BIND", "").strip().lower()
    names_places = os.environ.get("OMP_PLACES") or os.environ.get("GOMP_CPU_AFFINITY")
    if not hasattr(os, "sched_getaffinity") or told_to_bind == "false" or not (told_to_bind or names_places):
        return set()
    own = os.sched_getaffinity(0)
    cores = set(own)
    for runtime in set(re.findall(r"/.*/lib(?:gomp|omp|iomp5)\b[^/\n]*\.so[.\d]*$", _read("/proc/self/maps"), re.M)):
        places = _openmp_places(runtime)
        if places and own == places[0]:  # Any other affinity is the user's own choice.
            cores.update(*places)
    return cores


def _openmp_places(runtime_path: str) -> list[set[int]]:
    """Return the cores of each place of an OpenMP runtime that is already loaded."""
    runtime = ctypes.CDLL(runtime_path)
    places = []
    for place in range(runtime.omp_get_num_places()):
        cores = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, cores)
        places.append(set(cores))
    return places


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
