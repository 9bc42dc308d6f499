"""Tests `to_torch_dtype`, and that the outer modules load on first use without importing a framework."""

import numpy as np
import pytest

import interop
from support import run_python


def test_to_torch_dtype():
    import torch

    given = [np.uint16, np.dtype("uint64"), "bf16", interop.DType("float8_e5m2"), torch.bool]
    expected = [torch.uint16, torch.uint64, torch.bfloat16, torch.float8_e5m2, torch.bool]
    assert list(map(interop.to_torch_dtype, given)) == expected
    with pytest.raises(TypeError, match="torch has no float8_e3m4"):
        interop.to_torch_dtype("float8_e3m4")


def test_the_outer_modules_load_on_first_use_and_import_no_framework():
    printed = run_python("""
        import sys, interop
        print(sorted({"interop.npy", "interop.half", "interop._batches.stack"} & set(sys.modules)))
        from interop import *
        print(npy is interop.npy, sorted({"torch", "jax", "interop_cuda"} & set(sys.modules)))
    """)
    assert printed.splitlines() == ["[]", "True []"]
