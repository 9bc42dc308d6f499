"""Tests the export of a batch as a table on the device that describes its members."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop_cuda
from cuda_sim.peers import PeerStream, stall
from interop import TensorBatch
from interop_cuda import BATCH_RECORD, Stream, empty, export_batch, to_cuda_buffer

pytestmark = pytest.mark.usefixtures("_any_schedule")
ONE_RECORD = np.empty(1, BATCH_RECORD)


def image(height=2):
    return empty((height, 3), "float32")


def test_the_table_describes_each_member():
    members = [image(2), image(5).transpose(1, 0), image(4)[::-2]]
    table = export_batch(TensorBatch.of(members))
    assert (table.shape, table.dtype) == ((3, 256), "uint8")
    words = table.to_host().view(np.int64)
    assert words[:, 0].tolist() == [member.data_ptr for member in members]
    assert words[:, 1:3].tolist() == [[2, 3], [3, 5], [2, 3]]
    assert words[:, 16:18].tolist() == [[12, 4], [4, 12], [-24, 4]]
    records = table.to_host().view(BATCH_RECORD)[:, 0]
    assert_array_equal(np.c_[records["data"].astype(np.int64), records["shape"], records["strides"]], words[:, :31])


def test_only_the_stale_range_is_uploaded_and_the_address_stays(sim):
    batch, addresses = TensorBatch(6), set()

    def uploaded():
        with sim.call_log() as calls:
            table = export_batch(batch)
        addresses.add(table.data_ptr)
        assert table.to_host().view(BATCH_RECORD)["data"].ravel().tolist() == [member.data_ptr for member in batch]
        return sum(call.nbytes for call in calls if call.name == "cuMemcpyHtoDAsync")

    batch.extend([image() for _ in range(4)])
    assert [uploaded(), uploaded()] == [1024, 0]
    batch[1], batch[3] = image(7), image(8)
    assert uploaded() == 768
    batch.pop()
    assert uploaded() == 0
    batch.append(image(9))
    assert uploaded() == 256
    assert len(addresses) == 1


def test_an_empty_batch_and_a_dropped_one():
    before = interop_cuda.memory_info().in_use
    batch = TensorBatch(4)
    assert export_batch(batch).shape == (0, 256)
    assert interop_cuda.memory_info().in_use == before + 1024
    del batch
    assert interop_cuda.memory_info().in_use == before


def test_the_stream_waits_for_the_members():
    values, upload, reader = np.arange(6, dtype=np.float32), Stream(), PeerStream()
    stall(upload)
    batch = TensorBatch.of([to_cuda_buffer(values, stream=upload)])
    export_batch(batch, stream=reader)
    assert_array_equal(reader.read(batch[0].data_ptr, values), values)


def test_an_export_that_uploads_nothing_waits_for_the_earlier_upload():
    batch, first, second = TensorBatch.of([image()]), PeerStream(), PeerStream()
    stall(first)
    export_batch(batch, stream=first)
    table = export_batch(batch, stream=second)
    assert second.read(table.data_ptr, ONE_RECORD)["data"] == batch[0].data_ptr


def test_an_upload_waits_for_readers_on_other_streams():
    old, reader = image(), PeerStream()
    batch = TensorBatch.of([old])
    table = export_batch(batch, stream=reader)
    stall(reader)
    read = reader.read_later(table.data_ptr, ONE_RECORD)
    batch[0] = image()
    export_batch(batch, stream=Stream()).synchronize()
    assert read()["data"] == old.data_ptr


@pytest.mark.parametrize(
    ("error", "words", "make"),
    [
        (TypeError, "batch is a list", lambda: [image()]),
        (ValueError, "host arrays", lambda: TensorBatch.of([np.zeros(3)])),
        (ValueError, "rank 16", lambda: TensorBatch.of([empty((1,) * 16, "uint8")])),
    ],
)
def test_refusals(error, words, make):
    with pytest.raises(error, match=words):
        export_batch(make())
