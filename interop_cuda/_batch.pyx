"""The device table that describes a TensorBatch's members to a kernel."""
cimport cython

from interop._device cimport Tensor

from ._buffer cimport CudaBuffer
from ._memory.ordering cimport await_memory, move_home
from ._memory.owners cimport Memory, memory_of
from ._runtime.devices cimport OnDevice, get_device
from ._runtime.events cimport fence_context
from ._runtime.streams cimport Queue, queue_on

import threading
import weakref

import numpy

from interop import TensorBatch

from ._backend import to_cuda_buffer
from ._buffer import empty

cdef enum:
    RECORD_RANK = 15

BATCH_RECORD = numpy.dtype({
    "names": ["data", "shape", "strides"],
    "formats": [numpy.uint64, (numpy.int64, RECORD_RANK), (numpy.int64, RECORD_RANK)],
    "itemsize": 256,
})

cdef object tables = weakref.WeakKeyDictionary()
cdef object lock = threading.RLock()


@cython.final
@cython.internal
cdef class Table:
    cdef Tensor buffer
    cdef object uploaded

    def __init__(self, int capacity, int device, stream):
        self.buffer = empty((capacity, BATCH_RECORD.itemsize), "uint8", device=device, stream=stream)
        # No record is all ones, since no extent is negative.
        self.uploaded = numpy.full(self.buffer.shape, 0xFF, numpy.uint8)

    cdef int update(self, Queue queue, records) except -1:
        move_home(self.buffer, queue)
        (stale,) = (records != self.uploaded[: len(records)]).any(axis=1).nonzero()
        if not stale.size:
            return 0
        if memory_of(self.buffer).needs_fence:  # kernels on other streams may still be reading the old records
            queue.wait(fence_context(queue.device))
        span = slice(int(stale[0]), int(stale[-1]) + 1)
        self.uploaded[span] = 0xFF  # unknown, should the upload fail
        to_cuda_buffer(records[span], out=self.buffer[span])
        self.uploaded[span] = records[span]
        return move_home(self.buffer, queue)  # with an event, as the stream may be gone by the next export


def export_batch(batch, *, stream=None):
    """The batch's descriptor table: a uint8 buffer of shape (len(batch), 256), one BATCH_RECORD a member.

    Work queued on `stream` afterwards may read the table and the members. The table is live: its address stays the
    same, and the next export rewrites the records that have changed.
    """
    if not isinstance(batch, TensorBatch):
        raise TypeError(f"batch is a {type(batch).__name__}; pass a TensorBatch, such as TensorBatch.of(arrays)")
    cdef list members = list(batch)
    cdef Table table
    records = describe_members(members)
    cdef Queue queue = queue_on(stream, get_device((<Tensor>members[0]).device_index) if members else None)
    with OnDevice(queue.device), lock:
        queue.refuse_capture("export_batch, whose table may change; export before the capture")
        for memory in {memory_of(member) for member in members}:
            (<Memory>memory).note_export()
            await_memory(queue, memory)
        table = tables.get(batch)
        if table is None or table.buffer.device_index != queue.device.ordinal:
            table = tables[batch] = Table(batch.capacity, queue.device.ordinal, stream)
        table.update(queue, records)
    return table.buffer[: len(members)]


cdef object describe_members(list members):
    records = numpy.zeros(len(members), BATCH_RECORD)
    if members:
        rank = members[0].ndim
        if not isinstance(members[0], CudaBuffer):
            raise ValueError("batch holds host arrays; upload its members with to_cuda_buffer")
        if rank > RECORD_RANK:
            raise ValueError(f"batch has rank {rank}, but a record holds {<int>RECORD_RANK} axes; reshape its members")
        records["data"] = [member.data_ptr for member in members]
        records["shape"][:, :rank] = [member.shape for member in members]
        records["strides"][:, :rank] = [member.strides for member in members]
    return records.view(numpy.uint8).reshape(len(members), BATCH_RECORD.itemsize)
