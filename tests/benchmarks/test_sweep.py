"""Times calls drawn at random beside their peers. A whole run on one core rewrites the README and the performance page.

    SWEEP_SEED=1 taskset -c 0 pytest tests/benchmarks/test_sweep.py

On a few shared cores the peers' threads stall, which would flatter us.
"""

import os
from functools import cache

import pytest

import interop
from benchmarks import sweep_collating  # noqa: F401  it adds its family
from benchmarks.page import write_sweep
from benchmarks.sweep import draw_cases
from benchmarks.timing import check, is_complete, measure

SEED = int(os.environ.get("SWEEP_SEED", "0"))
CASES_IN_FAMILY, TURNS = 30, 2


@cache
def cases_for(config):
    only_checks = config.getoption("benchmark_disable")
    return list(draw_cases(SEED, 2 if only_checks else CASES_IN_FAMILY, is_small=only_checks))


def pytest_generate_tests(metafunc):
    runs = [
        pytest.param(case, turn, contender, id=f"{case.section}: {case.name}-{turn}-{contender}")
        for case in cases_for(metafunc.config)
        for turn in range(1 if metafunc.config.getoption("benchmark_disable") else TURNS)
        for contender in ("interop", *case.peers)
    ]
    metafunc.parametrize(("case", "turn", "contender"), runs)


@pytest.fixture(scope="module")
def seconds(pytestconfig):
    seconds = {}
    yield seconds
    if is_complete(cases_for(pytestconfig), seconds) and interop.get_num_threads() == 1:
        write_sweep(cases_for(pytestconfig), seconds, SEED)


@pytest.mark.benchmark(max_time=0.015, min_time=1e-4, min_rounds=3, warmup=True, warmup_iterations=1)
def test_speed(case, turn, contender, benchmark, seconds):
    if contender == "interop" and not turn:
        check(case)
    measure(benchmark, case, contender, seconds, pause=0.002)
