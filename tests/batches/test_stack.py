"""Tests `stack`, which converts and pads many arrays into one batch."""

import tracemalloc
from collections import deque
from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import interop
from interop._exchange.views import wrap_memory
from support import DTYPES, numpy_dtype


def photos(*sizes):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


@pytest.mark.parametrize("dtype", DTYPES)
def test_undoes_split(dtype):
    x = np.arange(1, 25).reshape(2, 3, 4).astype(numpy_dtype(dtype))[:, ::-1]
    stacked = interop.stack(interop.split(x))
    assert (stacked.shape, stacked.dtype, stacked.tobytes()) == (x.shape, x.dtype, x.tobytes())


@pytest.mark.parametrize("channels", [(2, 1, 0), (1, 2, 0)])
def test_converts_and_pads_in_one_go(channels):
    members, mean, scale = photos((5, 9), (8, 4), (0, 3), (8, 9)), (1.5, 2, 3), [0.1, 0.2, 0.3]
    expected = np.full((4, 3, 8, 9), -7, np.float32)
    for slot, member in zip(expected, members, strict=True):
        values = (member[..., channels] - np.float32(mean)) * np.float32(scale)
        slot[:, : member.shape[0], : member.shape[1]] = values.transpose(2, 0, 1)
    result = interop.stack(members, "bf16", layout="HWC->CHW", channels=channels, subtract=mean, scale=scale, pad=-7)
    np.testing.assert_array_equal(result, expected.astype(ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_padding_on_every_axis_into_a_strided_out(seed):
    rng = np.random.default_rng(seed)
    members = [rng.random(rng.integers(0, 4, seed % 5)) for _ in range(3)]
    shape = np.max([member.shape for member in members], axis=0).astype(int)
    expected = np.full((3, *shape), np.nan)
    for index, member in enumerate(members):
        expected[(index, *map(slice, member.shape))] = member
    out = np.zeros(expected.shape[::-1]).T[::-1]
    assert interop.stack(members, pad=np.nan, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_pads_tokens_as_torch_does():
    rows = [torch.arange(length) for length in (3, 1, 5)]
    expected = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    assert torch.equal(interop.stack(rows, pad=-100), expected)


@pytest.mark.parametrize(
    ("dtype", "pad"), [("int64", 2**62 + 1), ("complex64", 1 + 2j), ("bool", True), ("float16", np.float32(-np.inf))]
)
def test_pad_is_written_as_it_is(dtype, pad):
    assert interop.stack([np.zeros(0), np.zeros(1)], dtype, pad=pad, scale=3, saturate=True)[0, 0] == pad


def test_the_result_is_of_the_first_members_kind():
    members = [np.ones(2, "f4"), torch.ones(2), jnp.ones(2), interop.view(np.ones(2, "f4"))]
    for first in members:
        result = interop.stack([first, *members, np.ones(2, ">f4")])
        assert type(result) is type(first)
        assert result.tolist() == [[1, 1]] * 6
    with pytest.raises(TypeError, match="x64"):
        interop.stack([jnp.ones(2)], "float64")


def test_labels_gain_a_batch_axis():
    batch = interop.TensorBatch.of(photos((2, 2), (2, 2)), "HWC")
    assert interop.stack(batch).layout == "NHWC"
    assert interop.stack(batch, layout="CHW").layout == "NCHW"
    assert interop.stack(batch, layout="NCHW").layout is None
    with pytest.raises(ValueError, match="out has layout NCHW"):
        interop.stack(batch, out=interop.empty((2, 2, 2, 3), "uint8", layout="NCHW"))


def test_out_may_overlap_members_and_coefficients():
    x = np.arange(12.0).reshape(4, 3)
    expected = x[::-1].copy()
    np.testing.assert_array_equal(interop.stack(list(x)[::-1], out=x), expected)
    np.testing.assert_array_equal(interop.stack([np.ones(3)] * 4, subtract=x[0], out=x), [1 - expected[0]] * 4)


def test_out_gives_the_dtype_and_autograd_notices():
    out = torch.zeros(2, 1, dtype=torch.bfloat16)
    interop.stack([np.ones(1, "u1"), np.full(1, 2.0)], out=out)
    assert (out.tolist(), out._version) == ([[1], [2]], 1)


def test_needs_no_temporary():
    members, out = photos(*[(200, 200)] * 4), np.empty((4, 3, 200, 200), np.float32)
    stack = interop.stack
    tracemalloc.start()
    stack(members, layout="HWC->CHW", scale=0.5, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out[0].nbytes / 4


class Refilled(Sequence):
    """A sequence that decodes each item into one buffer, as a video reader may."""

    def __init__(self, buffer):
        self.buffer = buffer

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.buffer[...] = range(3)[index]
        return self.buffer


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
@pytest.mark.parametrize("as_given", [iter, lambda frames: frames, lambda frames: (frame[:] for frame in frames)])
def test_members_that_reuse_one_buffer_each_keep_their_values(zeros, as_given):
    batch = interop.stack(as_given(Refilled(zeros(2))))
    assert (type(batch), batch.tolist()) == (type(zeros(2)), [[0, 0], [1, 1], [2, 2]])
    with pytest.raises(ValueError, match="same memory as its arrays 0 and 1"):
        interop.TensorBatch.of(as_given(Refilled(zeros(2))))


def test_only_an_iterators_members_are_copied_first():
    x = interop.view(np.arange(6.0).reshape(3, 2), layout="HW")
    for arrays in (x, np.asarray(x), tuple(x), deque(x), dict(enumerate(x)).values(), interop.TensorBatch.of(x)):
        with interop.profiling.record() as profile:
            interop.stack(arrays)
        assert [copy.reason for copy in profile.copies] == ["stack"]
    with interop.profiling.record() as profile:
        assert interop.stack(row for row in x).layout == "NW"
    assert profile.copied_bytes == 2 * x.nbytes
    assert [row.data_ptr for row in interop.TensorBatch.of(row for row in x)] == [row.data_ptr for row in x]


@pytest.mark.parametrize("dtype", ["uint8", "int64", "int4", "bool"])
@pytest.mark.parametrize("options", [{"scale": 0.5}, {"subtract": -1}])
def test_integers_are_shifted_or_scaled_only_to_a_dtype_that_is_given(dtype, options):
    x = interop.convert(np.ones(2), dtype)
    expected = 0.5 if "scale" in options else 2
    for call, shape in ((partial(interop.convert, x), (2,)), (partial(interop.stack, [x]), (1, 2))):
        with pytest.raises(TypeError, match=f"x is {dtype}.*dtype='float32'"):
            call(**options)
        assert (call("float32", **options) == expected).all()
        assert (call(out=np.empty(shape), **options) == expected).all()


def test_members_of_one_form_share_a_plan_and_keep_their_own_pixels():
    members = photos(*[(5, 7), (6, 4)] * 150)  # more than are resized at once
    members[2], members[4] = members[2][::-1], members[4].astype(np.uint8, order="F")
    options = {
        "layout": "HWC->CHW",
        "channels": (1, 2, 0),
        "scale": (1, 2, 3),
        "resize": interop.Resize(6, letterbox=9),
    }
    expected = [interop.convert(member, "float32", **options) for member in members]
    np.testing.assert_array_equal(interop.stack(members, "float32", **options), expected)


def test_resizing_many_small_images_needs_little_scratch():
    count = 6000
    members, out = list(np.zeros((count, 28, 28), np.uint8)), np.empty((count, 14, 14), np.float32)
    stack = interop.stack
    tracemalloc.start()
    stack(members, resize=(14, 14), scale=1 / 255, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3_500_000 + 300 * count


ROW = np.ones(3, np.uint8)


@pytest.mark.parametrize(
    ("members", "options", "error", "message"),
    [
        ([], {}, ValueError, "empty"),
        (3, {}, TypeError, "sequence of arrays"),
        ([ROW, "abc"], {}, TypeError, r"arrays\[1\]"),
        ([ROW, ROW[1:]], {}, ValueError, "pad="),
        ([ROW, ROW[None]], {"pad": 0}, ValueError, "rank 2"),
        ([ROW, ROW.astype("c8")], {}, TypeError, r"arrays\[1\]"),
        ([ROW, interop.view(ROW, layout="W")], {}, ValueError, "layout W"),
        ([ROW, ROW[1:]], {"pad": 0, "scale": (1, 2, 3), "axis": 0}, ValueError, r"arrays\[1\]"),
        ([ROW, ROW], {"scale": [1, [2, 3]]}, ValueError, "flat sequence"),
        ([ROW, ROW[1:]], {"pad": -1}, ValueError, "cannot hold"),
        ([ROW, ROW[1:]], {"pad": 1j}, TypeError, "must be real"),
        ([ROW, ROW[1:]], {"pad": ROW}, ValueError, "one number"),
        ([ROW], {}, ValueError, "out has shape"),
        ([ROW, ROW], {"dtype": "int8"}, ValueError, "out has dtype"),
        ([ROW, wrap_memory(interop.Tensor, 0, 0, None, "uint8", device=0, owner=None)], {}, TypeError, "to_host"),
    ],
)
def test_a_refused_call_writes_nothing(members, options, error, message):
    out = np.zeros((2, 3), np.uint8)
    with pytest.raises(error, match=message):
        interop.stack(members, out=out, **options)
    assert not out.any()


def test_mixed_dtypes_are_never_narrowed_silently():
    with pytest.raises(ValueError, match="give the dtype"):
        interop.stack([ROW, ROW.astype("f4")])


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(), (3,), (5000,), (70, 3), (3, 70)])
@pytest.mark.parametrize("step", [1, 2, -3])
def test_members_that_differ_only_in_address_may_lie_anywhere(dtype, shape, step, isa):
    """Such members are one job. Here some interleave, one repeats, and others are in memory of their own."""
    size = int(np.prod(shape))
    pools = np.random.default_rng(0).integers(0, 256, (3, 4 * size + 4)).astype(dtype)
    places = [(0, 0), (0, 1), (2, 0), (0, 1), (1, 2), (0, 2), (2, 1)]
    members = [pools[pool, start:][::step][:size].reshape(shape).T for pool, start in places]
    np.testing.assert_array_equal(interop.stack(members), np.stack(members), strict=True)
    np.testing.assert_array_equal(
        interop.stack(members, "complex128", subtract=1, scale=2), np.stack(members) * 2.0 - 2
    )


def test_options_that_can_be_read_only_once_serve_every_member():
    first, second = photos((2, 3), (3, 2))
    scale = np.float32([1, 2, 3])
    got = interop.stack(
        [first, second], "float32", pad=0, channels=reversed(range(3)), scale=scale.__dlpack__(), axis=2
    )
    np.testing.assert_array_equal(got[0, :2], first[..., ::-1] * scale)
    np.testing.assert_array_equal(got[1, :, :2], second[..., ::-1] * scale)


@pytest.mark.parametrize("pad", [(0.5, 1, 2), np.array([0.5, 1, 2]), torch.tensor([0.5, 1, 2])])
def test_a_pad_for_each_channel(pad):
    batch = interop.stack([np.zeros((2, 2, 3)), np.zeros((1, 1, 3))], layout="HWC->CHW", pad=pad)
    assert (batch[1, :, 1, 0].tolist(), batch[1, :, 0, 1].tolist(), batch[1, :, 0, 0].tolist()) == (
        [0.5, 1, 2],
        [0.5, 1, 2],
        [0] * 3,
    )
    with pytest.raises(ValueError, match="along which axis"):
        interop.stack([np.zeros((2, 3))], pad=pad)


def test_a_huge_pad_is_refused_only_where_it_does_not_fit():
    assert interop.stack([np.zeros(1), np.zeros(0)], pad=2**64)[1, 0] == 2.0**64
    with pytest.raises(ValueError, match="which int64 cannot hold"):
        interop.stack([np.zeros(1, np.int64)], pad=2**64)


def torch_rows(are_slices):
    """Three tensors of one form, which take the quick path for batches."""
    import torch

    rows = list(torch.arange(12.0).reshape(3, 4))
    return rows if are_slices else [row.clone() for row in rows]


@pytest.mark.parametrize("are_slices", [True, False])
@pytest.mark.parametrize("odd_one", [0, 1, 2])
def test_a_torch_member_that_only_looks_like_the_others_is_read_as_itself(odd_one, are_slices):
    import torch

    for change in (
        lambda row: row._neg_view(),
        lambda row: row.view(torch.int32),
        lambda row: row[:1].expand(4),
        lambda row: row.numpy(),
    ):
        rows = torch_rows(are_slices)
        rows[odd_one] = change(rows[odd_one])
        assert interop.stack(rows, "float64").tolist() == [row.tolist() for row in rows]


@pytest.mark.parametrize("are_slices", [True, False])
def test_a_bad_torch_member_among_good_ones_is_named(are_slices):
    import torch

    rows = torch_rows(are_slices)
    with pytest.raises(TypeError, match=r"arrays\[3\].*meta"):
        interop.stack([*rows, torch.empty(4, device="meta")])
    with pytest.raises(BufferError, match=r"arrays\[3\] requires grad"):
        interop.stack([*rows, torch.ones(4, requires_grad=True)])
    with torch.no_grad():
        assert interop.stack([*rows, torch.ones(4, requires_grad=True)]).shape == (4, 4)
    storage = rows[2].untyped_storage()
    storage.resize_(len(storage) - 4)
    with pytest.raises(ValueError, match=r"arrays\[2\] reaches past its torch storage"):
        interop.stack(rows)
