"""Runs every example, and the Python blocks of each page as one script, and holds the manual to its size.

Sphinx checks the links, in .ci/tools. `tests/cuda/frameworks/test_manual.py` runs the blocks that need torch on a GPU,
and .ci/dependent builds the package of docs/packages.md.
"""

import contextlib
import io
import re
import runpy
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import numpy as np
import pytest

from support import ROOT, python_blocks

pytestmark = pytest.mark.unsanitized

EXAMPLES = sorted((ROOT / "docs/examples").glob("*.py"))
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
SIMULATOR = ROOT / "tests/cuda_sim/run.py"
QUICK = {"README.md", "quickstart.py", "letterbox.py", "serving_loop.py"}
MAX_PAGES, MAX_WORDS = 18, 30_000

# A script with one of these words starts CUDA, starts workers or changes a setting, so it gets a process of its own.
NEEDS_A_PROCESS = re.compile(r"import interop_cuda|__main__|set_num_threads\(")


def case_for(path):
    """Return an example or a page as a test's parameter. Each takes seconds, so a plain `pytest` runs only a few."""
    if path.name in QUICK:
        marks = []
    elif path.name == "convert_checkpoint.py":
        marks = [pytest.mark.neighbours]
    else:
        marks = [pytest.mark.slow]
    return pytest.param(path, marks=marks, id=path.name)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Give the test a function that runs a script in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def run_script(script):
        text = script.read_text("utf-8")
        if not NEEDS_A_PROCESS.search(text):  # Importing torch and JAX again would take most of the time.
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                runpy.run_path(str(script))
            return printed.getvalue()
        runner = [SIMULATOR] if sys.platform == "linux" and "import interop_cuda" in text else []
        done = subprocess.run([sys.executable, *runner, script], capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run_script


@pytest.mark.parametrize("example", [case_for(example) for example in EXAMPLES])
def test_example(example, run):
    if example.name == "convert_checkpoint.py" and not find_spec("compressed_tensors"):
        pytest.skip("needs the neighbours extra")
    printed = run(example)
    assert printed
    if example.name == "train_in_bfloat16.py":
        in_float32, to_nearest, stochastic = map(float, re.findall(r": ([\d.]+)", printed))
        assert stochastic < 1.1 * in_float32 < to_nearest / 10
    if example.name == "convert_checkpoint.py":
        sizes, perplexities = np.float32(re.findall(r"([\d.]+) MB +perplexity ([\d.]+)", printed)).T
        assert (sizes[1:] < sizes[0] * np.array([0.65, 0.65, 0.9, 0.45, 0.45])).all()
        assert (perplexities[1:] < perplexities[0] * np.array([1.05, 1.05, 1.5, 1.7, 1.5])).all()


@pytest.mark.parametrize("page", [case_for(page) for page in PAGES if python_blocks(page)])
def test_page(page, run, tmp_path):
    if page.name == "cuda.md" and sys.platform != "linux":
        pytest.skip("the simulated driver is for Linux")
    script = tmp_path / "page.py"
    script.write_text("\n".join(python_blocks(page) * (2 if page == README else 1)), "utf-8")  # as in a notebook
    run(script)


def test_the_manual_is_short():
    assert len(PAGES) <= MAX_PAGES
    assert sum(len(page.read_text("utf-8").split()) for page in PAGES) <= MAX_WORDS


def test_the_readme_lists_every_page():
    readme = README.read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in readme] == []
