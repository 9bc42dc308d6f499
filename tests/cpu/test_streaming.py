"""Large results in existing arrays are written past the cache, a line at a time, wherever in a line they start."""

import numpy as np
import pytest

import interop
from interop import blocks, half
from oracles.convert import assert_same_bits
from support import numpy_dtype

STREAMED_BYTES = 25 << 20  # just above the size from which results are streamed
MARGIN, MARK = 128, 0xA5

pytestmark = pytest.mark.parametrize("offset", [16, 59])


def check_written(write, expected, offset):
    """`write(out)` must fill an array that starts `offset` bytes into a cache line, and touch nothing around it."""
    assert expected.nbytes >= STREAMED_BYTES
    memory = interop.to_numpy(interop.empty(expected.nbytes + 3 * MARGIN, "uint8"))
    memory.fill(MARK)
    start, end = MARGIN + offset, MARGIN + offset + expected.nbytes
    write(memory[start:end].view(expected.dtype).reshape(expected.shape))
    assert np.array_equal(memory[start:end], np.ascontiguousarray(expected).reshape(-1).view(np.uint8))
    assert (memory[:start] == MARK).all()
    assert (memory[end:] == MARK).all()


def counting(shape, dtype):
    """Small whole numbers, with a period that divides no line, piece or tile."""
    return np.resize(np.arange(101).astype(numpy_dtype(dtype)), shape)


@pytest.mark.parametrize(
    ("source", "result"),
    [("uint8", "uint8"), ("bfloat16", "float32"), ("int32", "int64"), ("float64", "float32"), ("int8", "complex128")],
)
def test_a_cast(source, result, offset):
    x = counting(STREAMED_BYTES // numpy_dtype(result).itemsize + 37, source)
    check_written(lambda out: interop.convert(x, out=out), x.astype(result), offset)


@pytest.mark.parametrize("result", ["float32", "float64"])
@pytest.mark.parametrize(
    "select",
    [
        pytest.param(lambda x: x.T, id="transposed"),
        pytest.param(lambda x: x[:, ::-1], id="mirrored"),
        pytest.param(lambda x: x.reshape(-1, 11)[:, 1:], id="rows shorter than a line"),
        pytest.param(lambda x: np.broadcast_to(x[0, 7], x.shape), id="one number"),
        pytest.param(lambda x: np.broadcast_to(x[:, :1], x.shape), id="a number for each row"),
    ],
)
def test_a_view(select, result, offset):
    x = select(counting((2801, 2607), "float32"))
    check_written(lambda out: interop.convert(x, out=out), x.astype(result), offset)


def test_an_out_with_gaps_between_its_rows(offset):
    x = counting((66_000, 100), "uint8")
    expected = np.full((len(x), 103), MARK * 0x01010101, np.uint32).view(np.float32)
    expected[:, :100] = x
    check_written(lambda out: interop.convert(x, out=out[:, :100]), expected, offset)


def test_normalised_photos(offset):
    photos, mean = counting((44, 223, 225, 3), "uint8"), np.float32([1, 2, 3])
    options = {"layout": "NHWC->NCHW", "subtract": mean, "scale": 0.5}
    expected = ((photos - mean) * 0.5).transpose(0, 3, 1, 2)
    check_written(lambda out: interop.convert(photos, out=out, **options), expected, offset)


def test_stochastic_rounding_draws_the_same_bits(offset):
    x, options = counting(STREAMED_BYTES // 2 + 37, "float32") / 7, {"rounding": "stochastic", "seed": 3}
    check_written(lambda out: interop.convert(x, out=out, **options), interop.convert(x, "bfloat16", **options), offset)


def test_a_formula_with_three_results_of_which_one_is_in_place(offset):
    x, row = counting((2563, 2561), "float32"), counting(2561, "float32")
    formula, updated, other = half.fuse(lambda x, row: (x * row, x + 1, x - row)), x.copy(), np.ones_like(x)
    check_written(lambda out: formula(updated, row, out=(out, updated, other)), x * row, offset)
    assert_same_bits(updated, x + 1)
    assert_same_bits(other, x - row)


@pytest.mark.parametrize(("format", "dtype"), [("mxfp4", "float32"), ("q8_0", "bfloat16"), ("nvfp4", "float64")])
def test_decoded_blocks(format, dtype, offset):
    """A new result is never streamed, so that is the reference."""
    parts = blocks.encode(counting((STREAMED_BYTES // numpy_dtype(dtype).itemsize // 96 + 1, 96), "float32"), format)
    check_written(lambda out: blocks.decode(parts, format, dtype, out=out), blocks.decode(parts, format, dtype), offset)


def test_unpacked_nibbles(offset):
    x = counting(STREAMED_BYTES + 38, "uint8") % 16
    parts = blocks.encode(x, "uint4")
    check_written(lambda out: blocks.decode(parts, "uint4", "uint8", out=out), x, offset)
