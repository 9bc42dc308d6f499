"""Times every case beside its peers. A complete run rewrites the figures in docs/performance.md."""

import time
from functools import lru_cache

import numpy as np
import pytest
import torch

from benchmarks import block_formats, bridge, cases, checkpoints, formulas, ggml, photos, processes  # noqa: F401  each adds its cases
from benchmarks.cases import CASES
from benchmarks.page import write_page

TURNS = 3  # so that a slow spell of the machine does not fall on one contender alone
RUNS = [(case, turn, contender) for case in CASES for turn in range(TURNS) for contender in ("interop", *case.peers)]


@lru_cache(maxsize=1)
def calls_of(case):
    return case.prepare()


@pytest.fixture(scope="module")
def medians():
    seconds = {}
    yield seconds
    if len(seconds) == len(RUNS):
        best = {(case, name): min(seconds[case, turn, name] for turn in range(TURNS)) for case, _, name in RUNS}
        write_page(CASES, best)


def as_floats(result):
    if isinstance(result, torch.Tensor):
        return result.double().numpy()
    if isinstance(result, tuple | list):
        return np.concatenate([as_floats(item).ravel() for item in result])
    return np.asarray(result).astype(np.float64)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.benchmark(max_time=0.06, min_time=1e-4, min_rounds=3, warmup=True, warmup_iterations=1)
@pytest.mark.parametrize(("case", "turn", "contender"), RUNS, ids=lambda value: getattr(value, "name", None))
def test_speed(case, turn, contender, benchmark, medians):
    if contender == "ggml" and not ggml.FOLDER:
        pytest.skip("needs GGML_FOLDER")
    if benchmark.disabled:
        if turn:
            pytest.skip("one turn checks the case")
        cases.largest_extent = 256
    calls = calls_of(case)
    if contender == "interop" and not turn:
        reference = calls["expected" if "expected" in calls else "torch" if "torch" in case.peers else case.peers[0]]()
        # The peers round more than once, and some sum in 16 bits.
        np.testing.assert_allclose(as_floats(calls["interop"]()), as_floats(reference), rtol=0.02, atol=0.02)
    if not benchmark.disabled:
        time.sleep(0.03)  # the previous contender's threads are still spinning
    benchmark.group = f"{case.section}: {case.name}"
    benchmark(calls[contender])
    if not benchmark.disabled:
        medians[case, turn, contender] = benchmark.stats.stats.median
