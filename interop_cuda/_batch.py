"""The device table that describes a TensorBatch's members to a kernel."""

import threading
import weakref

import numpy

from interop import Tensor, TensorBatch
from interop._device import Conversion, note_copy

from ._buffer import CudaBuffer
from ._memory.owners import memory_of, order_on
from ._runtime.streams import Queue, StreamLike, fence, queue_on
from ._transfer.chunks import send
from ._transfer.copy import allocate

_MAX_RANK = 15

BATCH_RECORD = numpy.dtype(
    {
        "names": ["data", "shape", "strides"],
        "formats": [numpy.uint64, (numpy.int64, _MAX_RANK), (numpy.int64, _MAX_RANK)],
        "itemsize": 256,
    }
)


class _Table:
    def __init__(self, queue: Queue, capacity: int) -> None:
        self.buffer = allocate(CudaBuffer, queue, (capacity, BATCH_RECORD.itemsize), "uint8")
        # No record is all ones, since no extent is negative.
        self.uploaded = numpy.full(self.buffer.shape, 0xFF, numpy.uint8)

    def update(self, queue: Queue, records: numpy.ndarray) -> None:
        order_on(queue, self.buffer)
        (stale,) = (records != self.uploaded[: len(records)]).any(axis=1).nonzero()
        if not stale.size:
            return
        if memory_of(self.buffer).needs_fence:  # kernels on other streams may still be reading the old records
            queue.wait(fence(queue.device))
        span = slice(int(stale[0]), int(stale[-1]) + 1)
        note_copy(records[span].nbytes, "upload")
        self.uploaded[span] = 0xFF  # unknown, should the upload fail
        send(queue, Conversion(records[span]), self.buffer[span])
        self.uploaded[span] = records[span]


_tables: weakref.WeakKeyDictionary[TensorBatch, _Table] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def export_batch(batch: TensorBatch, *, stream: StreamLike = None) -> CudaBuffer:
    """The batch's descriptor table: a uint8 buffer of shape (len(batch), 256), one BATCH_RECORD a member.

    Work queued on `stream` afterwards may read the table and the members. The table is live: its address stays the
    same, and the next export rewrites the records that have changed.
    """
    if not isinstance(batch, TensorBatch):
        raise TypeError(f"batch is a {type(batch).__name__}; pass a TensorBatch, such as TensorBatch.of(arrays)")
    members = list(batch)
    records = _describe_members(members)
    queue = queue_on(stream, memory_of(members[0]).queue.device if members else None)
    with queue.device.current(), _lock:
        for memory in {memory_of(member) for member in members}:
            memory.needs_fence = True
            queue.wait(memory.event)
        table = _tables.get(batch)
        if table is None or memory_of(table.buffer).queue.device is not queue.device:
            table = _tables[batch] = _Table(queue, batch.capacity)
        table.update(queue, records)
    return table.buffer[: len(members)]


def _describe_members(members: list[Tensor]) -> numpy.ndarray:
    records = numpy.zeros(len(members), BATCH_RECORD)
    if members:
        rank = members[0].ndim
        if not isinstance(members[0], CudaBuffer):
            raise ValueError("batch holds host arrays; upload its members with to_cuda_buffer")
        if rank > _MAX_RANK:
            raise ValueError(f"batch has rank {rank}, but a record holds {_MAX_RANK} axes; reshape its members")
        records["data"] = [member.data_ptr for member in members]
        records["shape"][:, :rank] = [member.shape for member in members]
        records["strides"][:, :rank] = [member.strides for member in members]
    return records.view(numpy.uint8).reshape(len(members), BATCH_RECORD.itemsize)
