"""`CudaBuffer`, the ways to get one without a conversion, and the reporting and releasing of memory."""
cimport cython
from libc.stdint cimport uintptr_t

from interop._device cimport (DEVICE_GUARD, HOST, OPAQUE, TransferResult, check_open, describe_new, is_row_major_tensor,
                              name_publicly, nbytes_of, note_copy, result_of_transfer, same_view, view_array)

from ._jit.launch cimport unload_dropped_kernels
from ._memory.device cimport (Memory, Workspace, allocate_from_pool, await_memory, memory_of, move_to_stream,
                              pool_usage, ready_event_of, release_idle, workspace_on)
from ._memory.pinned cimport free_dropped_blocks, free_idle_slots, is_pinned, pinned_bytes
from ._runtime.devices cimport (OnDevice, Scope, enter_device, get_device, leave_device, parse_device, start_driver,
                                started_devices, synchronize_device)
from ._runtime.streams cimport (StreamRef, destroy_dropped_streams, destroy_spare_events, fence_context,
                                parse_stream_on, release_finished)
from ._transfer.copies cimport download_async, download_sync

import threading
import weakref
from collections import namedtuple

import numpy

from interop import TensorBatch, convert

MemoryInfo = namedtuple("MemoryInfo", "in_use cached pinned", module="interop_cuda._pickling")


@cython.no_gc
cdef class CudaBuffer(Tensor):
    """An `interop.Tensor` in the memory of a GPU.

    Get one from `to_cuda_buffer`, `as_cuda_buffer` or `empty`. Other frameworks share its memory by DLPack or by the
    CUDA Array Interface, and a `with` block closes it.

    Operations on a buffer are queued on its stream, which is the one that last wrote it, and return before they have
    finished. That unfinished work is the buffer's *pending work*, which later operations on any stream wait for. All
    views of one allocation share their stream and their pending work.

    Example:
        >>> with interop_cuda.to_cuda_buffer(np.float32([[1, 2], [3, 4]])) as buffer:
        ...     buffer[1].to_host().tolist()
        [3.0, 4.0]
    """

    @property
    def data_ptr(self):
        """The address of the first element. Work that you then queue on the buffer's stream counts as pending work."""
        cdef Memory memory = memory_of(self)
        memory.check_present()
        memory.is_exposed = True
        return <uintptr_t>self.data

    @property
    def ready_event(self):
        """The `Event` that marks the end of the buffer's pending work so far."""
        return ready_event_of(self)

    def is_ready(self):
        """Return whether the buffer's pending work has finished, without blocking."""
        return ready_event_of(self).is_ready()

    def synchronize(self):
        """Block until the buffer's pending work has finished."""
        ready_event_of(self).synchronize()

    def to_host(self, *, out=None, wait=True):
        """Copy the buffer to host memory, after its pending work and on its stream.

        Args:
            out: Any framework's host array of the same shape and dtype, to write to.
            wait: Whether to block until the copy has finished. If False, `out` must be pinned and row-major, as
                from `pinned_empty`.

        Returns:
            A new NumPy array, or `out` if it is given. With `wait=False`, an `Event` to wait for before reading `out`.

        Example:
            >>> buffer = interop_cuda.to_cuda_buffer(np.int32([1, 2]))
            >>> buffer.to_host().tolist()
            [1, 2]
            >>> out = interop_cuda.pinned_empty(2, "int32")
            >>> buffer.to_host(out=out, wait=False).synchronize()
            >>> interop.to_numpy(out).tolist()
            [1, 2]
        """
        check_open(self)
        cdef TransferResult result = result_of_transfer(out, "numpy", None)
        if result.given is not None and result.given.device_index != HOST:
            raise ValueError(
                f"out is on {result.given.device}; to_host fills host arrays, and interop.convert device arrays"
            )
        cdef Tensor target = result.prepare_on_host(self)
        if wait:
            download_to(self, target)
            return result.finish()
        if (
            out is None
            or not (is_row_major_tensor(target) and (not target.size or is_pinned(target.data, target.nbytes)))
        ):
            raise ValueError("wait=False needs an out that is pinned and row-major; get one from pinned_empty")
        space = workspace_on(memory_of(self).work_stream())
        with OnDevice(space.stream.device):
            event = download_async(space, self, target)
        note_copy(nbytes_of(self), "download")
        result.finish()
        return event

    def close(self):
        """Drop this object's reference to the memory. Views and exported arrays keep theirs."""
        with cython.critical_section(DEVICE_GUARD):
            self.released = True
            self.owner = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def __cuda_array_interface__(self):
        """The buffer's description in version 3 of the CUDA Array Interface.

        Reading it blocks until the pending work has finished, because some consumers ignore the "stream" entry.
        """
        # NumPy's own types are built in; those of ml_dtypes have no type string.
        if self.dtype.kind == OPAQUE or self.dtype.numpy.isbuiltin != 1:
            way_out = "use DLPack" if self.dtype.bits >= 8 else 'share its bytes with reinterpret("uint8")'
            raise AttributeError(f"the CUDA Array Interface cannot name {self.dtype}; {way_out}")
        export_on_host(self)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.numpy.str,
            "data": (self.data_ptr if self.size else 0, self.readonly),
            "strides": None if self.is_row_major else self.strides,
            "stream": None,
        }


