"""Times the fixed cases beside their peers. A run that has all the headline cases rewrites docs/performance.md."""

import pytest

from benchmarks import block_formats, bridge, cases, checkpoints, formulas, ggml, photos, processes  # noqa: F401  each adds its cases
from benchmarks.cases import CASES
from benchmarks.page import HEADLINES, write_headlines
from benchmarks.timing import check, is_complete, measure

TURNS = 3  # so that a slow spell of the machine does not fall on one contender alone
RUNS = [
    pytest.param(case, turn, contender, id=f"{'headline-' * (case.name in HEADLINES)}{case.name}-{turn}-{contender}")
    for case in CASES
    for turn in range(TURNS)
    for contender in ("interop", *case.peers)
]


@pytest.fixture(scope="module")
def seconds():
    headlines, seconds = [next(case for case in CASES if case.name == name) for name in HEADLINES], {}
    yield seconds
    if is_complete(headlines, seconds):
        write_headlines(headlines, seconds)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.benchmark(max_time=0.06, min_time=1e-4, min_rounds=3, warmup=True, warmup_iterations=1)
@pytest.mark.parametrize(("case", "turn", "contender"), RUNS)
def test_speed(case, turn, contender, benchmark, seconds):
    if contender == "ggml" and not ggml.FOLDER:
        pytest.skip("needs GGML_FOLDER")
    if benchmark.disabled:
        if turn:
            pytest.skip("one turn checks the case")
        cases.largest_extent = 256
    if contender == "interop" and not turn:
        check(case)
    measure(benchmark, case, contender, seconds, pause=0.03)  # The last contender's threads are still spinning.
