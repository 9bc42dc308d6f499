"""Tests each kind of kernel loop at its limits: tails, misalignment, picked channels, and sizes past 32 bits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop_cuda import to_cuda_buffer
from support import bits

RNG = np.random.default_rng(0)


def noise(shape, dtype):
    return RNG.integers(0, 120, shape).astype(dtype)


def check(host, view, dtype, expected, out_view=lambda x: x, margin=0, **options):
    """`out` lies in a canvas that is `margin` longer on its last axis, and nothing else there may change."""
    canvas = np.full((*expected.shape[:-1], expected.shape[-1] + margin), 127, dtype)
    device = to_cuda_buffer(canvas)
    interop.convert(view(to_cuda_buffer(host)), out=out_view(device), **options)
    out_view(canvas)[...] = expected
    assert_array_equal(device.to_host(), canvas)


@pytest.mark.parametrize(("source", "target"), [("uint8", "float32"), ("float32", "float16"), ("float16", "uint8")])
def test_rows_of_every_length_near_a_pack_and_a_block(source, target):
    for length in [*range(1, 35), 1023, 1024, 1025, 4095, 4096, 4097, 4113, 8200]:
        host = noise(length + 1, source)
        for offset in (0, 1):
            part = np.s_[offset : offset + length]
            check(host, lambda x, part=part: x[part], target, host[part])
            check(host, lambda x: x[:-1], target, host[:-1], lambda x, part=part: x[part], 1)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
def test_crops_wrap_from_row_to_row(dtype):
    host = noise((3, 7, 50), dtype)
    for width in (1, 2, 3, 4, 8, 9, 15, 16, 17, 32, 47):
        part = np.s_[:, 1:, 3 : 3 + width]
        check(host, lambda x, part=part: x[part], dtype, host[part])
        check(host, lambda x, part=part: x[part], dtype, host[part], lambda x: x[..., :-2], 2)


@pytest.mark.parametrize(
    ("source", "target"),
    [("uint8", "uint8"), ("float16", "float16"), ("float32", "float16"), ("uint8", "float32"), ("complex128",) * 2],
)
@pytest.mark.parametrize("shape", [(64, 128), (72, 200), (65, 131), (9, 300), (304, 24)])
def test_tiles(source, target, shape):
    host = noise((2, *shape), source)
    check(host, lambda x: x.transpose(0, 2, 1), target, host.transpose(0, 2, 1))


def test_tiles_with_coefficients_along_each_axis():
    host, shift, factor = noise((40, 136), "float16"), noise((1, 40), "float32"), noise((136, 1), "float32")
    options = {"subtract": shift, "scale": to_cuda_buffer(factor)}
    check(host, lambda x: x.transpose(), "float32", (host.T - shift) * factor, **options)


@pytest.mark.slow
@pytest.mark.parametrize("width", [16, 19, 1028])
@pytest.mark.parametrize(
    ("count", "channels"),
    [(2, None), (3, None), (3, (2, 1, 0)), (4, (2, 1, 0)), (4, (1, 2, 3)), (4, (3, 0, 0)), (8, None)],
)
def test_pixels(width, count, channels):
    host = noise((2, width, count), "uint8")
    picked = host if channels is None else host[..., channels]
    shift = np.arange(picked.shape[-1])
    options = {"channels": channels, "subtract": shift.tolist()}
    check(host, lambda x: x, "float16", (picked - shift).transpose(0, 2, 1), layout="NWC->NCW", **options)
    check(host, lambda x: x, "int16", picked - shift, axis=2, **options)
    planes = host.transpose(0, 2, 1).astype(np.float16, order="C")
    check(planes, lambda x: x, "uint8", picked, layout="NCW->NWC", channels=channels)


def test_more_picks_than_one_launch_takes():
    host, picks = noise((50, 40), "float32"), RNG.integers(0, 40, 257).tolist()
    check(host, lambda x: x, "float16", host[picks], channels=picks, axis=0)
    check(host, lambda x: x, "float16", host[:, picks], channels=picks, axis=1)


def test_a_high_rank_that_no_merging_lowers():
    host = noise((2,) * 16, "int16")
    check(host, lambda x: x.transpose(), "float32", host.T)


@pytest.mark.parametrize(
    "work",
    [
        lambda x: interop.convert(x, "float16"),
        lambda x: interop.convert(x.transpose()),
        lambda x: interop.convert(x[::-1].reshape((2, -1, 3)), "float16", layout="NWC->NCW"),
        lambda x: interop.quantization_scale(x, "int8", axis=1),
    ],
    ids=["rows", "tiles", "pixels", "ranges"],
)
def test_strides_past_32_bits(huge, work):
    host = noise((2, 96), "uint8")
    far_apart = huge[: 2 * (2**31 + 2**28)].reshape((2, -1))[:, :96]
    to_cuda_buffer(host, out=far_apart)
    assert_array_equal(bits(work(far_apart).to_host()), bits(np.asarray(work(interop.view(host)))))


@pytest.mark.parametrize("transposed", [False, True], ids=["rows", "tiles"])
def test_more_than_2_to_the_32_elements(huge, transposed, end_blocks_only):
    rows, width = 2**16 + 64, 2**16
    corner, source = noise((1, 64), "uint8"), huge[: rows * width].reshape((rows, width))
    to_cuda_buffer(corner, out=source[-1:, -64:])
    with end_blocks_only:
        result = interop.convert(source.transpose() if transposed else source, "int8")
        last = result[-64:, -1] if transposed else result[-1, -64:]
        assert_array_equal(last.to_host(), corner[0])
