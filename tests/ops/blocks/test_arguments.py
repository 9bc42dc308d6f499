"""Tests the arguments of `interop.blocks`: strides, frameworks, `out=` and errors."""

import tracemalloc

import jax
import numpy as np
import pytest
import torch

import interop
from interop import blocks
from oracles.blocks import PLAIN, SCALED, assert_same, assert_same_parts, weights
from support import numpy_dtype


def misaligned(x):
    room = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    room[...] = x
    return room


ARRANGEMENTS = {
    "column-major": np.asfortranarray,
    "backwards": lambda x: np.flip(np.flip(x).copy()),
    "gaps": lambda x: x.repeat(2, -1)[..., ::2],
    "padded rows": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "misaligned": misaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()) if x.itemsize > 1 else x,
}


@pytest.mark.parametrize("shape", [(3, 70, 608), (1500, 32), (70016,)])
@pytest.mark.parametrize("name", ARRANGEMENTS)
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "q4_1", "int4"])
def test_any_strides_give_the_same_bytes(format, name, shape):
    x, arrange = weights(shape, "float16"), ARRANGEMENTS[name]
    parts = blocks.encode(x, format)
    assert_same_parts(blocks.encode(arrange(x), format), parts)
    out = arrange(np.empty_like(x)) if name != "swapped" else None
    values = blocks.decode([arrange(part) if part.ndim else part for part in parts], format, "float16", out=out)
    assert out is None or values is out
    assert_same(values, blocks.decode(parts, format, "float16"))


@pytest.mark.parametrize("format", [*SCALED, *PLAIN])
def test_empty_broadcast_and_highest_rank(format):
    row = weights(64)
    values = blocks.decode(blocks.encode(row, format), format)
    for shape in [(0, 64), (7, 64), (1,) * 62 + (2, 64)]:
        assert_same(
            blocks.decode(blocks.encode(np.broadcast_to(row, shape), format), format), np.broadcast_to(values, shape)
        )
    assert blocks.decode(blocks.encode(np.zeros((3, 0)), format), format).shape == (3, 0)


def test_other_dtypes_go_through_float32():
    x = weights((9, 64))
    parts = blocks.encode(x, "mxfp4")
    assert_same_parts(blocks.encode(x.astype(np.float64), "mxfp4"), parts)
    assert_same(blocks.decode(parts, "mxfp4", "float64"), blocks.decode(parts, "mxfp4").astype(np.float64))


def test_threads_and_streaming_change_nothing(set_threads):
    x = np.tile(weights((100, 2048)), (32, 1))
    set_threads(1)
    parts = blocks.encode(x, "nvfp4")
    values = blocks.decode(parts, "nvfp4")
    set_threads(5)
    assert_same_parts(blocks.encode(x, "nvfp4"), parts)
    assert_same(blocks.decode(parts, "nvfp4", out=x), values)


@pytest.mark.unsanitized
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_there_is_no_full_size_temporary(format):
    x = np.ones((2048, 1024), np.float16).T
    tracemalloc.start()
    parts = blocks.encode(x, format)
    blocks.decode(parts, format, "float16", out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(part.nbytes for part in parts) + 100_000


@pytest.mark.parametrize(
    ("hand_over", "kind"),
    [(interop.to_torch, torch.Tensor), (interop.to_jax, jax.Array), (interop.view, interop.Tensor)],
)
def test_results_are_of_the_arguments_kind(hand_over, kind):
    x = weights((4, 64), "bfloat16")
    parts = blocks.encode(hand_over(x), "nvfp4")
    values = blocks.decode(parts, "nvfp4")
    assert all(isinstance(each, kind) for each in (*parts, values))
    assert_same(interop.to_numpy(values), blocks.decode(blocks.encode(x, "nvfp4"), "nvfp4"))


def test_parts_as_checkpoints_hold_them():
    x = weights((2, 5, 96))
    data, scales = blocks.encode(x, "mxfp4")
    values = blocks.decode((data, scales), "mxfp4")
    assert_same(blocks.decode((data.reshape(2, 5, 3, 16), scales), "mxfp4"), values)
    theirs = torch.from_numpy(data).view(torch.float4_e2m1fn_x2), torch.from_numpy(scales).view(torch.float8_e8m0fnu)
    assert_same(blocks.decode(theirs, "MXFP4").numpy(), values)
    data, scales, whole = blocks.encode(x, "nvfp4")
    for stored in (whole.reshape(1), float(whole)):
        assert_same(blocks.decode((data, scales, stored), "nvfp4"), blocks.decode((data, scales, whole), "nvfp4"))


def test_out_may_overlap_the_data():
    (data,) = blocks.encode(weights((64, 1024)), "q8_0")
    out = np.empty((64, 1024), np.float32)
    inside = out.reshape(-1).view(np.uint8)[: data.size].reshape(data.shape)
    inside[...] = data
    assert_same(blocks.decode([inside], "q8_0", out=out), blocks.decode([data], "q8_0"))


X, DATA, SCALES = np.ones((2, 64), np.float32), np.ones((2, 32), np.uint8), np.ones((2, 2), np.uint8)
FP8_SCALES = np.ones((2, 4), numpy_dtype("float8_e4m3fn"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: blocks.encode(X[:, :48], "mxfp4"), ValueError, r"\(2, 48\).*multiple of 32"),
        (lambda: blocks.encode(X[:, :3], "int4"), ValueError, "multiple of 2"),
        (lambda: blocks.encode(np.float32(1), "q8_0"), ValueError, "needs a last axis"),
        (lambda: blocks.encode(X, "fp4"), ValueError, "one of mxfp4"),
        (lambda: blocks.encode(X, 4), TypeError, "format must be a name"),
        (lambda: blocks.encode(X, "q4_k"), ValueError, "only be decoded"),
        (lambda: blocks.encode(X, "mxfp4", rule="even"), ValueError, "rule must be"),
        (lambda: blocks.encode(X, "q4_0", rule="rceil"), ValueError, "for an MX format"),
        (lambda: blocks.encode(X * 1j, "mxfp4"), TypeError, "must be real"),
        (lambda: blocks.decode(DATA, "int4"), TypeError, r"the tuple \(data,\)"),
        (lambda: blocks.decode((DATA,), "mxfp4"), ValueError, r"2 parts \(data, scales\)"),
        (lambda: blocks.decode((X, SCALES), "mxfp4"), TypeError, "data of mxfp4 must be uint8"),
        (lambda: blocks.decode((DATA, X[:, :2]), "mxfp4"), TypeError, "scales of mxfp4 must be uint8"),
        (lambda: blocks.decode((DATA, SCALES[:1]), "mxfp4"), ValueError, r"needs \(2, 2\)"),
        (lambda: blocks.decode((DATA,), "q4_0"), ValueError, "multiple of 18"),
        (lambda: blocks.decode((DATA, FP8_SCALES, X[0]), "nvfp4"), ValueError, "must be one number"),
        (lambda: blocks.decode((DATA, SCALES), "mxfp4", "int8"), TypeError, "real float type"),
        (lambda: blocks.decode((DATA, SCALES), "mxfp4", out=X[:1]), ValueError, "out has shape"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
