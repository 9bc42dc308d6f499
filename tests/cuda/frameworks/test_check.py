"""Tests the part of `python -m interop --check` that passes arrays between frameworks."""

import pytest

from interop_cuda._check import frameworks

MODULES = {f"side stream: {name}": name for name in ("torch", "cupy", "jax", "tensorflow")}
MODULES |= {"side stream: numba": "numba.cuda", "a loader beside jax.jit": "jax"}


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.setattr(frameworks, "_BALLAST_BYTES", 1 << 16)
    monkeypatch.setattr(frameworks, "_STEPS", 4)
    return dict(frameworks.framework_checks())


@pytest.mark.parametrize("name", MODULES)
def test_each_check_passes(with_gpu, checks, name):
    with_gpu(MODULES[name])
    assert checks[name]() == ""


@pytest.mark.parametrize("name", ["side stream: torch", "side stream: cupy"])
def test_a_check_finds_a_race(with_gpu, checks, sim, name):
    with_gpu(MODULES[name])
    with sim.ignoring_waits(), pytest.raises(ValueError, match="elements differ"):
        checks[name]()
