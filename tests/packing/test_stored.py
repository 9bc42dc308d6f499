"""Tests the stored format of a Packed, which every pickler but that of `multiprocessing` writes."""

import copy
import pickle
import pickletools
import sys

import numpy as np
import pytest

import interop
from packing.batches import LARGE, make, tag_of
from support import FIXTURES, run_python


@pytest.mark.parametrize("protocol", [2, 5])
def test_format_1_still_loads(protocol):
    got = interop.to(
        pickle.loads((FIXTURES / f"pickles/packed-format1-protocol{protocol}.pickle").read_bytes()), "tensor"
    )
    assert (got["pixels"].dtype, got["pixels"].layout) == ("bfloat16", "HW")
    assert got["pixels"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert got["tied"][0] is got["tied"][1]
    assert (got["tied"][0].tolist(), got["proxy"]["step"].item(), got["name"]) == ([7, 8, 9], 0.5, "cat")


@pytest.mark.parametrize("size", [10, LARGE])
@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_in_band_bytes_come_back_writable_and_aligned(protocol, size):
    packed = pickle.loads(pickle.dumps(make(4, size), protocol))
    leaf = interop.to(packed, "tensor", copy=False)["x"]
    assert (tag_of(packed), leaf.readonly, leaf.data_ptr % 64) == (4, False, 0)


def test_protocol_5_has_one_buffer_out_of_band():
    packed, buffers = make(4), []
    head = pickle.dumps(packed, 5, buffer_callback=buffers.append)
    assert len(head) < 100
    assert [buffer.raw().nbytes for buffer in buffers] == [packed.nbytes]
    frame = memoryview(bytes(buffers[0]))  # read-only, as a socket library's may be
    loaded = pickle.loads(head, buffers=[frame])
    assert interop.may_share_memory(interop.to(loaded, "numpy")["x"], frame)
    assert not interop.may_share_memory(interop.to(loaded, "torch")["x"], frame)
    assert tag_of(loaded) == 4


def test_a_pickle_names_only_the_module_that_never_moves():
    stored = pickle.dumps(make(1, 4), 4)
    assert [value for _, value, _ in pickletools.genops(stored) if isinstance(value, str)] == [
        "interop._pickling",
        "load_packed",
    ]
    assert stored.count(b"interop") == 1


def test_padding_shows_nothing_of_an_earlier_batch():
    for size in (1000, 400_000):
        interop.pack(np.full(size + 5000, 0xEE, np.uint8))
        packed = interop.pack([np.ones(1, np.uint8), np.ones(size + 1, np.uint8), np.ones(3, np.uint8)])
        buffers = []
        pickle.dumps(packed, 5, buffer_callback=buffers.append)
        stored = np.frombuffer(buffers[0], np.uint8)
        after_description = stored[8 + int.from_bytes(stored[:8], "little") :]
        assert np.count_nonzero(after_description) == size + 5


def test_any_damaged_byte_is_refused():
    buffers = []
    head = pickle.dumps(make(1, 4), 5, buffer_callback=buffers.append)
    good = bytes(buffers[0])
    for place in range(len(good)):
        damaged = bytearray(good)
        damaged[place] ^= 0x10
        with pytest.raises(ValueError, match=r"Packed is damaged.*checksum"):
            pickle.loads(head, buffers=[damaged])
    for damaged in (b"", good[:-64], good + bytes(64)):
        with pytest.raises(ValueError, match=f"Packed is damaged: it holds {len(damaged)} bytes, not {len(good)}"):
            pickle.loads(head, buffers=[damaged])


def test_a_later_format_asks_for_an_upgrade():
    load, _ = make(1, 4).__reduce_ex__(5)
    with pytest.raises(ValueError, match="format 2; upgrade"):
        load(2, "other fields")


def test_a_class_that_the_receiver_lacks_is_an_error_from_to(monkeypatch):
    stored = pickle.dumps(interop.pack([np.ones(2), test_a_later_format_asks_for_an_upgrade]))
    monkeypatch.delattr(sys.modules[__name__], "test_a_later_format_asks_for_an_upgrade")
    packed = pickle.loads(stored)
    with pytest.raises(AttributeError, match="was unpickling the containers"):
        interop.to(packed, "numpy")


def test_a_copy_has_its_own_memory():
    packed = make(1)
    interop.to(copy.deepcopy(packed), "numpy")["x"][:] = 0
    assert tag_of(packed) == 1


@pytest.mark.slow
@pytest.mark.unsanitized
def test_batches_on_a_dask_cluster():
    run_python("""
        import numpy as np, interop
        from dask.sizeof import sizeof
        from distributed import Client, LocalCluster
        from distributed.protocol import serialize

        values = np.arange(200_000, dtype=np.float32)
        packed = interop.pack({"x": values, "name": "cat"})
        assert sizeof(packed) >= values.nbytes
        _, (pickled, buffer) = serialize(packed)
        assert len(pickled) < 200 and memoryview(buffer).nbytes == packed.nbytes

        def double(packed):
            batch = interop.to(packed, "numpy")
            return interop.pack(batch | {"x": batch["x"] * 2})

        scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            first, second = client.nthreads()
            doubled = client.submit(double, client.scatter(packed, workers=[first]), workers=[first])
            result = client.submit(double, doubled, workers=[second]).result()
        batch = interop.to(result, "numpy")
        assert np.array_equal(batch["x"], values * 4) and batch["name"] == "cat"
    """)
