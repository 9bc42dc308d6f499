"""Times every case beside its peers. A complete run rewrites the figures in docs/performance.md."""

import time
from functools import lru_cache

import numpy as np
import pytest
import torch

from benchmarks import cases, checkpoints, photos  # noqa: F401  each adds its cases
from benchmarks.cases import CASES
from benchmarks.page import write_page

RUNS = [(case, contender) for case in CASES for contender in ("interop", *case.peers)]


@lru_cache(maxsize=1)
def calls_of(case):
    return case.prepare()


@pytest.fixture(scope="module")
def medians():
    seconds = {}
    yield seconds
    if len(seconds) == len(RUNS):
        write_page(CASES, seconds)


def as_floats(result):
    if isinstance(result, torch.Tensor):
        return result.double().numpy()
    if isinstance(result, tuple | list):
        return np.concatenate([as_floats(item).ravel() for item in result])
    return np.asarray(result).astype(np.float64)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.benchmark(max_time=0.3, min_time=1e-4, min_rounds=7, warmup=True, warmup_iterations=3)
@pytest.mark.parametrize(("case", "contender"), RUNS, ids=[f"{case.name}-{contender}" for case, contender in RUNS])
def test_speed(case, contender, benchmark, medians):
    if benchmark.disabled:
        cases.largest_extent = 256
    calls = calls_of(case)
    if contender == "interop":
        reference = calls["expected" if "expected" in calls else "torch" if "torch" in case.peers else case.peers[0]]()
        # The peers round more than once, and some sum in 16 bits.
        np.testing.assert_allclose(as_floats(calls["interop"]()), as_floats(reference), rtol=0.02, atol=0.02)
    if not benchmark.disabled:
        time.sleep(0.2)  # the previous contender's threads are still spinning
    benchmark.group = f"{case.section}: {case.name}"
    benchmark(calls[contender])
    if not benchmark.disabled:
        medians[case, contender] = benchmark.stats.stats.median
