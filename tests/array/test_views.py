"""Tests the indexing and other views of a Tensor against NumPy's, on seeded random arrays."""

import math
import random
import string
import sys

import numpy as np
import pytest

import interop
from convert_inputs import float_mode

SEEDS = range(5)


def random_array(rng):
    """A permuted, stepped and sometimes broadcast array of distinct values."""
    rank = rng.choice([0, 1, 2, 3, 3, 4, 4, 6, 7, 15, 33, 64])
    shape = [1] * rank
    for axis in rng.sample(range(rank), min(rank, 4)):
        shape[axis] = rng.choice([0, *[1, 2, 3, 4, 6] * 5])
    array = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    if rng.random() < 0.4:
        array = array[(*(slice(None, None, rng.choice([1, 1, 1, 2, -1])) for _ in shape), ...)]
    if rng.random() < 0.4:
        array = array.T if rng.random() < 0.5 else array.transpose(rng.sample(range(rank), rank))
    if rng.random() < 0.1 and rank:
        array = np.broadcast_to(array[:1].reshape(-1, *array.shape[1:]) if array.size else array, array.shape)
    return array


def cases(seed):
    rng = random.Random(seed)
    for _ in range(300):
        array = random_array(rng)
        labels = "".join(rng.sample(string.ascii_uppercase, array.ndim)) if 0 < array.ndim <= 15 else None
        yield rng, array, interop.view(array, layout=labels), labels


def assert_same(tensor, array):
    assert (tensor.shape, tensor.ndim, tensor.size) == (array.shape, array.ndim, array.size)
    assert (tensor.nbytes, tensor.dtype, tensor.readonly) == (array.nbytes, array.dtype, not array.flags.writeable)
    assert tensor.is_row_major == interop.is_row_major(array) == array.flags.c_contiguous
    assert tensor.is_column_major == interop.is_column_major(array) == array.flags.f_contiguous
    if array.size:
        assert tensor.data_ptr == array.ctypes.data
        assert all(n == 1 or a == b for n, a, b in zip(array.shape, tensor.strides, array.strides, strict=True))
    assert interop.to_numpy(tensor).ravel().tobytes() == array.ravel().tobytes()


def random_index(rng, extent):
    if extent and rng.random() < 0.3:
        return rng.choice([int, np.int8])(rng.randrange(-extent, extent))
    bounds = [None] * 20 + [-7, -2, -1, 0, 1, 2, 7, 2**70]
    return slice(rng.choice(bounds), rng.choice(bounds), rng.choice([None, None, 1, 2, -1, -3]))


@pytest.mark.parametrize("seed", SEEDS)
def test_indexing(seed):
    for rng, array, tensor, labels in cases(seed):
        full = [random_index(rng, extent) for extent in array.shape]
        start, stop = sorted(rng.randint(0, array.ndim) for _ in range(2))
        full[start:stop] = [slice(None)] * (stop - start)
        key = [*full[:start], ..., *full[stop:]]
        kept = "".join(label for label, item in zip(labels or "", full, strict=False) if isinstance(item, slice))
        if rng.random() < 0.2 and array.ndim < 64:
            key.insert(rng.randint(0, len(key)), None)
            kept = ""
        result = tensor[tuple(key[:-1] if key[-1] is ... else key)]
        assert_same(result, array[tuple(key)])
        assert result.layout == (kept or None)


@pytest.mark.parametrize("seed", SEEDS)
def test_axis_views(seed):
    for rng, array, tensor, labels in cases(seed):
        order = rng.sample(range(array.ndim), array.ndim)
        assert_same(tensor, array)
        assert_same(tensor.transpose(), array.T)
        assert_same(tensor.squeeze(), array.squeeze())
        for result in (tensor.transpose(order), tensor.transpose(*order), tensor.transpose(np.array(order, int))):
            assert_same(result, array.transpose(order))
        if array.ndim < 64:
            axis = rng.randint(-array.ndim - 1, array.ndim)
            assert_same(tensor.expand_dims(axis), np.expand_dims(array, axis))
            assert_same(tensor.expand_dims(axis).squeeze(axis), array)
        if array.ndim < 16:
            shape = (2, *(rng.choice([1, 1, 1, 2]) if n == 1 else n for n in array.shape))
            assert_same(tensor.broadcast_to(shape), np.broadcast_to(array, shape))
        if labels:
            wanted = "".join(labels[axis] for axis in order)
            for result in (tensor.transpose(order), tensor.transpose(*wanted), tensor.to_layout(wanted)):
                assert_same(result, array.transpose(order))
                assert result.layout == wanted
            assert [tensor.extent(label) for label in labels] == list(array.shape)
            assert [tensor.stride(label) for label in labels] == list(array.strides)
            assert tensor.squeeze().layout == ("".join(a for a in labels if tensor.extent(a) != 1) or None)
            assert [(row.layout, row.tolist()) for row in tensor] == [(labels[1:] or None, r.tolist()) for r in array]


