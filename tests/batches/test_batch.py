"""Tests `TensorBatch`, the list of arrays that must agree with one another."""

import copy
import gc
import weakref

import numpy as np
import pytest

import interop
from interop import TensorBatch
from interop._exchange.views import wrap_memory


def image(height=2, dtype="float32", layout="HWC"):
    return interop.empty((height, *(3,) * (len(layout) - 1)), dtype, layout=layout)


def state(batch):
    return list(batch), batch.ndim, batch.dtype, batch.layout, batch.device


def test_an_empty_batch_has_no_kind():
    batch = TensorBatch(15)
    assert (batch.capacity, batch.user_data) == (15, None)
    assert state(batch) == ([], None, None, None, None)


def test_of_views_any_arrays():
    import torch

    arrays = [np.zeros((size, 2, 3), np.int32) for size in range(1, 10)] + [torch.zeros(5, 5, 5, dtype=torch.int32)]
    batch = TensorBatch.of(iter(arrays))
    assert (batch.capacity, batch.ndim, batch.dtype, batch.layout) == (10, 3, "int32", None)
    assert all(map(interop.may_share_memory, batch, arrays))
    assert TensorBatch.of(arrays, "HWC")[3].layout == "HWC"


def test_behaves_as_a_list():
    a, b, c, d = map(image, range(1, 5))
    batch, plain = TensorBatch(6), []
    for sequence in (batch, plain):
        sequence.extend([a, b])
        sequence.append(a)
        sequence.insert(0, c)
        sequence[-1] = d
        sequence[1:2] = [b, b, a]
        del sequence[0]
        sequence.reverse()
        assert sequence.pop() is b
        sequence += sequence[:2]
    assert list(batch) == plain
    assert batch[-1] is plain[-1]


@pytest.mark.parametrize("empty_it", [TensorBatch.clear, lambda batch: [batch.pop() for _ in range(5)]])
def test_an_emptied_batch_takes_another_kind(empty_it):
    batch = TensorBatch(7)
    batch.extend([image()] * 5)
    empty_it(batch)
    batch.extend([image(dtype="uint8", layout="NHWC")] * 7)
    assert state(batch)[1:] == (4, "uint8", "NHWC", "cpu")


ON_DEVICE = wrap_memory(interop.Tensor, 0, (0, 3, 3), None, "float32", layout="HWC", device=0, owner=None)


@pytest.mark.parametrize(
    ("stranger", "error", "message"),
    [
        (image(layout="NHWC"), ValueError, "rank 4"),
        (image(dtype="int16"), ValueError, "dtype int16"),
        (image(layout="CHW"), ValueError, "layout CHW"),
        (np.zeros((1, 1, 1), np.float32), ValueError, "layout None"),
        (ON_DEVICE, ValueError, "device cuda:0"),
        ("text", TypeError, "must be an array"),
    ],
)
def test_a_refused_member_changes_nothing(stranger, error, message):
    batch = TensorBatch(4)
    for _ in range(2):
        before = state(batch)
        with pytest.raises(error, match=message):
            batch.extend([image(), stranger])
        assert state(batch) == before
        batch[:] = [image()]
    before = state(batch)
    with pytest.raises(error, match=message):
        batch[0] = stranger
    assert state(batch) == before


def test_limits():
    batch = TensorBatch(2)
    with pytest.raises(IndexError):
        batch.pop()
    batch.append(image())
    with pytest.raises(OverflowError, match="capacity is 2"):
        batch.extend([image(), image()])
    with pytest.raises(IndexError, match="index 1"):
        batch[1] = image()
    assert len(batch) == 1
    with pytest.raises(ValueError, match="capacity"):
        TensorBatch(-1)
    with pytest.raises(TypeError, match="capacity"):
        TensorBatch(2.0)


def test_holds_memory_only_while_it_is_a_member():
    array = np.zeros(3)
    alive, batch = weakref.ref(array), TensorBatch.of([array])
    del array
    gc.collect()
    assert alive() is not None
    batch.clear()
    assert alive() is None


def test_has_identity_and_copies_are_independent():
    batch = TensorBatch.of([image()])
    twin = copy.copy(batch)
    assert twin not in weakref.WeakKeyDictionary({batch: 1})
    assert twin.pop() is batch[0]
    assert repr(batch) == "TensorBatch(1 of 1, ndim=3, dtype=float32, layout=HWC, device=cpu)"
