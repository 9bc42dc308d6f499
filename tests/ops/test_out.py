"""Tests that every function with an `out` argument accepts and refuses the same kinds of array."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import interop
from interop import half

VALUES = np.float16([1, 4])
FILLERS = {
    "convert": lambda out: interop.convert(VALUES, out=out),
    "stack": lambda out: interop.stack(VALUES, out=out),
    "dequantize": lambda out: interop.dequantize(np.int8([2, 8]), 0.5, dtype="float16", out=out),
    "sqrt": lambda out: half.sqrt(VALUES * VALUES, out=out),
    "modf": lambda out: half.modf(VALUES, out=(np.empty_like(VALUES), out))[1],
    "matmul": lambda out: half.matmul(np.eye(2, dtype=np.float16), VALUES, out=out),
}
pytestmark = pytest.mark.parametrize("fill", FILLERS.values(), ids=FILLERS)


def test_a_capsule_is_filled_and_returned(fill):
    memory = np.zeros_like(VALUES)
    capsule = memory.__dlpack__()
    assert fill(capsule) is capsule
    np.testing.assert_array_equal(memory, VALUES)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (torch._neg_view(torch.zeros(2).half()), ValueError, "^out cannot be written in place.*lazy"),
        (pa.chunked_array([VALUES[:1], VALUES[1:]]), ValueError, "^out cannot be written in place.*chunks"),
        (np.zeros(2, ">f2"), ValueError, "^out is in foreign byte order"),
        (torch.zeros(2).half().requires_grad_(), BufferError, "^out requires grad"),
        ([0, 0], TypeError, "^out must be an array"),
    ],
)
def test_a_refusal_names_out(fill, out, error, message):
    with pytest.raises(error, match=message):
        fill(out)
