"""`export_batch`, and the table on the device by which it describes a TensorBatch's members to a kernel."""
cimport cython

from interop._device cimport Tensor

from ._buffer cimport CudaBuffer
from ._memory.device cimport Memory, await_memory, memory_of, move_to_stream
from ._runtime.devices cimport OnDevice, get_device
from ._runtime.streams cimport StreamRef, fence_context, parse_stream_on

import threading
import weakref

import numpy

from interop import TensorBatch

from ._backend import to_cuda_buffer
from ._buffer import empty

cdef enum:
    RECORD_RANK = 15  # A record can describe at most this many axes.

BATCH_RECORD = numpy.dtype({
    "names": ["data", "shape", "strides"],
    "formats": [numpy.uint64, (numpy.int64, RECORD_RANK), (numpy.int64, RECORD_RANK)],
    "itemsize": 256,
})

cdef object record_tables = weakref.WeakKeyDictionary()  # This maps each exported TensorBatch to its RecordTable.
cdef object lock = threading.RLock()


@cython.final
@cython.internal
cdef class RecordTable:
    """One batch's records on the device."""

    cdef Tensor buffer  # It has a row of bytes for each member that the batch has room for.
    cdef object uploaded  # This NumPy copy of the buffer shows which records are stale.

    def __init__(self, int capacity, int device, stream):
        self.buffer = empty((capacity, BATCH_RECORD.itemsize), "uint8", device=device, stream=stream)
        # No record is all ones, since no extent is negative.
        self.uploaded = numpy.full(self.buffer.shape, 0xFF, numpy.uint8)

    cdef int update(self, StreamRef stream, records) except -1:
        """Upload the rows from the first to the last of `records` that has changed."""
        move_to_stream(self.buffer, stream)
        (stale,) = (records != self.uploaded[: len(records)]).any(axis=1).nonzero()
        if not stale.size:
            return 0
        if memory_of(self.buffer).needs_fence:  # Kernels on other streams may still be reading the old records.
            stream.wait(fence_context(stream.device))
        span = slice(int(stale[0]), int(stale[-1]) + 1)
        self.uploaded[span] = 0xFF  # If the upload fails, these records count as stale.
        to_cuda_buffer(records[span], out=self.buffer[span])
        self.uploaded[span] = records[span]
        # This records an event, as the stream may be gone by the next export.
        return move_to_stream(self.buffer, stream)


def export_batch(batch, *, stream=None):
    """Return a table on the GPU that gives a kernel the address, shape and strides of each member of a batch.

    The table is live. Its address stays the same while the batch stays on one device, and the next export rewrites the
    records that have changed.

    Args:
        batch: An `interop.TensorBatch` of device arrays, of at most 15 axes.
        stream: The stream of the kernel. Work queued on it afterwards may read the table and the members. The default
            is the legacy default stream.

    Returns:
        A uint8 `CudaBuffer` of shape `(len(batch), 256)`. Each row is a `BATCH_RECORD`: `data` (uint64) at byte 0,
        `shape` (15 int64) at byte 8, and `strides` (15 int64, in bytes) at byte 128.

    Example:
        >>> members = [interop_cuda.empty((height, 3), "float32") for height in (10, 20)]
        >>> table = interop_cuda.export_batch(interop.TensorBatch.of(members))
        >>> table.to_host().view(interop_cuda.BATCH_RECORD)["shape"][:, 0, :2].tolist()
        [[10, 3], [20, 3]]
    """
    if not isinstance(batch, TensorBatch):
        raise TypeError(f"batch is a {type(batch).__name__}; pass a TensorBatch, such as TensorBatch.of(arrays)")
    cdef list members = list(batch)
    cdef RecordTable table
    records = describe_members(members)
    cdef StreamRef reader = parse_stream_on(stream, get_device((<Tensor>members[0]).device_index) if members else None)
    with OnDevice(reader.device), lock:
        reader.refuse_capture("export_batch, whose table may change; export before the capture")
        for memory in {memory_of(member) for member in members}:
            (<Memory>memory).note_export()
            await_memory(reader, memory)
        table = record_tables.get(batch)
        if table is None or table.buffer.device_index != reader.device.ordinal:
            table = record_tables[batch] = RecordTable(batch.capacity, reader.device.ordinal, stream)
        table.update(reader, records)
    return table.buffer[: len(members)]


cdef object describe_members(list members):
    """Return a BATCH_RECORD for each member, as the rows of a uint8 NumPy array."""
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