name_publicly(CudaBuffer, "interop_cuda.CudaBuffer")


cdef Tensor download_to(Tensor buffer, Tensor target):
    """Copy a device tensor to the host tensor `target`, wait for that, and return `target`."""
    cdef Workspace space = workspace_on(memory_of(buffer).work_stream())
    cdef Scope scope
    source = same_view(buffer)  # Another thread may close the buffer meanwhile.
    enter_device(space.stream.device, &scope)
    try:
        download_sync(space, source, target)
    finally:
        leave_device(&scope)
    note_copy(nbytes_of(buffer), "download")
    return target


cdef int export_on_host(Tensor buffer) except -1:
    """Prepare a buffer for a consumer whose stream is unknown, by waiting on the host for its pending work."""
    memory_of(buffer).check_present()
    ready_event_of(buffer).synchronize()
    with cython.critical_section(DEVICE_GUARD):
        memory_of(buffer).note_export()
    return 0


def empty(shape, dtype, *, layout=None, device=None, stream=None):
    """Return a new, uninitialised buffer on a GPU.

    Args:
        shape: An integer or a sequence of them.
        dtype: A dtype's name, or any framework's dtype.
        layout: Labels for the axes, such as "NCHW".
        device: An index, or a name such as "cuda:1". The default is the device of `stream` or of this thread's current
            context, and then 0.
        stream: The buffer's stream, whose work may use it at once. The default is the legacy default stream.

    Returns:
        A row-major `CudaBuffer`.

    Raises:
        CudaError: There is no usable GPU, or its memory has run out.

    Example:
        >>> out = interop_cuda.empty((2, 3), "float16")
        >>> interop_cuda.to_cuda_buffer(np.ones((2, 3)), out=out) is out
        True
    """
    cdef Tensor buffer = describe_new(CudaBuffer, shape, dtype, layout)
    allocate_from_pool(buffer, parse_stream_on(stream, parse_device(device)), is_temporary=False)
    return buffer


def as_cuda_buffer(x, *, stream=None):
    """View any framework's device array as a `CudaBuffer`, without a copy.

    Args:
        x: An array on a GPU, such as one of torch, CuPy, JAX or Numba, or a CudaBuffer.
        stream: A stream to become the buffer's. It waits for the pending work on `x`, so kernels that you queue on it
            may use the memory. All that is already queued on it counts as pending work from now on.

    Returns:
        A CudaBuffer that shares the memory of `x`, and keeps it alive.

    Raises:
        TypeError: `x` is in host memory.

    Example:
        >>> x = interop_cuda.to_cuda_buffer(np.ones(4))
        >>> compute = interop_cuda.Stream()
        >>> interop_cuda.as_cuda_buffer(x, stream=compute).data_ptr == x.data_ptr
        True
    """
    start_driver()
    cdef Tensor buffer = view_array(x, "x", stream)
    if buffer.device_index == HOST:
        raise TypeError(f"x is a {type(x).__name__} in host memory; upload it with to_cuda_buffer")
    if stream is not None:
        move_to_stream(buffer, parse_stream_on(stream, get_device(buffer.device_index)))
    return buffer


def memory_info():
    """Return how many bytes this package holds, summed over all devices.

    Returns:
        A named tuple of `in_use`, the device memory of live buffers; `cached`, the device memory that is kept for
        reuse; and `pinned`, the page-locked host memory, whether in use or not.

    Example:
        >>> buffer = interop_cuda.empty(1024, "uint8")
        >>> interop_cuda.memory_info().in_use >= 1024
        True
    """
    in_use = cached = 0
    for device in started_devices():
        with OnDevice(device):
            release_finished()
            device_in_use, device_cached = pool_usage(device)
        in_use += device_in_use
        cached += device_cached
    return MemoryInfo(in_use, cached, pinned_bytes())


def empty_cache():
    """Wait for the GPUs, and then give the driver back all the memory that no live array uses.

    Other frameworks cannot use the memory in this package's cache, so call this before one of them needs much. A call
    of interop that allocates for a framework does so itself, if that runs out.

    Example:
        >>> buffer = interop_cuda.empty(1024, "uint8")
        >>> del buffer
        >>> interop_cuda.empty_cache()
        >>> interop_cuda.memory_info().cached
        0
    """
    devices = started_devices()
    for device in devices:  # Pending work may be the last holder of some memory.
        synchronize_device(device)
    for device in devices:
        with OnDevice(device):
            release_finished()
            release_idle(device)
    with cython.critical_section(DEVICE_GUARD):
        free_idle_slots()
        free_dropped_blocks(kept_bytes=0)
    for device in devices:
        with OnDevice(device):
            destroy_dropped_streams(device)
            destroy_spare_events(device)
            unload_dropped_kernels(device)


cdef enum:
    RECORD_RANK = 15  # A record can describe at most this many axes.

BATCH_RECORD = numpy.dtype({
    "names": ["data", "shape", "strides"],
    "formats": [numpy.uint64, (numpy.int64, RECORD_RANK), (numpy.int64, RECORD_RANK)],
    "itemsize": 256,
})

cdef object record_tables = weakref.WeakKeyDictionary()  # This maps each exported TensorBatch to its RecordTable.
cdef object tables_lock = threading.RLock()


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
        convert(records[span], out=self.buffer[span])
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
    with OnDevice(reader.device), tables_lock:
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