@pytest.mark.parametrize("seed", SEEDS)
def test_reshape_succeeds_exactly_where_numpy_makes_no_copy(seed):
    for rng, array, tensor, _ in cases(seed):
        shape, left = [], array.size
        for _ in range(rng.randrange(4)):
            shape.append(rng.choice([n for n in range(1, 13) if left % n == 0]))
            left //= shape[-1]
        shape.insert(rng.randint(0, len(shape)), rng.choice([left, -1]))
        expected = array.reshape(shape)
        if array.size and not np.may_share_memory(expected, array):
            with pytest.raises(ValueError, match="needs a copy"):
                tensor.reshape(shape)
        else:
            assert_same(tensor.reshape(shape), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_reinterpret(seed):
    for rng, array, tensor, labels in cases(seed):
        dtype = rng.choice(["uint8", "float16", "float32", "int64"])
        try:
            expected = array.view(dtype)
        except ValueError:
            with pytest.raises(ValueError, match=dtype):
                tensor.reinterpret(dtype)
        else:
            assert_same(tensor.reinterpret(dtype), expected)
            assert tensor.reinterpret(dtype).layout == labels


def test_numpys_integers_index_as_they_do_in_numpy_and_bools_do_not():
    array = np.arange(24).reshape(2, 3, 4)
    assert interop.view(array)[np.int64(-1), np.uint8(2)].tolist() == array[-1, 2].tolist()
    for flag in (True, np.True_):
        with pytest.raises(IndexError):
            interop.view(array)[flag]


def test_order_checks_on_arbitrary_strides():
    rng, memory = random.Random(0), bytearray(4096)
    for _ in range(5000):
        shape = [rng.choice([0, 1, 1, 1, 2, 2, 3]) for _ in range(rng.randrange(4))]
        strides = [rng.choice([-2, 0, 2, 2, 4, 6, 7, 8]) for _ in shape]
        tensor = interop.from_buffer(memory, "int16", shape, strides=strides, offset=2048)
        assert_same(tensor, np.ndarray(shape, "i2", memory, 2048, strides))


@pytest.fixture
def batch():
    return interop.empty((2, 4, 1, 3), "uint8", layout="NHWC")


def test_labels(batch):
    assert (batch.num_samples, batch[0].num_samples, batch.transpose().num_samples) == (2, 1, 1)
    assert batch.to_layout("NCDH").shape == (2, 3, 1, 4)
    assert batch.squeeze("W").layout == "NHC"
    assert batch.reshape(batch.shape).layout == batch.broadcast_to((2, 4, 5, 3)).layout == "NHWC"
    assert interop.view(batch).layout == "NHWC"
    assert batch.with_layout("ABCD").layout == "ABCD"
    for unlabelled in (batch.with_layout(None), batch.reshape((4, 2, 1, 3)), batch.expand_dims(0), batch[None]):
        assert unlabelled.layout is None


@pytest.mark.parametrize("key", [2, -3, 2**70, (0,) * 5, (..., ...), (None,) * 61, True, [0], np.array([0]), 0.0, "N"])
def test_bad_indices(batch, key):
    with pytest.raises(IndexError):
        batch[key]


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda t: t[::0], ValueError, "zero"),
        (lambda t: t.transpose(0, 0, 1, 2), ValueError, "once"),
        (lambda t: t.to_layout("NHW"), ValueError, "drops axis 'C'"),
        (lambda t: t.with_layout(None).to_layout("NCHW"), ValueError, "no labels"),
        (lambda t: t.with_layout("HW"), ValueError, "rank 4"),
        (lambda t: t.squeeze(0), ValueError, "extent 1"),
        (lambda t: t.extent("D"), ValueError, "not a label"),
        (lambda t: t.reshape((5, -1)), ValueError, "24 elements"),
        (lambda t: t.reshape((-2, -12)), ValueError, "negative"),
        (lambda t: t.reshape((2**62, 4, 6)), OverflowError, "overflows"),
        (lambda t: t.reshape((24,) + (1,) * 63).expand_dims(0), ValueError, "limit is 64"),
        (lambda t: t.broadcast_to((4, 1, 3)), ValueError, "does not broadcast"),
        (lambda t: t.broadcast_to((2, 4, 2**62, 3)), OverflowError, "overflows"),
        (lambda t: t.transpose().as_bytes(), BufferError, "row-major"),
        (lambda t: list(t[0, 0, 0, 0]), TypeError, "rank 0"),
        (lambda t: setattr(t, "readonly", True), AttributeError, "readonly"),
        (lambda t: interop.Tensor(), TypeError, "interop.view"),
        (lambda t: interop.empty((2**31, 2**31), "int32"), OverflowError, "overflows"),
        (lambda t: interop.empty(2.5, "int8"), TypeError, "shape"),
    ],
)
def test_refusals(batch, call, error, match):
    with pytest.raises(error, match=match):
        call(batch)


def test_bytes_repr_and_size(batch):
    batch.as_bytes()[:] = bytes(range(24))
    assert batch[1, 0].tolist() == [[12, 13, 14]]
    assert batch.broadcast_to(batch.shape).as_bytes().readonly
    assert batch[:0].as_bytes() == b""
    assert (batch.data_ptr % 64, str(batch.device)) == (0, "cpu")
    assert repr(batch[0, ::2]) == "Tensor(shape=(2, 1, 3), dtype=uint8, layout=HWC, strides=(6, 3, 1), device=cpu)"
    assert 20_000 < sys.getsizeof(interop.empty(10_000, "bfloat16")) < 21_000


@pytest.mark.parametrize(("dtype", "code", "smallest"), [("float32", "u4", 2.0**-149), ("bfloat16", "u2", 2.0**-133)])
def test_tolist_keeps_subnormals_under_flush_to_zero(dtype, code, smallest):
    tensor = interop.view(np.ones(1, code)).reinterpret(dtype)
    with float_mode("flush"):
        values = tensor.tolist()
    assert values == [smallest]
