"""Runs the manual's blocks that need torch on a GPU, which do nothing with the CPU build that test_docs.py has."""

import numpy as np
import pytest

import interop
import interop_cuda
from support import ROOT, python_blocks


@pytest.mark.parametrize("page", ["README.md", "docs/cuda.md"])
def test_the_blocks_for_torch_on_a_gpu(page, torch):
    blocks = [block for block in python_blocks(ROOT / page) if "if torch.cuda.is_available():" in block]
    assert blocks
    exec("\n".join(blocks), {"np": np, "torch": torch, "interop": interop, "interop_cuda": interop_cuda})
