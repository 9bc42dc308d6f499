"""Checks and times one contender on one case, for the fixed cases and for the random sweep."""

import time
from functools import lru_cache

import jax
import numpy as np
import torch


@lru_cache(maxsize=1)
def calls_of(case):
    return case.prepare()


def as_floats(result):
    if isinstance(result, torch.Tensor):
        return result.double().numpy()
    if isinstance(result, dict):
        result = jax.tree.leaves(result)
    if isinstance(result, tuple | list):
        return np.concatenate([as_floats(item).ravel() for item in result])
    return np.asarray(result).astype(np.float64)


def check(case):
    """Compare our result with a peer's, so that no speed comes from a wrong one."""
    calls = calls_of(case)
    reference = calls["expected" if "expected" in calls else "torch" if "torch" in case.peers else case.peers[0]]()
    # The peers round more than once, and some sum in 16 bits.
    np.testing.assert_allclose(as_floats(calls["interop"]()), as_floats(reference), rtol=0.02, atol=0.02)


def measure(benchmark, case, contender, seconds, pause):
    """Time a contender after a pause, and keep its lowest median so far in `seconds`."""
    call = calls_of(case)[contender]
    benchmark.group = f"{case.section}: {case.name}"
    if not benchmark.disabled:
        time.sleep(pause)
    benchmark(call)
    if not benchmark.disabled:
        seconds[case, contender] = min(benchmark.stats.stats.median, seconds.get((case, contender), np.inf))


def is_complete(cases, seconds):
    return all((case, contender) in seconds for case in cases for contender in ("interop", *case.peers))
