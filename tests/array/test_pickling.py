"""Tests the pickling and copying of Tensors, and that stored pickles still load."""

import copy
import pickle

import numpy as np
import pytest

import interop
from support import DTYPES, FIXTURES, numpy_dtype

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip(dtype):
    array = np.arange(1, 25).astype(numpy_dtype(dtype)).reshape(2, 3, 4)
    whole = interop.view(array, layout="CHW")
    for tensor in (whole, whole.transpose()[::-1], whole[0, 0, 0], whole[:0], whole[0].broadcast_to((2, 3, 4))):
        for protocol in PROTOCOLS:
            loaded = pickle.loads(pickle.dumps(tensor, protocol))
            assert (loaded.shape, loaded.dtype, loaded.layout) == (tensor.shape, dtype, tensor.layout)
            assert loaded.as_bytes() == interop.to_numpy(tensor).tobytes()
            assert (loaded.readonly, loaded.data_ptr % 64) == (False, 0)
            assert not interop.may_share_memory(loaded, array)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_a_views_own_elements_are_stored(protocol):
    import torch

    part = interop.view(torch.ones(4 << 20, dtype=torch.float8_e4m3fn)[5:7])
    stored = pickle.dumps(part, protocol)
    assert len(stored) < 200
    assert interop.to_torch(pickle.loads(stored)).float().tolist() == [1, 1]


@pytest.mark.parametrize("memory", [bytes(20_000), bytearray(20_000)], ids=["read-only", "writable"])
def test_out_of_band_buffers_are_shared(memory):
    tensor, buffers = interop.from_buffer(memory, "bfloat16"), []
    stored = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    loaded = pickle.loads(stored, buffers=buffers)
    assert len(stored) < 200
    assert (loaded.data_ptr, loaded.readonly) == (tensor.data_ptr, tensor.readonly)


def test_a_payload_of_the_wrong_size_or_a_later_format_is_refused():
    load, (version, *description, payload) = interop.empty(2, "int8").__reduce_ex__(4)
    for wrong in (payload[:1], payload * 2):
        with pytest.raises(ValueError, match="bytes"):
            load(version, *description, wrong)
    with pytest.raises(ValueError, match="upgrade"):
        load(version + 1, *description, payload)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_its_own_writable_memory(duplicate):
    tensor = interop.from_buffer(bytes(range(6)), "uint8", (2, 3), layout="HW").T
    twin = duplicate(tensor)
    assert (type(twin), twin.tolist(), twin.layout) == (interop.Tensor, [[0, 3], [1, 4], [2, 5]], "WH")
    assert not twin.readonly
    assert not interop.may_share_memory(twin, tensor)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_stored_pickles_of_format_1_still_open(protocol):
    """Never regenerate these files: they stand for the pickles that users have kept."""
    weights, scalar, empty, dtype, layout = pickle.loads(
        (FIXTURES / f"pickles/format1_protocol{protocol}.pickle").read_bytes()
    )
    assert (weights.dtype, weights.layout, weights.tolist()) == ("bfloat16", "HW", [[1, -2, 0.5], [0, 256, 3]])
    assert (scalar.dtype, scalar.layout, scalar.tolist()) == ("int32", None, 0x01020304)
    assert (empty.dtype, empty.shape) == ("float8_e4m3fn", (0, 3))
    assert (type(dtype), dtype, type(layout), layout) == (interop.DType, "float8_e5m2", interop.Layout, "NHWC")
