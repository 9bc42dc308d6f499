"""Runs every example, and the Python blocks of each page of the docs as one script, and checks the pages' links."""

import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from support import ROOT

pytestmark = pytest.mark.unsanitized

EXAMPLES = sorted((ROOT / "docs/examples").glob("*.py"))
PAGES = [*ROOT.glob("README.md"), *sorted((ROOT / "docs").glob("*.md"))]
SIMULATOR = ROOT / "tests/cuda_sim/run.py"
QUICK = {"README.md", "quickstart.py", "letterbox.py", "serving_loop.py"}


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def case_for(path):
    """Return an example or a page as a test's parameter. Each takes seconds, so a plain `pytest` runs only a few."""
    if path.name in QUICK:
        marks = []
    elif path.name == "convert_checkpoint.py":
        marks = [pytest.mark.neighbours]
    else:
        marks = [pytest.mark.slow]
    return pytest.param(path, marks=marks, id=path.name)


def run(script, folder):
    """Run a script in `folder` and return what it printed. On Linux, the CUDA layer gets the simulated driver."""
    runner = [SIMULATOR] if sys.platform == "linux" and "interop_cuda" in script.read_text("utf-8") else []
    done = subprocess.run([sys.executable, *runner, script], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("example", [case_for(example) for example in EXAMPLES])
def test_example(example, tmp_path):
    if example.name == "convert_checkpoint.py" and not find_spec("compressed_tensors"):
        pytest.skip("needs the neighbours extra")
    printed = run(example, tmp_path)
    assert printed
    if example.name == "train_in_bfloat16.py":
        in_float32, to_nearest, stochastic = map(float, re.findall(r": ([\d.]+)", printed))
        assert stochastic < 1.1 * in_float32 < to_nearest / 10
    if example.name == "convert_checkpoint.py":
        sizes, perplexities = np.float32(re.findall(r"([\d.]+) MB +perplexity ([\d.]+)", printed)).T
        assert (sizes[1:] < sizes[0] * np.array([0.65, 0.65, 0.9, 0.45, 0.45])).all()
        assert (perplexities[1:] < perplexities[0] * np.array([1.05, 1.05, 1.5, 1.7, 1.5])).all()


@pytest.mark.parametrize("page", [case_for(page) for page in PAGES if python_blocks(page)])
def test_page(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(python_blocks(page)), "utf-8")
    run(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
